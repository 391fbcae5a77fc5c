"""A keeper's socket. Whoever gets through it types as the user.

Its folder is the user's alone, and is hidden from the sandbox. But not every sandbox can stop a connection. So a
caller must also prove that it can write in that folder, which no sandboxed command can.
"""

import contextlib
import hashlib
import os
import socket
import time
from pathlib import Path

from pleat.config import paths
from pleat.frontends.keeping.frames import Kind, encode_frame

STALE_SECONDS = 60  # A younger socket may be about to listen.


def listen(name: str) -> socket.socket:
    """Return a socket that listens under this name in the keepers' folder."""
    listener = socket.socket(socket.AF_UNIX)
    with contextlib.chdir(paths.ensure_keepers_folder()):  # A socket's whole path may be at most about 100 bytes.
        listener.bind(name)
    listener.listen()
    return listener


def connect(name: str) -> socket.socket:
    """Connect to a keeper, and send it proof that this process can write in the keepers' folder."""
    connection, secret = _open_connection(name), os.urandom(16)
    _locate_proof(secret).touch(0o600)
    connection.sendall(encode_frame(Kind.PROOF, secret))
    return connection


def is_proved(secret: bytes) -> bool:
    """Return whether the caller made the proof file for this secret. The file is removed, so it counts once."""
    try:
        _locate_proof(secret).unlink()
    except OSError:
        return False
    return True


def remove_stale() -> None:
    """Remove the sockets and proofs that a `kill -9` or a reboot left behind."""
    for path in paths.ensure_keepers_folder().iterdir():
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - STALE_SECONDS:
                try:
                    _open_connection(path.name).close()
                except OSError:
                    path.unlink()


def _open_connection(name: str) -> socket.socket:
    """Return a socket connected to the named keeper, with no proof sent."""
    with contextlib.ExitStack() as on_failure, contextlib.chdir(paths.ensure_keepers_folder()):
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(name)
        on_failure.pop_all()
    return connection


def _locate_proof(secret: bytes) -> Path:
    """Return the path of a secret's proof file. Its name is a hash, so a listing gives nothing away."""
    return paths.ensure_keepers_folder() / hashlib.sha256(secret).hexdigest()
