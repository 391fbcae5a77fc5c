"""Recording what each call changes, so that it can be undone.

A checkpoint is written to the transcript before a call may change anything, and a change closes it afterwards. If
Pleat is killed in between, the next session finds the checkpoint open and closes it.
"""

import asyncio
import os
import posixpath
import re
import stat
from collections.abc import Callable
from typing import TypeVar

from pleat.journal import Journal
from pleat.safety.changes.authorship import CommandLine
from pleat.safety.changes.git_changes import GitComparison
from pleat.safety.git_trace import GitActivity, GitTrace
from pleat.safety.snapshots.layout import git_folder_of_refs
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, Differences, SnapshotError, Version
from pleat.transcript.events import Change, Checkpoint, Event, Rewind
from pleat_tools.shell.jobs import Job

T = TypeVar("T")

_GIT_SETTINGS = re.compile(r"config|(hooks|info)/(?!refs$).+")  # In a git folder, these are files like any other.
JOURNAL_ENDINGS = ("-wal", "-shm", "-journal", ".wal")  # of SQLite and DuckDB


async def uninterrupted(work: Callable[[], T]) -> T:
    """Run some work in a thread. A cancellation is put off until the next `await`, so the caller can record it."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    was_cancelled = False
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError:
            was_cancelled = True
    if was_cancelled and (task := asyncio.current_task()):
        task.uncancel()
        task.cancel()
    return running.result()


def changes_in(events: list[Event]) -> list[Change]:
    found = (event.change if isinstance(event, Rewind) else event for event in events)
    return [change for change in found if isinstance(change, Change)]


def entry_name(name: str, *versions: Version) -> str:
    """How a change lists a path. A folder ends with a slash."""
    is_folder = versions and all(version == ABSENT or stat.S_ISDIR(version.mode) for version in versions)
    return os.fsencode(f"{name}/" if is_folder else name).decode(errors="backslashreplace")


def database_of(name: str) -> str:
    """The database that a journal belongs to. Any other path is itself."""
    ending = next((each for each in JOURNAL_ENDINGS if name.endswith(each) and posixpath.basename(name) != each), "")
    return name.removesuffix(ending)


class ChangeRecorder:
    """A session has one, which its subagents share."""

    def __init__(self, journal: Journal, snapshots: Snapshots, trace: GitTrace, jobs: Callable[[], list[Job]]) -> None:
        """`jobs` gives those that are running in the background. They can change files between calls."""
        self.snapshots = snapshots
        self.count = 0  # calls that have changed something
        self.running_jobs = jobs
        self._journal = journal
        self._trace = trace
        trace.clear()
        self._first_own_id = journal.next_id
        self._open: set[int] = set()
        self._unattended: dict[str, Checkpoint] = {}  # open ones that no running call will close
        for event in journal.context.events.values():
            if isinstance(event, Checkpoint):
                self._unattended[event.snapshot] = event
            for change in changes_in([event]):
                self._unattended.pop(change.before, None)

    def open(self, checkpoint: Checkpoint) -> Checkpoint:
        if (paths := checkpoint.paths) is not None:
            return self._journal.record(checkpoint).model_copy(update={"paths": paths})  # JSON holds only UTF-8.
        if not self._open:
            self._trace.clear()
        self._trace.mark_death()
        checkpoint = self._journal.record(checkpoint.model_copy(update={"trace": self._trace.file.name}))
        self._open.add(checkpoint.id)
        return checkpoint

    async def close(self, checkpoint: Checkpoint) -> None:
        """Record what has changed since a checkpoint, even after an interrupt."""
        try:
            change = await uninterrupted(lambda: self.change_since(checkpoint))
        except SnapshotError as error:
            self._journal.warn(f"/undo cannot take a step back. {error}")
            self._journal.record(Change(before=checkpoint.snapshot, after=checkpoint.snapshot, paths=()))
            return
        finally:
            self._open.discard(checkpoint.id)
        self._journal.record(change)
        self.count += bool(change.paths)
        if checkpoint.paths is None and not self._unattended and self.running_jobs():
            self._unattended[change.after] = self.open(Checkpoint(snapshot=change.after))

    async def record_pending(self) -> None:
        """Record what background jobs have changed, or a call that a crash cut short."""
        for snapshot in list(self._unattended):
            if checkpoint := self._unattended.pop(snapshot, None):
                await self.close(checkpoint)

    def change_since(self, checkpoint: Checkpoint) -> Change:
        snapshots, layout = self.snapshots, self.snapshots.layout
        after = snapshots.take(checkpoint.paths, checkpoint.above)
        differences = snapshots.differences(checkpoint.snapshot, after)
        was_killed = checkpoint.id < self._first_own_id
        trace = GitTrace(self._trace.file.with_name(checkpoint.trace or "none")) if was_killed else self._trace

        if checkpoint.paths is None:
            seen = (name for name in differences if checkpoint.above or not layout.is_above(name))
            differences = {name: differences[name] for name in seen}
            repositories = {layout.repository_of(name) for name in differences}
            folders = snapshots.git_folders() | layout.git_folders(differences) if repositories - {None} else set()
            folders = {folder for folder in folders if layout.repository_of(folder) in repositories}
            activity = trace.read() if differences else None
        else:
            differences = {name: differences[name] for name in differences.keys() & checkpoint.paths}
            folders = set(filter(None, map(git_folder_of_refs, checkpoint.paths)))  # Only an undo names these.
            activity = None

        comparison = GitComparison(snapshots, checkpoint.snapshot, after, differences, activity)
        git_changes = tuple(filter(None, map(comparison.change_in, sorted(folders))))
        wholes = tuple(layout.whole_of(each.folder) for each in git_changes if each.whole)
        files = {name: pair for name, pair in differences.items() if self._is_listed(name, folders, wholes, activity)}

        doubtful: set[str] = set()
        if activity:
            others_checked_out = any(map(comparison.others_checked_out, folders))
            doubtful = self._unexplained(files, checkpoint, activity, others_checked_out)
        if was_killed:
            # A file tool leaves no trace, and takes no time.
            death = trace.last_sign_of_life() or checkpoint.time + 1
            doubtful |= {name for name in files if self._changed_at(name) >= death}
        entries = {name: entry_name(name, *pair) for name, pair in sorted(files.items())}
        return Change(
            before=checkpoint.snapshot,
            after=after,
            paths=(*entries.values(), *(entry_name(layout.whole_of(each.folder)) for each in git_changes)),
            doubtful=tuple(sorted(entries[name] for name in doubtful)),
            git=git_changes,
        )

    def _is_listed(
        self, name: str, git_folders: set[str], wholes: tuple[str, ...], activity: GitActivity | None
    ) -> bool:
        """What git manages is not listed as files."""
        if git_folder_of_refs(name) or f"{name}/".startswith(wholes):
            return False
        repository = self.snapshots.layout.repository_of(name)
        is_by_a_file_tool = not activity and not git_folders
        return not repository or is_by_a_file_tool or bool(_GIT_SETTINGS.fullmatch(name.removeprefix(repository)))

    def _unexplained(
        self, files: Differences, checkpoint: Checkpoint, activity: GitActivity, others_checked_out: bool
    ) -> set[str]:
        """The files that changed while a command ran, and that nothing ties to the command."""
        layout, line = self.snapshots.layout, CommandLine(checkpoint.command, self.snapshots.root, checkpoint.cwd)

        def is_explained(name: str, new: Version) -> bool:
            if stat.S_ISDIR(new.mode) or (new == ABSENT and not others_checked_out):
                return True  # Bringing back what was deleted overwrites nothing.
            by_git = activity.wrote if layout.repository_of(name) else activity.checked_out
            return by_git(layout.path(name)) or line.names(database_of(name))

        return {name for name, (_, new) in files.items() if not is_explained(name, new)}

    def _changed_at(self, name: str) -> float:
        try:
            return (self.snapshots.root / name).lstat().st_ctime
        except OSError:
            return 0
