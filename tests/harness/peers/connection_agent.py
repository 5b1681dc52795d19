"""An ASGI agent that says how it was reached. It holds calls of `together` until there are four."""

import asyncio
import json

TOGETHER = asyncio.Barrier(4)


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    body, has_more = b"", True
    while has_more:
        message = await receive()
        body += message.get("body", b"")
        has_more = message.get("more_body", False)
    if b"together" in body:
        await TOGETHER.wait()
    text = f"HTTP/{scope['http_version']} from port {scope['client'][1]}"
    reply = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps(reply).encode()})
