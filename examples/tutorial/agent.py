#!/usr/bin/env python3
"""A stand-in for a model, for docs/tutorial.md. It speaks OpenAI's chat, and echoes the user."""

import argparse
import json
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
# Every call reports the same usage, so that its cost is easy to follow.
USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}


def last_text(request: Json) -> str:
    content = request["messages"][-1]["content"]
    if isinstance(content, str):
        return content
    return " ".join(part["text"] for part in content if part["type"] == "text")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/v1/models":
            self.send_json(200, {"object": "list", "data": [{"id": "stand-in", "object": "model"}]})
        else:
            self.refuse(404, "no such path")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path != "/v1/chat/completions":
            return self.refuse(404, "no such path")
        try:
            request = json.loads(body)
            message = {"role": "assistant", "content": f"You said: {last_text(request)}"}
        except (ValueError, LookupError, TypeError):
            return self.refuse(400, "the body needs `messages`")

        reply = {
            "id": f"chatcmpl-{uuid.uuid4().hex[:8]}",
            "created": int(time.time()),
            "model": "stand-in",
            "usage": USAGE,
        }
        if request.get("stream"):
            choice = {"index": 0, "delta": message, "finish_reason": "stop"}
            chunk = reply | {"object": "chat.completion.chunk", "choices": [choice]}
            self.send(200, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
        else:
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            self.send_json(200, reply | {"object": "chat.completion", "choices": [choice]})

    def refuse(self, status: int, message: str) -> None:
        self.send_json(status, {"error": {"message": message, "type": "invalid_request_error"}})

    def send_json(self, status: int, body: Json) -> None:
        self.send(status, "application/json", json.dumps(body) + "\n")

    def send(self, status: int, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """It shares a terminal with the tutorial's commands, so it logs nothing."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    ThreadingHTTPServer(("127.0.0.1", parser.parse_args().port), Handler).serve_forever()


if __name__ == "__main__":
    main()
