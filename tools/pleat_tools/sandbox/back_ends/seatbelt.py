"""The sandbox of macOS. It denies all that is not allowed here, and its probes judge it on the user's own machine."""

import contextlib
import json
import os
import socket
from collections.abc import Iterable
from pathlib import Path

from pleat_tools.sandbox.back_ends.back_end import BackEnd, Limits, try_command
from pleat_tools.sandbox.back_ends.bubblewrap import Bubblewrap
from pleat_tools.sandbox.namespace import list_listening_ports
from pleat_tools.support import files, programs
from pleat_tools.support.workspace import TMP, Workspace

_DARWIN_USER_TEMP_DIR = 65537  # its number for confstr
# These come last, so that they win. Apple's git trusts xcrun's cache outside the sandbox too.
_NEVER = """\
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(deny system-fcntl (fcntl-command 80 110))
(deny mach-lookup (xpc-service-name-prefix ""))
(deny file-write* (regex #"/xcrun_db[^/]*$"))"""

# Apple events, `open` and launchd would start a program outside, so no service of theirs is named.
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(deny process-info*)
(allow signal process-info* mach-priv-task-port (target same-sandbox))
(allow file-read* file-map-executable)
(allow user-preference-read)
(allow ipc-posix-sem ipc-posix-shm)

; Terminals, and the devices that every program opens
(allow pseudo-tty)
(allow file-write* file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty") (literal "/dev/ptmx") (literal "/dev/dtracehelper")
  (literal "/dev/stdout") (literal "/dev/stderr") (subpath "/dev/fd"))
(allow file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))

; Facts about the machine, but not the arguments and variables of other processes
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name-prefix "kern.max") (sysctl-name-prefix "kern.proc.") (sysctl-name-prefix "net.routetable.")
  (sysctl-name "kern.argmax" "kern.bootargs" "kern.boottime" "kern.hostname" "kern.ngroups" "kern.secure_kernel")
  (sysctl-name "kern.tcsm_available" "kern.tcsm_enable" "kern.usrstack64" "kern.version" "sysctl.proc_cputype")
  (sysctl-name "sysctl.proc_translated" "vm.loadavg" "security.mac.lockdown_mode_state"))
(allow sysctl-write (sysctl-name "kern.tcsm_enable" "kern.grade_cputype"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow iokit-get-properties)

; Looking up users, the temporary folder, logging, and the check of certificates that Go leaves to the system
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.DirectoryService.libinfo_v1" "com.apple.bsd.dirhelper")
  (global-name "com.apple.logd" "com.apple.system.logger" "com.apple.system.notification_center")
  (global-name "com.apple.PowerManagement.control" "com.apple.trustd.agent"))

(allow system-socket (socket-domain AF_UNIX))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""


class Seatbelt(BackEnd):
    name = program = "sandbox-exec"
    guards_paths = guards_network = True
    truth = Bubblewrap.truth

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._running = 0
        self._users_ports: set[int] = set()
        self._proxies: list[socket.socket] = []

    @classmethod
    def is_available(cls) -> bool:
        return try_command("sandbox-exec", "-p", f"{_BASE}\n{_NEVER}", "true")

    def build_prefix(self, limits: Limits) -> list[str]:
        """Return sandbox-exec's command line, with a profile that closes the user's ports.

        Commands share the machine's loopback. A port that is open while none of them runs is the user's.
        """
        self._proxies = [proxy for proxy in self._proxies if proxy.fileno() >= 0]
        if not self._running:
            self._users_ports = list_listening_ports() - {proxy.getsockname()[1] for proxy in self._proxies}
        self._running += 1
        closed = list_listening_ports() if limits.is_offline else self._users_ports - set(limits.open_ports)
        return [programs.locate("sandbox-exec"), "-p", build_profile(limits, closed, self._workspace.root)]

    def name_tmp(self) -> str:
        """Return a short link to the temporary folder, or else the folder. A socket's path has only 104 bytes."""
        folder = self._workspace.tmp
        link = TMP / f"pleat-{files.digest(bytes(folder))[:10]}"
        with contextlib.suppress(OSError):
            if not link.is_symlink():
                link.symlink_to(folder)
            if link.readlink() == folder and link.lstat().st_uid == os.getuid():
                return str(link)
        return str(folder)

    def open_proxy_socket(self) -> socket.socket | None:
        made = socket.socket()
        self._proxies.append(made)
        return made

    def note_command_ended(self) -> None:
        self._running -= 1


def build_profile(limits: Limits, closed_ports: set[int], root: Path) -> str:
    """Return the text of the sandbox profile for one command. Of two rules that match, the later wins."""
    folders = _format_filters("subpath", limits.writable)
    rules = {
        "allow file-write*": _format_filters("subpath", [*limits.writable, *_list_apples_temporary()]),
        # dotnet and sbt talk to their own servers so. The user's sockets lie in Apple's temporary folders.
        "allow network-bind network-inbound network-outbound": folders,
        "deny file-write*": _format_filters("subpath", limits.read_only),
        # What is guarded by its path could otherwise be moved, with the folder that holds it.
        "deny file-write-unlink": _format_filters(
            "literal", _list_folders_above([*limits.read_only, *limits.unreadable], root)
        ),
        "deny file-read* file-write*": _format_filters(
            "subpath", [*limits.hidden, *limits.unreadable, *limits.masked_copies]
        ),
        "deny network-outbound": " ".join(f'(remote ip "localhost:{port}")' for port in sorted(closed_ports)),
    }
    return "\n".join([_BASE, *(f"({action} {filters})" for action, filters in rules.items() if filters), _NEVER])


def _list_apples_temporary() -> list[Path]:
    """Return the temporary folders of macOS.

    Apple's mktemp and compilers write to /tmp and to the user's own part of /var/folders, whatever $TMPDIR says.
    """
    with contextlib.suppress(OSError, ValueError):
        if folder := os.confstr(_DARWIN_USER_TEMP_DIR):
            return [Path("/private/tmp"), Path(folder).resolve().parent]
    return [Path("/private/tmp")]


def _format_filters(kind: str, paths: Iterable[Path]) -> str:
    """Return a profile's filter for each path, such as `(subpath "/a") (subpath "/b")`."""
    return " ".join(f"({kind} {json.dumps(str(path), ensure_ascii=False)})" for path in paths)


def _list_folders_above(paths: list[Path], root: Path) -> list[Path]:
    """Return the folders that lead from `root` down to each of the paths, with `root` itself."""
    return sorted({folder for path in paths for folder in path.parents if folder == root or root in folder.parents})
