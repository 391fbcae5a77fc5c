"""What was at a path at one moment, and how that is read from the disk."""

import contextlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

CLOCK_TICK = 0.02  # seconds by which the time of a file may lag behind the clock


@dataclass(frozen=True, slots=True)
class Version:
    """A file, a link, a folder, or nothing. The store has the content only if `coverage` is "kept"."""

    mode: int  # `st_mode`, or 0 for nothing
    size: int = 0
    content: bytes = b""  # the digests of its chunks; for a file that is not kept, its `mtime` as text
    coverage: Literal["kept", "uncovered", "regenerable"] = "kept"  # the last: an install, not entered
    mtime: int | None = field(default=None, compare=False)  # in nanoseconds; unknown before format 4

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    def matches(self, other: "Version") -> bool:
        """Return whether both are the same version, even if the store has the content of only one."""
        if self.coverage == other.coverage:
            return self == other
        return self.mtime is not None and (self.mode, self.size, self.mtime) == (other.mode, other.size, other.mtime)


ABSENT = Version(0)
Differences = dict[str, tuple[Version, Version]]  # each path's version before and after


def describe_without_content(status: os.stat_result) -> Version:
    """Return a version that identifies a file by its size and time, without reading it."""
    return Version(status.st_mode, status.st_size, b"%d" % status.st_mtime_ns, "uncovered", status.st_mtime_ns)


def compute_signature(status: os.stat_result) -> int:
    """Return a number that stays the same while a file does. A folder's times are left out."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode
    return hash((status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


def read_status(path: str) -> os.stat_result | None:
    """Return a path's status, or None where there is nothing that holds data, as with a socket."""
    try:
        try:
            status = os.lstat(path)
        except PermissionError:
            with unlock_temporarily(path):
                status = os.lstat(path)
    except OSError:
        return None
    return status if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK) else None


@contextlib.contextmanager
def unlock_temporarily(path: str, access: int = os.R_OK) -> Iterator[None]:
    """Give the owner access to a path and a way through the folders above it, and then put their modes back.

    A command may have taken the owner's own permissions away, and its work must still be read and undone.
    """
    parts = path.split("/")
    with contextlib.ExitStack() as stack:
        for depth in range(2, len(parts) + 1):
            place = "/".join(parts[:depth])
            needed = access if depth == len(parts) else os.X_OK
            if os.path.lexists(place) and not os.path.islink(place) and not os.access(place, needed):
                mode = stat.S_IMODE(os.lstat(place).st_mode)
                os.chmod(place, mode | stat.S_IRWXU)
                stack.callback(os.chmod, place, mode)
        yield


def is_behind_link(path: str) -> bool:
    """Return whether a folder above a path is a link. It may lead anywhere, so nothing behind it is ever touched."""
    folder = os.path.dirname(path)
    return os.path.realpath(folder) != folder
