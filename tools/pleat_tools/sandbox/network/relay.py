"""Passing bytes between two sockets. Each direction has a thread, so that a download never slows the screen."""

import asyncio
import contextlib
import fcntl
import os
import socket
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any

BLOCK = 1 << 20


def relay(one: socket.socket, other: socket.socket) -> None:
    """Start relaying, and close both sockets once both directions have ended."""

    def run() -> None:
        with one, other:
            back = threading.Thread(target=_pass_on, args=(other, one), daemon=True)
            back.start()
            _pass_on(one, other)
            back.join()

    for each in (one, other):
        each.setblocking(True)
    threading.Thread(target=run, daemon=True).start()


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    """Copy one direction to its end, and pass that end on. After an error, shut down both sockets."""
    try:
        _copy(source, target)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        for each in (source, target):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def _copy(source: socket.socket, target: socket.socket) -> None:
    """Send `target` all that comes from `source`, until it ends."""
    if sys.platform != "linux":
        while data := source.recv(BLOCK):
            target.sendall(data)
        return
    # Through a pipe, the kernel moves the bytes with no copy.
    out_of_pipe, into_pipe = os.pipe()
    try:
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(into_pipe, fcntl.F_SETPIPE_SZ, BLOCK)
        while waiting := os.splice(source.fileno(), into_pipe, BLOCK):
            while waiting:
                waiting -= os.splice(out_of_pipe, target.fileno(), waiting)
    finally:
        os.close(out_of_pipe)
        os.close(into_pipe)


class Listener:
    """Accepts connections on a socket, and hands each to a task of its own."""

    def __init__(
        self, server: socket.socket, port: int, serve: Callable[[socket.socket], Coroutine[Any, Any, None]]
    ) -> None:
        """Listen on the loopback address. With port 0, any free port is taken."""
        try:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server.bind(("127.0.0.1", port))
            server.listen(256)
        except OSError:
            server.close()
            raise
        server.setblocking(False)
        self.port: int = server.getsockname()[1]
        self._server = server
        self._serve = serve
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(server, self._accept)

    def close(self) -> None:
        if self._server.fileno() >= 0:
            self._loop.remove_reader(self._server)
            self._server.close()
        for task in self._tasks:
            task.cancel()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            client, _ = self._server.accept()
            client.setblocking(False)
            task = self._loop.create_task(self._serve_or_close(client))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve_or_close(self, client: socket.socket) -> None:
        try:
            await self._serve(client)
        except OSError:
            client.close()
        except BaseException:
            client.close()
            raise


async def connect(unconnected: socket.socket, address: tuple[Any, ...], seconds: float = 30) -> socket.socket:
    """Connect a socket and return it. It is closed if that fails, or takes more than `seconds`."""
    unconnected.setblocking(False)
    try:
        await asyncio.wait_for(asyncio.get_running_loop().sock_connect(unconnected, address), seconds)
    except BaseException:
        unconnected.close()
        raise
    return unconnected
