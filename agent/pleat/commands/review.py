"""The commands that show the work and judge it."""

import asyncio
import contextlib
import functools
from dataclasses import replace

from pleat.commands.command import CommandResult, command
from pleat.errors import PleatError, UsageError
from pleat.goals.critic import describe_for_agent
from pleat.history.review import bisection
from pleat.history.review.builder import ReviewBuilder
from pleat.transcript.events import Notice
from pleat.transcript.live import ToolProgress
from pleat.turns import reminders
from pleat.turns.agent import Agent
from pleat.views.review import Review, format_patch


@command("/diff [SCOPE]")
async def diff(agent: Agent, argument: str) -> CommandResult:
    """Review the changes, with causes and checks."""
    found = await build_review_at_once(agent, argument)
    if found.is_empty:
        return CommandResult(f"{found.title}: no file has changed.")
    return CommandResult(format_patch(found), "diff", review=found, action="diff")


@command("/review [WHAT]", "between turns")
async def review(agent: Agent, argument: str) -> CommandResult:
    """Have the critic review the changes."""
    found, focus = await _choose_review(agent, argument)
    report = await agent.critic.examine(found, list(found.requests), [f"The user adds: {focus}"] if focus else [])
    if not report.has_verdict:
        raise PleatError(f"The critic has failed. {report.text}")
    said = describe_for_agent(list(report.findings)) or report.text
    reminders.add(agent.journal, "review", f"[The user had a critic review the changes. It says:\n{said}]")
    return CommandResult(
        report.text, review=await build_masked_review(agent, found.scope), action="diff", is_shown=True
    )


@command("/verify [COMMAND]", "between turns")
async def verify(agent: Agent, argument: str) -> CommandResult:
    """Find which hunks a check fails without."""
    goal = agent.context.goal
    check = argument or (goal.command if goal else "") or (await build_masked_review(agent, "")).last_command
    if not check:
        raise UsageError("No check has run yet. Put a command after /verify.")
    agent.verifier.cancel()
    await agent.verifier.wait()
    if not (first := await agent.goal_checker.run(check)).passed:
        await agent.verifier.compare_failures()
        text = f"That check fails ({first.outcome}), so it gives no evidence."
        return CommandResult(text, review=await build_masked_review(agent, ""), action="diff")
    evidence = await agent.verifier.verify(check, functools.partial(_show_progress, agent))
    return CommandResult(evidence.text, review=await build_masked_review(agent, ""), action="diff", is_shown=True)


@command("/bisect [COMMAND]", "between turns")
async def bisect(agent: Agent, argument: str) -> CommandResult:
    """Find the call after which a command failed."""
    if not (failing := argument or (await build_masked_review(agent, "")).failing_command):
        raise UsageError("The last check did not fail. Put a command after /bisect.")
    verdict = await bisection.bisect(
        failing, await agent.new_review_builder(), agent.trials.run_in_a_copy, functools.partial(_show_progress, agent)
    )
    agent.journal.record(Notice(text=verdict))
    reminders.add(agent.journal, "review", f"[The user has bisected `{failing}`. {verdict}]")
    return CommandResult(verdict, is_shown=True)


async def build_masked_review(agent: Agent, scope: str) -> Review:
    """Return the review of the changes in a scope, with secrets masked."""
    builder = await agent.new_review_builder()
    return agent.journal.masked(await asyncio.to_thread(builder.build, scope))


async def build_review_at_once(agent: Agent, scope: str) -> Review:
    """Return the masked review without waiting in the queue. It leaves out what a running call has written."""
    if not agent.inbox.busy:
        return await build_masked_review(agent, scope)
    builder = ReviewBuilder(agent.changes.timeline_so_far, agent.runtime.workspace, agent.runtime.secrets)
    found = await asyncio.to_thread(builder.build, scope)
    return agent.journal.masked(replace(found, title=f"{found.title}, up to the last finished call"))


async def _choose_review(agent: Agent, argument: str) -> tuple[Review, str]:
    """Return the review that /review is to examine, and the user's focus.

    The argument is tried as a scope, and is otherwise the focus. If the session has changed nothing, the branch is
    reviewed, or else the last commit.
    """
    for scope, focus in ((argument, ""), ("", argument), ("base", argument), ("HEAD~", argument)):
        with contextlib.suppress(UsageError):
            if (found := await build_masked_review(agent, scope)).hunks:
                return found, focus
    raise UsageError("There is no change to review.")


def _show_progress(agent: Agent, text: str) -> None:
    agent.journal.emit(ToolProgress("", text))
