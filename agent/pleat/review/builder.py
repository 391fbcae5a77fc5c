"""Putting a review together from the transcript and the snapshots. All of it blocks, so call it in a thread."""

import hashlib
import math
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from pleat.review import check_runs, flags, history, scopes
from pleat.review.blame import Blame, Block, Origin
from pleat.review.history import FileHistory, Step
from pleat.review.scopes import Scope
from pleat.runtime import Runtime
from pleat.safety import git
from pleat.safety.changes.recorder import entry_name
from pleat.safety.snapshots.store import ABSENT, Version
from pleat.transcript.events import Event, Result, User
from pleat.views.review import OUTSIDE, Hunk, Review

LARGEST = 2 << 20  # bytes; a larger file's lines are not compared


@dataclass(frozen=True)
class Located:
    """A hunk, and where it lies in its file's first and last versions."""

    hunk: Hunk
    name: str
    file: FileHistory
    block: Block | None  # None if it is the whole file


def review(words: str, events: list[Event], runtime: Runtime) -> Review:
    """Its secrets are not yet masked."""
    scope = scopes.named(words, events, runtime.workspace.root)
    located, ignored, unchecked = locate(scope, events, runtime)
    hunks, runs = [each.hunk for each in located], list(check_runs.runs_in(scope.events))
    standing = _not_undone(events)
    said = [event for event in scope.events if event.id in standing]
    outputs = [event.output for event in scope.events if isinstance(event, Result)]
    return Review(
        scope=words or "session",
        title=scope.title,
        hunks=tuple(hunks),
        flags=tuple(flags.of(hunks, unchecked, runs, said)),
        requests=tuple(_request(event) for event in said if isinstance(event, User) and event.text[:1] != "!"),
        commits=_still_there([commit for output in outputs for commit in output.sized_commits], runtime),
        ignored=tuple(map(entry_name, ignored)),
        last_check=runs[-1].line if runs else "",
        failing_command=next((run.command_line for run in check_runs.still_failing(runs)), ""),
    )


def _still_there(commits: list[str], runtime: Runtime) -> tuple[str, ...]:
    by_id = {commit.partition(" ")[0]: commit for commit in commits}
    gone = git.abandoned(runtime.workspace.root, list(filter(str.isalnum, by_id))) if commits else ()
    return tuple(commit for id, commit in by_id.items() if not any(each.startswith(id) for each in gone))


def locate(scope: Scope, events: list[Event], runtime: Runtime) -> tuple[list[Located], list[str], list[str]]:
    """The hunks, the changed files that git ignores, and the other files that no passing check has seen as they are."""
    with runtime.snapshots.held():
        files = histories(scope, runtime)
    changed = sorted(name for name, file in files.items() if file.first != file.last)
    ignored = git.ignored(runtime.workspace.root, list(files), runtime.environment) if files else set()
    checked_at = max((run.at for run in check_runs.runs_in(events) if run.passed), default=-math.inf)
    with runtime.snapshots.held():
        shown = (name for name in changed if name not in ignored)
        located = [each for name in shown for each in _hunks(name, files[name], checked_at, runtime)]
    # A revert leaves no hunk, but the check has not seen what it leaves.
    reverted = (name for name, file in files.items() if file.at(checked_at) != file.last and name not in ignored)
    unchecked = {*(each.hunk.path for each in located if not each.hunk.checked), *map(entry_name, reverted)}
    return located, sorted(ignored.intersection(changed)), sorted(unchecked)


def histories(scope: Scope, runtime: Runtime) -> dict[str, FileHistory]:
    snapshots, events = runtime.snapshots, scope.events
    files = history.recorded(events, snapshots)
    if scope.is_one_turn:
        return files
    if not scope.base:
        files = history.changed_between_commands(events, snapshots) | files
    for name, (mode, content) in scopes.files_at(scope.base, snapshots.root, list(files)).items() if scope.base else ():
        first = snapshots.keep(mode, content) if mode else ABSENT
        known = files.get(name)
        if known and snapshots.layout.is_above(name):
            continue
        before_the_session = [Step(known.steps[0].at - history.HALF_WAY, known.first, OUTSIDE)] if known else []
        files[name] = FileHistory(first, before_the_session + (known.steps if known else []))
    if files:
        history.bring_up_to_date(files, events, snapshots)
    return files


def _hunks(name: str, file: FileHistory, checked_at: float, runtime: Runtime) -> Iterator[Located]:
    def hunk(diff: str, origins: list[Origin], block: Block | None = None) -> Located:
        causes = tuple(dict.fromkeys(origin.cause for origin in reversed(origins)))[::-1]
        key = hashlib.sha256(repr((name, diff, file.last if block is None else "")).encode()).hexdigest()[:16]
        kind = "added" if file.first == ABSENT else "deleted" if file.last == ABSENT else "changed"
        return Located(Hunk(entry_name(name), diff, causes, origins[-1].at < checked_at, key, kind), name, file, block)  # type: ignore[arg-type]

    steps = [Origin(step.at, step.cause) for step in file.steps]
    old, new = (_text_of(version, runtime) for version in (file.first, file.last))
    if runtime.workspace.may_hold_secrets(runtime.snapshots.layout.path(name)):
        yield hunk("It may hold secrets, so its lines are not shown.", steps)
    elif old is None or new is None:
        yield hunk(f"It went from {file.first.size:,} to {file.last.size:,} bytes.", steps)
    else:
        runtime.secrets.add_key_files((old + new).decode(errors="replace"))  # A hunk may show only a part of one.
        blame = Blame(old)
        for step, origin in zip(file.steps, steps, strict=True):
            if (content := _text_of(step.version, runtime)) is not None:
                blame.add(content, origin)
        found = [hunk(diff, origins, block) for block, diff, origins in blame.hunks()]
        yield from found or (hunk(remark, steps) for remark in _other_change(file, old != new))


def _other_change(file: FileHistory, has_other_bytes: bool) -> Iterator[str]:
    """Git knows only whether a file may be run, so a mode that differs otherwise is no change."""
    old, new = file.first, file.last
    if has_other_bytes:
        yield "Only its line ends changed."
    elif ABSENT in (old, new):
        yield "It is empty."
    elif (old.mode ^ new.mode) & stat.S_IXUSR or stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        yield f"Its mode went from {stat.filemode(old.mode)} to {stat.filemode(new.mode)}."


def _text_of(version: Version, runtime: Runtime) -> bytes | None:
    if version.coverage != "kept" or version.size > LARGEST:
        return None
    content = runtime.snapshots.read(version)
    return None if b"\0" in content else content


def _not_undone(events: list[Event]) -> set[int]:
    """Files do not follow the conversation. Requests, goals and todo items do."""
    parents, found = {event.id: event.parent for event in events}, set()
    id: int | None = events[-1].id
    while id is not None and id not in found:
        found.add(id)
        id = parents.get(id)
    return found


def _request(message: User) -> str:
    return f"{message.text} (in answer to: {message.question})" if message.question else message.text
