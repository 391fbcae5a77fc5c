"""The seccomp filter that holds up each call which changes a path, and the listener that lets it go on.

It needs no privileges. Reads are not held up, and cost nothing. This is a record and no boundary: a process can
change a path after it was read here, and the sandbox still decides what may be written.
"""

import ctypes
import errno
import fcntl
import os
import struct
import sys
from typing import NamedTuple

# The number of each call. Since Linux 5.1, new calls have one number everywhere.
_EVERYWHERE = {"openat2": 437, "fchmodat2": 452}
_32_BIT = {
    "open": 5, "creat": 8, "link": 9, "unlink": 10, "chmod": 15, "rename": 38, "mkdir": 39, "rmdir": 40, "symlink": 83,
    "truncate": 92, "fchmod": 94, "pwrite64": 181, "truncate64": 193,
}  # fmt: skip
_X86_64, _I386, _AARCH64, _ARM = 0xC000003E, 0x40000003, 0xC00000B7, 0x40000028
_NUMBERS = {
    _X86_64: {
        "open": 2, "pwrite64": 18, "truncate": 76, "rename": 82, "mkdir": 83, "rmdir": 84, "creat": 85, "link": 86,
        "unlink": 87, "symlink": 88, "chmod": 90, "fchmod": 91, "openat": 257, "mkdirat": 258, "unlinkat": 263,
        "renameat": 264, "linkat": 265, "symlinkat": 266, "fchmodat": 268, "renameat2": 316, **_EVERYWHERE,
    },
    _I386: {
        "openat": 295, "mkdirat": 296, "unlinkat": 301, "renameat": 302, "linkat": 303, "symlinkat": 304,
        "fchmodat": 306, "renameat2": 353, **_32_BIT, **_EVERYWHERE,
    },
    _AARCH64: {
        "mkdirat": 34, "unlinkat": 35, "symlinkat": 36, "linkat": 37, "renameat": 38, "truncate": 45, "fchmod": 52,
        "fchmodat": 53, "openat": 56, "pwrite64": 68, "renameat2": 276, **_EVERYWHERE,
    },
    _ARM: {
        "openat": 322, "mkdirat": 323, "unlinkat": 328, "renameat": 329, "linkat": 330, "symlinkat": 331,
        "fchmodat": 333, "renameat2": 382, **_32_BIT, **_EVERYWHERE,
    },
}  # fmt: skip
_NAMES = {(machine, number): name for machine, numbers in _NUMBERS.items() for name, number in numbers.items()}
_SECCOMP_CALL = {"x86_64": 317, "aarch64": 277}
_IO_URING_SETUP = 425  # A ring would write past the filter. Programs fall back to ordinary calls.
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_NUMBER_AT, _MACHINE_AT, _ARGUMENTS_AT = 0, 4, 16  # offsets in the kernel's seccomp_data
_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_NOTIFICATION, _RESPONSE = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")

libc = ctypes.CDLL(None, use_errno=True)
_Instruction = tuple[int, int, int, int]


class Call(NamedTuple):
    """A system call that waits for an answer."""

    id: int
    pid: int
    name: str
    arguments: tuple[int, ...]


def install_filter() -> int:
    """Filter the calling thread and all that it starts from now on, and return the listener's descriptor.

    Raises OSError where that cannot be done, as under another listener.
    """
    if sys.platform != "linux" or not (seccomp := _SECCOMP_CALL.get(os.uname().machine)):
        raise OSError(errno.ENOSYS, "Writes cannot be observed on this system")
    instructions = _build_filter()
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc.prctl(_NO_NEW_PRIVS, 1, 0, 0, 0)
    # From Linux 5.19, a signal does not interrupt a call whose file is being saved.
    for flags in (_SPEC_ALLOW | _NEW_LISTENER | _WAIT_KILLABLE, _SPEC_ALLOW | _NEW_LISTENER):
        if (listener := libc.syscall(seccomp, _SET_MODE_FILTER, flags, program)) >= 0:
            return int(listener)
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Listener:
    """Once its descriptor is closed, every filtered call fails at once. So no command can hang on it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        libc.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)  # From Linux 6.6, this halves the time of a round trip.

    def receive(self) -> Call | None:
        """Return the next call, or None if its process has just been interrupted."""
        received = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, received)
        except (FileNotFoundError, InterruptedError):
            return None
        id, pid, _, number, machine, _, *arguments = _NOTIFICATION.unpack(received)
        return Call(id, pid, _NAMES[machine, number], tuple(arguments))

    def answer(self, call: Call, error: int = 0) -> None:
        """Let a call go on, or fail it with an error number."""
        try:
            fcntl.ioctl(self.descriptor, _SEND, _RESPONSE.pack(call.id, 0, -error, 0 if error else _CONTINUE))
        except FileNotFoundError:
            return  # Its process has gone.


def _build_filter() -> list[_Instruction]:
    """Return the BPF program that holds up each call which changes a path, on every known architecture."""
    program: list[_Instruction] = [(_LOAD, 0, 0, _MACHINE_AT)]
    for machine, numbers in _NUMBERS.items():
        rules = [(_LOAD, 0, 0, _NUMBER_AT), *_if_equal(_IO_URING_SETUP, [_return(_FAIL)])]
        for name, number in numbers.items():
            rules += _if_equal(number, _notify_if_writing(name) if name in _FLAGS_ARGUMENT else [_return(_NOTIFY)])
        program += _if_equal(machine, [*rules, _return(_ALLOW)])
    return [*program, _return(_FAIL)]


def _notify_if_writing(name: str) -> list[_Instruction]:
    """Return the instructions that hold up a call to open only if its flags can write."""
    load_flags = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * _FLAGS_ARGUMENT[name])
    return [load_flags, (_JUMP_IF_ANY_BIT, 0, 1, WRITING_FLAGS), _return(_NOTIFY), _return(_ALLOW)]


def _if_equal(value: int, then: list[_Instruction]) -> list[_Instruction]:
    """Return instructions that run `then` if the loaded word equals `value`, and else skip it."""
    return [(_JUMP_IF_EQUAL, 0, len(then), value), *then]


def _return(action: int) -> _Instruction:
    return _RETURN, 0, 0, action
