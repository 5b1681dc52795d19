"""Serves plain functions as A2A 1.0 agents, each under its own name."""

import json
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

Json = dict[str, Any]
# It takes text or data, and returns either. A ValueError fails its task.
Agent = Callable[[Any], str | Json]


def card(agent: Agent, url: str) -> Json:
    about = {"name": agent.__name__, "description": agent.__doc__}
    return about | {
        "version": "1.0.0",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ],
        "capabilities": {},
        "defaultInputModes": ["text/plain", "application/json"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [about | {"id": agent.__name__, "tags": ["contracts"]}],
    }


def run(agent: Agent, parts: list[Json]) -> Json:
    """Returns a task that has already ended."""
    data = [part["data"] for part in parts if "data" in part]
    task = {"id": str(uuid4()), "contextId": str(uuid4())}
    try:
        answer = agent(data[0] if data else "\n".join(part.get("text", "") for part in parts))
    except ValueError as error:
        why = {"messageId": str(uuid4()), "role": "ROLE_AGENT", "parts": [{"text": str(error)}]}
        return task | {"status": {"state": "TASK_STATE_FAILED", "message": why}}
    part = {"text" if isinstance(answer, str) else "data": answer}
    artifact = {"artifactId": "answer", "parts": [part]}
    return task | {"status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact]}


def serve(agents: list[Agent], port: int) -> None:
    paths = {f"/{agent.__name__}": agent for agent in agents}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path = self.path.removesuffix("/.well-known/agent-card.json")
            if path not in paths:
                return self.send_error(404)
            self.reply(card(paths[path], url + path))

        def do_POST(self) -> None:
            if self.path not in paths:
                return self.send_error(404)
            call = json.loads(self.rfile.read(int(self.headers["content-length"])))
            envelope = {"jsonrpc": "2.0", "id": call["id"]}
            if call["method"] != "SendMessage":
                return self.reply(envelope | {"error": {"code": -32004, "message": "Unsupported"}})
            task = run(paths[self.path], call["params"]["message"]["parts"])
            self.reply(envelope | {"result": {"task": task}})

        def reply(self, value: Json) -> None:
            body = json.dumps(value).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Usher reads each card every 30 seconds, which would fill the terminal."""

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        print(url, flush=True)
        server.serve_forever()
