"""Bridging ports between the sandbox's network and the user's machine, in both directions."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import Callable, Iterable

from pleat_tools.sandbox.namespace import Namespace, list_listening_ports
from pleat_tools.sandbox.network.proxy import Proxy
from pleat_tools.sandbox.network.relay import Listener, connect, relay

POLL_SECONDS = 0.25

NewSocket = Callable[[int], socket.socket]


class Ports:
    def __init__(self, network: Namespace, announce: Callable[[int, int], None]) -> None:
        """`announce` is told each port that a command has opened, and its port on the user's machine."""
        self._network = network
        self._announce = announce
        self._published: dict[int, Listener] = {}
        self._lent: dict[int, Listener] = {}
        self._announced: set[tuple[int, int]] = set()
        self._proxies: set[Proxy] = set()
        self._watcher: asyncio.Task[None] | None = None

    @property
    def published(self) -> dict[int, int]:
        """For each published port of the sandbox, its port on the user's machine."""
        return {inside: listener.port for inside, listener in self._published.items()}

    def watch(self, proxy: Proxy) -> None:
        """Publish whatever commands listen on, for as long as any of them runs. Each has a proxy meanwhile."""
        self._proxies.add(proxy)
        if not self._watcher or self._watcher.done():
            self._watcher = asyncio.create_task(self._poll())

    def forget(self, proxy: Proxy) -> None:
        self._proxies.discard(proxy)

    def lend(self, ports: Iterable[int]) -> None:
        """Let commands reach some ports of the user's machine."""
        for port in set(ports) - self._lent.keys() - set(self.published.values()):
            with contextlib.suppress(OSError):  # A command may already listen on it.
                self._lent[port] = Listener(
                    self._network.open_socket(), port, functools.partial(_bridge, socket.socket, port)
                )

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        for listener in (*self._published.values(), *self._lent.values()):
            listener.close()

    async def _poll(self) -> None:
        """Keep publishing the ports that commands listen on, and withdraw those that have closed.

        A port must be there at two looks, so that a test's short-lived server is left alone.
        """
        before: set[int] = set()
        while self._proxies or self._published:
            await asyncio.sleep(POLL_SECONDS)
            now = list_listening_ports(self._network.pid) - self._lent.keys() - {proxy.port for proxy in self._proxies}
            for port in self._published.keys() - now:
                self._published.pop(port).close()
            for port in (now & before) - self._published.keys():
                self._publish(port)
            before = now

    def _publish(self, port: int) -> None:
        """Open a port on the user's machine that leads to one in the sandbox, with the same number if it is free."""
        serve = functools.partial(_bridge, self._network.open_socket, port)
        try:
            listener = Listener(socket.socket(), 0 if port in list_listening_ports() else port, serve)
        except OSError:
            listener = Listener(socket.socket(), 0, serve)
        self._published[port] = listener
        if (port, listener.port) not in self._announced:
            self._announced.add((port, listener.port))
            self._announce(port, listener.port)


async def _bridge(new_socket: NewSocket, port: int, client: socket.socket) -> None:
    """Connect a client to a local port, in the network that `new_socket` makes sockets in.

    A server on "localhost" may listen on either of the two loopback addresses.
    """
    try:
        server = await connect(new_socket(socket.AF_INET), ("127.0.0.1", port))
    except OSError:
        server = await connect(new_socket(socket.AF_INET6), ("::1", port))
    relay(client, server)
