"""Finding the transcripts in a folder, and copying one."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pleat.config import paths
from pleat.config.schema import Settings
from pleat.errors import UsageError
from pleat.transcript import storage
from pleat.transcript.events import FORMAT, Event, Header
from pleat.transcript.storage import Transcript, belongs_to, header_of, lines
from pleat.version import VERSION
from pleat_tools.support.text import one_line

_NAMES = "names.json"


@dataclass(frozen=True)
class Listing:
    path: Path
    workspace: str
    title: str  # the name that the user gave it, or else its first message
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
        return f"{self.id}  {age:>10}  {size:>8}  {where}{one_line(self.title, 100)}"


def session_id(path: Path) -> str:
    return path.stem.rpartition("_")[2]


def rename(path: Path, name: str) -> None:
    paths.update_store(path.parent / _NAMES, path.name, name)


def in_folder(folder: Path, workspace: Path | None = None) -> Iterable[Listing]:
    """The sessions in a folder, the latest first. Only the start of each file is read."""
    names = paths.read_store(folder / _NAMES)
    for path in sorted(folder.glob("transcript_*.jsonl"), key=lambda path: -path.lstat().st_mtime):
        try:
            header = header_of(path)
            if header and (workspace is None or belongs_to(path, workspace)):
                title = str(names.get(path.name) or _first_words(path))
                yield Listing(path, header.workspace, title, path.stat().st_mtime, path.stat().st_size)
        except (UsageError, StopIteration):
            continue  # no transcript, or one with nothing in it


def _first_words(path: Path) -> str:
    """Raises StopIteration for a session in which nothing was said."""
    line = next(line for line in lines(path) if re.search(rb'"type": ?"(user|pin|reply)"', line[:200]))
    event = storage.decode_or_salvage(line, 0)
    return str(getattr(event, "text", ""))


def copy(events: list[Event], settings: Settings, origin: Path) -> Path:
    """A new session in this workspace that begins with these events. Their ids stay, so every #id still holds."""
    workspace = str(settings.agent_loop.cwd.resolve())
    header = Header(format=FORMAT, workspace=workspace, version=VERSION, origin=str(origin), time=events[0].time)
    copied = Transcript.create(settings.context_compact.transcript_dir)
    try:
        for event in (header, *events[1:]):
            copied.append(storage.encode(event))
    finally:
        copied.close()
    return copied.path


def of_workspace(settings: Settings, everywhere: bool = False) -> Iterable[Listing]:
    workspace = None if everywhere else settings.agent_loop.cwd.resolve()
    return in_folder(settings.context_compact.transcript_dir, workspace)


def latest(settings: Settings) -> Path:
    if not (found := next(iter(of_workspace(settings)), None)):
        raise UsageError(f"There is no session to continue in {settings.agent_loop.cwd}.")
    return found.path
