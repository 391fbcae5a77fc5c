"""Reading and replacing files so that no byte changes by accident."""

import codecs
import contextlib
import difflib
import hashlib
import io
import itertools
import json
import os
import re
import secrets
import stat
from pathlib import Path

from pleat_tools.support.values import ToolError

FILE_LIMIT = 20 << 20  # bytes of a file that is edited or replaced
_IMAGE_TYPES = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF....WEBP"}
_WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def is_changed_since(path: Path | str, time: float) -> bool:
    """Return whether a file has changed after `time`. For a file that is gone, the folder that it was in tells."""
    try:
        return os.stat(path).st_ctime > time  # noqa: PTH116 (it runs for each file in view, at every step)
    except (OSError, ValueError):
        return is_changed_since(Path(path).parent, time)


def measure_regular_file(path: Path) -> int:
    """Return a file's size. Raise ToolError if it is no regular file, as opening a FIFO would wait for ever."""
    try:
        status = path.stat()
    except FileNotFoundError as error:
        error.strerror = f"{error.strerror}{_suggest_near_name(path)}"
        raise
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder; list it with glob" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise ToolError(f"{path} is {kind}.")
    return status.st_size


def _suggest_near_name(path: Path) -> str:
    """Return a hint that names a file like a missing one, or "".

    Names can differ by a character that nobody sees, so one that is not ASCII is spelt with escapes too.
    """
    missing = next((place for place in (*path.parents[::-1], path) if not os.path.lexists(place)), path)
    with contextlib.suppress(OSError):
        names = [entry.name for entry in itertools.islice(missing.parent.iterdir(), 5000)]
        for near in difflib.get_close_matches(missing.name, names, 1, 0.75):
            spelling = "" if near.isascii() else f", spelt {json.dumps(near)}"
            return f" (beside it is {near}{spelling})"
    return ""


def detect_wide_encoding(data: bytes) -> str | None:
    """Return the name of a UTF-16 or UTF-32 encoding, if the data starts with its byte order mark."""
    return next((name for mark, name in _WIDE_ENCODINGS.items() if data.startswith(mark)), None)


def as_utf8(data: bytes) -> bytes:
    """Return UTF-16 or UTF-32 data as UTF-8, and other data unchanged. `writing.change` turns it back."""
    try:
        return data.decode(encoding).encode() if (encoding := detect_wide_encoding(data)) else data
    except UnicodeDecodeError as error:
        raise ToolError(f"The file starts like {error.encoding}, but is not valid in it.") from error


def detect_image_type(start: bytes) -> str | None:
    """Return the media type that an image's first bytes show, or None.

    A file's name will not do: a server that is sent a false image refuses every later request too.
    """
    return next((f"image/{kind}" for kind, mark in _IMAGE_TYPES.items() if re.match(mark, start, re.S)), None)


def is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def load(path: Path) -> bytes:
    """Return a file's bytes. Raise ToolError if it is no regular file, or too large to edit."""
    if measure_regular_file(path) > FILE_LIMIT:
        raise ToolError(f"{path} is over the limit of {FILE_LIMIT >> 20} MB for editing. Use a shell command.")
    with io.FileIO(path) as file:
        return file.readall()


def load_text(path: Path, errors: str = "strict") -> str:
    """Return the text of a file that a person wrote for Pleat to read, with no BOM and with LF for CRLF."""
    data = load(path)
    try:
        return data.decode(json.detect_encoding(data), errors).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ToolError(f"{path} is not valid {error.encoding.upper()} at line {line}. Save it as UTF-8.") from error


def save(path: Path, data: bytes) -> None:
    """Write beside the file, then swap it in, so that a crash leaves the old file or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    old = path.stat() if path.exists() else None
    draft = path.with_name(f".pleat-{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if old:
                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old and old.st_nlink > 1:
            # A swap would part the file from its hard links. The draft stays until this write is whole.
            with path.open("r+b") as linked:
                linked.write(data)
                linked.truncate()
        else:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
