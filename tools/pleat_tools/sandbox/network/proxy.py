"""An HTTP proxy that lets a connection through only if the user's rules, or the user, allow its host.

Each command gets one of its own, so that a question and a refusal belong to that command.
"""

import asyncio
import base64
import contextlib
import os
import pwd
import re
import shlex
import socket
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pleat_tools.sandbox.network import addresses
from pleat_tools.sandbox.network.relay import Listener, connect, relay
from pleat_tools.sandbox.network.signer import Signer, build_refusal
from pleat_tools.support.values import Access, Allow, Refused

LONGEST_HEAD = 64 << 10
_HOP_HEADERS = (b"proxy-authorization:", b"proxy-connection:", b"connection:")


class Proxy:
    def __init__(
        self, server: socket.socket, allow: Allow, environment: Mapping[str, str], signer: Signer | None = None
    ) -> None:
        """Listen on `server`. Connections go on through the user's own proxy if `environment` names one."""
        self._allow = allow
        self._signer = signer
        self._java_options = environment.get("JAVA_TOOL_OPTIONS", "")
        self._own_proxies = {
            name.lower().removesuffix("_proxy"): value
            for name, value in sorted(environment.items())
            if name.lower().endswith("_proxy") and value
        }
        self._listener = Listener(server, 0, self._serve)
        self._decisions: dict[tuple[str, int], asyncio.Task[None]] = {}
        self.refusals: dict[str, str] = {}  # the reason for each host

    @property
    def port(self) -> int:
        return self._listener.port

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def variables(self) -> dict[str, str]:
        """What makes programs use it. Most go by the first four. Node, Yarn and the JVM have ways of their own."""
        named = {
            "http_proxy": self.url,
            "https_proxy": self.url,
            "all_proxy": self.url,
            "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0",
        }
        java = []
        for scheme in ("http", "https"):
            java += [f"-D{scheme}.proxyHost=127.0.0.1", f"-D{scheme}.proxyPort={self.port}"]
        java.append("-Daether.connector.http.useSystemProperties=true")  # Maven 3.9 ignores the others without it.
        java += _list_java_fixes()
        if self._signer:
            java += self._signer.java_options
        return {
            **named,
            **{name.upper(): value for name, value in named.items()},
            **dict.fromkeys(("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), self.url),
            "NODE_USE_ENV_PROXY": "1",
            "JAVA_TOOL_OPTIONS": f"{self._java_options} {shlex.join(java)}".strip(),
            **(self._signer.variables if self._signer else {}),
        }

    @property
    def is_asking(self) -> bool:
        return not all(decision.done() for decision in self._decisions.values())

    def take_refusals(self) -> list[str]:
        """Return a sentence for each host that was refused since the last call."""
        taken, self.refusals = self.refusals, {}
        return [f"No connection to {host}. {reason}" for host, reason in taken.items()]

    def close(self) -> None:
        self._listener.close()
        for decision in self._decisions.values():
            decision.cancel()

    async def _serve(self, client: socket.socket) -> None:
        """Read a client's request, and either relay it to its host or answer with a refusal."""
        loop = asyncio.get_running_loop()
        try:
            request = await _read_request(client)
            server = await self._connect(request)
        except (Refused, ValueError, OSError) as error:
            status = "403 Forbidden" if isinstance(error, Refused) else "502 Bad Gateway"
            await loop.sock_sendall(client, build_refusal(status, str(error) or "timed out"))
            client.close()
            return
        if request.is_tunnel:
            await loop.sock_sendall(client, b"HTTP/1.1 200 Connection established\r\n\r\n")
            if self._signer and self._signer.is_intercepted(host := addresses.join(request.host, request.port)):
                await self._signer.relay(client, server, host)
                return
        await loop.sock_sendall(server, request.rest)
        relay(client, server)

    async def _connect(self, request: "_Request") -> socket.socket:
        """Check a request's host, and return a connection on which the rest of the client's bytes can be sent."""
        host, port, loop = request.host, request.port, asyncio.get_running_loop()
        own_proxy = self._find_own_proxy(request)
        try:
            await self._check_host(host, port)
            found = await self._resolve(host, port, may_fail=bool(own_proxy))
        except Refused as error:
            self.refusals[addresses.join(host, port)] = str(error)
            raise
        path = re.sub(r"^\w+://[^/?]*/?", "/", request.target)
        if self._signer and not request.is_tunnel:
            headers = self._signer.sign_headers(
                False, addresses.join(host, port), request.method, path, request.headers
            )
            request = replace(request, headers=headers)
        if own_proxy.startswith("http:") and not request.is_tunnel:
            parts = urlsplit(own_proxy)
            server = await _dial(await loop.getaddrinfo(parts.hostname, parts.port or 80, type=socket.SOCK_STREAM))
            await loop.sock_sendall(server, request.build_head(request.target, _format_proxy_login(own_proxy)))
            return server
        server = await (_open_tunnel(own_proxy, host, port) if own_proxy else _dial(found))
        if not request.is_tunnel:
            await loop.sock_sendall(server, request.build_head(path))
        return server

    async def _check_host(self, host: str, port: int) -> None:
        """Raise Refused unless the rules or the user allow a host.

        A command may open many connections to one host at once. The user is asked only once.
        """
        if (host, port) not in self._decisions:
            self._decisions[host, port] = asyncio.ensure_future(self._allow(Access("net", addresses.join(host, port))))
        await asyncio.shield(self._decisions[host, port])

    async def _resolve(self, host: str, port: int, may_fail: bool) -> list[Any]:
        """Return a host's addresses. If a name leads to a private one, that needs permission too.

        A name is resolved once, and the very addresses that were checked are dialled.
        """
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except socket.gaierror:
            if may_fail:
                return []  # Behind a company's proxy, only the proxy may know the name.
            raise
        if addresses.is_private(host):
            return found
        for address in {str(entry[4][0]) for entry in found}:
            if addresses.is_private(address):
                await self._allow(Access("net", addresses.join(address, port), detail=host))
        return found

    def _find_own_proxy(self, request: "_Request") -> str:
        """Return the URL of the user's own proxy for a request, or "" if it goes directly."""
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        known = self._own_proxies
        address = known.get("https" if request.is_tunnel else "http") or known.get("all") or ""
        is_local = request.host in ("localhost", "127.0.0.1", "::1")
        if not address or is_local or proxy_bypass_environment(request.host, known):
            return ""
        return address if "://" in address else f"http://{address}"


@dataclass(frozen=True)
class _Request:
    method: str
    target: str
    headers: list[bytes]
    rest: bytes  # what came after the head
    host: str
    port: int

    @property
    def is_tunnel(self) -> bool:
        return self.method == "CONNECT"

    def build_head(self, target: str, more: bytes = b"") -> bytes:
        """Return the request line and the headers to send on, with `more` headers added.

        The connection closes after one request, because a second could be meant for another host.
        """
        kept = b"".join(header + b"\r\n" for header in self.headers if not header.lower().startswith(_HOP_HEADERS))
        return f"{self.method} {target} HTTP/1.1\r\n".encode("latin-1") + kept + more + b"Connection: close\r\n\r\n"


def _list_java_fixes() -> list[str]:
    """Return the options that the JVM needs to work in the sandbox."""
    options = []
    if sys.platform == "darwin":  # Its rule on ports misses dual stacks.
        options.append("-Djava.net.preferIPv4Stack=true")
    with contextlib.suppress(KeyError):
        if pwd.getpwuid(os.getuid()).pw_dir != str(Path.home()):  # The JVM ignores $HOME, the only home with a layer.
            options.append(f"-Duser.home={Path.home()}")
    return options


async def _read_request(client: socket.socket) -> _Request:
    """Read and parse the head of an HTTP request. Raises ValueError if it is malformed."""
    data = b""
    while b"\r\n\r\n" not in data:
        if len(data) > LONGEST_HEAD or not (more := await asyncio.get_running_loop().sock_recv(client, 1 << 14)):
            raise ValueError("that is no HTTP request")
        data += more
    head, _, rest = data.partition(b"\r\n\r\n")
    first, *headers = head.split(b"\r\n")
    method, target, _ = first.decode("latin-1").split(" ")
    parts = urlsplit(f"//{target}" if method == "CONNECT" else target)
    port = parts.port or (443 if method == "CONNECT" else 80)
    if "*" in (parts.hostname or "*") or "@" in parts.netloc or parts.scheme not in ("", "http"):
        raise ValueError("the request names no host")
    host, _ = addresses.split(addresses.join(parts.hostname or "", port))
    return _Request(method, target, headers, rest, host, port)


async def _dial(found: list[Any]) -> socket.socket:
    """Connect to the first address that answers, of those that getaddrinfo has `found`."""
    *others, last = found
    for family, _, _, _, address in others:
        with contextlib.suppress(OSError):
            return await connect(socket.socket(family), address, seconds=5)
    return await connect(socket.socket(last[0]), last[4])


async def _open_tunnel(own_proxy: str, host: str, port: int) -> socket.socket:
    """Connect to a host through the user's own proxy."""
    import python_socks
    from python_socks.async_.asyncio import Proxy as Upstream

    options = {"rdns": True} if own_proxy.startswith("socks") else {}
    upstream = Upstream.from_url(re.sub(r"^socks(5h)?:", "socks5:", own_proxy), **options)
    try:
        connected: socket.socket = await upstream.connect(dest_host=host, dest_port=port, timeout=30)
    except (python_socks.ProxyError, python_socks.ProxyTimeoutError) as error:
        raise OSError(f"the user's own proxy failed: {error}") from error
    return connected


def _format_proxy_login(own_proxy: str) -> bytes:
    """Return the header line for the login in a proxy's URL, or nothing if it has none."""
    parts = urlsplit(own_proxy)
    if not parts.username:
        return b""
    pair = unquote(f"{parts.username}:{parts.password or ''}").encode()
    return b"Proxy-Authorization: Basic " + base64.b64encode(pair) + b"\r\n"
