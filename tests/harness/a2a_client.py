"""One blocking interface to both official A2A clients."""

import json
import urllib.request
from dataclasses import dataclass
from uuid import uuid4

from .waiting import PATIENCE


class A2aError(Exception):
    """What the official client raised, with the JSON-RPC code or HTTP status that it saw."""

    def __init__(self, message, code, status):
        super().__init__(message)
        self.code, self.status = code, status


@dataclass
class Event:
    """A task, a message or an update, as the official client parsed it."""

    kind: str
    body: dict

    @property
    def task(self):
        return self.body.get("id" if self.kind == "task" else "taskId")

    @property
    def context(self):
        return self.body.get("contextId")

    @property
    def state(self):
        state = self.body.get("status", {}).get("state", "")
        return state.removeprefix("TASK_STATE_").lower().replace("_", "-")

    @property
    def status_text(self):
        return text_of(self.body.get("status", {}).get("message", {}).get("parts", []))


def text_of(parts):
    return "".join(part.get("text", "") for part in parts)


def answer_parts(events):
    """The parts that a caller holds after these events."""
    artifacts = {}
    for event in events:
        if event.kind == "message":
            return event.body["parts"]
        if event.kind == "task":
            artifacts = {a["artifactId"]: a["parts"] for a in event.body.get("artifacts", [])}
        if event.kind == "artifactUpdate":
            artifact = event.body["artifact"]
            earlier = artifacts[artifact["artifactId"]] if event.body.get("append") else []
            artifacts[artifact["artifactId"]] = earlier + artifact["parts"]
    return [part for parts in artifacts.values() for part in parts]


def answer(events):
    return text_of(answer_parts(events))


def answer_data(events):
    return [part["data"] for part in answer_parts(events) if "data" in part]


class A2aClient:
    """Each call discovers the agent afresh, from the card under `url`."""

    def __init__(self, relay, url, key, stream):
        self.relay = relay
        self.settings = {"url": url, "key": key, "stream": stream}

    def results(self, operation, **arguments):
        body = json.dumps(self.settings | {"operation": operation, "arguments": arguments})
        with urllib.request.urlopen(self.relay, body.encode(), timeout=2 * PATIENCE) as reply:
            for line in map(json.loads, reply):
                if "error" in line:
                    raise A2aError(**line["error"])
                yield line["result"]

    def call(self, operation, **arguments):
        [result] = self.results(operation, **arguments)
        return result

    def events(self, operation, **arguments):
        for result in self.results(operation, **arguments):
            yield Event(*result.popitem())

    def start(self, content, wait=True, **fields):
        """Yields events as they come. `content` is text, data, or a list of parts."""
        if not isinstance(content, list):
            content = [{"text": content} if isinstance(content, str) else {"data": content}]
        message = {"messageId": str(uuid4()), "parts": content} | fields
        return self.events("send", message=message, wait=wait)

    def send(self, content, **options):
        return list(self.start(content, **options))

    def subscribe(self, task):
        return self.events("subscribe", id=task)

    def get(self, task):
        [event] = self.events("get", id=task)
        return event

    def cancel(self, task):
        [event] = self.events("cancel", id=task)
        return event
