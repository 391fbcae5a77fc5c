"""The commands that choose the model."""

from pleat.commands.command import CommandResult, Menu, command
from pleat.config.schema import EFFORTS
from pleat.errors import UsageError
from pleat.models import catalogue
from pleat.transcript.events import Notice
from pleat.turns.agent import Agent


@command("/model [NAME]", "between steps")
async def model(agent: Agent, argument: str) -> CommandResult:
    """Change model or profile, or list them."""
    if not argument:
        names = await model_names(agent)
        text = "\n".join(f"{'*' if name == agent.model.llm.model else ' '} {name}" for name in names)
        choices = tuple((name, f"/model {name}") for name in names)
        return CommandResult(text, menu=Menu("Which model or profile?", choices))
    llm = agent.runtime.config.model(argument, agent.models.chosen)
    await agent.use(llm)
    agent.journal.record(Notice(text=f"The model is now {llm.model}."))
    served = await catalogue.models(llm) or []
    if len(served) > 1 and llm.model not in (entry["id"] for entry in served):
        agent.journal.warn("The server does not list it. /model shows what it has.")
    return CommandResult()


async def model_names(agent: Agent) -> list[str]:
    llm = agent.models.chosen
    served = sorted(str(entry["id"]) for entry in await catalogue.models(llm) or [])
    return list(dict.fromkeys([*agent.runtime.settings.profiles, llm.model, *served]))


@command("/effort [LEVEL]", "between steps")
async def effort(agent: Agent, argument: str) -> CommandResult:
    """Set reasoning effort: none, low, medium, high."""
    if argument and argument not in ("default", *EFFORTS):
        raise UsageError(f"LEVEL is one of default, {', '.join(EFFORTS)}.")
    if argument:
        await agent.use(agent.models.chosen.with_effort(argument))
    return CommandResult(f"Reasoning effort: {agent.model.llm.reasoning_effort or 'default'}.")
