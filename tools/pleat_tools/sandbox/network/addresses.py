"""Which addresses belong to the user's own machine or network."""

import ipaddress
import re

_PRIVATE_RANGES = (
    "0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12",
    "192.0.0.0/24", "192.168.0.0/16", "224.0.0.0/3", "::/96", "fc00::/7", "fe80::/9", "ff00::/8",
)  # fmt: skip
_PRIVATE = [ipaddress.ip_network(network) for network in _PRIVATE_RANGES]
_CARRY_IPV4 = [ipaddress.ip_network(network) for network in ("::ffff:0:0/96", "64:ff9b::/96")]


def is_private(host: str) -> bool:
    """Return whether a host is localhost or a private address. A name is not, whatever it resolves to."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    if any(address in network for network in _CARRY_IPV4):
        address = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    return any(address in network for network in _PRIVATE)


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split(text: str) -> tuple[str, str]:
    """Return the host and the port of `HOST[:PORT]`. Either may hold a *, and a missing port is *."""
    found = re.fullmatch(r"\[([\w:.*]+)\](?::([\d*]+))?|([\w.*-]+)(?::([\d*]+))?", text.strip(), re.ASCII)
    if not found:
        raise ValueError(f"{text} is not HOST or HOST:PORT")
    return (found[1] or found[3]).lower().rstrip("."), found[2] or found[4] or "*"
