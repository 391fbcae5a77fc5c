"""What programs print when the sandbox is in their way. It is only ever a reason for a hint or a question."""

import re

READ_ONLY = "Read-only file system"
CROSS_DEVICE = "ross-device link"
_BLOCKED = re.compile(rf"{READ_ONLY}|Device or resource busy|Operation not permitted|Permission denied|\bEROFS\b", re.I)
_NO_ROUTE = re.compile(
    r"Network is unreachable|name resolution|resolve host|getaddrinfo|EAI_AGAIN|Connection refused|Failed to connect"
    r"|ECONNREFUSED|\bENOTFOUND|UnknownHostException",
    re.I,
)


def is_blocked(printed: str) -> bool:
    """Return whether the end of some output shows that access to a file was refused."""
    return bool(_BLOCKED.search(printed[-4000:]))


def is_not_signed_in(printed: str) -> bool:
    """Return whether the end of some output shows HTTP's status 401."""
    return bool(re.search(r"\bE401\b|\b401\b.{0,30}Unauthorized|(?i:error|code|status):? 401\b", printed[-4000:]))


def is_cut_off(printed: str) -> bool:
    """Return whether the end of some output shows a failure to resolve or reach a host."""
    return bool(_NO_ROUTE.search(printed[-4000:]))
