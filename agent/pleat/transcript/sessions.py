"""Finding the transcripts in a folder, and copying one."""

import contextlib
import functools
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
from pleat.transcript.storage import Transcript, belongs_to, read_header, read_lines
from pleat.version import VERSION
from pleat_tools.support.text import one_line
from pleat_tools.support.workspace import find_repository_root

_NAMES = "names.json"


@dataclass(frozen=True)
class Listing:
    path: Path
    workspace: str
    title: str  # the name that the user gave it, or else its first message
    started: float
    changed: float
    status: Status

    @property
    def id(self) -> str:
        return get_session_id(self.path)

    def line(self, with_workspace: bool = False) -> str:
        """Return the session's row in a list: its id, state, age, branch, cost and title."""
        age = describe_age(time.time() - self.changed)
        cost = "" if self.status.cost is None else f"${self.status.cost:,.2f}"
        title = one_line(self.title, 100)
        if with_workspace:
            title = f"{paths.map_to_checkout(Path(self.workspace)).name}: {title}"
        rest = filter(None, [one_line(self.status.branch, 24), cost, title])
        return f"{self.id}  {self.status.words:15} {age:>10}  {'  '.join(rest)}"

    def as_json(self) -> str:
        """Return the session's line in `pleat sessions --json`."""
        fields = {
            "id": self.id,
            "state": self.status.shown_state,
            "question": self.status.question if self.status.shown_state != "ended" and self.status.question else None,
            "answer": self.status.answer or None,
            "added": self.status.added,
            "removed": self.status.removed,
            "verdict": self.status.verdict or None,
            "branch": self.status.branch or None,
            "title": self.title,
            "workspace": self.workspace,
            "transcript": str(self.path),
            "cost": self.status.cost,
            "last_activity": round(self.changed, 3),
        }
        return json.dumps(fields)


def describe_age(seconds: float) -> str:
    """Return an age in its largest whole unit, such as "3 h ago"."""
    minutes = seconds / 60
    for size, unit in ((1440, "d"), (60, "h"), (1, "min")):
        if minutes >= size:
            return f"{minutes // size:.0f} {unit} ago"
    return "just now"


def get_session_id(path: Path) -> str:
    """Return the session's id, which is the last part of its transcript's file name."""
    return path.stem.rpartition("_")[2]


def rename(path: Path, name: str) -> None:
    """Store the title that lists show for a session. Its file keeps its name."""
    paths.update_store(path.parent / _NAMES, path.name, name)


def _list_sessions(settings: Settings, is_wanted: Callable[[Path, Header], bool]) -> Iterator[Listing]:
    """Yield the wanted sessions, the latest first, without those that ended with nothing said.

    Only the start of each file is read.
    """
    folder = settings.context_compact.transcript_dir
    names = paths.read_store(folder / _NAMES)
    times = {path: _read_change_time(path) for path in folder.glob("transcript_*.jsonl")}
    for path in sorted(times, key=lambda each: times[each], reverse=True):
        with contextlib.suppress(UsageError):  # It is no transcript, or has just been removed.
            header = read_header(path)
            if not header or not is_wanted(path, header):
                continue
            known = status.read(path)
            first = _read_first_words(path) if known.state != "ended" else _recall_first_words(path, times[path])
            if first is not None or known.state != "ended":
                title = str(names.get(path.name) or first or "")
                yield Listing(path, header.workspace, title, header.time, times[path], known)


@functools.lru_cache(2000)  # The board lists the sessions again and again.
def _recall_first_words(path: Path, changed: float) -> str | None:
    return _read_first_words(path)


def _read_change_time(path: Path) -> float:
    """Return when the file was last changed, or 0 if it has gone."""
    try:
        return path.lstat().st_mtime
    except OSError:
        return 0


def _read_first_words(path: Path) -> str | None:
    """Return the text of the first message, pin, reply or merge in a transcript, or None if it has none."""
    for line in read_lines(path):
        if re.search(rb'"type": ?"(user|pin|reply|merge)"', line[:200]):
            return str(getattr(storage.decode_or_salvage(line, 0), "text", ""))
    return None


def copy(events: list[Event], settings: Settings, origin: Path) -> Path:
    """Write a new transcript in this workspace that begins with these events, and return its path.

    Their ids stay, so every #id still holds.
    """
    workspace = str(settings.agent_loop.cwd.resolve())
    header = Header(format=FORMAT, workspace=workspace, version=VERSION, origin=str(origin), time=events[0].time)
    copied = Transcript.create(settings.context_compact.transcript_dir)
    try:
        for event in (header, *events[1:]):
            copied.append(storage.encode(event))
    finally:
        copied.close()
    return copied.path


def list_in_workspace(settings: Settings, everywhere: bool = False) -> Iterator[Listing]:
    """Yield the sessions of this workspace, or with `everywhere` of any folder, the latest first."""
    workspace = settings.agent_loop.cwd.resolve()
    return _list_sessions(settings, lambda path, header: everywhere or belongs_to(path, workspace))


def list_in_project(settings: Settings, everywhere: bool = False) -> Iterator[Listing]:
    """Yield the sessions of this repository and of the worktrees that Pleat has made of it, the latest first."""
    own = settings.agent_loop.cwd.resolve()

    @functools.cache
    def find_top(workspace: str) -> Path:
        checkout = paths.map_to_checkout(Path(workspace))
        return find_repository_root(checkout) or checkout

    def is_wanted(path: Path, header: Header) -> bool:
        return find_top(header.workspace) == find_top(str(own)) if header.workspace else belongs_to(path, own)

    return _list_sessions(settings, lambda path, header: everywhere or is_wanted(path, header))


def list_in_folder(settings: Settings, folder: Path) -> Iterator[Listing]:
    """Yield the sessions whose workspace is a folder or lies in it, the latest first."""
    return _list_sessions(settings, lambda path, header: Path(header.workspace).is_relative_to(folder))


def is_of_project(path: Path, settings: Settings) -> bool:
    """Return whether a session worked in this workspace, or in a worktree of the same checkout."""
    workspace, header = settings.agent_loop.cwd.resolve(), read_header(path)
    has_same_checkout = header and paths.map_to_checkout(Path(header.workspace)) == paths.map_to_checkout(workspace)
    return bool(has_same_checkout) or belongs_to(path, workspace)


def find_by_name(name: str, settings: Settings) -> Listing:
    """Return the session of the worktree `name`, or else the only one with `name` in its file's name."""
    found = list(itertools.islice(_list_sessions(settings, lambda path, header: name in path.name), 2))
    if chosen := find_in_worktree(name, settings):
        return chosen
    if len(found) == 1:
        return found[0]
    raise UsageError(f"{'More than one' if found else 'No'} session matches {name}. See `pleat sessions`.")


def find_in_worktree(name: str, settings: Settings) -> Listing | None:
    """Return the session that runs in the worktree `name`, or else the latest one that did."""
    worktrees = paths.find_worktrees_folder(settings.agent_loop.cwd.resolve())
    worktree = worktrees / name
    if name in ("", "..") or worktree.parent != worktrees:
        return None
    return min(list_in_folder(settings, worktree), key=lambda each: each.status.state == "ended", default=None)


def list_running_ids(settings: Settings) -> list[str]:
    """Return the ids of the sessions that are running in this workspace now."""
    found = []
    for path in status.list_open_transcripts(settings.context_compact.transcript_dir):
        with contextlib.suppress(UsageError):
            if belongs_to(path, settings.agent_loop.cwd.resolve()):
                found.append(get_session_id(path))
    return found


def find_latest(settings: Settings, prefers_chat: bool = False) -> Path:
    """Return the transcript of this workspace's latest session, or its latest chat. Raise UsageError if it has none."""
    chats = (each for each in list_in_workspace(settings) if not each.status.is_script) if prefers_chat else ()
    if not (found := next(itertools.chain(chats, list_in_workspace(settings)), None)):
        raise UsageError(f"There is no session to continue in {settings.agent_loop.cwd}.")
    return found.path
