"""Locks that sessions in different processes share."""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_held: set[tuple[int, Path]] = set()  # each with the id of the thread that holds it


@contextlib.contextmanager
def hold(path: Path) -> Iterator[None]:
    """Wait for the lock on a folder or a file, which is made if need be. A thread may take a lock that it holds."""
    key = (threading.get_ident(), path)
    if key in _held:
        yield
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        _held.add(key)
        yield
    finally:
        _held.discard(key)
        os.close(descriptor)


@contextlib.contextmanager
def hold_if_free(path: Path) -> Iterator[None]:
    """Hold the lock on a file, which is made if need be. Raise BlockingIOError if anybody holds it already."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def is_held(path: Path) -> bool:
    """Return whether anybody holds the exclusive lock on a file. A process's locks go when it dies."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
