"""Finding the transcripts in a folder, and copying one."""

import contextlib
import itertools
import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pleat.config import paths
from pleat.config.schema import Settings
from pleat.errors import UsageError
from pleat.transcript import status, storage
from pleat.transcript.events import FORMAT, Event, Header
from pleat.transcript.status import Status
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
    status: Status

    @property
    def id(self) -> str:
        return session_id(self.path)

    def line(self, with_workspace: bool = False) -> str:
        minutes, units = (time.time() - self.changed) / 60, [(1440, "d"), (60, "h"), (1, "min")]
        age = next((f"{minutes // size:.0f} {unit} ago" for size, unit in units if minutes >= size), "just now")
        cost = "" if self.status.cost is None else f"${self.status.cost:,.2f}"
        where = f"{paths.in_checkout(Path(self.workspace)).name}: " * with_workspace
        rest = filter(None, [one_line(self.status.branch, 24), cost, f"{where}{one_line(self.title, 100)}"])
        return f"{self.id}  {self.status.words:15} {age:>10}  {'  '.join(rest)}"

    def as_json(self) -> str:
        known = self.status
        fields = {"id": self.id, "state": known.state, "verdict": known.verdict or None, "branch": known.branch or None}
        fields |= {"title": self.title, "workspace": self.workspace, "transcript": str(self.path)}
        return json.dumps({**fields, "cost": known.cost, "last_activity": round(self.changed, 3)})


def session_id(path: Path) -> str:
    return path.stem.rpartition("_")[2]


def rename(path: Path, name: str) -> None:
    paths.update_store(path.parent / _NAMES, path.name, name)


def _listings(settings: Settings, is_wanted: Callable[[Path, Header], bool]) -> Iterator[Listing]:
    """The latest first. Only the start of each file is read."""
    folder = settings.context_compact.transcript_dir
    names = paths.read_store(folder / _NAMES)
    for path in sorted(folder.glob("transcript_*.jsonl"), key=_last_changed, reverse=True):
        with contextlib.suppress(UsageError):  # It is no transcript, or has just been removed.
            if (header := header_of(path)) and is_wanted(path, header):
                known, first = status.read(path), _first_words(path)
                if first is not None or known.state != "ended":
                    title = str(names.get(path.name) or first or "")
                    yield Listing(path, header.workspace, title, _last_changed(path), known)


def _last_changed(path: Path) -> float:
    try:
        return path.lstat().st_mtime
    except OSError:
        return 0


def _first_words(path: Path) -> str | None:
    """None for a session in which nothing was said."""
    line = next((line for line in lines(path) if re.search(rb'"type": ?"(user|pin|reply|merge)"', line[:200])), None)
    return str(getattr(storage.decode_or_salvage(line, 0), "text", "")) if line else None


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


def of_workspace(settings: Settings, everywhere: bool = False) -> Iterator[Listing]:
    workspace = settings.agent_loop.cwd.resolve()
    return _listings(settings, lambda path, header: everywhere or belongs_to(path, workspace))


def of_project(settings: Settings, everywhere: bool = False) -> Iterator[Listing]:
    """Those of the workspace, and of the worktrees that Pleat has made of it."""
    return _listings(settings, lambda path, header: everywhere or is_of_project(path, settings))


def is_of_project(path: Path, settings: Settings) -> bool:
    workspace, header = settings.agent_loop.cwd.resolve(), header_of(path)
    has_same_checkout = header and paths.in_checkout(Path(header.workspace)) == paths.in_checkout(workspace)
    return bool(has_same_checkout) or belongs_to(path, workspace)


def named(name: str, settings: Settings) -> Listing:
    """By any part of its file's name, or by its worktree's name."""
    found = list(itertools.islice(_listings(settings, lambda path, header: name in path.name), 2))
    if chosen := in_worktree(name, settings) or (found[0] if len(found) == 1 else None):
        return chosen
    raise UsageError(f"{'More than one' if found else 'No'} session matches {name}. See `pleat sessions`.")


def in_worktree(name: str, settings: Settings) -> Listing | None:
    """The session that runs there, or else the latest."""
    worktrees = paths.worktrees(settings.agent_loop.cwd.resolve())
    if name in ("", "..") or (worktree := worktrees / name).parent != worktrees:
        return None
    found = _listings(settings, lambda path, header: Path(header.workspace).is_relative_to(worktree))
    return min(found, key=lambda each: each.status.state == "ended", default=None)


def open_in_workspace(settings: Settings) -> list[str]:
    """The ids of the sessions that are running there now."""
    found = []
    for path in status.open_in(settings.context_compact.transcript_dir):
        with contextlib.suppress(UsageError):
            found += [session_id(path)] * belongs_to(path, settings.agent_loop.cwd.resolve())
    return found


def latest(settings: Settings) -> Path:
    if not (found := next(of_workspace(settings), None)):
        raise UsageError(f"There is no session to continue in {settings.agent_loop.cwd}.")
    return found.path
