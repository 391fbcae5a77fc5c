"""What must hold before a worktree's work lands: the project's hooks, the goal's check, and nothing unseen."""

import asyncio
import os
import shlex
import shutil
import uuid
from pathlib import PurePath

from pleat.errors import PleatError
from pleat.goals import earlier_tries
from pleat.goals.own_files import OwnFiles
from pleat.history.recorder import run_uninterrupted
from pleat.history.repositories import commits, stashes
from pleat.history.review import check_runs
from pleat.history.showing import find_edits_of_installs, sort_files
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import FileHistory, Timeline
from pleat.transcript.events import Event, Findings, Goal, Merge, Result
from pleat.transcript.live import CheckStarted, ToolProgress
from pleat.turns import reminders
from pleat.turns.agent import Agent
from pleat.worktrees import reverts, submodules
from pleat.worktrees.branches import Branches
from pleat.worktrees.pull_requests import Destination
from pleat.worktrees.worktree import Worktree
from pleat_tools.support.text import listed, one_line

LAST_LINES = 12
_WOULD_TAKE = "The merge would include"


def list_reasons_to_look(agent: Agent, branches: Branches) -> list[str]:
    """Return a sentence for each thing that the user must have seen before the work lands. It blocks."""
    secrets = agent.runtime.secrets
    branches.worktree.reveal_hidden_edits(_trace_from_top(agent, branches.worktree))
    draft = branches.draft_commit()
    history = [event for event, _ in earlier_tries.list_history(agent.journal, agent.runtime.workspace.root)]
    merges = [number for number, event in enumerate(history) if isinstance(event, Merge)]
    unmerged = history[merges[-1] :] if merges else history
    reasons = _list_doubts(agent, _find_goal(agent))
    reasons += _list_taken_stashes(unmerged) + _list_open_findings(agent, unmerged)
    last_merged = unmerged[0].new if isinstance(unmerged[0], Merge) else ""
    if names := reverts.list_reverted_files(branches.worktree, draft, last_merged):
        reasons.append(f"The work takes back what was committed to {branches.worktree.base}, in {listed(names, 5)}")
    if names := branches.worktree.list_no_longer_tracked(draft):
        reasons.append(f"Git no longer tracks {listed(names, 5)}, so a merge deletes that from your checkout")
    if names := submodules.list_with_own_commits(branches.worktree.top, branches.worktree.checkout):
        reasons.append(f"The submodule {listed(names)} has commits that are only in this worktree. Push them first.")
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
        reasons += (each for each in concerns if each.startswith(f"{opening} {commits.SECRET}"))
    return reasons


def _list_doubts(agent: Agent, goal: Goal | None) -> list[str]:
    """Return what the goal and the checks have against the work."""
    timeline, doubts = agent.changes.timeline, []
    for earlier in earlier_tries.list_unsettled(agent.journal, agent.runtime.workspace.root):
        name = "The goal" if earlier.goal == goal else f"The earlier goal “{one_line(earlier.goal.text, 40)}”"
        if earlier.is_in_doubt:
            how = "needs review" if earlier.goal.state == "needs_review" else "stopped with an objection open"
            doubts.append(f"{name} {how}: {earlier.goal.outcome}")
    if goal and goal.state == "met" and goal.command and goal is agent.context.goal:
        own_files = OwnFiles(goal.command, timeline.snapshots.root)
        if names := own_files.find_originals(timeline, goal.id)[1]:
            doubts.append(f"The goal's check has been changed since the goal was met: {listed(names, 5)}")
    for run in check_runs.list_failures(check_runs.list_runs(timeline.events)):
        if run.at_start in ("passes", "differs"):
            doubts.append(f"A check fails in a way that it did not at the start: {one_line(run.command_line, 80)}")
    return doubts


def _list_taken_stashes(events: list[Event]) -> list[str]:
    """Return a sentence on each of the user's stashes that a command has taken."""
    concerns = (each for event in events if isinstance(event, Result) for each in event.output.concerns)
    return [concern for concern in concerns if concern.startswith(stashes.TOOK_A_STASH)]


def _list_open_findings(agent: Agent, events: list[Event]) -> list[str]:
    """Return what the critic last objected to, unless a session has changed a source file since."""
    report = next((event for event in reversed(events) if isinstance(event, Findings) and event.has_verdict), None)
    if not report or not report.objections:
        return []
    for session in earlier_tries.list_sessions(agent.journal, agent.runtime.workspace.root):
        timeline = Timeline(list(session.context.events.values()), agent.changes.snapshots)
        files = timeline.trace_files([entry for entry in timeline.entries if entry.change.time > report.time])
        if any(files[name].has_changed for name in sort_files(files, timeline.snapshots).sources):
            return []
    return [f"The critic: {one_line(finding.sentence, 200)}" for finding in report.objections]


def _find_goal(agent: Agent) -> Goal | None:
    """Return the session's goal, or else the last that an earlier session had in this worktree. It blocks."""
    if agent.context.goal:
        return agent.context.goal
    sessions = earlier_tries.list_sessions(agent.journal, agent.runtime.workspace.root)
    return next((each.context.goal for each in reversed(sessions) if each.context.goal), None)


async def run_commit_hooks(agent: Agent, branches: Branches, message: str) -> None:
    """Let the project's hooks judge all of the work as one commit, which is then dropped.

    So they also see what the agent has committed with --no-verify. The agent may have written what they run.
    """
    hooks = await asyncio.to_thread(branches.list_commit_hooks)
    if not hooks and not await asyncio.to_thread(branches.has_hooks_in_settings):
        return
    if agent.runtime.sandbox.kind == "none":
        agent.journal.warn("There is no sandbox, so the project's commit hooks are not run.")
        return
    # They are called from a folder of their own, so that no post-commit hook acts on a commit that is dropped.
    folder = f"hooks-{uuid.uuid4().hex[:6]}"
    (agent.runtime.workspace.tmp / folder).mkdir()
    for hook in hooks:
        caller = agent.runtime.workspace.tmp / folder / hook.name
        caller.write_text(f'#!/bin/sh\nunset GIT_CONFIG_PARAMETERS\nexec {shlex.quote(str(hook))} "$@"\n')
        caller.chmod(0o700)
    command = (
        f'git -c core.hooksPath="$TMPDIR/{folder}" -c hook.post-commit.enabled=false '
        f"commit --quiet --no-gpg-sign --allow-empty --message {shlex.quote(message)}"
    )
    head = await run_uninterrupted(branches.stage_all_on_base)
    try:
        await asyncio.sleep(0)  # An interrupt that was put off takes effect here.
        output = await agent.trials.run_in_the_workspace(
            command, lambda text: _show_progress(agent, text), "hook", "commit hooks"
        )
    finally:
        await run_uninterrupted(lambda: branches.return_to(head))
        shutil.rmtree(agent.runtime.workspace.tmp / folder, ignore_errors=True)
    if not output.ok:
        printed = _keep_last_lines(agent.journal.mask(output.text))
        printed += f'\nThe commit\'s message was "{one_line(message, 80)}". In /merge, e edits it.'
        reminders.add(
            agent.journal, "merge", f"[The merge has stopped, because a commit hook rejects the work:\n{printed}]"
        )
        raise PleatError(f"Nothing was merged or pushed, as a commit hook rejects the work:\n{printed}")


async def check_goal_on_commit(agent: Agent, branches: Branches) -> None:
    """Run the goal's check in a copy that has the commit, the installs, and nothing else of the agent's."""
    goal = await asyncio.to_thread(_find_goal, agent)
    if not goal or goal.state == "dropped":
        return
    if not goal.command:
        if goal.state == "active":
            check = await agent.goal_checker.check(goal)
            if not check.passed:
                printed = _keep_last_lines(check.output)
                raise PleatError(f"Nothing was merged or pushed, as the goal is not met ({check.outcome}):\n{printed}")
        return
    agent.journal.emit(CheckStarted(goal.command))
    versions, left_out = await asyncio.to_thread(_find_left_out, agent, branches)
    output = await agent.trials.run_in_a_copy(goal.command, versions, lambda text: _show_progress(agent, text))
    if output.ok:
        return
    why = f"the goal's check fails on the result ({output.summary})"
    if versions and (await agent.trials.run_in_a_copy(goal.command, {})).ok:
        why = f"the goal's check passes only with what git ignores, and the commit leaves out: {listed(left_out, 8)}"
    printed = _keep_last_lines(agent.journal.mask(output.text))
    reminders.add(agent.journal, "merge", f"[The merge has stopped, because {why}\n{printed}]")
    raise PleatError(f"Nothing was merged or pushed, as {why}\n{printed}")


def _trace_from_top(agent: Agent, worktree: Worktree) -> dict[str, FileHistory]:
    """Return what the session has written, named from the top of the worktree."""
    timeline, root = agent.changes.timeline, agent.runtime.workspace.root
    record = timeline.trace_files(timeline.entries)
    return {os.path.relpath(root / name, worktree.top): history for name, history in record.items()}


def _find_left_out(agent: Agent, branches: Branches) -> tuple[dict[str, Version], list[str]]:
    """Return what makes a copy like a fresh clone with its installs, and the files' names, the likeliest first."""
    timeline, root = agent.changes.timeline, agent.runtime.workspace.root
    record = timeline.trace_files(timeline.entries)
    worktree = branches.worktree
    start = "" if root == worktree.top else f"{root.relative_to(worktree.top)}/"
    ignored = worktree.list_ignored_work({start + name: history for name, history in record.items()})
    ignored += (name for name in worktree.list_no_longer_tracked("HEAD") if name not in ignored)
    names = [name.removeprefix(start) for name in ignored if name.startswith(start)]
    # What `.worktreeinclude` has brought along stays, as the checkout has it.
    included = {name.removeprefix(start) for name in worktree.list_included()}
    versions = {name: record[name].first if name in included and name in record else ABSENT for name in names}
    for folder in {str(parent) for name in names for parent in PurePath(name).parents[:-1]}:
        versions[folder] = ABSENT  # It goes only if that has left it empty.

    empty = [name.removeprefix(start) for name in worktree.list_folders_left_out() if name.startswith(start)]
    versions |= dict.fromkeys(empty, ABSENT)
    names += (f"{name}/" for name in empty if not any((root / name).iterdir()))

    installed = find_edits_of_installs(record, timeline.snapshots)
    versions |= installed
    names += installed
    return versions, sorted(names, key=lambda name: (not _is_by_hand(record.get(name)), name))


def _is_by_hand(history: FileHistory | None) -> bool:
    """Return whether the session ever changed a file along with few others, and so not by an install or a build."""
    return bool(history and any(step.is_an_edit for step in history.steps))


def _keep_last_lines(printed: str) -> str:
    return "\n".join(printed.split("\n")[-LAST_LINES:])


def _show_progress(agent: Agent, text: str) -> None:
    agent.journal.emit(ToolProgress("", text))
