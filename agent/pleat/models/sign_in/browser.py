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


async def visit(address: str, port: int, tell: Callable[[str], None], takes_a_paste: bool = False) -> dict[str, str]:
    """Open an address, and return the query with which the browser comes back. That must carry the same state."""
    if urlsplit(address).scheme not in ("http", "https"):
        raise PleatError("The address to sign in at is not a web address.")
    state, loop = dict(parse_qsl(urlsplit(address).query)).get("state"), asyncio.get_running_loop()
    returned: asyncio.Future[dict[str, str]] = loop.create_future()

    def take(target: str) -> bool:
        query = dict(parse_qsl(target.strip().partition("?")[2]))
        if query.get("state") == state and not returned.done():
            returned.set_result(query)
        return returned.done()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        stack.callback(writer.close)
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, IndexError, asyncio.LimitOverrunError):
            target = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split(" ")[1]
            writer.write(_PAGE)
            take(target)

    with contextlib.ExitStack() as stack:
        # It is only closed. To wait for that would be to wait for the spare connections that a browser keeps.
        stack.callback((await asyncio.start_server(answer, "127.0.0.1", port)).close)
        tell(f"Sign in at {address}")
        if takes_a_paste:
            _accept_paste(take, tell, stack)
        _open_browser(address)
        try:
            query = await asyncio.wait_for(returned, SECONDS)
        except TimeoutError:
            raise PleatError(f"Nobody signed in within {SECONDS // 60} minutes.") from None
    if "code" not in query:
        raise PleatError(
            f"The sign-in failed: {query.get('error_description') or query.get('error') or 'no code came'}."
        )
    return query


def _accept_paste(take: Callable[[str], bool], tell: Callable[[str], None], stack: contextlib.ExitStack) -> None:
    """Pass each line of standard input to `take`, until the stack is closed."""
    loop = asyncio.get_running_loop()

    def read_paste() -> None:
        if not (line := sys.stdin.readline()):
            loop.remove_reader(sys.stdin)
        elif not take(line):
            tell("That is not the address of this sign-in. Copy all of it from the browser's address bar.")

    with contextlib.suppress(OSError, ValueError):  # Standard input is nothing that could be typed into.
        loop.add_reader(sys.stdin, read_paste)
        stack.callback(loop.remove_reader, sys.stdin)
        tell("If your browser is on another machine, it will end at a page that fails. Paste that address here.")


def _open_browser(address: str) -> None:
    import webbrowser

    # With no display, Python would start a text browser on top of the screen.
    if sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
