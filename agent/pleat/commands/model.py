"""The commands that choose the model, or ask it something on the side."""

from pleat.commands.command import CommandResult, Menu, command
from pleat.config.schema import EFFORTS
from pleat.errors import UsageError
from pleat.models import catalogue
from pleat.transcript.events import ModelChosen, Notice
from pleat.turns.agent import Agent
from pleat_tools.support.text import one_line

_ON_THE_SIDE = "[The user asks this on the side. Answer briefly from what you can see. Call no tool, and do no work.]"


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
    agent.journal.record(ModelChosen(name=argument))
    agent.journal.record(Notice(text=f"The model is now {llm.model}."))
    served = await catalogue.models(llm) or []
    if len(served) > 1 and llm.model not in (entry["id"] for entry in served):
        agent.journal.warn("The server does not list that model. /model shows those that it has.")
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
        agent.journal.record(ModelChosen(effort=argument))
    return CommandResult(f"Reasoning effort: {agent.model.llm.reasoning_effort or 'default'}.")


@command("/btw QUESTION")
async def btw(agent: Agent, argument: str) -> CommandResult:
    """Ask on the side. The conversation never sees it."""
    if not argument:
        raise UsageError("Put a question after /btw.")
    if reason := agent.over_budget:
        raise UsageError(reason)
    if not agent.inbox.busy or not agent.context.setup.model:
        await agent.set_up()
    answer = await agent.model.ask_on_the_side(f"{_ON_THE_SIDE}\n{argument}")
    answer = answer.strip() or "The model gave no answer. It may need a tool for that, so ask without /btw."
    return CommandResult(f"> btw: {one_line(argument, 200)}\n\n{answer}", "markdown")
