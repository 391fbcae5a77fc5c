"""Whether a job serves a port."""

import contextlib
import os
import subprocess
from pathlib import Path

from pleat_tools.support import programs

_LISTENS = "0A"  # the state of a socket, as Linux lists it


def serves_a_port(process_group: int) -> bool:
    if not Path("/proc/self/net").exists():
        command = [programs.locate("lsof"), "-nP", "-a", "-g", str(process_group), "-iTCP", "-sTCP:LISTEN"]
        with contextlib.suppress(OSError):
            return bool(subprocess.run(command, capture_output=True).stdout)
    return any(_listens(process, process_group) for process in Path("/proc").glob("[0-9]*"))


def _listens(process: Path, group: int) -> bool:
    """It is asked through the process's own folder, since a sandbox has a network of its own."""
    with contextlib.suppress(OSError):  # It may just have ended.
        if os.getpgid(int(process.name)) == group:
            rows = (line.split() for table in process.glob("net/tcp*") for line in table.read_text().splitlines())
            listeners = {f"socket:[{row[9]}]" for row in rows if row[3] == _LISTENS}
            return any(str(descriptor.readlink()) in listeners for descriptor in process.glob("fd/*"))
    return False
