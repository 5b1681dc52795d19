"""An MCP server over streamable HTTP, in both kinds of revision, and over HTTP+SSE."""

from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

from ..gate import pass_gate
from .loopback import serve

server = MCPServer("handbook", version="1.0.0", log_level="ERROR")


@server.tool(structured_output=False)
async def echo(text: str, context: Context) -> str:
    """Repeats a text."""
    if text == "fail":
        raise ToolError("No seats left")
    await context.report_progress(1, 2, "echo: ")
    await pass_gate(text)
    return f"echo: {text}"


class Area(BaseModel):
    square_metres: float


@server.tool()
def area(width: float, depth: float) -> Area:
    """Works out the floor area of a room."""
    return Area(square_metres=width * depth)


class Day(BaseModel):
    day: str


def which_day() -> Elicit[Day]:
    return Elicit("Which day?", Day)


@server.tool(structured_output=False)
def book(answer: Annotated[Day, Resolve(which_day)]) -> str:
    """Reserves a meeting room."""
    return f"Booked for {answer.day}"


@server.resource("handbook://holidays")
def holidays() -> str:
    """The holiday allowance."""
    return "25 days"


@server.prompt()
def summary(topic: str) -> str:
    """Asks for a summary."""
    return f"Summarise {topic}"


def app(_):
    both = server.streamable_http_app()
    both.routes.extend(server.sse_app().routes)
    return both


serve(app)
