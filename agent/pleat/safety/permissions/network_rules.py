"""The rules `net(HOST)` and `net(HOST:PORT)`."""

from fnmatch import fnmatchcase

from pleat.safety.permissions import rules
from pleat.safety.permissions.rules import Rules
from pleat_tools.sandbox.namespace import list_listening_ports
from pleat_tools.sandbox.network import addresses

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def names_host(listed_rules: Rules, subject: str, to_allow: bool = False) -> bool:
    """Return whether one of some rules names a host and its port.

    A rule allows the user's own machine or network only if it starts like such an address. `net(*)` does not.
    """
    host, port = addresses.split(subject)
    spellings = _LOOPBACK if host in _LOOPBACK else (host,)
    for argument in rules.list_arguments(listed_rules, "net"):
        host_pattern, port_pattern = addresses.split(argument)
        if to_allow and addresses.is_private(host) and host_pattern.startswith("*"):
            continue
        if any(fnmatchcase(name, host_pattern) for name in spellings) and fnmatchcase(port, port_pattern):
            return True
    return False


def make_rule(subject: str) -> str:
    """Return the rule that the answer "always" adds for a host.

    The usual ports of the web are left out, unless the host is private.
    """
    host, port = addresses.split(subject)
    is_usual = port in ("80", "443") and not addresses.is_private(host) and ":" not in host
    return f"net({host if is_usual else subject})"


def list_local_ports(allowed: Rules, forbidden: Rules) -> list[int]:
    """Return the ports of the user's machine that commands may reach."""
    named = [port for host, port in map(addresses.split, rules.list_arguments(allowed, "net")) if host in _LOOPBACK]
    ports = {int(port) for port in named if port.isdecimal()}
    if not all(port.isdecimal() for port in named):
        ports |= list_listening_ports()
    reachable = []
    for port in ports:
        subject = f"localhost:{port}"
        if port < 65536 and names_host(allowed, subject, to_allow=True) and not names_host(forbidden, subject):
            reachable.append(port)
    return reachable
