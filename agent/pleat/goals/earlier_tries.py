"""The goals of a workspace's sessions. Work lands as a whole, so a doubt outlasts the goal that raised it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pleat.config import paths
from pleat.context.journal import Journal
from pleat.history.git import Git, GitError
from pleat.transcript import storage
from pleat.transcript.events import Change, Event, Findings, Goal, Merge, Result

MOST_SESSIONS = 20  # of a checkout that are searched for doubts, the latest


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

    @property
    def events_until_its_end(self) -> list[Event]:
        """The session's events, up to the verdict or to the goal that has replaced this one."""
        later = (event.id for event in self.events if isinstance(event, Goal) and event.set_at > self.goal.set_at)
        end = next(later, math.inf) if self.goal.state == "active" else self.goal.id
        return [event for event in self.events if event.id < end]

    @property
    def changes(self) -> list[Change]:
        """What the agent has changed while the goal was active."""
        since = (event for event in self.events_until_its_end if event.id > self.goal.set_at)
        changes = (event for event in since if isinstance(event, Change))
        return [change for change in changes if change.actor and change.actor.kind in ("call", "subagent")]

    @property
    def ended(self) -> float:
        return max([self.goal.time, *(change.time for change in self.changes)])


def list_unsettled(sessions: list[Journal]) -> list[Try]:
    """Return the tries that neither a merge nor a later pass of the same check has settled, oldest first."""
    events = {session: list(session.context.events.values()) for session in sessions}
    tries: dict[tuple[Journal, int], Try] = {}
    reports: dict[Journal, Findings] = {}
    for event, session in list_history(sessions):
        if isinstance(event, Findings) and event.has_verdict:
            reports[session] = event
        elif isinstance(event, Merge):
            tries.clear()
        elif isinstance(event, Goal):
            report = reports.get(session)
            own_report = report if report and report.id > event.set_at else None
            tries[session, event.set_at] = Try(event, events[session], session is not sessions[-1], own_report)
            if event.state == "met":
                tries = {key: each for key, each in tries.items() if not is_same_check(each.goal, event)}
    return list(tries.values())


def list_history(sessions: list[Journal]) -> list[tuple[Event, Journal]]:
    """Return the events of some sessions, each with its session, oldest first."""
    history = [(event, session) for session in sessions for event in _drop_undone_merges(session.context.branch)]
    return sorted(history, key=lambda pair: pair[0].time)  # An old session may have been resumed after a newer one.


def list_sessions(journal: Journal, root: Path) -> list[Journal]:
    """Return the sessions that have worked in this worktree, with `journal` last. It blocks.

    Outside a worktree there is only that one.
    """
    if not paths.find_worktree_record(root)[1]:
        return [journal]
    others = (path for path in storage.list_of_workspace(root, journal.path.parent) if path != journal.path)
    sessions = (Journal(storage.read(path)[0]) for path in others)
    made_at = paths.find_when_worktree_was_made(root)  # An earlier worktree may have had the same name.
    return [*(each for each in sessions if each.context.branch[-1].time > made_at), journal]


def list_unaccepted(journal: Journal, root: Path) -> list[Try]:
    """Return the unsettled tries in a checkout whose work the user has not committed. It blocks.

    Until then, running a goal again clears no doubt, and hides nothing that a run did before it was stopped.
    """
    others = [path for path in storage.list_of_workspace(root, journal.path.parent) if path != journal.path]
    with_goals = (path for path in others[-MOST_SESSIONS:] if b'"type": "goal"' in path.read_bytes())
    sessions = [*(Journal(storage.read(path)[0]) for path in with_goals), journal]
    if not (tries := [each for each in list_unsettled(sessions) if each.is_in_doubt or each.changes]):
        return []
    git = Git(root)
    try:
        commit, accepted_at = find_users_last_commit(
            (event for each in sessions for event in each.context.branch), root
        )
        on_top = {id[:7] for id in git.text("rev-list", f"{commit}..HEAD").split()}  # Git's times are whole seconds.
        return [
            each
            for each in tries
            if int(each.ended) > accepted_at
            or on_top & _list_commits_made(each.events_until_its_end)
            or _has_uncommitted_files(each, git)
        ]
    except GitError:  # With no repository, nothing could accept the work. So the user is asked to review it once.
        asked_at = max((each.ended for each in tries if each.goal.state == "needs_review"), default=0)
        return [each for each in tries if each.ended > asked_at]


def find_users_last_commit(events: Iterable[Event], root: Path) -> tuple[str, int]:
    """Return the id and the time of the latest commit that no call among some events has made. It blocks."""
    the_agents = _list_commits_made(events)
    commits = map(str.split, Git(root).text("log", "--max-count=100", "--format=%H %ct").splitlines())
    return next(((id, int(time)) for id, time in commits if id[:7] not in the_agents), ("HEAD", 0))


def _list_commits_made(events: Iterable[Event]) -> set[str]:
    """Return the short ids of the commits that the calls among some events have made."""
    return {title[:7] for event in events if isinstance(event, Result) for title in event.output.commits}


def _has_uncommitted_files(attempt: Try, git: Git) -> bool:
    """Return whether a try has changed a file that differs from HEAD, and that no commit has touched since."""
    listing = ("-z", "--name-only", "--relative", "--no-renames")
    untracked = git.names("ls-files", "-z", "--others", "--exclude-standard")
    uncommitted = {*git.names("diff", *listing, "HEAD", "--"), *untracked}
    committed = git.names("log", *listing, "--format=", f"--max-age={int(attempt.ended) + 1}")
    return any(uncommitted.intersection(change.paths).difference(committed) for change in attempt.changes)


def find_goal(sessions: list[Journal]) -> Goal | None:
    """Return the goal of the last session that has had one."""
    return next((each.context.goal for each in reversed(sessions) if each.context.goal), None)


def is_same_check(one: Goal, other: Goal) -> bool:
    return one.command == other.command and (bool(one.command) or one.text == other.text)


def _drop_undone_merges(branch: list[Event]) -> list[Event]:
    undone = {event.old for event in branch if isinstance(event, Merge) and event.is_undo}
    return [event for event in branch if not (isinstance(event, Merge) and (event.is_undo or event.new in undone))]
