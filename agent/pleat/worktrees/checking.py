"""What must hold before a worktree's work lands: the project's hooks, the goal's check, and nothing unseen."""

import asyncio
import shlex
from pathlib import PurePath

from pleat.errors import PleatError
from pleat.history.recorder import uninterrupted
from pleat.history.repositories import commits
from pleat.history.storage.generated import GeneratedFolders
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import FileHistory
from pleat.steps import reminders
from pleat.transcript.live import CheckStarted, ToolProgress
from pleat.turns.agent import Agent
from pleat.worktrees.branches import Branches
from pleat_tools.support.text import listed

LAST_LINES = 12


def list_reasons_to_look(agent: Agent, branches: Branches) -> list[str]:
    """Return a sentence for each thing that the user must have seen before the work lands. It blocks."""
    goal, mask = agent.context.goal, agent.runtime.secrets.mask_as_known
    reasons = [f"The goal needs review: {goal.outcome}"] if goal and goal.state == "needs_review" else []
    git, top = branches.worktree.git, branches.worktree.top
    for id in branches.list_own_commits():
        reasons += commits.examine(id, git, top, mask)[1]
    if draft := branches.draft_commit():
        reasons += commits.examine(draft, git, top, mask, "The merge's commit would take in")[1]
    return reasons


async def run_commit_hooks(agent: Agent, branches: Branches, message: str) -> None:
    """Let the project's hooks judge all of the work as one commit, which is then dropped.

    So they also see what the agent has committed with --no-verify. The agent may have written what they run.
    """
    if not await asyncio.to_thread(branches.has_commit_hooks):
        return
    if agent.runtime.sandbox.kind == "none":
        agent.journal.warn("There is no sandbox, so the project's commit hooks are not run.")
        return
    command = f"git commit --quiet --no-gpg-sign --allow-empty --message {shlex.quote(message)}"
    head = await uninterrupted(branches.stage_all_on_base)
    try:
        await asyncio.sleep(0)  # An interrupt that was put off takes effect here.
        output = await agent.trials.in_the_workspace(command, lambda text: _show(agent, text), "hook", "commit hooks")
    finally:
        await uninterrupted(lambda: branches.return_to(head))
    if not output.ok:
        printed = _end_of(agent.journal.mask(output.text))
        reminders.add(
            agent.journal, "merge", f"[The merge has stopped, because a commit hook rejects the work:\n{printed}]"
        )
        raise PleatError(f"Nothing was merged, as a commit hook rejects the work:\n{printed}")


async def check_goal_on_commit(agent: Agent, branches: Branches) -> None:
    """Run the goal's check in a copy that has the commit, the installs, and nothing else of the agent's."""
    goal = agent.context.goal
    if not goal or goal.state == "dropped":
        return
    if not goal.command:
        if goal.state == "active" and not (check := await agent.goal_checker.check(goal)).passed:
            raise PleatError(f"Nothing was merged, as the goal is not met ({check.outcome}):\n{_end_of(check.output)}")
        return
    agent.journal.emit(CheckStarted(goal.command))
    versions, left_out = await asyncio.to_thread(_find_left_out, agent, branches)
    output = await agent.trials.in_a_copy(goal.command, versions, lambda text: _show(agent, text))
    if output.ok:
        return
    why = f"the goal's check fails on the result ({output.summary})"
    if versions and (await agent.trials.in_a_copy(goal.command, {})).ok:
        why = f"the goal's check passes only with what git ignores, and the commit leaves out: {listed(left_out, 8)}"
    printed = _end_of(agent.journal.mask(output.text))
    reminders.add(agent.journal, "merge", f"[The merge has stopped, because {why}\n{printed}]")
    raise PleatError(f"Nothing was merged, as {why}\n{printed}")


def _find_left_out(agent: Agent, branches: Branches) -> tuple[dict[str, Version], list[str]]:
    """Return what makes a copy like a fresh clone with its installs, and the files' names, the likeliest first."""
    timeline, root = agent.changes.timeline, agent.runtime.workspace.root
    record = timeline.trace_files(timeline.entries)
    worktree = branches.worktree
    start = "" if root == worktree.top else f"{root.relative_to(worktree.top)}/"
    ignored = worktree.list_ignored_work({start + name: history for name, history in record.items()})
    names = [name.removeprefix(start) for name in ignored if name.startswith(start)]
    # What `.worktreeinclude` has brought along stays, as the checkout has it.
    included = {name.removeprefix(start) for name in worktree.list_included()}
    versions = {name: record[name].first if name in included and name in record else ABSENT for name in names}
    for folder in {str(parent) for name in names for parent in PurePath(name).parents[:-1]}:
        versions[folder] = ABSENT  # It goes only if that has left it empty.

    folders = GeneratedFolders(timeline.snapshots.layout)
    for name, history in record.items():
        if folders.find(name) and not folders.is_in_cache(name) and (installed := history.find_version_before_edits()):
            versions[name] = installed
            names.append(name)
    return versions, sorted(names, key=lambda name: (not _is_by_hand(record.get(name)), name))


def _is_by_hand(history: FileHistory | None) -> bool:
    return bool(history and any(step.is_an_edit for step in history.steps))


def _end_of(printed: str) -> str:
    return "\n".join(printed.split("\n")[-LAST_LINES:])


def _show(agent: Agent, text: str) -> None:
    agent.journal.emit(ToolProgress("", text))
