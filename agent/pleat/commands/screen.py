"""The commands that only a front end with a screen can carry out."""

from pleat.commands.command import CommandResult, command
from pleat.errors import UsageError
from pleat.transcript.events import Reply
from pleat.turns.agent import Agent


@command("/theme [light|dark]")
async def theme(agent: Agent, argument: str) -> CommandResult:
    """Switch between light and dark."""
    if argument not in ("", "light", "dark"):
        raise UsageError("The themes are light and dark.")
    return CommandResult("/theme is for the chat.", action="theme", theme=argument)


@command("/copy [code]")
async def copy(agent: Agent, argument: str) -> CommandResult:
    """Copy the last answer, or its last code block."""
    found = [event.text for event in agent.context.branch if isinstance(event, Reply) and event.text.strip()]
    if argument:
        from markdown_it import MarkdownIt

        answers, found = found[-20:], []
        for answer in answers:
            found += [token.content.rstrip() for token in MarkdownIt().parse(answer) if token.type == "fence"]
    if not found:
        raise UsageError(f"There is no {'code block' if argument else 'answer'} to copy yet.")
    return CommandResult(found[-1], action="copy")


@command("/detach")
async def detach(agent: Agent, argument: str) -> CommandResult:
    """Leave it working; `pleat attach` returns."""
    return CommandResult("/detach is for the chat.", action="detach")


@command("/quit")
async def quit_(agent: Agent, argument: str) -> CommandResult:
    """Leave. The session can be resumed."""
    return CommandResult(action="quit")
