"""Serves an ASGI app on a free port."""

import socket

import uvicorn


def serve(make_app):
    """Prints the URL, which `make_app` gets too, since an agent's card must hold it."""
    listener = socket.create_server(("127.0.0.1", 0))
    # asyncio sets this only on sockets of its own, and without it each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    app = make_app(url)
    print(url, flush=True)
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=600)
    uvicorn.Server(config).run([listener])
