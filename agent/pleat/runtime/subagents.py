"""Running a subagent for the `task` tool."""

from collections.abc import Awaitable, Callable

from pleat.config.loading import Configuration
from pleat.config.schema import Llm
from pleat.context import tokens
from pleat.context.rows import Rows
from pleat.extensions.discovery import NamedAgent
from pleat.journal import Journal
from pleat.loop import Outcome
from pleat.runtime.runtime import Runtime
from pleat.transcript.events import Event, Reply, Spend, Summary
from pleat.transcript.live import LiveEvent
from pleat_tools.support.text import plural
from pleat_tools.support.values import Output

LOG_LIMIT = 8 << 20  # This many characters of a subagent's log are kept for recall.

# Given a journal of its own and a prompt, this runs a fresh agent to the end of one turn.
Work = Callable[[Journal, str], Awaitable[Outcome]]


async def delegate(parent: Journal, runtime: Runtime, work: Work, prompt: str, show: Callable[[str], None]) -> Output:
    """The report is all that the model sees. The subagent's whole log is kept behind it, for recall."""
    folder = runtime.settings.context_compact.transcript_dir / "tasks"
    journal = Journal.create(folder, runtime.workspace.root, origin=str(parent.path))
    log = Rows(journal.context)

    def follow(event: Event | LiveEvent) -> None:
        if isinstance(event, Reply | Summary):
            parent.record(Spend(usage=event.usage))
        if isinstance(event, Event) and log.apply(event):
            show("\n".join(row.line() for row in log.rows[-6:] if row.kind == "tool"))

    journal.listeners.append(follow)
    outcome = await work(journal, prompt)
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
