"""Recording what each call, job and hook changes.

A checkpoint is written to the transcript before anything may change, and a change closes it afterwards. If Pleat is
killed in between, the next session finds the checkpoint open and closes it.

Where the sandbox lets writes be observed, a change has exactly the paths that its actor wrote. Elsewhere it has all
that differs between a snapshot before and one after.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TypeVar

from pleat.context.journal import Journal
from pleat.history.background import BackgroundSnapshots
from pleat.history.changes import build_change
from pleat.history.observing.client import MayDestroy, Observer, ObserverEnded, Watch
from pleat.history.repositories.trace import GitTrace
from pleat.history.storage.layout import format_name
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.store import SnapshotError
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import Timeline, list_open_checkpoints
from pleat.transcript.events import Actor, Change, Checkpoint, CheckRun, Notice, User
from pleat_tools.shell.jobs import Job
from pleat_tools.support.text import one_line

T = TypeVar("T")


async def run_uninterrupted(work: Callable[[], T]) -> T:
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


@dataclass(eq=False)
class Recording:
    """An open checkpoint."""

    checkpoint: Checkpoint
    trace_start: int = 0  # where its part of git's trace begins
    watch: Watch | None = None
    was_cut_short: bool = False  # by a crash of an earlier session
    change: Change | None = None  # once it is closed


class ChangeRecorder:
    """A session has one, which its subagents share."""

    def __init__(
        self, journal: Journal, snapshots: Snapshots, observer: Observer, trace: GitTrace, jobs: Callable[[], list[Job]]
    ) -> None:
        """`jobs` gives those that are running in the background. They can change files between calls."""
        self.snapshots = snapshots
        self.count = 0  # changes so far that have changed something
        self.running_jobs = jobs
        self.background = BackgroundSnapshots(journal, snapshots)
        self._journal = journal
        self._observer = observer
        self._trace = trace
        self._open: set[Recording] = set()
        cut_short = list_open_checkpoints(journal.context.events.values())
        self._unattended = [Recording(each, was_cut_short=True) for each in cut_short]
        self._closing_unattended = asyncio.Lock()
        trace.clear()

    @property
    def timeline(self) -> Timeline:
        return Timeline(self._journal.context.events.values(), self.snapshots)

    @property
    def timeline_so_far(self) -> Timeline:
        """The timeline for a reader that does not wait for the running call."""
        return Timeline(self._journal.context.events.values(), self.snapshots, is_growing=True)

    @property
    def next_id(self) -> int:
        """The id that the session's next event will get. A subagent's own journal counts differently."""
        return self._journal.next_id

    def build_timeline_since(self, event_id: int) -> Timeline:
        """Return the end of the timeline. Unlike the whole, it takes no longer in a long session."""
        events = self._journal.context.events
        return Timeline((events[id] for id in range(event_id, self.next_id) if id in events), self.snapshots)

    @property
    def request_id(self) -> int | None:
        """The id of the user's latest message, other than an answer or a command of their own."""
        for event in reversed(self._journal.context.branch):
            if not isinstance(event, User) or event.question:
                continue
            is_own_command = event.text.startswith("!") and event.attached
            if not is_own_command:
                return event.id
        return None

    @contextlib.asynccontextmanager
    async def recording(
        self, checkpoint: Checkpoint, may_destroy: MayDestroy | None = None
    ) -> AsyncIterator[Recording]:
        """Record what changes inside the block, even after an interrupt. A job that it leaves is recorded further."""
        recording = self.open(checkpoint)
        if checkpoint.observed:
            recording.watch = self._observer.watch(checkpoint.snapshot, may_destroy)
        try:
            yield recording
        finally:
            await self._close(recording)

    def open(self, checkpoint: Checkpoint) -> Recording:
        """Write a checkpoint. Unless it names its paths, it must be closed by this recorder."""
        if checkpoint.paths is not None:
            saved = self._journal.record(
                checkpoint.model_copy(update={"paths": tuple(map(format_name, checkpoint.paths))})
            )
            return Recording(saved.model_copy(update={"paths": checkpoint.paths}))
        if not self._open:
            self._trace.clear()
        start = self._trace.size
        saved = self._journal.record(checkpoint.model_copy(update={"trace": self._trace.file.name}))
        recording = Recording(saved, start)
        self._open.add(recording)
        return recording

    def record_check(self, run: CheckRun | None) -> None:
        """Add a check's run to the session's own transcript, also for a subagent."""
        if run:
            self._journal.record(run)

    async def record_pending(self) -> None:
        """Record what background jobs have changed, or a call that a crash cut short."""
        async with self._closing_unattended:  # No call may begin while a job's last snapshot is being taken.
            for recording in list(self._unattended):
                self._unattended.remove(recording)
                await self._close(recording)

    async def _close(self, recording: Recording) -> None:
        """Write the change that closes a recording. If its command goes on as a job, keep recording that."""
        checkpoint, watch = recording.checkpoint, recording.watch
        goes_on = bool(watch and watch.is_running)
        try:
            change, following = await run_uninterrupted(functools.partial(self._find_change, recording, goes_on))
        except SnapshotError as error:
            self._journal.warn(f"/undo will not be able to take this step back. {error}")
            change = None if goes_on else Change(before=checkpoint.snapshot, after=checkpoint.snapshot, paths=())
            following = ""
        if not change:  # A job that has changed nothing keeps its record, but no longer as its call's.
            recording.checkpoint = checkpoint.model_copy(update={"actor": _build_job_actor(checkpoint)})
            self._unattended.append(recording)
            return
        self._open.discard(recording)
        recording.change = self._journal.record(change)
        if watch and watch.only_linked:
            self._journal.record(Notice(text=self.snapshots.links.describe_cost(watch.only_linked)))
        if change.paths:
            self.count += 1
        if following:
            job = self.open(
                checkpoint.model_copy(update={"snapshot": following, "actor": _build_job_actor(checkpoint)})
            )
            job.watch = watch
            self._unattended.append(job)
        elif checkpoint.paths is None and not checkpoint.observed and change.after != change.before:
            self._follow_unobserved_jobs(checkpoint, change.after)

    def _find_change(self, recording: Recording, goes_on: bool) -> tuple[Change | None, str]:
        """Return the change, if it is time for one, and the id of the record in which its command goes on, if any."""
        checkpoint, following = recording.checkpoint, ""
        if recording.watch:
            following = self.snapshots.create_moment() if goes_on else ""
            try:
                if not recording.watch.finish(following) and goes_on:
                    return None, ""
            except ObserverEnded:
                following = ""  # What it had saved is in the store.
        trace = self._trace
        if recording.was_cut_short:
            trace = GitTrace(trace.file.with_name(checkpoint.trace or "none"))
        read_trace = functools.partial(trace.read, recording.trace_start) if checkpoint.paths is None else None
        explained = {} if checkpoint.observed or checkpoint.paths is not None else self._read_results_since(checkpoint)
        return build_change(checkpoint, self.snapshots, read_trace, recording.was_cut_short, explained), following

    def _read_results_since(self, checkpoint: Checkpoint) -> dict[str, Version]:
        """Return what the changes that were recorded since a checkpoint have left at their paths."""
        entries = self.build_timeline_since(checkpoint.id).entries
        return {write.name: write.new or ABSENT for entry in entries for write in entry.list_file_writes()}

    def _follow_unobserved_jobs(self, last: Checkpoint, snapshot: str) -> None:
        """Open a checkpoint at `snapshot` for the running jobs that are not observed, unless one is open.

        Nobody sees what such a job writes, so all that changes between calls may be its work.
        """
        commands = [job.command for job in self.running_jobs() if not job.watch]
        if not commands or any(not each.watch for each in self._unattended):
            return
        title = name_job(commands[0]) if len(commands) == 1 else "a background job"
        actor = Actor(kind="job", title=title, request=self.request_id)
        checkpoint = Checkpoint(snapshot=snapshot, above=last.above, generated=last.generated, actor=actor)
        self._unattended.append(self.open(checkpoint))


def name_job(command: str) -> str:
    """Return the title under which a job's changes are recorded."""
    return f"job {one_line(command, 200)}"


def _build_job_actor(checkpoint: Checkpoint) -> Actor | None:
    """Return a checkpoint's actor as a background job, or None if it has no actor."""
    if not checkpoint.actor:
        return None
    return checkpoint.actor.model_copy(update={"kind": "job", "title": name_job(checkpoint.command)})
