"""Reading what a compressed file holds, so that it can be searched for secrets."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

DEEPEST = 5  # archives within archives. A .tar.gz counts as two.
_OPENERS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_DAMAGED = (
    OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError
)  # fmt: skip
_PIECE = 1 << 16  # bytes that are read at once, so that what comes before any damage is kept


@dataclass
class Unpacked:
    content: bytearray = field(default_factory=bytearray)
    is_whole: bool = True  # It is not if the archive is damaged, encrypted, or too large or deep.


def unpack(content: bytes, limit: int) -> Unpacked:
    """Return up to about `limit` bytes of what a gzip, bzip2, xz, tar or zip file holds. Another file holds nothing."""
    unpacked = Unpacked()
    _add_members(unpacked, content, limit, depth=0)
    return unpacked


def _add_members(unpacked: Unpacked, archive: bytes, limit: int, depth: int) -> None:
    counted_twice = len(archive) if depth and _is_a_tar(archive) else 0  # The tar has been added, with its members.
    try:
        for member in _open_members(archive):
            start = len(unpacked.content)
            with member:
                while len(unpacked.content) - counted_twice <= limit and (piece := member.read(_PIECE)):
                    unpacked.content += piece
            if len(unpacked.content) - counted_twice > limit or depth == DEEPEST:
                unpacked.is_whole = False
                return
            inner = bytes(unpacked.content[start:])
            if counted_twice:
                del unpacked.content[start:]
            unpacked.content += b"\n"
            _add_members(unpacked, inner, limit, depth + 1)
    except _DAMAGED:
        unpacked.is_whole = False


def _open_members(content: bytes) -> Iterator[Any]:
    yield from (opener(io.BytesIO(content)) for start, opener in _OPENERS.items() if re.match(start, content))
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            yield from map(zipped.open, zipped.infolist())
    elif _is_a_tar(content):
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
            yield from (tar.extractfile(member) for member in tar if member.isfile())


def _is_a_tar(content: bytes) -> bool:
    return content[257:263] in (b"ustar\0", b"ustar ")
