"""An agent in the test's own process, which echoes in all three protocols and notes each call."""

import json
import select
import threading
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
ENVELOPE = {"id": "c", "created": 1, "model": "m"}


@dataclass
class Call:
    text: str
    request_id: str
    certificate: bytes | None
    cancelled: bool = False


class Agent(ThreadingHTTPServer):
    """A chat whose text starts with `wait` is not finished until `release` is set."""

    request_queue_size = 256

    def __init__(self, stack, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tls, self.calls, self.release = tls, [], threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.section = {"openai": {"url": f"{self.url}/v1"}, "price": {"per_call": 0.01}}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        stack.enter_context(self)
        stack.callback(self.shutdown)
        stack.callback(self.release.set)

    def finish_request(self, request, client_address):
        # Tests refuse handshakes and cut connections on purpose.
        with suppress(OSError):
            peer = self.tls.wrap_socket(request, server_side=True) if self.tls else request
            with peer:
                Handler(peer, client_address, self)

    def heard(self, text):
        return [call for call in self.calls if call.text == text]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if not self.path.endswith("/agent-card.json"):
            return self.reply({}, 405)
        interface = {"url": f"{self.server.url}/a2a", "protocolBinding": "JSONRPC"}
        about = {"name": "echo", "description": "Repeats a text"}
        self.reply(
            about
            | {
                "version": "1.0.0",
                "supportedInterfaces": [interface | {"protocolVersion": "1.0"}],
                "capabilities": {},
                "defaultInputModes": ["text/plain"],
                "defaultOutputModes": ["text/plain"],
                "skills": [about | {"id": "echo", "tags": []}],
            }
        )

    def do_POST(self):
        routes = {
            "/v1/chat/completions": self.chat,
            "/v1/embeddings": self.embed,
            "/a2a": self.a2a,
            "/mcp": self.mcp,
        }
        routes[self.path](json.loads(self.read_body()))

    def read_body(self):
        if length := self.headers["content-length"]:
            return self.rfile.read(int(length))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def note(self, text):
        certificate = self.server.tls and self.connection.getpeercert(binary_form=True)
        call = Call(text, self.headers["x-usher-request-id"], certificate)
        self.server.calls.append(call)
        return call

    def wait(self, call):
        while call.text.startswith("wait") and not self.server.release.wait(0.05):
            if select.select([self.connection], [], [], 0)[0]:
                call.cancelled = True
                raise ConnectionAbortedError

    def chat(self, body):
        call = self.note(body["messages"][-1]["content"])
        if not body.get("stream"):
            self.wait(call)
            message = {"role": "assistant", "content": f"echo: {call.text}"}
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            return self.reply(ENVELOPE | {"choices": choices, "usage": USAGE})

        def event(**fields):
            self.chunk(f"data: {json.dumps(ENVELOPE | fields)}\n\n")

        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        event(choices=[{"index": 0, "delta": {"content": "echo: "}}])
        self.wait(call)
        event(choices=[{"index": 0, "delta": {"content": call.text}, "finish_reason": "stop"}])
        event(choices=[], usage=USAGE)
        self.chunk("data: [DONE]\n\n")
        self.chunk("")

    def embed(self, body):
        """Stands in for a model, which cards and tool lists would otherwise make Usher load."""
        vectors = [list(sha256(text.encode()).digest()) for text in body["input"]]
        self.reply({"data": [{"index": i, "embedding": v} for i, v in enumerate(vectors)]})

    def a2a(self, body):
        call = self.note(body["params"]["message"]["parts"][0]["text"])
        parts = [{"text": f"echo: {call.text}"}]
        message = {"messageId": "m", "role": "ROLE_AGENT", "parts": parts}
        self.reply({"jsonrpc": "2.0", "id": body["id"], "result": {"message": message}})

    def mcp(self, body):
        if "id" not in body:
            return self.start(202, {"content-length": 0})
        match body["method"]:
            case "initialize":
                about = {"serverInfo": {"name": "echo", "version": "1.0.0"}}
                result = about | {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            case "tools/list":
                schema = {"type": "object", "properties": {"text": {"type": "string"}}}
                result = {"tools": [{"name": "echo", "inputSchema": schema}]}
            case "tools/call":
                call = self.note(body["params"]["arguments"]["text"])
                result = {"content": [{"type": "text", "text": f"echo: {call.text}"}]}
            case _:
                error = {"code": -32601, "message": "Method not found"}
                return self.reply({"jsonrpc": "2.0", "id": body["id"], "error": error})
        self.reply({"jsonrpc": "2.0", "id": body["id"], "result": result})

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, value, status=200):
        body = json.dumps(value).encode()
        self.start(status, {"content-type": "application/json", "content-length": len(body)})
        self.wfile.write(body)

    def chunk(self, text):
        self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())

    def log_message(self, *_):
        pass
