"""A small HTTP client. Each request has a connection of its own, as behind a load balancer."""

import json
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPMessage

from .waiting import PATIENCE


@dataclass
class Reply:
    status: int
    headers: HTTPMessage = field(repr=False)
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def id(self):
        return self.headers["x-usher-request-id"]

    def expect(self, status):
        """The body of a reply that must have this status."""
        if self.status != status:
            raise AssertionError(f"expected {status}, got {self.status}: {self.text}")
        return self.json if self.text else None

    @property
    def content(self):
        """The text of a chat completion."""
        return self.expect(200)["choices"][0]["message"]["content"]

    @property
    def result(self):
        """The result of a JSON-RPC request, or of the last event of its stream."""
        is_stream = self.headers.get_content_type() == "text/event-stream"
        body = list(events(self.text.splitlines()))[-1] if is_stream else self.expect(200)
        if "result" not in body:
            raise AssertionError(f"no result: {self.text}")
        return body["result"]


def events(lines):
    """The JSON of each server-sent event, as it comes."""
    for line in lines:
        line = line.decode() if isinstance(line, bytes) else line
        if line.startswith("data:") and (data := line[5:].strip()).startswith("{"):
            yield json.loads(data)


@contextmanager
def opened(url, method, path, key=None, body=None, headers=None):
    """A response whose body has not been read."""
    sent = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    if key:
        sent["authorization"] = f"Bearer {key}"
    content = None if body is None else json.dumps(body).encode()
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=2 * PATIENCE)) as connection:
        connection.request(method, path, content, sent | (headers or {}))
        with connection.getresponse() as response:
            yield response


def request(*arguments, **options):
    with opened(*arguments, **options) as response:
        return Reply(response.status, response.headers, response.read().decode())
