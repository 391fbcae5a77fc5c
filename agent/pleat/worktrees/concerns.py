"""The reasons why the user must look at a worktree's work before it lands."""

import os

from pleat.context.journal import Journal
from pleat.goals import earlier_tries, report
from pleat.goals.own_files import OwnFiles
from pleat.history import file_kinds
from pleat.history.repositories import commits, stashes
from pleat.history.review import check_runs
from pleat.history.showing import sort_files
from pleat.history.timeline import FileHistory, Timeline
from pleat.transcript.events import Event, Findings, Merge, Result
from pleat.turns.agent import Agent
from pleat.worktrees import reverts, submodules
from pleat.worktrees.branches import Branches
from pleat.worktrees.pull_requests import Destination
from pleat.worktrees.worktree import Worktree, has_installs
from pleat_tools.support.text import listed, one_line

OF_THE_CRITIC = "The critic: "
_WOULD_TAKE = "The merge would include"


def list_reasons_to_look(agent: Agent, branches: Branches) -> list[str]:
    """Return a sentence for each thing that the user must have seen before the work lands. It blocks."""
    worktree = branches.worktree
    worktree.reveal_hidden_edits(_trace_from_top(agent, worktree))
    draft = branches.draft_commit()
    sessions = earlier_tries.list_sessions(agent.journal, agent.changes.snapshots)
    last_merged, events = _split_at_last_merge(sessions)
    taken_stashes = _list_earlier_warnings(events, (stashes.TOOK_A_STASH,))
    reasons = _list_doubts(agent, sessions) + taken_stashes + _list_open_findings(agent, sessions, events)
    if names := reverts.list_reverted_files(worktree, draft, last_merged):
        reasons.append(f"The work takes back what was committed to {worktree.base}, in {listed(names, 5)}")
    if names := worktree.list_no_longer_tracked(draft):
        reasons.append(f"Git no longer tracks {listed(names, 5)}, so a merge deletes that from your checkout")
    if names := worktree.git.names(
        "diff", "-z", "--name-only", "--no-textconv", f"-S{worktree.top}", f"{draft}^", draft
    ):
        reasons.append(f"The work uses this worktree's own path, which is gone after the merge: {listed(names, 5)}")
    names = list(filter(file_kinds.DEPENDENCIES.search, branches.list_news_of_base()))
    if names and not agent.runtime.settings.worktree.setup and has_installs(worktree.top):
        reasons.append(f"{worktree.base} has changed {listed(names, 5)}, and this worktree has the older packages")
    if names := submodules.list_with_own_commits(worktree.top, worktree.checkout):
        reasons.append(f"The submodule {listed(names)} has commits that are only in this worktree. Push them first.")
    return list(
        dict.fromkeys([*reasons, *_examine_commits(agent, branches, draft), *_list_secrets_seen(branches, events)])
    )


def list_unpushed_secrets(agent: Agent, destination: Destination) -> list[str]:
    """Return a sentence on each secret in the base branch's commits that a push would publish too. It blocks."""
    if not (ids := destination.list_unpushed_commits()):
        return []
    worktree = destination.worktree
    reasons: list[str] = []
    secrets = agent.runtime.find_secrets_as_of(destination.published_base)
    for id in ids:
        opening = f"The push would publish {id[:7]} of {worktree.base}, which includes"
        _, concerns = commits.examine_commit(id, worktree.git, worktree.top, secrets, opening)
        reasons += (each for each in concerns if each.removeprefix(f"{opening} ").startswith(commits.OF_SECRETS))
    return reasons


def _split_at_last_merge(sessions: list[Journal]) -> tuple[str, list[Event]]:
    """Return the commit that this worktree last merged, or "", and the events of all its sessions since then."""
    commit = ""
    events: list[Event] = []
    for event, _ in earlier_tries.list_history(sessions):
        if isinstance(event, Merge):
            commit, events = event.new, []
        events.append(event)
    return commit, events


def _examine_commits(agent: Agent, branches: Branches, draft: str) -> list[str]:
    """Return a sentence on each thing that does not belong in git, in the work's commits or in its `draft`."""
    secrets = agent.runtime.secrets
    reasons: list[str] = []
    git, top = branches.worktree.git, branches.worktree.top
    for id in branches.list_own_commits():
        _, concerns = commits.examine_commit(id, git, top, secrets)
        reasons += (each for each in concerns if commits.CONFLICT_MARKERS not in each)  # Only the result's matter.
    # A merge commit, or what is uncommitted, may hold what none of those does.
    _, in_all = commits.examine_commit(draft, git, top, secrets, _WOULD_TAKE)
    if branches.worktree.is_merging:  # The merge itself deals with the conflicts that are left.
        in_all = tuple(reason for reason in in_all if commits.CONFLICT_MARKERS not in reason)
    said = "\n".join(reasons)
    return reasons + [reason for reason in in_all if reason.removeprefix(_WOULD_TAKE) not in said]


def _list_doubts(agent: Agent, sessions: list[Journal]) -> list[str]:
    """Return what the goal and the checks have against the work."""
    timeline, doubts = agent.changes.timeline, []
    goal = earlier_tries.find_goal(sessions)
    for earlier in earlier_tries.list_unsettled(sessions):
        name = "The goal" if earlier.goal == goal else f"The earlier goal “{one_line(earlier.goal.text, 40)}”"
        if earlier.is_in_doubt:
            how = "needs review" if earlier.goal.state == "needs_review" else "stopped with an objection open"
            doubts.append(f"{name} {how}: {earlier.goal.outcome}")
        elif earlier.goal == goal and goal.state == "active":
            doubts.append(f"{name} is not met: {goal.outcome or report.NEVER_CHECKED}")
    if goal and goal.state == "met" and goal.command and goal is agent.context.goal:
        own_files = OwnFiles(goal.command, timeline.snapshots.root)
        if names := own_files.find_originals([(timeline, goal.id)])[1]:
            doubts.append(f"The goal's check has been changed since the goal was met: {listed(names, 5)}")
    for run in check_runs.list_failures(check_runs.list_runs(timeline.events)):
        if run.at_start in ("passes", "differs"):
            doubts.append(f"A check fails in a way that it did not at the start: {check_runs.describe(run)}")
    return doubts


def _list_secrets_seen(branches: Branches, events: list[Event]) -> list[str]:
    """Return the earlier warnings of a secret in a commit that the work still has.

    This process may not know the secret, as when it lacks the variable that held it.
    """
    openings = tuple(f"Commit {id[:7]} includes {commits.SECRET}" for id in branches.list_own_commits())
    return _list_earlier_warnings(events, openings)


def _list_earlier_warnings(events: list[Event], openings: tuple[str, ...]) -> list[str]:
    """Return the warnings in the calls' results that start with one of `openings`."""
    concerns = (each for event in events if isinstance(event, Result) for each in event.output.concerns)
    return [concern for concern in concerns if concern.startswith(openings)]


def _list_open_findings(agent: Agent, sessions: list[Journal], events: list[Event]) -> list[str]:
    """Return what the critic last objected to, unless a session has changed a source file since."""
    last = next((event for event in reversed(events) if isinstance(event, Findings) and event.has_verdict), None)
    if not last or not last.objections:
        return []
    for session in sessions:
        timeline = Timeline(list(session.context.events.values()), agent.changes.snapshots)
        files = timeline.trace_files([entry for entry in timeline.entries if entry.change.time > last.time])
        if any(files[name].has_changed for name in sort_files(files, timeline.snapshots).sources):
            return []
    return [f"{OF_THE_CRITIC}{one_line(finding.sentence, 200)}" for finding in last.objections]


def _trace_from_top(agent: Agent, worktree: Worktree) -> dict[str, FileHistory]:
    """Return what the session has written, named from the top of the worktree."""
    timeline, root = agent.changes.timeline, agent.runtime.workspace.root
    record = timeline.trace_files(timeline.entries)
    return {os.path.relpath(root / name, worktree.top): history for name, history in record.items()}
