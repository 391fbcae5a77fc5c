"""Undo, redo and rewind. Going back appends to the transcript and snapshots what it replaces, so nothing is lost."""

import asyncio
from dataclasses import dataclass

from pleat.errors import UsageError
from pleat.journal import Journal
from pleat.safety import reversal
from pleat.safety.changes import ChangeRecorder, uninterrupted
from pleat.safety.snapshots.store import ABSENT, SnapshotError, Version
from pleat.transcript.answers import Asker
from pleat.transcript.events import Change, Event, Result, Rewind, User
from pleat.transcript.live import Question
from pleat_tools.support.text import listed, one_line, plural

_DOUBT = "These may hold your work or another session's, or are in use. Put them back all the same?"


def changes_in(events: list[Event]) -> list[Change]:
    found = (event.change if isinstance(event, Rewind) else event for event in events)
    return [change for change in found if isinstance(change, Change)]


@dataclass
class Undo:
    journal: Journal
    changes: ChangeRecorder
    ask: Asker

    def messages(self) -> list[User]:
        return [event for event in self.journal.context.branch if isinstance(event, User)]

    def message(self, id: int) -> User:
        for message in self.messages():
            if message.id == id:
                return message
        raise UsageError(f"#{id} is not one of your messages. /rewind lists them.")

    async def undo(self) -> User:
        """Take back the last turn, with the messages that steered it. Returns the message that began it."""
        starts = [message for message in self.messages() if not message.steers]
        if not starts:
            raise UsageError("There is no turn to undo.")
        return await self.rewind(starts[-1].id)

    async def rewind(self, id: int, files: bool = True, conversation: bool = True) -> User:
        """Go back to just before one of the user's messages, and return it."""
        context = self.journal.context
        # The files can also go back to before a message that has itself been undone.
        undone = None if conversation else context.events.get(id)
        message = undone if isinstance(undone, User) else self.message(id)
        stopped = self._stop_jobs(since=message.time) if files else ""
        await self.changes.record_pending()
        left = context.branch[-1].id
        # Files do not follow the conversation, so every branch counts. An earlier undo cancels what it undid.
        since = [event for event in context.events.values() if event.id > id] if files else []
        change, report = await self._take_back(changes_in(since), f"/rewind #{id} files")
        report += stopped
        report += await self._not_covered(since) if files else ""
        what = "Went" if files and conversation else "The files went" if files else "The conversation went"
        text = f"{what} back to before “{one_line(message.text, 50)}”.{report} /redo returns."
        if change and change.paths:
            text += f" After later messages, /redo #{self.journal.next_id} still brings these files back."
        self.journal.record(Rewind(text=text, left=left, change=change), message.parent if conversation else None)
        return message

    async def redo(self, id: int | None = None) -> None:
        """Take back an undo. If the conversation has moved on since, only the files return."""
        await self.changes.record_pending()
        last = self._rewind_just_made()
        undone = self._rewind_with_files(id) if id is not None or not last else last
        change, report = await self._take_back(changes_in([undone]), f"/redo #{undone.id}")
        text = f"{'Redone' if undone is last else 'The files are back, and the conversation stays'}.{report}"
        if change and change.paths:
            text += f" /redo #{self.journal.next_id} reverses this."
        self.journal.record(Rewind(text=text, change=change, redoes=undone.id), undone.left if undone is last else None)

    def _stop_jobs(self, since: float) -> str:
        """The jobs of a turn that is undone would go on changing files. Returns a sentence about them."""
        jobs = [job for shell in self.changes.shells for job in shell.running_jobs if job.started >= since]
        for job in jobs:
            job.stop()
        return f" Stopped {listed([one_line(job.command, 40) for job in jobs])}." if jobs else ""

    async def _not_covered(self, events: list[Event]) -> str:
        """A sentence on the changes that the user allowed although no snapshot would hold them."""
        try:
            await asyncio.to_thread(self.changes.snapshots.take, ())
        except SnapshotError as error:
            return f" No file was restored. {error}"
        written = (event.output.file for event in events if isinstance(event, Result) and event.output.diff)
        outside = {file.path for file in written if file and file.path.startswith("/")}
        return f" Outside the workspace, and so not restored: {_named(outside)}." if outside else ""

    def _rewind_just_made(self) -> Rewind | None:
        context = self.journal.context
        for event in reversed(context.branch):
            if isinstance(event, Rewind) and event.left in context.events:
                return event
            if event.type in ("user", "reply"):
                break
        return None

    def _rewind_with_files(self, id: int | None) -> Rewind:
        """The one with this id, or else the latest undo that has not been redone."""
        rewinds = [event for event in self.journal.context.events.values() if isinstance(event, Rewind)]
        redone = {rewind.redoes for rewind in rewinds}
        for rewind in reversed(rewinds):
            is_wanted = rewind.left is not None and rewind.id not in redone if id is None else rewind.id == id
            if is_wanted and rewind.change and rewind.change.paths:
                return rewind
        raise UsageError("There is nothing to redo." if id is None else f"#{id} is not an undo that changed files.")

    async def _take_back(self, changes: list[Change], retry: str) -> tuple[Change | None, str]:
        """Returns the change that this made, and some sentences about it. `retry` is the command that asks again."""
        if not any(change.paths for change in changes):
            return None, ""
        snapshots = self.changes.snapshots
        plan = await asyncio.to_thread(reversal.plan, changes, snapshots)
        targets = plan.targets
        remarks = []
        if plan.doubtful and not (await self.ask(Question(_DOUBT, "\n".join(sorted(plan.doubtful))))).yes:
            targets = plan.without_doubtful()
            remarks.append(f"Left alone, as someone else may have changed or be using them: {_named(plan.doubtful)}.")
            remarks.append(f"To put those back too, say yes to {retry}.")
        checkpoint = self.changes.open(await asyncio.to_thread(snapshots.take, targets), paths=tuple(targets))
        failures = await uninterrupted(lambda: snapshots.restore(targets))
        change = await uninterrupted(lambda: self.changes.change_since(checkpoint))
        if failures:
            remarks.append(f"Could not restore {listed([f'{name} ({why})' for name, why in failures.items()])}.")
        if plan.not_kept:
            remarks.append(f"Could not restore, for want of room in the snapshots: {_named(plan.not_kept)}.")
        if plan.regenerable:
            remarks.append(f"Not restored, as an install or a build makes them again: {_named(plan.regenerable)}.")
        return change, " ".join(["", *self._done(change, targets), *remarks])

    def _done(self, change: Change, targets: dict[str, Version]) -> list[str]:
        files = [name for name in change.paths if not name.endswith("/")]
        removed = [name for name in files if targets.get(name) == ABSENT]
        restored = [name for name in files if targets.get(name) != ABSENT]
        repositories = [name for name in change.paths if self.changes.snapshots.repository_of(name) == name]
        sentences = [
            f"{verb} {plural(len(names), 'file')}: {listed(names)}."
            for verb, names in (("Restored", restored), ("Removed", removed))
            if names
        ]
        if repositories:
            sentences.append(f"Git's state went back too: {listed(repositories)}.")
        return sentences or ["No file changed."]


def _named(entries: set[str]) -> str:
    return listed(sorted(entries))
