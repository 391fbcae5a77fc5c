"""The goals of a worktree's sessions. Its work lands as a whole, so a doubt outlasts the goal that raised it."""

from dataclasses import dataclass
from pathlib import Path

from pleat.config import paths
from pleat.context.journal import Journal
from pleat.transcript import storage
from pleat.transcript.events import Event, Findings, Goal, Merge


@dataclass(frozen=True)
class Try:
    """One session's work on one goal."""

    goal: Goal  # as it was last recorded
    events: list[Event]  # all of that session's
    is_earlier_session: bool
    report: Findings | None = None  # the critic's last

    @property
    def is_in_doubt(self) -> bool:
        return self.goal.state == "needs_review" or (self.goal.state == "active" and self.goal.was_warned)


def list_unsettled(journal: Journal, root: Path) -> list[Try]:
    """Return the tries that neither a merge nor a later pass of the same check has settled, oldest first. It blocks."""
    history = list_history(journal, root)
    events = {session: list(session.context.events.values()) for session in {session for _, session in history}}
    tries: dict[tuple[Journal, int], Try] = {}
    reports: dict[Journal, Findings] = {}
    for event, session in history:
        if isinstance(event, Findings) and event.has_verdict:
            reports[session] = event
        elif isinstance(event, Merge):
            tries.clear()
        elif isinstance(event, Goal):
            report = reports.get(session)
            own_report = report if report and report.id > event.set_at else None
            tries[session, event.set_at] = Try(event, events[session], session is not journal, own_report)
            if event.state == "met":
                tries = {key: each for key, each in tries.items() if not is_same_check(each.goal, event)}
    return list(tries.values())


def list_history(journal: Journal, root: Path) -> list[tuple[Event, Journal]]:
    """Return the events of all of this worktree's sessions, each with its session, oldest first. It blocks."""
    sessions = list_sessions(journal, root)
    history = [(event, session) for session in sessions for event in _drop_undone_merges(session.context.branch)]
    return sorted(history, key=lambda pair: pair[0].time)  # An old session may have been resumed after a newer one.


def list_sessions(journal: Journal, root: Path) -> list[Journal]:
    """Return the sessions that have worked in this worktree, with `journal` last. Elsewhere there is only that one."""
    if not paths.find_worktree_record(root)[1]:
        return [journal]
    others = (path for path in storage.list_of_workspace(root, journal.path.parent) if path != journal.path)
    sessions = (Journal(storage.read(path)[0]) for path in others)
    made_at = paths.find_when_worktree_was_made(root)  # An earlier worktree may have had the same name.
    return [*(each for each in sessions if each.context.branch[-1].time > made_at), journal]


def find_goal(journal: Journal, root: Path) -> Goal | None:
    """Return the session's goal, or else the last that an earlier session had in this worktree. It blocks."""
    if journal.context.goal:
        return journal.context.goal
    return next((each.context.goal for each in reversed(list_sessions(journal, root)) if each.context.goal), None)


def is_same_check(one: Goal, other: Goal) -> bool:
    return one.command == other.command and (bool(one.command) or one.text == other.text)


def _drop_undone_merges(branch: list[Event]) -> list[Event]:
    undone = {event.old for event in branch if isinstance(event, Merge) and event.is_undo}
    return [event for event in branch if not (isinstance(event, Merge) and (event.is_undo or event.new in undone))]
