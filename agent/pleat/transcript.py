"""The append-only JSONL file that is the truth of a session."""

import fcntl
import functools
import json
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from pleat.errors import TranscriptError, UsageError
from pleat.events import FORMAT, AnyEvent, Event, Header
from pleat_tools.files import regular_size
from pleat_tools.output import one_line
from pleat_tools.tool import ToolError

LINE_LIMIT = 64 << 20  # bytes
_BREAKS = {"\u2028": r"\u2028", "\u2029": r"\u2029", "\x85": r"\u0085"}  # which some readers take for line ends


@functools.cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(AnyEvent)


def encode(event: Event) -> str:
    line = json.dumps({"type": event.type, **event.model_dump(mode="python", exclude_defaults=True), "id": event.id,
                       "parent": event.parent}, ensure_ascii=False)  # fmt: skip
    for character, escape in _BREAKS.items():
        line = line.replace(character, escape)
    return line


def decode(line: str | bytes) -> Event:
    return _events().validate_json(line)


def lines(path: Path) -> Iterator[bytes]:
    """The lines of a JSONL file that are not blank, with no BOM."""
    try:
        regular_size(path)
        with path.open("rb", buffering=1 << 20) as file:
            while line := file.readline(LINE_LIMIT + 1):
                if len(line) > LINE_LIMIT:
                    raise UsageError(f"{path} has a line over the limit of {LINE_LIMIT >> 20} MB.")
                if not (line := line.removeprefix(b"\xef\xbb\xbf")).isspace():
                    yield line
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except ToolError as error:
        raise UsageError(f"{path} is not a file.") from error


def header_of(path: Path) -> Header | None:
    """None if the file is no transcript of Pleat's."""
    try:
        first = json.loads(next(lines(path), b""))
        if isinstance(first, dict) and isinstance(first.get("format"), int) and first["format"] > FORMAT:
            raise UsageError(f"{path} has the newer format {first['format']}; this Pleat reads {FORMAT}. Upgrade it.")
        return Header.model_validate(first)
    except (ValueError, RecursionError):
        return None


def read(path: Path) -> tuple[list[Event], int]:
    """The events, and the number of lines that could not be read, such as one cut short by a crash."""
    if not header_of(path):
        raise UsageError(f"{path} is not a Pleat transcript.")
    events: list[Event] = []
    damaged = 0
    for line in lines(path):
        try:
            events.append(decode(line))
        except ValidationError:
            damaged += 1
    return events, damaged


class Transcript:
    """A transcript that is open for appending, and locked against any other process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reporting():
            if not path.parent.is_dir():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                (path.parent / ".gitignore").write_text("*\n")
            self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "ab", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise TranscriptError(f"{path.name} is open in another Pleat. Close that one, or /fork there.") from None

    @classmethod
    def create(cls, folder: Path) -> "Transcript":
        return cls(folder / f"transcript_{time.strftime('%Y%m%d-%H%M%S')}_{secrets.token_hex(4)}.jsonl")

    def append(self, line: str) -> None:
        with self._reporting():
            size = os.fstat(self._file.fileno()).st_size
            # After a crash or a full disk, the last line may be unfinished. It must not swallow this one.
            torn = size > 0 and os.pread(self._file.fileno(), 1, size - 1) != b"\n"
            data = memoryview(b"\n" * torn + line.encode() + b"\n")
            while data:
                data = data[self._file.write(data) :]

    def sync(self) -> None:
        with self._reporting():
            os.fsync(self._file)

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TranscriptError(f"Stopped: cannot write the transcript {self.path}: {error.strerror}.") from error


@dataclass(frozen=True)
class Listing:
    path: Path
    workspace: str
    first_message: str
    changed: float
    size: int

    @property
    def id(self) -> str:
        return session_id(self.path)

    def line(self, with_workspace: bool = False) -> str:
        minutes, units = (time.time() - self.changed) / 60, [(1440, "d"), (60, "h"), (1, "min")]
        age = next((f"{minutes // size:.0f} {unit} ago" for size, unit in units if minutes >= size), "just now")
        size = f"{self.size / 1e6:.1f} MB" if self.size > 1e6 else f"{self.size / 1e3:.0f} kB"
        where = f"{Path(self.workspace).name}: " * with_workspace
        return f"{self.id}  {age:>10}  {size:>8}  {where}{one_line(self.first_message, 100)}"


def session_id(path: Path) -> str:
    return path.stem.rpartition("_")[2]


def sessions(folder: Path, workspace: Path | None = None) -> Iterable[Listing]:
    """The sessions in a folder, the latest first. Only the start of each file is read."""
    for path in sorted(folder.glob("transcript_*.jsonl"), key=lambda path: -path.lstat().st_mtime):
        try:
            head = json.loads(next(lines(path)))
            if workspace is None or head["workspace"] == str(workspace):
                yield Listing(path, head["workspace"], _first_words(path), path.stat().st_mtime, path.stat().st_size)
        except (UsageError, ValueError, LookupError, TypeError, StopIteration):
            continue  # no transcript, or one with nothing in it


def _first_words(path: Path) -> str:
    """Raises StopIteration for a session in which nothing was said."""
    line = next(line for line in lines(path) if re.search(rb'"type": ?"(user|pin)"', line[:200]))
    try:
        return str(json.loads(line)["text"])
    except ValueError:
        return ""
