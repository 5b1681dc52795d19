"""An agent of every kind, and a request for every frontend."""

import json
from pathlib import Path

import servers
from servers import KEY, Json, Server

SPEC = {"openapi": "3.1.0", "paths": {"/look": {"get": {"operationId": "look"}}}}


def agents(agent: Server, folder: Path) -> Json:
    """For a policy in `folder`."""

    def url(manner: str) -> Json:
        return {"url": servers.agent_url(agent, manner)}

    folder.mkdir(exist_ok=True)
    (folder / "spec.json").write_text(json.dumps(SPEC))
    templates = {"body": {"question": "{{text}}"}, "answer": "{{reply.answer}}"}
    sections = {
        "anthropic": {"anthropic": url("anthropic") | {"model": "bench"}},
        "responses": {"openai": url("responses") | {"model": "bench", "api": "responses"}},
        "vectors": {"openai": url("vectors") | {"model": "bench"}},
        "a2a": {"a2a": url("a2a")},
        "mcp": {"mcp": url("mcp")},
        "http": {"http": url("json") | templates},
        "openapi": {"openapi": url("json") | {"spec": "spec.json"}},
    }
    return {name: section | {"price": "free"} for name, section in sections.items()}


def post(path: str, body: Json, key: str = KEY, **headers: str) -> Json:
    accept = "application/json, text/event-stream"
    headers |= {"authorization": f"Bearer {key}", "accept": accept}
    return {"path": path, "headers": headers, "body": json.dumps(body, separators=(",", ":"))}


def rpc(path: str, method: str, params: Json, key: str) -> Json:
    return post(path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, key)


def conversation(text: str, model: str) -> Json:
    return {"model": model, "max_tokens": 100, "messages": [{"role": "user", "content": text}]}


def a2a(part: Json, key: str = KEY) -> Json:
    message = {"messageId": "{n}", "role": "ROLE_USER", "parts": [part]}
    return rpc("/a2a/a2a", "SendMessage", {"message": message}, key)


def tool_call(arguments: Json, key: str = KEY) -> Json:
    return rpc("/mcp/mcp", "tools/call", {"name": "dump", "arguments": arguments}, key)


def on_every_frontend(text: str, key: str = KEY) -> dict[str, Json]:
    return {
        "chat": post("/v1/chat/completions", conversation(text, "billing"), key),
        "Messages": post("/v1/messages", conversation(text, "billing"), key),
        "Responses": post("/v1/responses", {"model": "responses", "input": text}, key),
        "embeddings": post("/v1/embeddings", {"model": "vectors", "input": text}, key),
        "A2A": a2a({"text": text}, key),
        "MCP": tool_call({"text": text}, key),
    }


def to_other_backends(text: str) -> list[Json]:
    """For those that `on_every_frontend` leaves out."""
    chats = [
        post("/v1/chat/completions", conversation(text, name)) for name in ["anthropic", "http"]
    ]
    return [*chats, rpc("/mcp/openapi", "tools/call", {"name": "look", "arguments": {}}, KEY)]
