"""What the kernel can tell of a file that a command keeps open, and of a call that has been let go."""

import contextlib
import fcntl
import os
import struct
import time

from pleat_tools.sandbox.observing.seccomp import libc

LONGEST_CALL = 2  # seconds after which a thread that is running has surely left its call
_IN_CLOSE_WRITE = 0x8
_EVENT = struct.Struct("iIII")


def is_held_open(path: str) -> bool | None:
    """Return whether any process has a file open for writing, or None where the file system cannot tell.

    The kernel grants a read lease only if none has.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        fcntl.fcntl(descriptor, getattr(fcntl, "F_SETLEASE"), fcntl.F_RDLCK)  # noqa: B009 (absent on macOS)
    except BlockingIOError:
        return True
    except OSError:
        return None
    finally:
        os.close(descriptor)
    return False


class Caller:
    """A thread that has made a call. The call does its work only after it is answered, and that may take a while."""

    def __init__(self, pid: int) -> None:
        self.answered_at: float | None = None
        self.has_returned = False
        self._pid = pid

    def may_be_in_call(self) -> bool:
        """Return whether the thread may still be inside its call. Once it is seen not to be, that is final."""
        if self.has_returned:
            return False
        if self.answered_at is None:
            return True
        state = ""
        with contextlib.suppress(OSError), open(f"/proc/{self._pid}/stat") as file:
            state = file.read().rpartition(") ")[2][:1]
        is_busy = state == "D" or (state == "R" and time.monotonic() - self.answered_at < LONGEST_CALL)
        self.has_returned = not is_busy
        return is_busy


class CloseWatch:
    """Tells when a file has been opened for writing and closed, whoever did that."""

    def __init__(self) -> None:
        self._descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._closed: set[int] = set()

    def add(self, path: str) -> int:
        """Start watching a file, and return its number.

        Past the system's limit the number is -1, for which nothing is ever reported.
        """
        number = int(libc.inotify_add_watch(self._descriptor, os.fsencode(path), _IN_CLOSE_WRITE))
        self.was_closed(number)
        return number

    def remove(self, number: int) -> None:
        libc.inotify_rm_watch(self._descriptor, number)

    def was_closed(self, number: int) -> bool:
        """Return whether a watched file was closed after writing since the last time that this was asked."""
        with contextlib.suppress(OSError):
            while events := os.read(self._descriptor, 1 << 16):
                self._closed |= {each for each, mask, _, _ in _EVENT.iter_unpack(events) if mask & _IN_CLOSE_WRITE}
        found = number in self._closed
        self._closed.discard(number)
        return found
