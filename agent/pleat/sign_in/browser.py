"""Signing in through the user's browser, which comes back to a port of this machine."""

import asyncio
import contextlib
import os
import socket
import sys
import threading
from collections.abc import Callable
from urllib.parse import parse_qsl, urlsplit

from pleat.errors import PleatError

SECONDS = 300
_PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\nYou can go back to Pleat.\n"


async def visit(address: str, port: int, tell: Callable[[str], None]) -> dict[str, str]:
    """Open an address, and return the query with which the browser comes back. That must carry the same state."""
    import webbrowser

    if urlsplit(address).scheme not in ("http", "https"):
        raise PleatError("The address to sign in at is no web address.")
    state = dict(parse_qsl(urlsplit(address).query)).get("state")
    returned: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, IndexError, asyncio.LimitOverrunError):
            target = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split(" ")[1]
            query = dict(parse_qsl(urlsplit(target).query))
            writer.write(_PAGE)
            if query.get("state") == state and not returned.done():
                returned.set_result(query)

    async with await asyncio.start_server(answer, "127.0.0.1", port):
        tell(f"Sign in at {address}")
        # With no display, Python would start a text browser on top of the screen.
        if sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        try:
            query = await asyncio.wait_for(returned, SECONDS)
        except TimeoutError:
            raise PleatError(f"Nobody signed in within {SECONDS // 60} minutes.") from None
    if "code" not in query:
        raise PleatError(
            f"The sign-in failed: {query.get('error_description') or query.get('error') or 'no code came'}."
        )
    return query


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
