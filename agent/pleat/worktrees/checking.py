"""What must hold before a worktree's work lands: the project's hooks and the goal's check."""

import asyncio
import functools
import shlex
import shutil
import uuid
from pathlib import PurePath

from pleat.errors import PleatError
from pleat.goals import earlier_tries
from pleat.history.recorder import run_uninterrupted
from pleat.history.review import check_runs
from pleat.history.showing import find_edits_of_installs
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import FileHistory
from pleat.transcript.live import CheckStarted, ToolProgress
from pleat.turns import reminders
from pleat.turns.agent import Agent
from pleat.worktrees.branches import Branches
from pleat_tools.support.text import listed, one_line
from pleat_tools.support.values import Output

LAST_LINES = 12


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
    sessions = await asyncio.to_thread(earlier_tries.list_sessions, agent.journal, agent.changes.snapshots)
    goal = earlier_tries.find_goal(sessions)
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
    first_id = agent.changes.next_id
    output = await _run_on_fresh_installs(agent, branches, goal.command, versions)
    if goal.state == "met" and not check_runs.ends_well(output):  # It did end well when the goal was met.
        output = output.model_copy(update={"ok": False})
    run = check_runs.build_run_from_output(agent.journal.masked(output), [], first_id, is_a_check=True)
    agent.changes.record_check(run)
    if output.ok:
        return
    why = f"the goal's check fails on the result ({output.summary})"
    if versions and check_runs.ends_well(await _run_on_fresh_installs(agent, branches, goal.command, {})):
        why = f"the goal's check passes only with what git ignores, and the commit leaves out: {listed(left_out, 8)}"
    printed = _keep_last_lines(agent.journal.mask(output.text))
    reminders.add(agent.journal, "merge", f"[The merge has stopped, because {why}\n{printed}]")
    raise PleatError(f"Nothing was merged or pushed, as {why}\n{printed}")


async def _run_on_fresh_installs(
    agent: Agent, branches: Branches, command: str, versions: dict[str, Version]
) -> Output:
    """Run a check in a copy. If the dependencies have changed, `worktree.setup` installs them there first."""
    setup, show = agent.runtime.settings.worktree.setup, functools.partial(_show_progress, agent)
    is_stale = bool(setup) and await asyncio.to_thread(branches.worktree.has_new_dependencies)
    if not is_stale:
        return await agent.trials.run_in_a_copy(command, versions, show)
    async with agent.trials.copy(versions) as copy:
        output = await agent.trials.run_in(copy, setup, show)
        if output.ok:
            return await agent.trials.run_in(copy, command, show)
    printed = _keep_last_lines(agent.journal.mask(output.text))
    why = "worktree.setup fails with the new dependencies"
    reminders.add(agent.journal, "merge", f"[The merge has stopped, because {why}\n{printed}]")
    raise PleatError(f"Nothing was merged or pushed, as {why}:\n{printed}\nAfter `/goal clear`, no check runs.")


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
