"""Steady load, from a thread for each connection."""

import threading
import time
from dataclasses import dataclass
from itertools import count

from .waiting import eventually

# Leaves the gateway most of two cores.
PAUSE = 0.015


@dataclass
class Result:
    text: str
    status: int | None
    body: str
    seconds: float


class Load:
    """Calls each `send(text)` over and over, with a new text each time, until the block ends."""

    def __init__(self, senders):
        self.results, self.stopping = [], threading.Event()
        self.threads = [threading.Thread(target=self.run, args=each) for each in enumerate(senders)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def run(self, sender, send):
        for number in count():
            text, began = f"{sender}-{number}", time.monotonic()
            try:
                status, body = send(text)
            except Exception as error:
                status, body = None, repr(error)
            self.results.append(Result(text, status, body, time.monotonic() - began))
            if self.stopping.wait(PAUSE):
                return

    def wait_for(self, more):
        goal = len(self.results) + more
        eventually(lambda: len(self.results) >= goal, f"{more} more requests")

    def other_than(self, *statuses):
        return [result for result in self.results if result.status not in statuses]
