"""The bodies of requests, and the text of answers."""

import json

CHAT = "/v1/chat/completions"


def user(content):
    return [{"role": "user", "content": content}]


def chat(text, model="echo", **fields):
    return {"model": model, "messages": user(text)} | fields


def answer(body):
    """The text of a chat completion, or of a stream that has ended well."""
    if body.startswith("{"):
        return json.loads(body)["choices"][0]["message"]["content"]
    *events, last = (line[6:] for line in body.splitlines() if line.startswith("data: "))
    assert last == "[DONE]", body
    return "".join(json.loads(event)["choices"][0]["delta"].get("content", "") for event in events)


def content_text(content):
    """The text of a message's content, which OpenAI and Anthropic shape alike."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or [] if part["type"] == "text")


def rpc(method, params, id=1):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def message(text, **fields):
    """The parameters of an A2A message, whose id is its text unless it is given one."""
    return {"message": {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}]} | fields}
