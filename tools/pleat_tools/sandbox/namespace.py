"""A network and some mounts of the session's own. All of its commands share them.

A small program keeps them alive. A socket belongs to the network in which it was made, so that program makes sockets
and hands them out, and Pleat uses them from outside. It also mounts overlays, which bubblewrap before 0.11 cannot.
"""

import contextlib
import errno
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from pleat_tools.support import programs

_KEEPER = """
import ctypes, json, os, socket, stat
line, libc = socket.socket(fileno=0), ctypes.CDLL(None, use_errno=True)
line.send(str(os.getpid()).encode())
while message := line.recv(1 << 16):
    verb, *given = json.loads(message)
    try:
        if verb == "socket":
            with socket.socket(*given) as made:
                socket.send_fds(line, [b"0"], [made.fileno()])
            continue
        place = os.fsencode(given[0])
        if verb == "unmount":
            failed = libc.umount2(place, 2)
        elif verb == "cover":
            failed = stat.S_ISSOCK(os.stat(place).st_mode) and (
                libc.mount(b"/dev/null", place, None, 4096, None)  # MS_BIND
                or libc.mount(None, place, None, 4096 | 32 | 7 | os.statvfs("/dev/null").f_flag & 8, None)
            )
        else:
            failed = libc.mount(b"overlay", place, b"overlay", given[1], os.fsencode(given[2]))
        line.send(b"%d" % (ctypes.get_errno() if failed else 0))
    except OSError as error:
        line.send(b"%d" % error.errno)
"""
_LISTENING = "0A"
_REMOUNT = 32


class Namespace:
    def __init__(self, unshare: list[str]) -> None:
        """Start the program that keeps the namespace alive.

        `unshare` is a prefix that runs a program in a new network, and lets it mount.
        """
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._keeper = subprocess.Popen(
                [*unshare, sys.executable, "-IS", "-c", _KEEPER],
                stdin=theirs.fileno(),
                env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
                start_new_session=True,
            )
        self.pid = self._line.recv(20).decode()

    def open_socket(self, family: int = socket.AF_INET) -> socket.socket:
        """Return a new socket that belongs to the sandbox's network."""
        (descriptor,) = self._ask("socket", family)
        os.set_inheritable(descriptor, False)
        return socket.socket(fileno=descriptor)

    def mount_overlay(self, place: Path, options: str) -> None:
        self._ask("mount", str(place), 0, options)

    def refresh(self, place: Path) -> None:
        """Remount an overlay, so that it forgets what it has looked up. It remembers absent files too."""
        self._ask("mount", str(place), _REMOUNT, "")

    def cover_socket(self, path: Path) -> bool:
        """Mount /dev/null over a socket, and return whether it is now out of reach.

        The mount is read-only, nosuid and nodev already. So bubblewrap does not touch it, and cannot fail if it goes.
        """
        try:
            self._ask("cover", str(path))
        except OSError as error:
            return error.errno in (errno.ENOENT, errno.EINVAL)  # It went before the mount, or just after.
        return True

    def unmount(self, place: Path) -> None:
        self._ask("unmount", str(place))

    def locate_from_outside(self, path: Path) -> Path:
        """Return the name by which Pleat reaches what the session's commands see at a path."""
        return Path(f"/proc/{self.pid}/root{path}")

    def close(self) -> None:
        self._line.close()
        self._keeper.wait()

    def _ask(self, *message: str | int) -> list[int]:
        """Send the keeper a request, and return the descriptors in its answer. Raises OSError if it failed."""
        self._line.send(json.dumps(message).encode())
        answer, descriptors, _, _ = socket.recv_fds(self._line, 20, 1)
        if answer != b"0":
            why = os.strerror(int(answer)) if answer else "it has ended"
            raise OSError(int(answer or errno.EPIPE), f"The sandbox cannot {message[0]}: {why}")
        return descriptors


def list_listening_ports(pid: str = "self") -> set[int]:
    """Return the TCP ports that are listened on in a process's network."""
    if sys.platform != "linux":
        # On some versions of macOS netstat prints nothing, and lsof lists only the user's own processes.
        return parse_ports(_run("netstat", "-an", "-p", "tcp") + _run("lsof", "-nP", "-iTCP", "-sTCP:LISTEN"))
    ports = set()
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError):
            rows = (row.split() for row in Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:])
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}
    return ports


def parse_ports(listing: str) -> set[int]:
    """Return the listening ports in the output of netstat or lsof.

    On macOS, netstat puts a port after its address and a dot. lsof puts it after a colon.
    """
    found = re.findall(r"(?m)\.(\d+) +\S+ +LISTEN *$|:(\d+) \(LISTEN\)$", listing)
    return {int(of_netstat or of_lsof) for of_netstat, of_lsof in found}


def _run(name: str, *arguments: str) -> str:
    """Return what a system program prints, or nothing if it cannot be started."""
    program = programs.find(name) or f"/usr/sbin/{name}"
    with contextlib.suppress(OSError):
        return subprocess.run([program, *arguments], capture_output=True, text=True).stdout
    return ""
