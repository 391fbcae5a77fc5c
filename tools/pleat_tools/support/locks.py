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
