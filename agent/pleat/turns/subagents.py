"""Running a subagent for the `task` tool."""

import contextlib
from collections.abc import Callable

from pleat.config.loading import Configuration
from pleat.config.schema import Llm
from pleat.context import tokens
from pleat.context.journal import Journal
from pleat.extensions.discovery import NamedAgent
from pleat.goals.critic import Seat
from pleat.transcript.events import Event, Reply, Spend, Summary, User
from pleat.transcript.live import LiveEvent
from pleat.turns.agent import Agent
from pleat.turns.inbox import Inbox
from pleat.turns.turn import Turn
from pleat.views.rows import Rows
from pleat_tools.support.text import plural
from pleat_tools.support.values import Output

LOG_LIMIT = 8 << 20  # characters of a subagent's log that are kept for recall


async def run(
    parent: Agent, task: str, role: NamedAgent | None, show: Callable[[str], None], seat: Seat | None
) -> Output:
    """Run a subagent on a task, and return its report. Its whole log is kept behind that, for recall."""
    runtime = parent.runtime
    folder = runtime.settings.context_compact.transcript_dir / "tasks"
    journal = Journal.create(folder, runtime.workspace.root, str(parent.journal.path), runtime.secrets)
    log = Rows(journal.context)

    def follow(event: Event | LiveEvent) -> None:
        if isinstance(event, Reply | Summary | Spend):
            parent.journal.record(Spend(usage=event.usage, by_critic=bool(seat)))
        if isinstance(event, Event) and log.apply(event):
            show("\n".join(row.format_line() for row in log.rows[-6:] if row.kind == "tool"))

    journal.listeners.append(follow)
    async with contextlib.AsyncExitStack() as stack:
        llm = parent.models.for_critic if seat else parent.model.llm
        if role:
            llm = choose_model(role, llm, runtime.config)
        child = Agent(journal, runtime, parent.model.model, Inbox(), run, parent, role, seat, llm)
        stack.push_async_callback(child.models.close)
        stack.callback(child.close)
        child.tools.task = task
        await child.set_up()
        for pin in parent.context.pins.values():
            journal.record(pin.model_copy(update={"target": None}))
        outcome = await Turn(child).run(User(text=task))
        while seat and (outcome.status == "done" or seat.reported is not None):
            child.tools.shell.close()  # Pleat now works in the copy, so nothing else may.
            if not (message := await seat.respond(seat)):
                break
            outcome = await Turn(child).run(User(text=message))

    report = outcome.text if outcome.status == "done" else f"The subagent did not finish. {outcome.text}"
    whole = "\n\n".join(row.format_plain(whole=True) for row in log.rows)
    return Output(
        text=f"{report}\n\n--- The subagent's work, from {journal.path} ---\n{whole}"[:LOG_LIMIT],
        report=report or "The subagent gave no report.",
        summary=f"{plural(len(journal.usage.steps), 'step')}, {tokens.short(journal.usage.input)} tokens",
        ok=outcome.status == "done",
    )


def choose_model(agent: NamedAgent, llm: Llm, config: Configuration) -> Llm:
    """Return a named agent's model. Of Claude Code's aliases, haiku is the fast model and the others are `llm`."""
    name = {"haiku": llm.fast_model or "", "inherit": "", "sonnet": "", "opus": ""}.get(agent.model, agent.model)
    return config.model(name, llm) if name else llm
