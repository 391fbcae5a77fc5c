"""Whether a job serves a port."""

import contextlib
import os
import subprocess
from pathlib import Path

from pleat_tools.support import programs

_LISTENS = "0A"  # the state of a socket, as Linux lists it


def serves_a_port(process_group: int) -> bool:
    """Return whether any process of a group listens on a TCP port."""
    if not Path("/proc/self/net").exists():
        command = [programs.locate("lsof"), "-nP", "-a", "-g", str(process_group), "-iTCP", "-sTCP:LISTEN"]
        with contextlib.suppress(OSError):
            return bool(subprocess.run(command, capture_output=True).stdout)
    return any(_is_listening(process, process_group) for process in Path("/proc").glob("[0-9]*"))


def _is_listening(process: Path, group: int) -> bool:
    """Return whether the process with this /proc folder is in the group and listens on a TCP port.

    Its own tables are read, since a sandbox has a network of its own.
    """
    with contextlib.suppress(OSError):  # It may just have ended.
        if os.getpgid(int(process.name)) == group:
            rows: list[list[str]] = []
            for table in process.glob("net/tcp*"):
                rows += [line.split() for line in table.read_text().splitlines()]
            listeners = {f"socket:[{row[9]}]" for row in rows if row[3] == _LISTENS}
            return any(str(descriptor.readlink()) in listeners for descriptor in process.glob("fd/*"))
    return False
