"""Lets the tests drive an A2A client that runs in another virtual environment."""

import json
from contextlib import aclosing

import httpx
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from ..waiting import PATIENCE
from .loopback import serve

# Loading the certificates anew for each client would take longer than its call.
TLS = httpx.create_ssl_context()


def relay(connect, operations, describe_error):
    """Runs the operation that a request names, and streams what it yields as lines of JSON."""

    async def lines(operation, url, key, stream, arguments):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        try:
            async with httpx.AsyncClient(headers=headers, timeout=PATIENCE, verify=TLS) as http:
                client = await connect(url, http, stream)
                async with aclosing(operations[operation](client, **arguments)) as results:
                    async for result in results:
                        yield json.dumps({"result": result}) + "\n"
        except Exception as error:
            yield json.dumps({"error": describe_error(error) | {"message": repr(error)}}) + "\n"

    async def run(request):
        return StreamingResponse(lines(**await request.json()))

    serve(lambda _: Starlette(routes=[Route("/", run, methods=["POST"])]))
