"""The append-only JSONL file that is the truth of a session."""

import fcntl
import functools
import itertools
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from pleat.errors import TranscriptError, UsageError
from pleat.masking.secrets import make_valid_unicode
from pleat.transcript.events import FORMAT, AnyEvent, Event, Header, User
from pleat_tools.support.files import measure_regular_file
from pleat_tools.support.values import ToolError

LINE_LIMIT = 64 << 20  # bytes
_BREAKS = {"\u2028": r"\u2028", "\u2029": r"\u2029", "\x85": r"\u0085"}  # which some readers take for line ends


@functools.cache
def _get_event_adapter() -> TypeAdapter[Event]:
    return TypeAdapter(AnyEvent)


def encode(event: Event) -> str:
    """Return an event as one line of JSON, without the fields that have their default."""
    fields = event.model_dump(mode="python", exclude_defaults=True)
    line = json.dumps({"type": event.type, **fields, "id": event.id, "parent": event.parent}, ensure_ascii=False)
    for character, escape in _BREAKS.items():
        line = line.replace(character, escape)
    return make_valid_unicode(line)


def decode(line: str | bytes) -> Event:
    return _get_event_adapter().validate_json(line)


def read_lines(path: Path) -> Iterator[bytes]:
    """Yield the lines of a JSONL file that are not blank, with no BOM."""
    try:
        measure_regular_file(path)
        with path.open("rb", buffering=1 << 20) as file:
            while line := file.readline(LINE_LIMIT + 1):
                if len(line) > LINE_LIMIT:
                    raise UsageError(f"{path} has a line over the limit of {LINE_LIMIT >> 20} MB.")
                line = line.removeprefix(b"\xef\xbb\xbf")
                if not line.isspace():
                    yield line
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except ToolError as error:
        raise UsageError(f"{path} is not a file.") from error


def read_header(path: Path) -> Header | None:
    """Return a transcript's header, or None if the file is not Pleat's. A damaged header has no workspace."""
    start = list(itertools.islice(read_lines(path), 4))
    try:
        first = json.loads(start[0])
        if isinstance(first, dict) and isinstance(first.get("format"), int) and first["format"] > FORMAT:
            raise UsageError(f"{path} has the newer format {first['format']}; this Pleat reads {FORMAT}. Upgrade it.")
        return Header.model_validate(first)
    except (ValueError, RecursionError, IndexError):
        events = filter(None, map(_try_decode, start))
        return Header(format=FORMAT, workspace="") if any(event.parent is not None for event in events) else None


def list_of_workspace(workspace: Path, folder: Path) -> list[Path]:
    """Return the transcripts in `folder` of the sessions in a workspace, the oldest first."""
    return group_by_workspace(folder).get(workspace, [])


def group_by_workspace(folder: Path) -> dict[Path, list[Path]]:
    """Return the transcripts in `folder` by the workspaces of their sessions, the oldest first."""
    groups: dict[Path, list[Path]] = {}
    for path in sorted(folder.glob("transcript_*.jsonl")):
        if (header := read_header(path)) and header.workspace:
            groups.setdefault(Path(header.workspace), []).append(path)
    return groups


def belongs_to(path: Path, workspace: Path) -> bool:
    """Return whether a transcript is of this workspace.

    Where the header is damaged, what is left of it or the system prompt may still name the workspace.
    """
    if not (header := read_header(path)):
        return False
    if header.workspace:
        return header.workspace == str(workspace)
    name = json.dumps(str(workspace), ensure_ascii=False)[1:-1].encode()
    return any(re.search(re.escape(name) + rb'("| \()', line) for line in itertools.islice(read_lines(path), 4))


def read(path: Path) -> tuple[list[Event], list[int]]:
    """Return a transcript's events, and the numbers of its damaged lines, such as one cut short by a crash."""
    if not (header := read_header(path)):
        raise UsageError(f"{path} is not a Pleat transcript.")
    events: list[Event] = []
    damaged = []
    for number, line in enumerate(read_lines(path), 1):
        if not (event := _try_decode(line)):
            damaged.append(number)
            event = _salvage_message(line, events[-1].id) if events else None
        if event:
            events.append(event)
    if not events or not isinstance(events[0], Header):
        return [header, *events], damaged or [1]
    return events, damaged


def decode_or_salvage(line: bytes, previous: int) -> Event | None:
    """Return a line's event, or what is left of a damaged user message. `previous` is the id before it."""
    return _try_decode(line) or _salvage_message(line, previous)


def _try_decode(line: bytes) -> Event | None:
    """Return a line's event, or None if the line is damaged."""
    try:
        return decode(line)
    except ValidationError:
        return None


def _salvage_message(line: bytes, previous: int) -> User | None:
    """Return what can still be read of a user's message in a damaged line, as the event after the id `previous`."""
    text = re.sub(r"[\x00-\x1f]", "\ufffd", line.decode(errors="replace").rstrip())
    if not re.search(r'"type": ?"user"', text[:200]):
        return None
    json_string = re.search(r'"text": ?("(?:[^"\\]|\\.)*)', text)  # without its closing quote, which may be lost
    if not json_string:
        return None
    try:
        said = from_json(json_string[1], allow_partial="trailing-strings")
    except ValueError:
        return None
    if not said:
        return None
    shown = f"{said}\n[This message was damaged on disk, and may not be whole.]"
    return User(id=previous + 1, parent=previous, text=said, shown=shown, tokens=len(shown) // 3)


class Transcript:
    """A transcript that is open for appending, and locked against any other process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._report_errors():
            if not path.parent.is_dir():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                (path.parent / ".gitignore").write_text("*\n")
            self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "ab", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            advice = "Close that one, or /fork there. `pleat attach` returns to it."
            raise TranscriptError(f"{path.name} is open in another Pleat. {advice}") from None

    @classmethod
    def create(cls, folder: Path) -> "Transcript":
        return cls(folder / f"transcript_{time.strftime('%Y%m%d-%H%M%S')}_{secrets.token_hex(4)}.jsonl")

    def append(self, line: str) -> None:
        """Write a line at the end of the file."""
        with self._report_errors():
            size = os.fstat(self._file.fileno()).st_size
            # After a crash or a full disk, the last line may be unfinished. It must not swallow this one.
            is_torn = size > 0 and os.pread(self._file.fileno(), 1, size - 1) != b"\n"
            start = b"\n" if is_torn else b""
            data = memoryview(start + line.encode() + b"\n")
            while data:
                data = data[self._file.write(data) :]

    def sync(self) -> None:
        with self._report_errors():
            os.fsync(self._file)

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        """Turn an OSError in the block into a TranscriptError that names the file."""
        try:
            yield
        except OSError as error:
            raise TranscriptError(f"Stopped: cannot write the transcript {self.path}: {error.strerror}.") from error
