"""Reading what a compressed file holds, so that it can be searched for secrets."""

import bz2
import contextlib
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

_OPENERS: dict[bytes, Callable[[io.BytesIO], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGED = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def unpack(content: bytes, limit: int) -> bytes:
    """Return up to `limit` bytes of what a gzip, bzip2, xz or zip file holds. Any other file holds nothing."""
    unpacked = bytearray()
    with contextlib.suppress(*_DAMAGED):
        for member in _open_members(content):
            with member:
                unpacked += member.read(limit - len(unpacked))
            if len(unpacked) >= limit:
                break
            unpacked += b"\n"
    return bytes(unpacked)


def _open_members(content: bytes) -> Iterator[io.BufferedIOBase]:
    yield from (opener(io.BytesIO(content)) for start, opener in _OPENERS.items() if content.startswith(start))
    if content.startswith(b"PK\x03\x04"):
        archive: Any = zipfile.ZipFile(io.BytesIO(content))
        yield from map(archive.open, archive.infolist())
