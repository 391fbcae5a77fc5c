"""Putting a review together from the timeline. All of it blocks, so call it in a thread."""

import contextlib
import functools
import hashlib
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from pleat.history import git
from pleat.history.caching import cached_property
from pleat.history.git_refs import get_current_ref
from pleat.history.review import check_runs, flags, scopes
from pleat.history.review.blame import Blame, Block, Origin
from pleat.history.review.scopes import Scope
from pleat.history.showing import Sorted, sort_files
from pleat.history.storage.generated import GeneratedFolders
from pleat.history.storage.layout import format_name
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import FileHistory, Files, Step, Timeline
from pleat.masking.secrets import Secrets
from pleat.transcript.events import CheckRun, Event, Evidence, Findings, Reply, Result, Rewind, User
from pleat.views.review import Cause, Hunk, Review
from pleat_tools.support.workspace import Workspace

LARGEST = 2 << 20  # bytes; a larger file's lines are not compared
_LFS_POINTER = re.compile(rb"version https://\S+/spec/v1\noid sha256:(\w+)\nsize (\d+)\n")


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
    kinds: Sorted  # of the files that are not as they were
    unchecked: list[str]  # the source files that no passing check has seen as they are
    last_change_id: int  # of the event by which the source files were as they now are
    for_trials: Files  # those that a trial of an earlier moment puts back: all but installs and caches

    def list_versions_at(self, event_id: int) -> dict[str, Version]:
        """Return what makes a copy of the workspace as it was at an event."""
        then = {name: file.find_version_at(event_id) for name, file in self.for_trials.items()}
        return {name: version for name, version in then.items() if not version.matches(self.for_trials[name].last)}


@dataclass
class ReviewBuilder:
    timeline: Timeline
    workspace: Workspace
    secrets: Secrets

    def build(self, words: str) -> Review:
        """Return the review of the scope that some words name. Its secrets are not yet masked."""
        scope = self.parse_scope(words)
        changes = self.find_changes(scope)
        runs = [run for run in self._runs if scope.events[0].id <= run.id <= scope.events[-1].id]
        failures = check_runs.list_failures(runs)
        evidence = self._find_evidence(changes) if not scope.is_one_turn else None
        hunks = [_attach_evidence(each.hunk, evidence) for each in changes.hunks]
        standing = _find_standing_ids(self.timeline.events)
        said = [event for event in scope.events if event.id in standing]
        outputs = [event.output for event in scope.events if isinstance(event, Result)]
        facts = flags.Facts(hunks, changes.unchecked, changes.kinds.edited, runs, said, changes.last_change_id)
        return Review(
            scope=words or "session",
            title=scope.title,
            answer=_find_closing_words(said),
            hunks=tuple(hunks),
            flags=tuple(flags.find_flags(facts)),
            requests=tuple(
                _describe_request(event) for event in said if isinstance(event, User) and event.text[:1] != "!"
            ),
            commits=self._drop_abandoned([commit for output in outputs for commit in output.sized_commits]),
            ignored=tuple(changes.kinds.ignored_in_short),
            notes=tuple(changes.kinds.notes),
            last_check=check_runs.describe(runs[-1]) if runs else "",
            last_command=runs[-1].command_line if runs else "",
            failing_command=failures[0].command_line if failures else "",
            evidence=evidence.text if evidence else "",
            last_change_id=changes.last_change_id,
        )

    def parse_scope(self, words: str) -> Scope:
        return scopes.parse_scope(words, self.timeline.events, self.workspace.root)

    def find_changes(self, scope: Scope) -> Changes:
        """Return what has changed within a scope: the hunks, and the files that no passing check has seen."""
        files = self.trace_files(scope)
        kinds = sort_files(files, self.timeline.snapshots)
        sources = {name: files[name] for name in kinds.sources}
        if scope.is_one_turn:
            self.timeline.read_results(sources)
        else:
            self.timeline.bring_up_to_date(sources | {name: files[name] for name in kinds.edited})
        failures = check_runs.list_failures(self._runs)
        is_checked = functools.cache(lambda event_id: check_runs.is_checked(event_id, self._runs, failures))
        changed = {name: file for name, file in sources.items() if file.has_changed}
        with self.timeline.snapshots.opened():
            hunks = [each for name, file in changed.items() for each in self._find_hunks(name, file, is_checked)]
        # A revert leaves no hunk, but the check has not seen what it leaves.
        passed_at = max((run.own_change or run.saw for run in self._runs if run.passed), default=-1)
        unchecked = {each.hunk.path for each in hunks if not each.hunk.checked}
        for name, file in sources.items():
            was_reverted = any(step.entry and step.entry.actor.kind == "undo" for step in file.steps[-1:])
            if (name not in changed or was_reverted) and not file.find_version_at(passed_at).matches(file.last):
                unchecked.add(format_name(name))
        edits = (files[name] for name in (*sources, *kinds.edited))
        last_change_id = max((step.event_id for file in edits for step in file.steps[-1:]), default=0)
        folders, edited = GeneratedFolders(self.timeline.snapshots.layout), set(kinds.edited)
        for_trials = {name: file for name, file in files.items() if name in edited or not folders.find(name)}
        kinds = kinds.only(lambda name: files[name].has_changed)
        kinds.generated = [name for name in kinds.generated if not _is_from_set_up(files[name])]
        return Changes(hunks, kinds, sorted(unchecked), last_change_id, for_trials)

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
        merged_at = self._find_when_merged(scope.base)
        for name, (mode, content) in scopes.read_files_at(scope.base, snapshots.root, inside).items():
            history = FileHistory(self._keep_committed(name, mode, content))
            if known := files.get(name):
                history.steps = [Step(merged_at, known.first), *known.steps]  # That much is not the session's.
            files[name] = history
        return files

    def _find_when_merged(self, base: str) -> int:
        """Return the id of the change that brought a commit into the branch, or 0 if it was there from the start.

        A merge that drops the commit's lines makes a hunk, though it may write nothing. No earlier check has seen that.
        """
        found = 0
        for entry in (entry for entry in self.timeline.entries if entry.change.git):
            refs = entry.edits.read_refs(entry.change.git[0].folder)[0] or {}
            head = refs.get(get_current_ref(refs))
            if not head or git.Git(self.workspace.root).is_ancestor(base, head):
                break
            found = entry.id
        return found

    def _keep_committed(self, name: str, mode: int, content: bytes) -> Version:
        """Return the version for a commit's file. Of one in Git LFS, a commit has only the digest and the size."""
        snapshots = self.timeline.snapshots
        pointer = _LFS_POINTER.match(content)
        if not pointer:
            return snapshots.keep(mode, content) if mode else ABSENT
        with contextlib.suppress(OSError), snapshots.layout.path(name).open("rb") as file:
            is_not_fetched = file.read(len(content) + 1) == content
            file.seek(0)
            if is_not_fetched or hashlib.file_digest(file, "sha256").hexdigest() == pointer[1].decode():
                return snapshots.read_present([name])[name]
        return Version(mode, int(pointer[2]), coverage="uncovered")

    @cached_property
    def _runs(self) -> list[CheckRun]:
        return check_runs.list_runs(self.timeline.events)

    def _find_evidence(self, changes: Changes) -> Evidence | None:
        """Return the latest evidence of which hunks the check needs, unless a file has changed since.

        After a revert, a hunk that no test needed stays so until a check has run. It has not earned a tick.
        """
        latest = next((event for event in reversed(self.timeline.events) if isinstance(event, Evidence)), None)
        if not latest or changes.last_change_id <= latest.saw:
            return latest
        reverts = {event.id for event in self.timeline.events if isinstance(event, Rewind)}
        if changes.last_change_id not in reverts or any(run.id > latest.id for run in self._runs):
            return None
        return latest.model_copy(update={"needed": (), "text": ""})

    def _drop_abandoned(self, commits: list[str]) -> tuple[str, ...]:
        """Return the commits, each a line that starts with its id, without those that git has since abandoned."""
        by_id = {commit.partition(" ")[0]: commit for commit in commits}
        gone = git.find_abandoned(self.workspace.root, list(filter(str.isalnum, by_id))) if commits else ()
        return tuple(commit for id, commit in by_id.items() if not any(each.startswith(id) for each in gone))

    def _find_hunks(self, name: str, file: FileHistory, is_checked: Callable[[int], bool]) -> Iterator[Located]:
        """Yield a file's hunks. If it has no lines to show, one hunk says in a sentence what became of it."""

        def locate(
            diff: str, origins: list[Origin], block: Block | None = None, lines: tuple[Cause | None, ...] = ()
        ) -> Located:
            """Return a hunk of this file. `lines` has the cause of each of its lines in the new version."""
            causes = tuple(dict.fromkeys(origin.cause for origin in reversed(origins)))[::-1]
            identity = (name, diff, (file.last.size, file.last.content) if block is None else "")
            key = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
            authors = tuple(causes.index(cause) if cause in causes else None for cause in lines)
            checked = is_checked(max(each.event_id for each in origins))
            hunk = Hunk(format_name(name), diff, causes, checked, key, _classify_change(file), authors)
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
                locate(diff, origins, block, tuple(map(blame.find_cause_of_line, block.new)))
                for block, diff, origins in blame.list_hunks()
            ]
            if found:
                yield from found
            elif remark := _describe_other_change(file, has_other_bytes=old != new):
                yield locate(remark, steps)

    def _read_text(self, version: Version) -> bytes | None:
        """Return a version's content, or None if it is binary, too large, or in no snapshot."""
        if version.coverage != "kept" or version.size > LARGEST:
            return None
        content = self.timeline.snapshots.read(version)
        return None if b"\0" in content else content


def _is_from_set_up(file: FileHistory) -> bool:
    return all(step.entry and step.entry.actor.kind == "setup" for step in file.steps)


def _attach_evidence(hunk: Hunk, evidence: Evidence | None) -> Hunk:
    """Return a hunk marked with whether the check needs it, if that is known."""
    if evidence and hunk.key in evidence.needed:
        return replace(hunk, evidence="needed")
    if evidence and hunk.key in evidence.not_needed:
        return replace(hunk, evidence="not_needed")
    return hunk


def _classify_change(file: FileHistory) -> Literal["added", "changed", "deleted"]:
    if file.first == ABSENT:
        return "added"
    return "deleted" if file.last == ABSENT else "changed"


def _describe_other_change(file: FileHistory, has_other_bytes: bool) -> str:
    """Return a sentence on what changed in a file whose lines are the same, or an empty text.

    Git knows only whether a file may be run, so a mode that differs otherwise is no change.
    """
    old, new = file.first, file.last
    if has_other_bytes:
        return "Only its line ends changed."
    if ABSENT in (old, new):
        return "It is empty."
    if (old.mode ^ new.mode) & stat.S_IXUSR or stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return f"Its mode went from {stat.filemode(old.mode)} to {stat.filemode(new.mode)}."
    return ""


def _find_standing_ids(events: list[Event]) -> set[int]:
    """Return the ids of the events that no undo has taken out of the conversation.

    Files do not follow the conversation. Requests, goals and todo items do.
    """
    parents = {event.id: event.parent for event in events}
    found = set()
    id: int | None = events[-1].id
    while id is not None and id not in found:
        found.add(id)
        id = parents.get(id)
    return found


def _describe_request(message: User) -> str:
    return f"{message.text} (in answer to: {message.question})" if message.question else message.text


def _find_closing_words(events: list[Event]) -> str:
    """Return the last answer. If it only replies to the critic, the answer that the critic read comes first."""
    answers: list[str] = []
    is_wanted = True
    for event in reversed(events):
        if isinstance(event, User) and answers:
            break
        if isinstance(event, Findings) and event.objections:
            is_wanted = True
        elif isinstance(event, Reply) and not event.calls and is_wanted:
            answers = [event.text, *answers[-1:]]
            is_wanted = False
    return "\n\n".join(dict.fromkeys(answers))
