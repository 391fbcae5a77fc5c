"""Running a subagent for the `task` tool."""

import contextlib
from collections.abc import Callable

from pleat.config.loading import Configuration
from pleat.config.schema import Llm
from pleat.context import tokens
from pleat.context.journal import Journal
from pleat.extensions.discovery import NamedAgent
from pleat.goals.critic import Seat
from pleat.models.client import ApiModel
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
    """The report is all that the model sees. The subagent's whole log is kept behind it, for recall."""
    runtime = parent.runtime
    folder = runtime.settings.context_compact.transcript_dir / "tasks"
    journal = Journal.create(folder, runtime.workspace.root, str(parent.journal.path), runtime.secrets)
    log = Rows(journal.context)

    def follow(event: Event | LiveEvent) -> None:
        if isinstance(event, Reply | Summary | Spend):
            parent.journal.record(Spend(usage=event.usage, by_critic=bool(seat)))
        if isinstance(event, Event) and log.apply(event):
            show("\n".join(row.line() for row in log.rows[-6:] if row.kind == "tool"))

    journal.listeners.append(follow)
    async with contextlib.AsyncExitStack() as stack:
        model = parent.model.model
        if role and (llm := model_for(role, model.llm, runtime.config)) != model.llm:
            model = ApiModel(llm)
            stack.push_async_callback(model.close)
        child = stack.enter_context(
            contextlib.closing(Agent(journal, runtime, model, Inbox(), run, parent, role, seat))
        )
        child.tools.task = task
        await child.set_up()
        for pin in parent.context.pins.values():
            journal.record(pin.model_copy(update={"target": None}))
        outcome = await Turn(child).run(User(text=task))
        if seat and seat.reported is None and outcome.status == "done":
            outcome = await Turn(child).run(User(text=seat.reminder))

    report = outcome.text if outcome.status == "done" else f"The subagent did not finish. {outcome.text}"
    whole = "\n\n".join(row.plain(whole=True) for row in log.rows)
    return Output(
        text=f"{report}\n\n--- The subagent's work, from {journal.path} ---\n{whole}"[:LOG_LIMIT],
        report=report or "The subagent gave no report.",
        summary=f"{plural(len(journal.usage.steps), 'step')}, {tokens.short(journal.usage.input)} tokens",
        ok=outcome.status == "done",
    )


def model_for(agent: NamedAgent, llm: Llm, config: Configuration) -> Llm:
    """Claude Code's aliases name no model here: haiku is the fast model, and the others are the one in use."""
    name = {"haiku": llm.fast_model or "", "inherit": "", "sonnet": "", "opus": ""}.get(agent.model, agent.model)
    return config.model(name, llm) if name else llm
