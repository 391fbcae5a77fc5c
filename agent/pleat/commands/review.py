"""The commands that show the work, judge it, and merge it."""

import asyncio
import contextlib
import functools
from dataclasses import replace

from pleat.commands.command import CommandResult, command
from pleat.errors import PleatError, UsageError
from pleat.goals import reviewer
from pleat.history.review import bisection
from pleat.steps import reminders
from pleat.transcript.events import Findings, Notice
from pleat.transcript.live import ToolProgress
from pleat.turns import subagents
from pleat.turns.agent import Agent
from pleat.views.review import Flag, Review, as_patch
from pleat.worktrees import merging
from pleat_tools.support.text import listed


@command("/diff [SCOPE]")
async def diff(agent: Agent, argument: str) -> CommandResult:
    """Review the changes, with causes and checks."""
    found = await review_of(agent, argument)
    if found.is_empty:
        return CommandResult(f"{found.title}: no file has changed.")
    return CommandResult(as_patch(found), "diff", review=found, action="diff")


@command("/review [WHAT]", "between turns")
async def review(agent: Agent, argument: str) -> CommandResult:
    """Have a fresh subagent review the changes."""
    found, focus = await _to_review(agent, argument)
    _show(agent, "Reviewing")
    task = reviewer.task(found, focus)
    output, _ = await subagents.run(agent, task, reviewer.ROLE, functools.partial(_show, agent))
    if not output.ok:
        raise PleatError(output.report)
    report = agent.journal.record(Findings(text=output.report, findings=reviewer.findings_in(output.report)))
    reminders.add(agent.journal, "review", f"[The user had a subagent review the changes. It says:\n{report.text}]")
    return CommandResult(report.text, review=await review_of(agent, found.scope), action="diff", is_shown=True)


@command("/bisect [COMMAND]", "between turns")
async def bisect(agent: Agent, argument: str) -> CommandResult:
    """Find the call after which a command failed."""
    if not (failing := argument or (await review_of(agent, "")).failing_command):
        raise UsageError("The last check did not fail. Put a command after /bisect.")
    run_in_copy = functools.partial(agent.trials.in_a_copy, show=lambda printed: None)
    verdict = await bisection.bisect(
        failing, await agent.new_review_builder(), run_in_copy, functools.partial(_show, agent)
    )
    agent.journal.record(Notice(text=verdict))
    reminders.add(agent.journal, "review", f"[The user has bisected `{failing}`. {verdict}]")
    return CommandResult(verdict, is_shown=True)


@command("/merge [now]", "between turns")
async def merge(agent: Agent, argument: str) -> CommandResult:
    """Review this worktree's work, and merge it."""
    base = merging.worktree_of(agent).base
    if argument not in ("", "now"):
        raise UsageError(f"/merge brings the work into {base}, after its review. `/merge now` skips the review.")
    if argument and (merged := await merging.merge(agent)):
        return CommandResult(merged.text, is_shown=True)
    unseen = await asyncio.to_thread(merging.outside_the_workspace, agent)
    found = await review_of(agent, f"refs/heads/{base}")
    if unseen:
        flag = Flag("commit", f"Changed outside this folder, and so not shown: {listed(unseen)}", "\n".join(unseen))
        found = replace(found, flags=(flag, *found.flags))
    return CommandResult(as_patch(found), "diff", review=found, action="diff", then="/merge now")


async def review_of(agent: Agent, scope: str) -> Review:
    builder = await agent.new_review_builder()
    return agent.journal.masked(await asyncio.to_thread(builder.build, scope))


async def _to_review(agent: Agent, argument: str) -> tuple[Review, str]:
    """Words that name no scope are the focus. With no change in the session, it is the branch, or the last commit."""
    for scope, focus in ((argument, ""), ("", argument), ("base", argument), ("HEAD~", argument)):
        with contextlib.suppress(UsageError):
            if (found := await review_of(agent, scope)).hunks:
                return found, focus
    raise UsageError("There is no change to review.")


def _show(agent: Agent, text: str) -> None:
    agent.journal.emit(ToolProgress("", text))
