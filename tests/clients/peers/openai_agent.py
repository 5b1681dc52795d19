"""An OpenAI-compatible agent that echoes in two chunks, or recalls the user's earlier turns."""

import json

from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from .gate import pass_gate
from .loopback import serve

ENVELOPE = {"id": "c", "created": 1, "model": "m"}
USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


async def answer(messages):
    *earlier, text = (text_of(message) for message in messages if message["role"] == "user")
    if text == "recall":
        yield json.dumps(earlier)
        return
    yield "echo: "
    await pass_gate(text)
    yield text


async def events(pieces):
    def event(**fields):
        return f"data: {json.dumps(ENVELOPE | {'object': 'chat.completion.chunk'} | fields)}\n\n"

    yield event(choices=[{"index": 0, "delta": {"role": "assistant"}}])
    async for piece in pieces:
        yield event(choices=[{"index": 0, "delta": {"content": piece}}])
    yield event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
    yield event(choices=[], usage=USAGE)
    yield "data: [DONE]\n\n"


async def whole(pieces):
    message = {"role": "assistant", "content": "".join([piece async for piece in pieces])}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    yield json.dumps(ENVELOPE | {"object": "chat.completion", "choices": choices, "usage": USAGE})


async def chat(request):
    body = await request.json()
    pieces = answer(body["messages"])
    if body.get("stream"):
        return StreamingResponse(events(pieces), media_type="text/event-stream")
    # Only this kind of response is cancelled when the caller leaves.
    return StreamingResponse(whole(pieces), media_type="application/json")


serve(lambda _: Starlette(routes=[Route("/v1/chat/completions", chat, methods=["POST"])]))
