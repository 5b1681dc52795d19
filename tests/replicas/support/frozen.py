"""What writing a release's frozen stores has in common with opening them. See tests/fixtures."""

import hashlib
import json
from pathlib import Path

from . import web
from .agents import A2aAgent, McpServer
from .replica import Replica
from .waiting import becomes

FIXTURES = Path(__file__).parents[2] / "fixtures"


class Gateway(Replica):
    """A replica whose policy is YAML text, and whose requests name their own credential."""

    def __init__(self, stack, policy, **own):
        super().__init__(stack, policy, audit_key=None, **own)

    def write(self, policy):
        own = "".join(f"{key}: {json.dumps(value)}\n" for key, value in self.own.items())
        self.file.write_text(own + policy)

    def post(self, key, path, body, headers=None):
        return web.request(self.port, "POST", path, key, body, headers)

    def send(self, key, agent, text, configuration=None, **fields):
        """The task that an A2A message leads to. The text is the message's id too."""
        params = message(text, **fields) | {"configuration": configuration or {}}
        return self.post(key, f"/a2a/{agent}", web.rpc("SendMessage", params)).result["task"]

    def settled(self, id, state):
        """A task as an operator sees it, once it is in that state."""
        becomes(lambda: self.read(f"tasks/{id}")["state"], state)
        return self.read(f"tasks/{id}")


class Travel(A2aAgent):
    """Names each task and context after its first text."""

    def take(self, message, wire):
        text = message["parts"][0]["text"]
        return super().take(
            {"taskId": f"task: {text}", "contextId": f"context: {text}"} | message, wire
        )

    def finish_earlier(self, text):
        """Finishes a task that it is to have taken before it started."""
        id = self.task_of[text] = f"task: {text}"
        self.tasks[id] = {"id": id, "contextId": f"context: {text}"}
        self.finish(text)


class Rooms(McpServer):
    """Books a room without asking for a day."""

    def book(self, wire, body, response):
        self.note(room := body["params"]["arguments"]["room"], wire, body)
        wire.reply(response | {"result": {"content": [{"type": "text", "text": f"booked {room}"}]}})


def message(text, **fields):
    return {"message": {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}]} | fields}


def chat(agent, text, **fields):
    return {"model": agent, "messages": [{"role": "user", "content": text}]} | fields


def endpoint_ids(environment):
    """The ids that tie tasks and saved cards to these agents' URLs."""
    places = {
        "travel": f"travel/a2a {environment['TRAVEL_URL']}",
        "rooms": f"rooms/mcp {environment['ROOMS_URL']}",
    }
    return {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in places.items()}
