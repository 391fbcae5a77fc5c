"""Finding the files that some process has open for writing. A database would lose what it writes after an undo."""

import contextlib
import os
import stat
import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from pleat_tools.support import programs
from pleat_tools.support.workspace import is_within


def list_open_files(root: Path, ignored_groups: Collection[int]) -> set[str]:
    """Return the names of the files under `root` that are open for writing, other than by the `ignored_groups`."""
    if sys.platform != "linux":
        return list_open_files_by_lsof(root, ignored_groups)
    names: set[str] = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(process.name)) not in ignored_groups:
                names.update(_list_written_by(process, root))
    return names


def _list_written_by(process: Path, root: Path) -> Iterator[str]:
    """Yield the names of the files under `root` that a process, given as its folder in /proc, has open for writing."""
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(OSError):
            target = descriptor.readlink()
            if is_within(target, root) and descriptor.lstat().st_mode & stat.S_IWUSR:
                yield str(target.relative_to(root))


def list_open_files_by_lsof(root: Path, ignored_groups: Collection[int]) -> set[str]:
    """Return the names of the files under `root` that lsof finds open for writing, other than by `ignored_groups`.

    Each line of its output is one field: a process's group (g), then each of its files' access (a) and name (n).
    """
    listing = subprocess.run(
        [programs.locate("lsof"), "-nPw", "-u", str(os.getuid()), "-F", "gan"], capture_output=True
    ).stdout
    names, fields = set(), {}
    for line in os.fsdecode(listing).splitlines():
        fields[line[:1]] = line[1:]
        is_written = line[:1] == "n" and fields.get("a") in ("w", "u") and int(fields["g"]) not in ignored_groups
        if is_written and is_within(path := Path(line[1:]), root):
            names.add(str(path.relative_to(root)))
    return names
