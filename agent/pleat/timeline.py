"""Going back: undo, redo, rewind, fork and diff. Going back appends to the transcript; it deletes nothing."""

import asyncio
from pathlib import Path

from pleat import session as sessions
from pleat.errors import UsageError
from pleat.events import Change, Event, Rewind, User
from pleat.safety.permissions import Question
from pleat.session import Session
from pleat_tools.output import one_line, plural


def messages(session: Session) -> list[User]:
    return [event for event in session.context.branch if isinstance(event, User)]


async def rewind(session: Session, id: int, files: bool = True, conversation: bool = True) -> User:
    """Go back to just before one of the user's messages, and return it."""
    message, left = _message(session, id), session.context.branch[-1].id
    # Of every branch: files do not follow the conversation, and an earlier rewind's changes cancel those it undid.
    since = [event for event in session.context.events.values() if files and event.id > id]
    change, report = await _take_back(session, _changes(since))
    what = "Went back" if files and conversation else "The files went back" if files else "The conversation went back"
    text = f"{what} to before “{one_line(message.text, 50)}”.{report} /redo returns."
    session.journal.record(Rewind(text=text, left=left, change=change), message.parent if conversation else None)
    return message


async def undo(session: Session) -> User:
    if not (said := messages(session)):
        raise UsageError("There is no turn to undo.")
    return await rewind(session, said[-1].id)


async def redo(session: Session) -> None:
    """Take back the last rewind, unless the conversation has moved on since."""
    context = session.context
    head: Event | None = context.branch[-1]
    while head and head.type not in ("user", "reply") and not (isinstance(head, Rewind) and head.left is not None):
        head = context.events.get(-1 if head.parent is None else head.parent)
    if not isinstance(head, Rewind) or head.left not in context.events:
        raise UsageError("There is nothing to redo.")
    change, report = await _take_back(session, [head.change] if head.change else [])
    session.journal.record(Rewind(text=f"Redone.{report}", change=change), head.left)


def fork(session: Session, id: int | None = None) -> Path:
    """A new session from here, or from just before a message."""
    until = _message(session, id).id if id is not None else session.journal.next_id
    events = [event for event in session.context.branch if event.id < until]
    return sessions.copy(events, session.settings, session.path)


async def diff(session: Session) -> str:
    changes = _changes(list(session.context.events.values()))
    return await asyncio.to_thread(session.bench.snapshots.diff, changes) if changes else ""


def _message(session: Session, id: int) -> User:
    if not (found := [message for message in messages(session) if message.id == id]):
        raise UsageError(f"#{id} is not one of your messages. /rewind lists them.")
    return found[0]


def _changes(events: list[Event]) -> list[Change]:
    found = (event.change if isinstance(event, Rewind) else event for event in events)
    return [change for change in found if isinstance(change, Change)]


async def _take_back(session: Session, changes: list[Change]) -> tuple[Change | None, str]:
    if not changes:
        return None, ""
    snapshots = session.bench.snapshots
    reversal = await asyncio.to_thread(snapshots.reversal, changes)
    targets, report = reversal.targets, ""
    if reversal.conflicts:
        title = "These have changed since the agent wrote them. Put them back all the same?"
        if not (await session.bench.guard.ask(Question(title, "\n".join(reversal.conflicts)))).yes:
            targets = {name: entry for name, entry in targets.items() if name not in reversal.conflicts}
            report = f" Left alone, because they have changed since: {', '.join(reversal.conflicts)}."
    # From here on nothing is awaited, so an interrupt cannot leave files restored and unrecorded.
    before = snapshots.take(targets)
    if failed := snapshots.restore(targets):
        report += f" Could not put back: {', '.join(failed)}."
    change = snapshots.since(before, targets)
    paths = change.paths if change else ()
    names = f": {', '.join(paths[:12])}{', …' * (len(paths) > 12)}" * bool(paths)
    return change, f" Restored {plural(len(paths), 'file')}{names}.{report}"
