"""Runs a command under Landlock: `python landlock.py '[WRITABLE, HIDDEN]' COMMAND...`.

It starts once a command, as a script, so it imports only what it must.
"""

import ctypes
import json
import os
import struct
import sys

CREATE_RULESET, ADD_RULE, RESTRICT_SELF, NO_NEW_PRIVS = 444, 445, 446, 38
WRITE_FILE, READ_FILE, TRUNCATE = 1 << 1, 1 << 2, 1 << 14
CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))  # remove, make and move entries
EVERYTHING = WRITE_FILE | READ_FILE | TRUNCATE | CHANGE_FOLDER
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm")

libc = ctypes.CDLL(None, use_errno=True)


def read_version() -> int:
    """Return the version of the kernel's Landlock, or -1 if it has none."""
    return int(libc.syscall(CREATE_RULESET, None, 0, 1))


def _check_result(result: int) -> int:
    """Return a system call's result, or raise OSError if the call failed."""
    if result < 0:
        raise OSError(ctypes.get_errno(), "Landlock refused a rule")
    return result


def _grant(ruleset: int, path: str, rights: int, hidden: list[str]) -> None:
    """Add rules that give `rights` to all under a path, but for what is hidden.

    Landlock can only allow, so a folder that holds something hidden is allowed entry by entry.
    """
    if path in hidden or os.path.islink(path) or not os.path.exists(path):
        return
    if any(secret.startswith(path.rstrip("/") + "/") and os.path.exists(secret) for secret in hidden):
        for name in os.listdir(path):
            _grant(ruleset, os.path.join(path, name), rights, hidden)
        rights &= ~READ_FILE
    if not os.path.isdir(path):
        rights &= ~CHANGE_FOLDER
    if rights:
        descriptor = os.open(path, getattr(os, "O_PATH"))  # noqa: B009 (absent on macOS)
        _check_result(libc.syscall(ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0))
        os.close(descriptor)


def confine(writable: list[str], hidden: list[str]) -> None:
    """Restrict this process and its children: they read all that is not `hidden`, and write only to `writable`."""
    ruleset = _check_result(libc.syscall(CREATE_RULESET, struct.pack("=Q", EVERYTHING), 8, 0))
    _grant(ruleset, "/", READ_FILE, hidden)
    for path in (*writable, *DEVICES):
        _grant(ruleset, path, EVERYTHING, hidden)
    _check_result(libc.prctl(NO_NEW_PRIVS, 1, 0, 0, 0))
    _check_result(libc.syscall(RESTRICT_SELF, ruleset, 0))


if __name__ == "__main__":
    confine(*json.loads(sys.argv[1]))
    os.execvp(sys.argv[2], sys.argv[2:])
