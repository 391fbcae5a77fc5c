"""The commands that show or change the context."""

import re

from pleat.commands import context_edits
from pleat.commands.command import CommandResult, command, parse_event_id
from pleat.compaction.layers import manual
from pleat.context import tokens
from pleat.turns.agent import Agent
from pleat.views.meter import Meter


@command("/compact [FOCUS]", "between steps")
async def compact(agent: Agent, argument: str) -> CommandResult:
    """Summarise the context now."""
    done = await manual.compact_now(agent.compactor, argument)
    return CommandResult("" if done else "There is nothing new to compact.")


@command("/uncompact", "between steps")
async def uncompact(agent: Agent, argument: str) -> CommandResult:
    """Take the last compaction back."""
    context_edits.uncompact(agent.compactor)
    return CommandResult()


@command("/context")
async def context(agent: Agent, argument: str) -> CommandResult:
    """See and edit what the model is sent."""
    if not agent.context.setup.model:
        await agent.set_up()
    meter = Meter.of(agent.context)
    heading = f"{meter.describe()} tokens, in a window of {tokens.short(agent.context.setup.window)}"
    kinds = (f"{kind:10}{size:>8,}" for kind, size in meter.kinds.items())
    return CommandResult("\n".join([heading.strip(), *kinds]), action="inspect")


@command("/pin [TEXT | #ID]", "between steps")
async def pin(agent: Agent, argument: str) -> CommandResult:
    """Keep something in every request, or list pins."""
    if not argument:
        rows = [f"#{pin.id} {pin.label}" for pin in agent.context.pins.values()]
        return CommandResult("\n".join(rows) or "No pins.")
    if re.fullmatch(r"#\d+", argument):
        context_edits.pin_item(agent.compactor, parse_event_id(argument))
    else:
        context_edits.pin_text(agent.compactor, argument)
    return CommandResult()


@command("/unpin [TEXT | #ID]", "between steps")
async def unpin(agent: Agent, argument: str) -> CommandResult:
    """Remove a pin, or all of them."""
    context_edits.unpin(agent.compactor, argument)
    return CommandResult()
