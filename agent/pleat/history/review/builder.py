"""Putting a review together from the timeline. All of it blocks, so call it in a thread."""

import hashlib
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pleat.history import git
from pleat.history.review import check_runs, flags, scopes
from pleat.history.review.blame import Blame, Block, Origin
from pleat.history.review.scopes import Scope
from pleat.history.showing import Sorted, sort_files
from pleat.history.storage.layout import display_name
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import FileHistory, Files, Step, Timeline
from pleat.masking.secrets import Secrets
from pleat.transcript.events import Event, Result, User
from pleat.views.review import Cause, Hunk, Review
from pleat_tools.support.workspace import Workspace

LARGEST = 2 << 20  # bytes; a larger file's lines are not compared


@dataclass(frozen=True)
class Located:
    """A hunk, and where it lies in its file's first and last versions."""

    hunk: Hunk
    name: str
    file: FileHistory
    block: Block | None  # None if it is the whole file


@dataclass(frozen=True)
class Changes:
    """What has changed within a scope."""

    hunks: list[Located]
    files: Files
    kinds: Sorted  # of the files that are not as they were
    unchecked: list[str]  # the source files that no passing check has seen as they are


@dataclass
class ReviewBuilder:
    timeline: Timeline
    workspace: Workspace
    secrets: Secrets

    def build(self, words: str) -> Review:
        """Return the review of the scope that some words name. Its secrets are not yet masked."""
        scope = self.parse_scope(words)
        changes = self.find_changes(scope)
        hunks, runs = [each.hunk for each in changes.hunks], list(check_runs.runs_in(scope.events))
        standing = _not_undone(self.timeline.events)
        said = [event for event in scope.events if event.id in standing]
        outputs = [event.output for event in scope.events if isinstance(event, Result)]
        return Review(
            scope=words or "session",
            title=scope.title,
            hunks=tuple(hunks),
            flags=tuple(flags.of(hunks, changes.unchecked, changes.kinds.edited, runs, said)),
            requests=tuple(_request(event) for event in said if isinstance(event, User) and event.text[:1] != "!"),
            commits=self._drop_abandoned([commit for output in outputs for commit in output.sized_commits]),
            ignored=tuple(changes.kinds.ignored_in_short),
            notes=tuple(changes.kinds.notes),
            last_check=runs[-1].line if runs else "",
            failing_command=next((run.command_line for run in check_runs.still_failing(runs)), ""),
        )

    def parse_scope(self, words: str) -> Scope:
        return scopes.named(words, self.timeline.events, self.workspace.root)

    def find_changes(self, scope: Scope) -> Changes:
        files = self.trace_files(scope)
        kinds = sort_files(files, self.timeline.snapshots)
        sources = {name: files[name] for name in kinds.sources}
        if scope.is_one_turn:
            self.timeline.read_results(sources)
        else:
            self.timeline.bring_up_to_date(sources | {name: files[name] for name in kinds.edited})
        checked_at = max((run.at for run in check_runs.runs_in(self.timeline.events) if run.passed), default=-1)
        changed = {name: file for name, file in sources.items() if file.has_changed}
        with self.timeline.snapshots.opened():
            hunks = [each for name, file in changed.items() for each in self._find_hunks(name, file, checked_at)]
        # A revert leaves no hunk, but the check has not seen what it leaves.
        reverted = (name for name, file in sources.items() if not file.version_at(checked_at).matches(file.last))
        unchecked = {*(each.hunk.path for each in hunks if not each.hunk.checked), *map(display_name, reverted)}
        return Changes(hunks, files, kinds.only(lambda name: files[name].has_changed), sorted(unchecked))

    def trace_files(self, scope: Scope) -> Files:
        """Return the history of each file that has changed within a scope, up to its last recorded change."""
        timeline, snapshots = self.timeline, self.timeline.snapshots
        files = timeline.trace_files(timeline.list_entries(scope.events[0].id, scope.events[-1].id))
        files = {name: file for name, file in files.items() if not file.is_folder}
        if scope.is_one_turn:
            return files
        if not scope.base:
            return timeline.trace_outside_files() | files
        inside = [name for name in files if not name.startswith(("../", "/"))]
        for name, (mode, content) in scopes.read_files_at(scope.base, snapshots.root, inside).items():
            history = FileHistory(snapshots.keep(mode, content) if mode else ABSENT)
            if known := files.get(name):
                history.steps = [Step(0, known.first), *known.steps]  # That much was done before the session.
            files[name] = history
        return files

    def _drop_abandoned(self, commits: list[str]) -> tuple[str, ...]:
        by_id = {commit.partition(" ")[0]: commit for commit in commits}
        gone = git.abandoned(self.workspace.root, list(filter(str.isalnum, by_id))) if commits else ()
        return tuple(commit for id, commit in by_id.items() if not any(each.startswith(id) for each in gone))

    def _find_hunks(self, name: str, file: FileHistory, checked_at: int) -> Iterator[Located]:
        def locate(
            diff: str, origins: list[Origin], block: Block | None = None, lines: tuple[Cause | None, ...] = ()
        ) -> Located:
            causes = tuple(dict.fromkeys(origin.cause for origin in reversed(origins)))[::-1]
            identity = (name, diff, (file.last.size, file.last.content) if block is None else "")
            key = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
            is_checked = origins[-1].event_id <= checked_at
            authors = tuple(causes.index(cause) if cause in causes else None for cause in lines)
            hunk = Hunk(display_name(name), diff, causes, is_checked, key, _kind_of(file), authors)
            return Located(hunk, name, file, block)

        steps = [Origin(step.event_id, number, step.cause) for number, step in enumerate(file.steps)]
        old, new = self._read_text(file.first), self._read_text(file.last)
        if self.workspace.may_hold_secrets(self.timeline.snapshots.layout.path(name)):
            yield locate("It may hold secrets, so its lines are not shown.", steps)
        elif old is None or new is None:
            yield locate(f"It went from {file.first.size:,} to {file.last.size:,} bytes.", steps)
        else:
            self.secrets.add_key_files((old + new).decode(errors="replace"))  # A hunk may show only a part of one.
            blame = Blame(old)
            for step, origin in zip(file.steps, steps, strict=True):
                if (content := self._read_text(step.version)) is not None:
                    blame.add(content, origin)
            found = [
                locate(diff, origins, block, tuple(map(blame.cause_of_line, block.new)))
                for block, diff, origins in blame.hunks()
            ]
            yield from found or (locate(remark, steps) for remark in _other_change(file, old != new))

    def _read_text(self, version: Version) -> bytes | None:
        if version.coverage != "kept" or version.size > LARGEST:
            return None
        content = self.timeline.snapshots.read(version)
        return None if b"\0" in content else content


def _kind_of(file: FileHistory) -> Literal["added", "changed", "deleted"]:
    if file.first == ABSENT:
        return "added"
    return "deleted" if file.last == ABSENT else "changed"


def _other_change(file: FileHistory, has_other_bytes: bool) -> Iterator[str]:
    """Git knows only whether a file may be run, so a mode that differs otherwise is no change."""
    old, new = file.first, file.last
    if has_other_bytes:
        yield "Only its line ends changed."
    elif ABSENT in (old, new):
        yield "It is empty."
    elif (old.mode ^ new.mode) & stat.S_IXUSR or stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        yield f"Its mode went from {stat.filemode(old.mode)} to {stat.filemode(new.mode)}."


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
