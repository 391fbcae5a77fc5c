"""Working out which paths a waiting system call is about to change, as its own process sees the file system."""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Callable
from typing import Literal, NamedTuple

from pleat_tools.sandbox.observing.seccomp import WRITING_FLAGS, Call, libc

Effect = Literal[
    "create",  # It fails if the path exists, so it can harm nothing.
    "keep",  # The content stays, as with chmod.
    "remove",  # The path loses its file, which a hard link could keep.
    "overwrite",  # The content may be destroyed.
    "open_database",  # It is opened as SQLite opens a database, even for a query.
    "write_page",  # It is written through a descriptor, as SQLite writes.
]


class Intent(NamedTuple):
    """What a call is about to do to one absolute path."""

    path: str
    effect: Effect


_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = -100, 0x100, 0x400
_O_TMPFILE = 0o20000000
_USUAL_PATH, _PATH_MAX, _MOST_LINKS = 256, 4096, 40
# These calls name one path: the effect, and whether a last link is followed.
_SIMPLE: dict[str, tuple[Effect, bool]] = {
    "creat": ("overwrite", True),
    "truncate": ("overwrite", True),
    "truncate64": ("overwrite", True),
    "chmod": ("keep", True),
    "fchmodat": ("keep", True),
    "mkdir": ("create", False),
    "mkdirat": ("create", False),
    "rmdir": ("remove", False),
    "unlink": ("remove", False),
    "unlinkat": ("remove", False),
}
_buffer = ctypes.create_string_buffer(_PATH_MAX)
_view = memoryview(_buffer)
_LOCAL_VECTOR = struct.pack("PN", ctypes.addressof(_buffer), _PATH_MAX)


def list_intents(call: Call, is_wanted: Callable[[str], object], real_folders: set[str]) -> list[Intent]:
    """Return what a call is about to do. Raises OSError if its process cannot be looked into.

    A renamed folder is listed only if one of its two paths `is_wanted`. `real_folders` remembers those that lie
    behind no link. It is emptied here when a call may change that, and the caller should empty it often too.
    """
    process, name, given = _Process(call.pid, real_folders), call.name, call.arguments
    if name.startswith(("symlink", "rename", "link")):
        real_folders.clear()
        process = _Process(call.pid, set())
    match name:
        case "open" | "openat" | "openat2":
            return _decode_open(process, *_read_open_arguments(process, call))
        case "pwrite64":
            return [Intent(process.locate_descriptor(given[0]), "write_page")]
        case "fchmod":
            return [Intent(process.locate_descriptor(given[0]), "keep")]
        case "fchmodat2":
            return [Intent(process.locate(given[0], given[1], not given[3] & _AT_SYMLINK_NOFOLLOW), "keep")]
        case "symlink":
            return [Intent(process.locate(_AT_FDCWD, given[1]), "create")]
        case "symlinkat":
            return [Intent(process.locate(given[1], given[2]), "create")]
        case "link" | "linkat" | "rename" | "renameat" | "renameat2":
            return _decode_two_paths(process, call, is_wanted)
    effect, follows = _SIMPLE[name]
    folder, address = given[:2] if name in ("fchmodat", "mkdirat", "unlinkat") else (_AT_FDCWD, given[0])
    return [Intent(process.locate(folder, address, follows), effect)]


def _read_open_arguments(process: "_Process", call: Call) -> tuple[int, int, int]:
    """Return the folder's descriptor, the path's address and the flags, for any of the calls that open a file."""
    given = call.arguments
    if call.name == "open":
        return _AT_FDCWD, given[0], given[1]
    if call.name == "openat":
        return given[0], given[1], given[2]
    return given[0], given[1], int.from_bytes(process.read_memory(given[2], 8), "little")


def _decode_two_paths(process: "_Process", call: Call, is_wanted: Callable[[str], object]) -> list[Intent]:
    """Return what a link or a rename is about to do. A rename counts only if one of its paths `is_wanted`."""
    given = call.arguments
    if call.name in ("link", "rename"):
        given = (_AT_FDCWD, given[0], _AT_FDCWD, given[1], 0)  # as linkat and renameat take them
    if call.name.startswith("link"):  # The old name is noted too, because a write by the new one changes both.
        source = process.locate(given[0], given[1], follows=bool(given[4] & _AT_SYMLINK_FOLLOW))
        return [Intent(source, "keep"), Intent(process.locate(given[2], given[3]), "create")]
    ends = process.locate(given[0], given[1]), process.locate(given[2], given[3])
    return _decode_rename(process, ends) if any(map(is_wanted, ends)) else []


def _decode_open(process: "_Process", folder: int, address: int, flags: int) -> list[Intent]:
    """Return what opening a path with these flags may do to it. Reads and unnamed files do nothing."""
    if not flags & WRITING_FLAGS or flags & _O_TMPFILE:
        return []
    if flags & os.O_CREAT and (flags & os.O_EXCL or not flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC)):
        return [Intent(process.locate(folder, address, follows=not flags & os.O_EXCL), "create")]
    path = process.locate(folder, address, follows=not flags & os.O_NOFOLLOW)
    is_like_sqlite = flags & os.O_RDWR and flags & os.O_NOFOLLOW and not flags & (os.O_TRUNC | os.O_APPEND)
    return [Intent(path, "open_database" if is_like_sqlite else "overwrite")]


def _decode_rename(process: "_Process", ends: tuple[str, str]) -> list[Intent]:
    """Return a removal of each path that a rename touches.

    A folder stands for all that is in it. The two ends may be exchanged, so both are treated alike.
    """
    inner = [""]
    for end in ends:
        top = process.root + end
        try:
            is_folder = stat.S_ISDIR(os.lstat(top).st_mode)
        except OSError:
            continue
        if not is_folder:
            continue
        for parent, folders, files in os.walk(top):
            inner += (f"{parent.removeprefix(top)}/{name}" for name in (*folders, *files))
    return [Intent(end + rest, "remove") for end in ends for rest in inner]


class _Process:
    """A process has mounts of its own, so its paths are resolved through /proc."""

    def __init__(self, pid: int, real_folders: set[str]) -> None:
        self._pid = pid
        self._real_folders = real_folders
        self.root = f"/proc/{pid}/root"

    def read_memory(self, address: int, size: int) -> bytes:
        """Return up to `size` bytes. The kernel stops at the first page that is not mapped."""
        size = libc.process_vm_readv(self._pid, _LOCAL_VECTOR, 1, struct.pack("PN", address, size), 1, 0)
        if size < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return _view[:size].tobytes()

    def read_text(self, address: int) -> str:
        """Return the C string at an address."""
        text, end, _ = self.read_memory(address, _USUAL_PATH).partition(b"\0")
        return os.fsdecode(text if end else self.read_memory(address, _PATH_MAX).partition(b"\0")[0])

    def locate_descriptor(self, argument: int) -> str:
        """Return the path of one of the process's descriptors, or its working directory for AT_FDCWD."""
        descriptor = ctypes.c_int(argument).value
        try:
            return os.readlink(f"/proc/{self._pid}/" + ("cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"))
        except FileNotFoundError:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF)) from None

    def locate(self, folder: int, address: int, follows: bool = False) -> str:
        """Return the real path for one at an address, which may be relative to a folder's descriptor."""
        path = self.read_text(address)
        if not path.startswith("/"):
            path = f"{self.locate_descriptor(folder)}/{path}"
        path = path.rstrip("/")
        parent, _, last = path.rpartition("/")
        if last not in (".", "..") and self._is_real(parent) and not (follows and self._read_link(path)):
            return path
        return self._resolve(path, follows)

    def _is_real(self, folder: str) -> bool:
        """Return whether a folder exists and lies behind no link. Most do, and the kernel can tell that at once."""
        if folder in self._real_folders:
            return True
        try:
            descriptor = os.open(self.root + folder, getattr(os, "O_PATH"))  # noqa: B009 (absent on macOS)
        except OSError:
            return False
        try:
            if os.readlink(f"/proc/self/fd/{descriptor}") == folder:
                self._real_folders.add(folder)
        finally:
            os.close(descriptor)
        return folder in self._real_folders

    def _resolve(self, path: str, follows: bool) -> str:
        """Resolve the links and dots in a path, part by part. A last link is resolved only if it `follows`."""
        resolved, waiting, links = "", path.split("/")[::-1], 0
        while waiting and links < _MOST_LINKS:
            part = waiting.pop()
            if part == "..":
                resolved = resolved.rpartition("/")[0]
            elif part not in ("", "."):
                target = self._read_link(f"{resolved}/{part}") if waiting or follows else None
                if target is None:
                    resolved = f"{resolved}/{part}"
                    continue
                links += 1
                waiting += target.split("/")[::-1]
                if target.startswith("/"):
                    resolved = ""
        return resolved

    def _read_link(self, path: str) -> str | None:
        """Return a link's target, or None if it is no link. /proc/self would mean the observer, so it is replaced."""
        place = self.root + path
        for own in ("/proc/self", "/proc/thread-self"):
            if f"{path}/".startswith(f"{own}/"):
                place = f"/proc/{self._pid}{path.removeprefix(own)}"
        try:
            return os.readlink(place)
        except OSError:
            return None
