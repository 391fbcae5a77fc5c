"""The sandbox of macOS."""

import json
import socket
from pathlib import Path

from pleat_tools.sandbox.back_end import BackEnd, Limits, succeeds
from pleat_tools.sandbox.bubblewrap import Bubblewrap

# Apple's mktemp and git write to the last two, whatever $TMPDIR says.
_ALWAYS_WRITABLE = (Path("/dev"), Path("/private/tmp"), Path("/private/var/folders"))


class Seatbelt(BackEnd):
    name = "sandbox-exec"
    truth = Bubblewrap.truth

    @classmethod
    def works(cls) -> bool:
        return succeeds("sandbox-exec", "-p", "(version 1)(allow default)", "true")

    def prefix(self, limits: Limits) -> list[str]:
        hidden = [*limits.hidden, *limits.unreadable, *limits.masked_copies]
        return ["sandbox-exec", "-p", seatbelt_profile(limits.writable, limits.read_only, hidden)]

    def proxy_socket(self) -> socket.socket | None:
        return socket.socket()


def seatbelt_profile(writable: list[Path], read_only: list[Path], hidden: list[Path]) -> str:
    """Of two rules that match, the later wins."""

    def rule(action: str, paths: list[Path]) -> str:
        filters = " ".join(f"(subpath {json.dumps(str(path), ensure_ascii=False)})" for path in paths)
        return f"({action} {filters})" if paths else ""

    return "\n".join(
        [
            "(version 1) (allow default) (deny file-write*) (deny network*)",
            '(allow network-bind network-inbound (local ip "localhost:*"))',
            '(allow network-outbound (remote ip "localhost:*"))',
            rule("allow file-write*", [*writable, *_ALWAYS_WRITABLE]),
            rule("deny file-write*", read_only),
            rule("deny file-read* file-write*", hidden),
        ]
    )
