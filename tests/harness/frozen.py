"""What writing a release's frozen stores has in common with opening them. See tests/fixtures."""

import hashlib
from pathlib import Path

from .a2a_agent import A2aAgent
from .mcp_server import McpServer, text_result

FIXTURES = Path(__file__).parents[1] / "fixtures"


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
        wire.reply(response | text_result(f"booked {room}"))


def endpoint_ids(environment):
    """The ids that tie tasks and saved cards to these agents' URLs."""
    places = {
        "travel": f"travel/a2a {environment['TRAVEL_URL']}",
        "rooms": f"rooms/mcp {environment['ROOMS_URL']}",
    }
    return {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in places.items()}
