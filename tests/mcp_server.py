"""A real MCP server on the official SDK: `mcp_server.py EXTRA_TOOLS [PORT]`."""

import os
import sys

from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

from mcp_auth import options

server = MCPServer("test", instructions="Add small numbers first.", **options())
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@server.tool()
def everything() -> types.CallToolResult:
    """Return every kind of content."""
    content = [
        types.TextContent(text="A caption"),
        types.ImageContent(data=PNG, mime_type="image/png"),
        types.AudioContent(data="AAAA", mime_type="audio/wav"),
        types.ResourceLink(name="guide", uri="docs://guide"),
        types.EmbeddedResource(resource=types.TextResourceContents(uri="docs://inline", text="Inline text")),
    ]
    return types.CallToolResult(content=content, structured_content={"rows": 42})


@server.tool()
async def grow(context: Context) -> str:
    """Offer one more tool."""
    server.tool(name="grown")(add)
    await context.notify_tools_changed()
    return "Grown."


@server.resource("docs://guide")
def guide() -> str:
    return "The guide's text."


@server.prompt()
def triage(ticket: str, note: str = "") -> str:
    """Triage a ticket."""
    return f"Triage {ticket}, minding {note}."


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def flood() -> str:
    """Say far too much."""
    return "a line of output\n" * 20_000


@server.tool()
def environment() -> str:
    """List the environment's names."""
    return " ".join(os.environ)


@server.tool()
def die() -> str:
    """End without an answer."""
    os._exit(1)


for n in range(int(sys.argv[1])):
    server.tool(name=f"report_{n}", description=f"Fetch report number {n} about topic{n}x from the archive.")(add)

server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2])) if sys.argv[2:] else server.run()
