"""Recording what each call changes, so that it can be undone.

A checkpoint is written to the transcript before a call may change anything, and a change closes it afterwards. If
Pleat is killed in between, the next session finds the checkpoint open and closes it.
"""

import asyncio
import os
import stat
from collections.abc import Callable
from typing import TypeVar

from pleat.journal import Journal
from pleat.safety import authorship
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, SnapshotError, Version
from pleat.transcript.events import Change, Checkpoint, Rewind
from pleat_tools.support.shell import Shell

T = TypeVar("T")
# After a crash nobody knows when the command ended. What changed later than this many seconds is not taken for its.
_LONGEST_GUESS = 600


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


def entry_name(name: str, old: Version, new: Version, snapshots: Snapshots) -> str:
    """How a change lists a path. A folder ends with a slash, and all of a git folder is one entry."""
    is_folder = all(version == ABSENT or stat.S_ISDIR(version.mode) for version in (old, new))
    entry = snapshots.repository_of(name) or (f"{name}/" if is_folder else name)
    return os.fsencode(entry).decode(errors="backslashreplace")


class ChangeRecorder:
    """A session has one, which its subagents share."""

    def __init__(self, journal: Journal, snapshots: Snapshots) -> None:
        self.snapshots = snapshots
        self._journal = journal
        self._first_own_id = journal.next_id
        self._unattended: dict[str, Checkpoint] = {}  # No running call will close these.
        for event in journal.context.events.values():
            change = event.change if isinstance(event, Rewind) else event
            if isinstance(event, Checkpoint):
                self._unattended[event.snapshot] = event
            elif isinstance(change, Change):
                self._unattended.pop(change.before, None)
        self.count = 0  # This many calls have changed something.
        self.shells: list[Shell] = []  # Their background jobs can change files between calls.

    def open(self, snapshot: str, command: str = "", paths: tuple[str, ...] | None = None) -> Checkpoint:
        return self._journal.record(Checkpoint(snapshot=snapshot, command=command, paths=paths))

    async def close(self, checkpoint: Checkpoint) -> None:
        """Record what has changed since a checkpoint, even after an interrupt."""
        try:
            change = await uninterrupted(lambda: self.change_since(checkpoint))
        except SnapshotError as error:
            self._journal.warn(f"/undo cannot take a step back. {error}")
            self._journal.record(Change(before=checkpoint.snapshot, after=checkpoint.snapshot, paths=()))
            return
        self._journal.record(change)
        self.count += bool(change.paths)
        if checkpoint.paths is None and any(shell.running_jobs for shell in self.shells):
            self._unattended[change.after] = self.open(change.after)

    async def record_pending(self) -> None:
        """Record what background jobs have changed, or a call that a crash cut short."""
        waiting, self._unattended = self._unattended, {}
        for checkpoint in waiting.values():
            await self.close(checkpoint)

    def change_since(self, checkpoint: Checkpoint) -> Change:
        snapshots = self.snapshots
        after = snapshots.take(checkpoint.paths)
        differences = snapshots.differences(checkpoint.snapshot, after)
        if checkpoint.paths is None:
            doubtful = authorship.unexplained(checkpoint.command, differences, snapshots)
        else:
            wanted = set(checkpoint.paths)
            differences = {name: pair for name, pair in differences.items() if name in wanted}
            doubtful = set()
        if checkpoint.id < self._first_own_id:
            doubtful |= {name for name in differences if self._changed_at(name) > checkpoint.time + _LONGEST_GUESS}
        entries = {name: entry_name(name, *pair, snapshots) for name, pair in differences.items()}
        return Change(
            before=checkpoint.snapshot,
            after=after,
            paths=tuple(dict.fromkeys(entries.values())),
            doubtful=tuple(sorted({entries[name] for name in doubtful})),
        )

    def _changed_at(self, name: str) -> float:
        try:
            return (self.snapshots.root / name).lstat().st_mtime
        except OSError:
            return 0
