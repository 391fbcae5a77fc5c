"""Reading and replacing files so that no byte changes by accident."""

import ast
import codecs
import contextlib
import difflib
import hashlib
import itertools
import json
import os
import re
import secrets
import stat
import tomllib
import warnings
from pathlib import Path

from pleat_tools.tool import Access, Env, FileView, Output, ToolError

FILE_LIMIT = 20 << 20  # bytes of a file that is edited or replaced
DIFF_LIMIT = 1500  # lines between the first change and the last, past which difflib is too slow
_PICTURES = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF....WEBP"}
_PLACEHOLDER = re.compile(r"\[(?:folded|cut) #\d+|\[redacted \w+\]")
_WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def regular_size(path: Path) -> int:
    """Checked before opening, because opening a FIFO would wait for ever."""
    try:
        status = path.stat()
    except FileNotFoundError as error:
        error.strerror = f"{error.strerror}{_near_name(path)}"
        raise
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder; list it with glob" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise ToolError(f"{path} is {kind}.")
    return status.st_size


def _near_name(path: Path) -> str:
    """Names can differ by a character that nobody sees, so the near one is spelt with escapes too."""
    missing = next((place for place in (*path.parents[::-1], path) if not os.path.lexists(place)), path)
    with contextlib.suppress(OSError):
        names = [entry.name for entry in itertools.islice(missing.parent.iterdir(), 5000)]
        for near in difflib.get_close_matches(missing.name, names, 1, 0.75):
            return f" (beside it is {near if near.isascii() else f'{near}, spelt {json.dumps(near)}'})"
    return ""


def wide_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32, if the data starts with the byte order mark of one."""
    return next((name for mark, name in _WIDE_ENCODINGS.items() if data.startswith(mark)), None)


def as_utf8(data: bytes) -> bytes:
    """A file in UTF-16 or UTF-32 is worked on as UTF-8, and `change` turns it back."""
    try:
        return data.decode(encoding).encode() if (encoding := wide_encoding(data)) else data
    except UnicodeDecodeError as error:
        raise ToolError(f"The file starts like {error.encoding}, but is not valid in it.") from error


def picture_type(start: bytes) -> str | None:
    """By its first bytes: a server that is sent a false picture refuses every later request too."""
    return next((f"image/{kind}" for kind, mark in _PICTURES.items() if re.match(mark, start, re.S)), None)


def is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def load(path: Path) -> bytes:
    if regular_size(path) > FILE_LIMIT:
        raise ToolError(f"{path} is over the limit of {FILE_LIMIT >> 20} MB for editing. Use a shell command.")
    return path.read_bytes()


def load_text(path: Path, errors: str = "strict") -> str:
    """A file that a person wrote for Pleat to read: any BOM and CRLF are dropped."""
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


def refuse_placeholders(new: str | bytes, old: bytes = b"") -> None:
    """A model that copies a placeholder or a mask into a file would replace real content with it."""
    text = new if isinstance(new, str) else new.decode(errors="replace")
    for mark in set(_PLACEHOLDER.findall(text)):
        if text.count(mark) > old.count(mark.encode()):
            advice = "Get that text with recall first."
            if mark.startswith("[redacted"):
                advice = "Change only the lines around it, or use the variable in a command."
            raise ToolError(f"Refused: `{mark}` stands for text that is not in your context. {advice}")


def refuse_masks(command: str) -> None:
    for mask in re.findall(r"\[redacted \w+\]", command):
        refuse_placeholders(mask)


async def change(env: Env, path: Path, old: bytes | None, new: bytes, line: int = 1, known: bool = True) -> Output:
    """Ask, write and report. `known` says whether the model knows the whole of the new file."""
    name = env.workspace.name(path)
    if old is not None and not os.access(path, os.W_OK):
        raise ToolError(f"{name} is read-only.")
    refuse_placeholders(new, as_utf8(old or b""))
    diff = unified_diff(as_utf8(old or b""), new)
    if encoding := wide_encoding(old or b""):
        new = new.decode().encode(encoding)
    await env.allow(Access("write", str(path), diff))
    if env.workspace.resolve(str(path)) != path or (load(path) if path.exists() else None) != old:
        raise ToolError(f"{name} changed while this call waited. Read it again.")
    save(path, new)
    summary = diff_summary(diff)
    text = f"{'Created' if old is None else 'Changed'} {name} ({summary})."
    if (error := syntax_error(path, new)) and (old is None or not syntax_error(path, old)):
        text += f"\nThe file now has a syntax error: {error}"
    view = FileView(path=name, line=line, digest=digest(new) if known else "")
    return Output(text=text, summary=summary, diff=diff, file=view)


def unified_diff(old: bytes, new: bytes) -> str:
    before, after = ([row.decode(errors="replace") for row in data.splitlines()] for data in (old, new))
    start = max(_shared(before, after) - 2, 0)
    end = max(_shared(before[start:][::-1], after[start:][::-1]) - 2, 0)
    gone, come = before[start : len(before) - end], after[start : len(after) - end]
    if max(len(gone), len(come)) <= DIFF_LIMIT:
        rows = list(difflib.unified_diff(gone, come, lineterm="", n=2))[2:]
        return "\n".join(
            re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + start), r) if r[0] == "@" else r for r in rows
        )
    if len(gone) == len(come):
        pairs = enumerate(zip(gone, come, strict=True), start + 1)
        return "\n".join(f"@@ -{n} +{n} @@\n-{a}\n+{b}" for n, (a, b) in pairs if a != b)
    return "\n".join([f"@@ -{start + 1} +{start + 1} @@", *(f"-{r}" for r in gone), *(f"+{r}" for r in come)])


def diff_summary(diff: str) -> str:
    signs = [row[:1] for row in diff.split("\n")]
    return f"+{signs.count('+')} −{signs.count('-')}"


def _shared(one: list[str], other: list[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def syntax_error(path: Path, data: bytes) -> str:
    try:
        match path.suffix:
            case ".py":
                with warnings.catch_warnings(action="ignore"):
                    ast.parse(data)
            case ".json":
                json.loads(data)
            case ".toml":
                tomllib.loads(data.decode("utf-8-sig"))
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})"
    except (ValueError, RecursionError) as error:
        return str(error)
    return ""
