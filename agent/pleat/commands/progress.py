"""The commands that direct the work and show how it stands."""

import asyncio
import re

from pleat.commands.command import CommandResult, command
from pleat.errors import UsageError
from pleat.transcript.events import Notice
from pleat.transcript.live import Question
from pleat.turns import attachments, goal_progress, reminders
from pleat.turns.agent import Agent
from pleat_tools.support.text import one_line

_BY_A_JUDGE = "Let the critic judge it"


@command("/goal [TEXT] [--until COMMAND]", "between steps")
async def goal(agent: Agent, argument: str) -> CommandResult:
    """Work until a check passes; `clear` drops it."""
    journal, known = agent.journal, agent.context.active_goal
    if argument in ("", "clear") and not known:
        return CommandResult("There is no goal. Set one with /goal TEXT --until COMMAND.")
    if known and not argument:
        return CommandResult(f"{known.text}\nuntil {known.command or 'the critic approves'}\n{known.outcome}".strip())
    if known and argument == "clear":
        journal.record(known.model_copy(update={"state": "dropped"}))
        reminders.add(journal, "goal", "[The user has dropped the goal.]")
        return CommandResult()
    text, check = _parse_goal(argument)
    if not check:
        title = "Which command shows that this is done? Type it, or choose."
        check = (await agent.runtime.ask(Question(title, kind="choice", options=(_BY_A_JUDGE,)))).choice
    text = text or f"Make `{check}` pass."
    if check == _BY_A_JUDGE:
        check = ""
    try:
        await agent.runtime.permissions.offer_registries()
        if check:  # The user is still here, to mend the command or to answer what it asks.
            await _try_check(agent, check)
    except asyncio.CancelledError:
        journal.warn("Interrupted, so the goal was not set.")
        raise
    goal_progress.set_goal(agent, text, check)
    return CommandResult(send=attachments.attach_mentioned_files(text, agent.runtime.workspace, journal.warn))


def _parse_goal(argument: str) -> tuple[str, str]:
    """Split `TEXT --until COMMAND` into its two parts. Quotes around the whole command are dropped."""
    text, _, check = f" {argument}".partition(" --until ")
    check = check.strip()
    is_quoted = len(check) > 1 and check[0] in "\"'" and check[-1] == check[0]
    if is_quoted and check.count(check[0]) == 2:
        check = check[1:-1]
    return text.strip(), check


async def _try_check(agent: Agent, check: str) -> None:
    """Run a new goal's check once, and tell the user how it came out."""
    result = await agent.goal_checker.run(check)
    if result.passed:
        agent.journal.record(Notice(text="The check passes already.", level="warning"))
        return
    printed = result.output.rpartition("\n[exit")[0]
    last_line = one_line(printed.rpartition("\n")[2], 120)
    agent.journal.record(Notice(text=f"The check fails now ({result.outcome}). {last_line}".strip(), level="info"))


@command("/todo")
async def todo(agent: Agent, argument: str) -> CommandResult:
    """Show the todo list."""
    todo_list = agent.context.todo_list
    return CommandResult(todo_list.snapshot() if todo_list.version else "There is no todo list.")


@command("/jobs [[stop] N]")
async def jobs(agent: Agent, argument: str) -> CommandResult:
    """List background jobs; show or stop one."""
    known = agent.tools.shell.jobs
    if not argument:
        rows = [f"{n:>2}  {job.state:8} {one_line(job.command, 62)}" for n, job in enumerate(known, 1)]
        servers = [f"A server is at http://localhost:{port}" for port in agent.runtime.sandbox.open_ports]
        hint = "/jobs N shows a job's output, and /jobs stop N stops it."
        return CommandResult("\n".join([*rows, *servers, hint]) if rows else "There are no jobs.")
    asked = re.fullmatch(r"(stop\s+)?(\d{1,6})", argument.strip())
    if not asked or not 1 <= int(asked[2]) <= len(known):
        raise UsageError("There is no such job. /jobs lists them.")
    job = known[int(asked[2]) - 1]
    if asked[1] and not job.ended.is_set():
        job.stop()
        return CommandResult()
    last_lines = "\n".join(job.read_recent_output().split("\n")[-40:])
    return CommandResult(f"$ {job.command}\n{last_lines}\n[{job.state}]")


@command("/cost")
async def cost(agent: Agent, argument: str) -> CommandResult:
    """Show what this session has spent and saved."""
    totals = agent.journal.usage
    if not totals.input:
        return CommandResult("Nothing has been spent yet.")
    critics_share = totals.on_critic / totals.spent if totals.spent else 0
    rows = {
        "cost": "unknown; set llm.prices" if totals.cost is None else f"${totals.cost:,.2f}",
        "steps": f"{len(totals.steps):,}",
        "input": f"{totals.input:,} tokens, {totals.cached / totals.input:.0%} cached",
        "output": f"{totals.output:,} tokens",
        "read again": f"{totals.read_again:,} of the {totals.read:,} tokens that tools returned",
        "summaries": totals.amount(totals.on_summaries),
        "warming": f"{totals.amount(totals.on_warming)} on keep-alive requests for the cache",
        "the critic": f"{totals.amount(totals.on_critic)}, {critics_share:.0%} of the bill",
        "saved": f"{totals.amount(totals.saved)} by compaction, net of summaries and look-ups",
    }
    return CommandResult("\n".join(f"{name:12}{text}" for name, text in rows.items()))
