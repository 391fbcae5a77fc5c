"""The goals of a workspace's sessions. Work lands as a whole, so a doubt outlasts the goal that raised it."""

import contextlib
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pleat.config import paths
from pleat.context.journal import Journal
from pleat.history.changes import build_change
from pleat.history.git import ONLY_NAMES, Git, GitError
from pleat.history.showing import sort_files
from pleat.history.storage.layout import Layout
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.store import SnapshotError
from pleat.history.storage.versions import Version
from pleat.history.timeline import FileHistory, Files, Step, Timeline, list_open_checkpoints
from pleat.transcript import storage
from pleat.transcript.events import Change, Event, Findings, Goal, Merge, Result
from pleat_tools.support import locks
from pleat_tools.support.workspace import find_repository_root, is_within

MOST_SESSIONS = 20  # of a checkout that are searched for doubts, the latest
MOST_COMMITS = 100  # likewise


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
        return [change for change in changes if change.actor and change.actor.is_the_agent]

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


def list_sessions(journal: Journal, snapshots: Snapshots) -> list[Journal]:
    """Return the sessions that have worked in this worktree, with `journal` last. It blocks.

    Outside a worktree there is only that one.
    """
    root = snapshots.root
    if not paths.find_worktree_record(root)[1]:
        return [journal]
    others = (path for path in storage.list_of_workspace(root, journal.path.parent) if path != journal.path)
    sessions = (_read_session(path, snapshots) for path in others)
    made_at = paths.find_when_worktree_was_made(root)  # An earlier worktree may have had the same name.
    return [*(each for each in sessions if each.context.branch[-1].time > made_at), journal]


def _read_session(path: Path, snapshots: Snapshots) -> Journal:
    """Return a session from its transcript, with the changes of the calls that a crash cut short. It blocks."""
    session = Journal(storage.read(path)[0])
    for checkpoint in list_open_checkpoints(session.context.events.values()) if not locks.is_held(path) else ():
        last = session.context.branch[-1]
        with contextlib.suppress(SnapshotError):
            change = build_change(checkpoint, snapshots, was_cut_short=True)
            session.apply(change.model_copy(update={"id": session.next_id, "parent": last.id, "time": last.time}))
    return session


def list_unaccepted(journal: Journal, snapshots: Snapshots) -> list[Try]:
    """Return the unsettled tries in a checkout whose work the user has not accepted by a commit. It blocks.

    Until then, running a goal again clears no doubt, and hides nothing that a run did before it was stopped.
    """
    others = [path for path in storage.list_of_workspace(snapshots.root, journal.path.parent) if path != journal.path]
    sessions = [_read_session(path, snapshots) for path in _keep_latest_with_goals(others)]
    return _drop_accepted([*sessions, journal], snapshots.root)


def trace_work_from_other_folders(journal: Journal, snapshots: Snapshots) -> Files:
    """Return the source files here that unaccepted tries have changed from another folder of the repository. It blocks.

    Those sessions have snapshots of their own, so each file's first and last versions are copied.
    """
    files: Files = {}
    root, top = snapshots.root, find_repository_root(snapshots.root)
    for folder, transcripts in storage.group_by_workspace(journal.path.parent).items():
        overlaps = folder != root and (is_within(folder, root) or is_within(root, folder))
        if not top or not overlaps or not folder.is_dir() or find_repository_root(folder) != top:
            continue
        theirs = Snapshots(Layout(folder, excluded=snapshots.layout.excluded), paths.ensure_project_folder(folder))
        with contextlib.closing(theirs), contextlib.suppress(SnapshotError):
            for name, history in _trace_unaccepted(transcripts, theirs).items():
                if is_within(path := Path(os.path.normpath(folder / name)), root):
                    first, last = (_copy(each, theirs, snapshots) for each in (history.first, history.last))
                    files[str(path.relative_to(root))] = FileHistory(first, [Step(0, last)])
    return files


def _trace_unaccepted(transcripts: list[Path], snapshots: Snapshots) -> Files:
    """Return the history of each source file that the unaccepted tries of some sessions have changed."""
    sessions = [_read_session(path, snapshots) for path in _keep_latest_with_goals(transcripts)]
    files: Files = {}
    for attempt in _drop_accepted(sessions, snapshots.root):
        timeline = Timeline(attempt.events_until_its_end, snapshots)
        for name, history in timeline.trace_files(timeline.list_entries(attempt.goal.set_at)).items():
            files.setdefault(name, FileHistory(history.first)).steps.extend(history.steps)
    return {name: files[name] for name in sort_files(files, snapshots).sources}


def _copy(version: Version, source: Snapshots, target: Snapshots) -> Version:
    return target.keep(version.mode, source.read(version)) if version.mode and version.coverage == "kept" else version


def _keep_latest_with_goals(transcripts: list[Path]) -> list[Path]:
    return [path for path in transcripts[-MOST_SESSIONS:] if b'"type": "goal"' in path.read_bytes()]


def _drop_accepted(sessions: list[Journal], root: Path) -> list[Try]:
    """Return the unsettled tries of some sessions in one workspace, less those that the user has accepted."""
    if not (tries := [each for each in list_unsettled(sessions) if each.is_in_doubt or each.changes]):
        return []
    asked_at = max((each.ended for each in tries if each.goal.state == "needs_review"), default=0)
    git = Git(root)
    try:
        commit, accepted_at = find_users_last_commit(
            (event for each in sessions for event in each.context.branch), root
        )
        on_top = _list_short_ids(git, f"{commit}..HEAD")  # Git's times are whole seconds.
        unpushed = _list_short_ids(git, "HEAD", "--not", "--remotes")
        listing = ("diff", *ONLY_NAMES, "HEAD", "--")
        uncommitted = {*git.names(*listing), *git.names("ls-files", "-z", "--others", "--exclude-standard")}

        def is_unaccepted(attempt: Try) -> bool:
            commits = _list_commits_made(attempt.events_until_its_end)
            if int(attempt.ended) > accepted_at or commits & on_top:
                return True
            # A commit on top of the agent's own accepts only the work that the user has been asked to review.
            is_unseen = attempt.ended > asked_at and bool(commits & unpushed)
            names = _list_files_not_committed_since(attempt, git)
            return bool(names if is_unseen else names & uncommitted)

        return list(filter(is_unaccepted, tries))
    except GitError:  # With no repository, nothing could accept the work. So the user is asked to review it once.
        return [each for each in tries if each.ended > asked_at]


def _list_short_ids(git: Git, *revisions: str) -> set[str]:
    return {id[:7] for id in git.text("rev-list", f"--max-count={MOST_COMMITS}", *revisions).split()}


def find_users_last_commit(events: Iterable[Event], root: Path) -> tuple[str, int]:
    """Return the id and the time of the latest commit that no call among some events has made. It blocks."""
    the_agents = _list_commits_made(events)
    commits = map(str.split, Git(root).text("log", f"--max-count={MOST_COMMITS}", "--format=%H %ct").splitlines())
    return next(((id, int(time)) for id, time in commits if id[:7] not in the_agents), ("HEAD", 0))


def _list_commits_made(events: Iterable[Event]) -> set[str]:
    """Return the short ids of the commits that the calls among some events have made."""
    return {title[:7] for event in events if isinstance(event, Result) for title in event.output.commits}


def _list_files_not_committed_since(attempt: Try, git: Git) -> set[str]:
    """Return the files that a try has surely changed, and that no commit has touched since."""
    names: set[str] = set()
    for change in attempt.changes:
        names |= set(change.paths) if change.observed else set(change.paths).difference(change.doubtful)
    return names.difference(git.names("log", *ONLY_NAMES, "--format=", f"--max-age={int(attempt.ended) + 1}"))


def find_goal(sessions: list[Journal]) -> Goal | None:
    """Return the goal of the last session that has had one."""
    return next((each.context.goal for each in reversed(sessions) if each.context.goal), None)


def is_same_check(one: Goal, other: Goal) -> bool:
    return one.command == other.command and (bool(one.command) or one.text == other.text)


def _drop_undone_merges(branch: list[Event]) -> list[Event]:
    undone = {event.old for event in branch if isinstance(event, Merge) and event.is_undo}
    return [event for event in branch if not (isinstance(event, Merge) and (event.is_undo or event.new in undone))]
