"""Waiting for conditions, and doing things at the same time."""

import threading
import time
from concurrent.futures import Future

# Far more than anything should take, since the machine may be busy.
PATIENCE = 30


def eventually(read, what, seconds=PATIENCE):
    """Returns the first true value of `read()`."""
    deadline = time.monotonic() + seconds
    while not (value := read()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
    return value


def becomes(read, expected, seconds=PATIENCE):
    """Waits until `read()` gives `expected`."""
    deadline = time.monotonic() + seconds
    while (value := read()) != expected:
        if time.monotonic() > deadline:
            raise AssertionError(f"after {seconds} s, {value!r} is still not {expected!r}")
        time.sleep(0.05)


def meanwhile(function, *arguments, **options):
    """Starts a call, and returns its future. One that never ends does not keep the tests alive."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **options))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def start_together(function, items):
    """Calls `function` on all the items at the same moment, and returns the futures."""
    barrier = threading.Barrier(len(items))

    def run(item):
        barrier.wait()
        return function(item)

    return [meanwhile(run, item) for item in items]


def together(function, items):
    return [future.result() for future in start_together(function, items)]
