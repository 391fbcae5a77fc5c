"""A real MCP server on the official SDK: `mcp_server.py EXTRA_TOOLS [PORT]`."""

import os
import sys

from mcp.server import MCPServer

server = MCPServer("test")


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
