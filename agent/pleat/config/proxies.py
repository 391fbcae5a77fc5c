"""Which proxy, if any, Pleat's own requests go through."""

import re
from typing import Any
from urllib.parse import urlsplit

from pleat.errors import UsageError


def build_http_options(address: str, is_async: bool = True) -> dict[str, Any]:
    """Return the options that give an HTTP client the right proxy for an address.

    Left to itself, the client would send this machine's addresses to a proxy too.
    """
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(address)
    host = parts.hostname or ""
    is_this_machine = host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.") or host.endswith(".localhost")
    known = getproxies()
    proxy = None
    if not is_this_machine and not proxy_bypass(host):
        proxy = known.get(parts.scheme) or known.get("all")
    if proxy:
        proxy = re.sub(r"^socks://", "socks5://", proxy if "://" in proxy else f"http://{proxy}")
        if not proxy.startswith(("http://", "https://", "socks5://", "socks5h://")):
            raise UsageError(
                f"Pleat cannot use a {proxy.partition(':')[0]} proxy. Set HTTPS_PROXY to an HTTP or SOCKS5 one."
            )

    import httpx2

    # A client that is given a transport does not look at the proxy variables.
    transport = httpx2.AsyncHTTPTransport if is_async else httpx2.HTTPTransport
    return {"transport": transport(proxy=proxy)}
