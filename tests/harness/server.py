"""An HTTP server in the test's own process, on which the scripted agents are built."""

import json
import select
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .waiting import eventually


@dataclass
class Call:
    text: str
    headers: HTTPMessage = field(repr=False)
    body: dict = field(repr=False)
    certificate: bytes | None = field(repr=False)
    was_abandoned: bool = False

    @property
    def id(self):
        return self.headers["x-usher-request-id"]


class Wire(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.peer.get(self)

    def do_POST(self):
        self.server.peer.post(self, json.loads(self.read_body()))

    def do_DELETE(self):
        self.reply(status=405)

    def read_body(self):
        if length := self.headers["content-length"]:
            return self.read_exactly(int(length))
        body = b""
        while chunk := self.read_exactly(int(self.rfile.readline() or b"0", 16) + 2)[:-2]:
            body += chunk
        return body

    def read_exactly(self, length):
        # A gateway may be killed between its headers and its body.
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        return content

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body=None, status=200):
        content = b"" if body is None else json.dumps(body).encode()
        self.start(status, {"content-type": "application/json", "content-length": len(content)})
        self.wfile.write(content)

    def start_stream(self):
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})

    def event(self, data, name=None):
        text = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
        self.chunk((f"event: {name}\n{text}" if name else text).encode())

    def end_stream(self):
        self.chunk(b"")

    def chunk(self, content):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(content), content))

    def hangs_up_within(self, seconds):
        return bool(select.select([self.connection], [], [], seconds)[0])


class Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def finish_request(self, request, client_address):
        # Tests refuse handshakes and cut connections on purpose.
        with suppress(OSError):
            tls = self.peer.tls
            with tls.wrap_socket(request, server_side=True) if tls else request as connection:
                Wire(connection, client_address, self)


class Peer:
    """Notes the calls that it gets. A subclass answers them in `get` and `post`."""

    def __init__(self, stack, tls=None):
        self.calls, self.tls = [], tls
        server = stack.enter_context(Listener(("127.0.0.1", 0), Wire))
        server.peer = self
        self.host = f"127.0.0.1:{server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(server.shutdown)

    def get(self, wire):
        wire.reply(status=405)

    def note(self, text, wire, body):
        certificate = self.tls and wire.connection.getpeercert(binary_form=True)
        self.calls.append(call := Call(text, wire.headers, body, certificate))
        return call

    def got(self, text):
        return [call for call in self.calls if call.text == text]

    def wait_for(self, text, count=1):
        """The calls with this text, once there are so many."""
        eventually(lambda: len(self.got(text)) >= count, f"{count} of {text!r} to arrive")
        return self.got(text)
