"""A network of the session's own, with nothing in it but a loopback. All of its commands share it.

A small program keeps the network alive. A socket belongs to the network in which it was made, so that program makes
sockets and hands them out, and Pleat uses them from outside.
"""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

_KEEPER = """
import os, socket
line = socket.socket(fileno=0)
line.send(str(os.getpid()).encode())
while family := line.recv(1):
    try:
        made = socket.socket(family[0])
    except OSError:
        line.send(b"-")
    else:
        socket.send_fds(line, [b"+"], [made.fileno()])
        made.close()
"""
_LISTENING = "0A"


class Namespace:
    def __init__(self, unshare: list[str]) -> None:
        """`unshare` is a prefix that runs a program in a new network."""
        self._line, theirs = socket.socketpair()
        with theirs:
            self._keeper = subprocess.Popen(
                [*unshare, sys.executable, "-IS", "-c", _KEEPER],
                stdin=theirs.fileno(),
                env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
                start_new_session=True,
            )
        self.pid = self._line.recv(20).decode()

    def new_socket(self, family: int = socket.AF_INET) -> socket.socket:
        self._line.send(bytes([family]))
        _, descriptors, _, _ = socket.recv_fds(self._line, 1, 1)
        if not descriptors:
            raise OSError("The sandbox's network cannot make such a socket.")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        self._line.close()
        self._keeper.wait()


def listening_ports(pid: str = "self") -> set[int]:
    """The TCP ports that are listened on in a process's network."""
    ports = set()
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError):
            rows = (row.split() for row in Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:])
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}
    return ports
