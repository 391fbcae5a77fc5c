"""Finding the files that some process has open for writing. A database would lose what it writes after an undo."""

import contextlib
import os
import stat
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from pleat_tools.support import programs
from pleat_tools.support.workspace import within


def list_open_files(root: Path, ignored_groups: Collection[int]) -> set[str]:
    """Return their names in the workspace. Processes of the `ignored_groups` do not count."""
    if sys.platform != "linux":
        return list_open_files_by_lsof(root, ignored_groups)
    names = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for descriptor in () if os.getsid(int(process.name)) in ignored_groups else (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    target = descriptor.readlink()
                    if within(target, root) and descriptor.lstat().st_mode & stat.S_IWUSR:
                        names.add(str(target.relative_to(root)))
    return names


def list_open_files_by_lsof(root: Path, ignored_groups: Collection[int]) -> set[str]:
    """Each line of its output is one field: a process's group, then each of its files' access and name."""
    listing = subprocess.run(
        [programs.locate("lsof"), "-nPw", "-u", str(os.getuid()), "-F", "gan"], capture_output=True
    ).stdout
    names, fields = set(), {}
    for line in os.fsdecode(listing).splitlines():
        fields[line[:1]] = line[1:]
        is_written = line[:1] == "n" and fields.get("a") in ("w", "u") and int(fields["g"]) not in ignored_groups
        if is_written and within(path := Path(line[1:]), root):
            names.add(str(path.relative_to(root)))
    return names
