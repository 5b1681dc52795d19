"""Scripted agents in the three protocols, and a receiver of callbacks. Each notes what it gets."""

import json
import select
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from uuid import uuid4

from .waiting import eventually
from .web import rpc

# What each call costs, in dollars, so that a budget is a number of calls.
PRICE = {"per_call": 1}
USAGE = {"prompt_tokens": 3, "completion_tokens": 7}


@dataclass
class Call:
    text: str
    headers: HTTPMessage = field(repr=False)
    body: dict = field(repr=False)
    was_abandoned: bool = False

    @property
    def id(self):
        return self.headers["x-usher-request-id"]


class Wire(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.peer.get(self)

    def do_POST(self):
        length = int(self.headers["content-length"])
        # A replica may be killed between its headers and its body.
        if len(body := self.rfile.read(length)) == length:
            self.server.peer.post(self, json.loads(body))

    def do_DELETE(self):
        self.reply(status=405)

    def reply(self, body=None, status=200):
        content = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def start_stream(self):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()

    def event(self, data):
        self.wfile.write(
            f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
        )

    def has_hung_up(self):
        return bool(select.select([self.connection], [], [], 0)[0])


class Listener(ThreadingHTTPServer):
    request_queue_size = 256


class Peer:
    def __init__(self, stack):
        self.calls = []
        server = stack.enter_context(Listener(("127.0.0.1", 0), Wire))
        server.peer = self
        self.host = f"127.0.0.1:{server.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(server.shutdown)

    def note(self, text, wire, body):
        self.calls.append(call := Call(text, wire.headers, body))
        return call

    def got(self, text):
        return [call for call in self.calls if call.text == text]

    def wait_for(self, text, count=1):
        """The calls with this text, once there are so many."""
        eventually(lambda: len(self.got(text)) >= count, f"{count} of {text!r} to arrive")
        return self.got(text)


class ChatAgent(Peer):
    """Echoes the last message. `spend N` reports that many tokens of output."""

    def __init__(self, stack):
        super().__init__(stack)
        self.gates = {}

    def section(self, **more):
        return {"openai": {"url": f"{self.url}/v1"}, "price": PRICE} | more

    def hold(self):
        """A new text, whose calls get no answer until it is released."""
        self.gates[text := f"hold {uuid4()}"] = threading.Event()
        return text

    def release(self, text):
        self.gates[text].set()

    def get(self, wire):
        wire.reply({"object": "list", "data": []})

    def post(self, wire, body):
        call = self.note(text := body["messages"][-1]["content"], wire, body)
        while text in self.gates and not self.gates[text].wait(0.05):
            if wire.has_hung_up():
                call.was_abandoned = wire.close_connection = True
                return
        usage = USAGE | ({"completion_tokens": int(text[6:])} if text[:6] == "spend " else {})
        message = {"role": "assistant", "content": f"echo: {text}"}
        choice = {"index": 0, "finish_reason": "stop"}
        if not body.get("stream"):
            return wire.reply({"choices": [choice | {"message": message}], "usage": usage})
        wire.start_stream()
        wire.event({"choices": [choice | {"delta": message}]})
        wire.event({"choices": [], "usage": usage})
        wire.event("[DONE]")


class A2aAgent(Peer):
    """An A2A 1.0 agent that must be polled. It echoes, but asks back on `book`, and works on a text
    that starts with `work` until it is told to finish."""

    def __init__(self, stack):
        super().__init__(stack)
        self.tasks, self.task_of, self.polls = {}, {}, []

    def section(self):
        return {"a2a": {"url": self.url}, "price": PRICE}

    def get(self, wire):
        interface = {"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        card = {"name": "Travel", "version": "1.0.0", "capabilities": {"streaming": False}}
        skill = {"id": "flights", "name": "Flights", "examples": ["Book me a flight"]}
        wire.reply(card | {"supportedInterfaces": [interface], "skills": [skill]})

    def post(self, wire, body):
        params = body["params"]
        if body["method"] == "SendMessage":
            result = {"task": self.take(params["message"], wire)}
        elif body["method"] == "CancelTask":
            result = self.update(params["id"], "CANCELED")
        else:
            self.polls.append(params["id"])
            result = self.tasks[params["id"]]
        wire.reply({"jsonrpc": "2.0", "id": body["id"], "result": result})

    def take(self, message, wire):
        text = "".join(part["text"] for part in message["parts"])
        id = self.task_of[text] = message.get("taskId") or str(uuid4())
        self.tasks.setdefault(id, {"id": id, "contextId": message.get("contextId") or str(uuid4())})
        if text.startswith("book"):
            question = {"messageId": "q", "role": "ROLE_AGENT", "parts": [{"text": "Which day?"}]}
            self.update(id, "INPUT_REQUIRED", message=question)
        elif text.startswith("work"):
            self.update(id, "WORKING")
        else:
            self.finish(text)
        self.note(text, wire, message)
        return self.tasks[id]

    def update(self, id, state, **status):
        self.tasks[id]["status"] = {"state": f"TASK_STATE_{state}"} | status
        return self.tasks[id]

    def task(self, text):
        return self.tasks[self.task_of[text]]

    def finish(self, text):
        self.task(text)["artifacts"] = [{"artifactId": "a", "parts": [{"text": f"echo: {text}"}]}]
        self.update(self.task_of[text], "COMPLETED")


class McpServer(Peer):
    """A server of 2025-11-25, whose one tool, `book`, asks for a day in the middle of its call."""

    def __init__(self, stack):
        super().__init__(stack)
        self.answers, self.cancellations = {}, []

    def section(self):
        return {"mcp": {"url": f"{self.url}/mcp"}, "price": PRICE}

    def get(self, wire):
        wire.reply(status=405)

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
                tool = {"name": "book", "inputSchema": {"type": "object"}}
                wire.reply(response | {"result": {"tools": [tool]}})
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
        wire.event(response | {"result": {"content": [{"type": "text", "text": f"{room}: {day}"}]}})


class Receiver(Peer):
    """Takes callbacks, and files each under its task's id."""

    def section(self):
        return {"callbacks": {"hosts": [self.host], "secret": "a-secret-for-callbacks-of-32-bytes"}}

    def post(self, wire, body):
        self.note(body["id"], wire, body)
        wire.reply()
