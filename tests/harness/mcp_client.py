"""A blocking interface to the official MCP client."""

from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from functools import partial

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from .waiting import PATIENCE

MODERN, LEGACY = "2026-07-28", "2025-11-25"
REVISIONS = [MODERN, LEGACY]
# Loading the certificates anew for each client would take longer than its calls.
TLS = httpx2.create_ssl_context()


class McpClient:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def start(self, method, *arguments, **options):
        """Returns a future."""
        call = partial(getattr(self.client, method), *arguments, **options)
        return self.portal.start_task_soon(call)

    def __getattr__(self, method):
        return lambda *arguments, **options: self.start(method, *arguments, **options).result()

    def tool_names(self):
        page = self.list_tools()
        tools = list(page.tools)
        while page.next_cursor is not None:
            page = self.list_tools(cursor=page.next_cursor)
            tools += page.tools
        return {tool.name for tool in tools}


@asynccontextmanager
async def _session(url, key, revision, options):
    # The modern client is left to find its revision unaided.
    mode = "legacy" if revision == LEGACY else "auto"
    headers = {"authorization": f"Bearer {key}"}
    async with httpx2.AsyncClient(headers=headers, timeout=2 * PATIENCE, verify=TLS) as http:
        transport = streamable_http_client(url, http_client=http)
        async with Client(transport, mode=mode, read_timeout_seconds=PATIENCE, **options) as client:
            yield client


@contextmanager
def connect(url, key, revision, **options):
    # Closed with no word of a test's failure, which the client would bury in exception groups.
    with closing(ExitStack()) as stack:
        portal = stack.enter_context(start_blocking_portal())
        session = portal.wrap_async_context_manager(_session(url, key, revision, options))
        client = stack.enter_context(session)
        assert client.protocol_version == revision, client.protocol_version
        yield McpClient(portal, client)


def result_text(result):
    return "".join(block.text for block in result.content if block.type == "text")
