"""The one timeline that undo, the review, bisect, goals and worktrees read: what changed, when, and by whom.

It is put together from the transcript, which has each change's actor, and the store, which has the versions. Where a
file is not as the last change left it, somebody outside has changed it. All of it blocks, so use it in a thread.
"""

import bisect
import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from pleat.history.caching import cached_property
from pleat.history.edits import Edits
from pleat.history.migrations.actors import infer_actors
from pleat.history.storage.generated import GeneratedFolders
from pleat.history.storage.layout import NOTES, format_name
from pleat.history.storage.snapshots import Snapshots, read_time
from pleat.history.storage.store import SnapshotError, Write
from pleat.history.storage.versions import ABSENT, Differences, Version
from pleat.transcript.events import Actor, Call, Change, Checkpoint, Event, Reply, Rewind, Snapshot, User
from pleat.views.review import OUTSIDE, Cause

LONGEST_DETAIL = 8000
MOST_EDITED = 20  # paths. A larger change is an install, a build or a formatter's run.


@dataclass(eq=False)
class Entry:
    """One recorded change."""

    id: int  # of the event that recorded it
    began_id: int  # of its checkpoint
    change: Change
    actor: Actor
    cause: Cause  # the actor in words
    edits: Edits
    is_foreseen: bool  # Its paths were named beforehand, as a file tool's are and a command's are not.

    def list_file_writes(self, is_wanted: Callable[[str], bool] = lambda name: True) -> list[Write]:
        """Return the writes of ordinary files and folders, without those that git manages."""
        listed, layout = set(self.change.paths), self.edits.snapshots.layout
        found = []
        for write in self.edits.writes:
            if not is_wanted(write.name):
                continue
            shown = format_name(write.name, write.old, write.new or ABSENT)
            if shown in listed and layout.find_repository(shown) != shown:
                found.append(write)
        return found


@dataclass(frozen=True)
class Step:
    """One change of one file."""

    event_id: int  # The file was so by the time of this event.
    version: Version  # what the change left
    entry: Entry | None = None  # None if somebody outside made it
    is_certain: bool = True  # If not, the file changed while the actor was at work, and nobody saw who wrote it.

    @property
    def is_an_edit(self) -> bool:
        """Whether the session made it along with few others, and so not as part of an install or a build."""
        return (
            self.entry is not None and self.entry.actor.kind != "setup" and len(self.entry.change.paths) <= MOST_EDITED
        )

    @property
    def cause(self) -> Cause:
        if not self.entry:
            return OUTSIDE
        return self.entry.cause if self.is_certain else replace(self.entry.cause, is_certain=False)


@dataclass
class FileHistory:
    first: Version
    steps: list[Step] = field(default_factory=list)

    @property
    def last(self) -> Version:
        return self.steps[-1].version if self.steps else self.first

    @property
    def has_changed(self) -> bool:
        return not self.first.matches(self.last)

    @property
    def is_folder(self) -> bool:
        ends = (self.first, self.last)
        was_one = self.first.is_folder or any(step.version.is_folder for step in self.steps)
        return was_one and all(version == ABSENT or version.is_folder for version in ends)

    def find_version_at(self, event_id: int) -> Version:
        """Return what the file was at the time of an event."""
        return next((step.version for step in reversed(self.steps) if step.event_id <= event_id), self.first)

    def find_version_before_edits(self) -> Version | None:
        """Return what the file was before the edits with which its history ends, if it ends with any."""
        edits = list(itertools.takewhile(lambda step: step.is_an_edit, reversed(self.steps)))
        versions = [self.first, *(step.version for step in self.steps)]
        return next((each for each in versions[len(self.steps) - len(edits) : -1] if each.is_file), None)

    def observe(self, version: Version, event_id: int) -> None:
        """Take note that the file was found so at an event. If that is news, somebody outside has changed it."""
        if not self.last.matches(version):
            self.steps.append(Step(max(event_id, self.steps[-1].event_id if self.steps else 0), version))
        elif self.steps and self.last.coverage == "uncovered":
            self.steps[-1] = replace(self.steps[-1], version=version)  # Its content is known only now.


Files = dict[str, FileHistory]


def list_open_checkpoints(events: Iterable[Event]) -> list[Checkpoint]:
    """Return the checkpoints that no change has closed: those of running calls and jobs, or those that a crash left."""
    found: dict[str, Checkpoint] = {}
    for event in events:
        change = event.change if isinstance(event, Rewind) else event
        if isinstance(event, Checkpoint):
            found[event.snapshot] = event
        elif isinstance(change, Change):
            found.pop(change.before, None)
    return list(found.values())


class Timeline:
    def __init__(self, events: Iterable[Event], snapshots: Snapshots, is_growing: bool = False) -> None:
        """`events` are all of a transcript's. Files do not follow the conversation, so every branch counts.

        While a timeline `is_growing`, it leaves out the writes that a running call or job may have made.
        """
        self.events = list(events)
        self.snapshots = snapshots
        self._is_growing = is_growing

    @cached_property
    def entries(self) -> list[Entry]:
        """The recorded changes that changed something, in order."""
        checkpoints: dict[str, Checkpoint] = {}
        calls: dict[str, Call] = {}
        requests = {event.id: event.text for event in self.events if isinstance(event, User)}
        found = []
        for event in self.events:
            change = event.change if isinstance(event, Rewind) else event
            if isinstance(event, Reply):
                calls |= {call.id: call for call in event.calls}
            elif isinstance(event, Checkpoint):
                checkpoints[event.snapshot] = event
            elif isinstance(change, Change) and change.paths:
                checkpoint = checkpoints.get(change.before)
                actor = change.actor or self._inferred_actors[event.id]
                cause = _describe_cause(actor, event, checkpoint, calls.get(actor.call_id), requests)
                paths = checkpoint.paths if checkpoint else None
                edits = Edits(self.snapshots, change.before, change.after, change.observed, paths)
                began_id = checkpoint.id if checkpoint else event.id
                is_foreseen = not checkpoint or paths is not None
                found.append(Entry(event.id, began_id, change, actor, cause, edits, is_foreseen))
        return found

    def list_entries(self, after_id: int, through_id: int | None = None) -> list[Entry]:
        """Return the entries whose events come after one id, up to and including another."""
        return [each for each in self.entries if each.id > after_id and (through_id is None or each.id <= through_id)]

    def list_differences_since(self, entry: Entry) -> Iterator[Differences]:
        """Yield what an entry and each later call have changed, also one that has changed only git's storage."""
        yield entry.edits.differences
        for change in (event for event in self.events if isinstance(event, Change) and event.id > entry.id):
            with contextlib.suppress(SnapshotError):  # A job may have begun so long ago that its snapshot has expired.
                yield Edits(self.snapshots, change.before, change.after, change.observed).differences

    def trace_files(self, entries: list[Entry], is_wanted: Callable[[str], bool] = lambda name: True) -> Files:
        """Return the history of each path that some entries have changed, folders too."""
        by_name: dict[str, list[tuple[Write, Entry]]] = defaultdict(list)
        with self.snapshots.opened():
            for entry in entries:
                for write in entry.list_file_writes(is_wanted):
                    by_name[write.name].append((write, entry))
        doubtful = {entry: set(entry.change.doubtful) for entry in entries}
        files = {}
        for name, writes in by_name.items():
            writes.sort(key=lambda pair: pair[0].time)  # A job's write may be recorded after a later one of a call's.
            history = files[name] = FileHistory(writes[0][0].old)
            previous = None
            for (_, old, new, _), entry in writes:
                if (old, new) == previous:
                    continue  # Before format 4, calls that ran side by side recorded the same step.
                previous = (old, new)
                history.observe(old, entry.began_id)
                is_certain = not doubtful[entry] or format_name(name, old, new or ABSENT) not in doubtful[entry]
                event_id = max(entry.id, history.steps[-1].event_id if history.steps else 0)
                history.steps.append(Step(event_id, new or ABSENT, entry, is_certain))
        return files

    def trace_outside_files(self) -> Files:
        """Return the history of each file as the whole snapshots show it. It is for files that no entry has changed."""
        marks = self._list_whole_snapshots()
        if marks and self.events[-1].time > self.snapshots.began:  # After its end, no edit is part of a session.
            marks.append((self._next_id, self.snapshots.take_whole(generated=False)))
        layout, generated = self.snapshots.layout, GeneratedFolders(self.snapshots.layout)
        files: Files = {}
        for (_, before), (event_id, after) in itertools.pairwise(marks):
            for name, (old, new) in self.snapshots.find_differences(before, after).items():
                is_elsewhere = layout.find_repository(name) or layout.is_above(name) or name.startswith(NOTES)
                if event_id == self._next_id and self._may_be_unrecorded(name):
                    continue
                if not (is_elsewhere or old.is_folder or new.is_folder or generated.find(name)):
                    history = files.setdefault(name, FileHistory(old))
                    history.observe(new, min(event_id, self._find_event_after_last_write(name)))
        return files

    def bring_up_to_date(self, files: Files) -> None:
        """Add a step to each file that is no longer as its history ends."""
        for name, now in self.snapshots.read_present(files).items():
            history = files[name]
            if history.last.matches(now):
                history.observe(now, self._next_id)
            elif not self._may_be_unrecorded(name):
                history.observe(now, self._find_event_after_last_write(name))

    def read_results(self, files: Files) -> None:
        """Store the content of those files of which only the size and the time were noted, if they are still so."""
        unread = (name for name, history in files.items() if history.last.coverage == "uncovered")
        unchanged = {name: files[name] for name in unread if self.snapshots.is_unchanged(name, files[name].last)}
        self.bring_up_to_date(unchanged)

    @property
    def _next_id(self) -> int:
        return self.events[-1].id + 1

    @cached_property
    def _last_settled_id(self) -> int:
        """The id of the last event by which every write of the session's has been recorded."""
        return min((each.id for each in list_open_checkpoints(self.events)), default=self.events[-1].id)

    def _may_be_unrecorded(self, name: str) -> bool:
        """Return whether a file's last write may be that of a call or a job that is still running."""
        return self._is_growing and self._find_event_after_last_write(name) > self._last_settled_id

    @cached_property
    def _inferred_actors(self) -> dict[int, Actor]:
        return infer_actors(self.events)

    def _list_whole_snapshots(self) -> list[tuple[int, str]]:
        """Return an event's id and the snapshot's id for each whole snapshot, the oldest first.

        Before format 4, only commands had them.
        """
        marks = [(event.id, event.snapshot) for event in self.events if isinstance(event, Snapshot)]
        whole = {each.snapshot for each in self.events if isinstance(each, Checkpoint) and each.paths is None}
        around = [
            each for each in self.events if isinstance(each, Change) and each.before in whole and not each.observed
        ]
        if around:
            marks += [(around[0].id, around[0].before), (around[-1].id, around[-1].after)]
        return sorted(marks, key=lambda mark: read_time(mark[1]))

    def _find_event_after_last_write(self, name: str) -> int:
        """Return the id of the first event since a file was last written. One that is gone may have gone just now."""
        try:
            written = self.snapshots.layout.path(name).lstat().st_ctime
        except OSError:
            return self._next_id
        following = bisect.bisect(self.events, written, key=lambda event: event.time)
        return self.events[following].id if following < len(self.events) else self._next_id


def _describe_cause(
    actor: Actor, event: Event, checkpoint: Checkpoint | None, call: Call | None, requests: dict[int, str]
) -> Cause:
    """Return the cause of a change in words: its actor, the request that led to it, and the call or command."""
    command = checkpoint.command[:LONGEST_DETAIL] if checkpoint else ""
    request = f"!{command}" if actor.kind == "user" else requests.get(actor.request or -1, "")
    if isinstance(event, Rewind):
        return Cause(actor.title, detail=event.text)
    if call and (not command or call.arguments.startswith(command)):
        return Cause(
            actor.title, request, detail=json.dumps(call.parsed(), indent=1, ensure_ascii=False)[:LONGEST_DETAIL]
        )
    return Cause(actor.title, request, command)
