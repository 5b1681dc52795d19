"""Clients that hide nothing: neither tries a failed request again, or drops an idle connection."""

import http.client
import json
import socket
from collections import defaultdict
from dataclasses import dataclass
from urllib.parse import urlsplit

from h2 import events
from h2.connection import H2Connection

from .policy import APP_KEY
from .tls import client_context
from .waiting import PATIENCE


def connect(url, context=None, alpn=()):
    parts = urlsplit(url)
    peer = socket.create_connection((parts.hostname, parts.port), PATIENCE)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if parts.scheme == "http":
        return peer
    context = context or client_context()
    context.set_alpn_protocols(alpn)
    return context.wrap_socket(peer, server_hostname=parts.hostname)


class Http1(http.client.HTTPConnection):
    """Connects anew only after a reply has said `Connection: close`."""

    def __init__(self, url, key=APP_KEY):
        super().__init__(urlsplit(url).netloc)
        self.url, self.key = url, key

    def connect(self):
        self.sock = connect(self.url)

    def call(self, path, body=None):
        headers = {"authorization": f"Bearer {self.key}"}
        self.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        reply = self.getresponse()
        return reply.status, reply.read().decode()


@dataclass
class Stream:
    status: int = 0
    body: str = ""
    ended: bool = False
    reset: int | None = None


@dataclass
class GoneAway(Exception):
    """The gateway ended the connection with an error."""

    code: int


class Graceful(H2Connection):
    """h2 gives up at a GOAWAY, though RFC 9113 lets the streams that it covers finish."""

    last_stream = None

    def _receive_goaway_frame(self, frame):
        if frame.error_code:
            raise GoneAway(frame.error_code)
        self.last_stream = frame.last_stream_id
        return [], []


class Http2:
    """Connects anew only after a GOAWAY, and repeats only what that says was never begun."""

    def __init__(self, url, key=APP_KEY):
        self.url, self.key = url, key
        self.connect()

    def connect(self):
        self.peer, self.h2 = connect(self.url, alpn=["h2"]), Graceful()
        self.streams = defaultdict(Stream)
        self.h2.initiate_connection()

    def close(self):
        self.peer.close()

    def send(self, path, body=None, more_headers=None):
        """Starts a request with a small body, and returns its stream's id."""
        parts, number = urlsplit(self.url), self.h2.get_next_available_stream_id()
        headers = {
            ":method": "POST" if body else "GET",
            ":scheme": parts.scheme,
            ":authority": parts.netloc,
            ":path": path,
            "authorization": f"Bearer {self.key}",
        } | (more_headers or {})
        self.h2.send_headers(number, list(headers.items()), end_stream=not body)
        if body:
            self.h2.send_data(number, json.dumps(body).encode(), end_stream=True)
        self.flush()
        return number

    def reset(self, number):
        self.h2.reset_stream(number, error_code=8)
        self.flush()

    def flush(self):
        if data := self.h2.data_to_send():
            self.peer.sendall(data)

    def read_until(self, is_done):
        while not is_done():
            self.flush()
            if not (data := self.peer.recv(65536)):
                raise ConnectionError("the gateway closed the connection")
            for event in self.h2.receive_data(data):
                match event:
                    case events.ResponseReceived(stream_id=number):
                        self.streams[number].status = int(dict(event.headers)[b":status"])
                    case events.DataReceived(stream_id=number):
                        self.streams[number].body += event.data.decode()
                        self.h2.acknowledge_received_data(event.flow_controlled_length, number)
                    case events.StreamEnded(stream_id=number):
                        self.streams[number].ended = True
                    case events.StreamReset(stream_id=number):
                        self.streams[number].reset = event.error_code

    def finish(self, number):
        """Returns the status and the body, or None if the request was never begun."""
        stream = self.streams[number]

        def was_not_begun():
            return self.h2.last_stream is not None and number > self.h2.last_stream

        self.read_until(lambda: stream.ended or stream.reset is not None or was_not_begun())
        if was_not_begun():
            return None
        assert stream.ended, stream
        return stream.status, stream.body

    def call(self, path, body=None):
        if self.h2.last_stream is not None:
            self.close()
            self.connect()
        return self.finish(self.send(path, body)) or self.call(path, body)
