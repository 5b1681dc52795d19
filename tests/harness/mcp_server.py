"""A scripted MCP server."""

from queue import Queue
from uuid import uuid4

from .bodies import rpc
from .policy import PRICE
from .server import Peer

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
TOOLS = [{"name": "book", "inputSchema": {"type": "object"}}, {"name": "echo", "inputSchema": TEXT}]


class McpServer(Peer):
    """A server of 2025-11-25, with the tools `echo` and `book`, which asks for a day mid-call."""

    def __init__(self, stack, tls=None):
        super().__init__(stack, tls)
        self.answers, self.cancellations = {}, []

    def section(self):
        return {"mcp": {"url": f"{self.url}/mcp"}, "price": PRICE}

    def post(self, wire, body):
        response = {"jsonrpc": "2.0", "id": body.get("id")}
        match body.get("method"):
            case None:
                self.answers[body["id"]].put(body.get("result", {}))
                wire.reply(status=202)
            case method if "id" not in body:
                if method == "notifications/cancelled":
                    self.cancellations.append(body["params"]["requestId"])
                wire.reply(status=202)
            case "initialize":
                hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
                hello["serverInfo"] = {"name": "rooms", "version": "1.0"}
                wire.reply(response | {"result": hello})
            case "tools/list":
                wire.reply(response | {"result": {"tools": TOOLS}})
            case "tools/call" if body["params"]["name"] == "echo":
                call = self.note(body["params"]["arguments"]["text"], wire, body)
                wire.reply(response | text_result(f"echo: {call.text}"))
            case "tools/call":
                self.book(wire, body, response)
            case _:
                wire.reply(response | {"error": {"code": -32601, "message": "Method not found"}})

    def book(self, wire, body, response):
        self.note(room := body["params"]["arguments"]["room"], wire, body)
        self.answers[id := str(uuid4())] = Queue()
        schema = {"type": "object", "properties": {"day": {"type": "string"}}}
        question = {"mode": "form", "message": "Which day?", "requestedSchema": schema}
        wire.start_stream()
        wire.event(rpc("elicitation/create", question, id))
        day = self.answers[id].get().get("content", {}).get("day")
        wire.event(response | text_result(f"{room}: {day}"))
        wire.end_stream()


def text_result(text):
    return {"result": {"content": [{"type": "text", "text": text}]}}
