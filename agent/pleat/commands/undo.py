"""The commands that go back."""

from pleat.commands.command import CommandResult, Menu, command, parse_event_id
from pleat.errors import UsageError
from pleat.history.undo.undo import Undo
from pleat.transcript.events import Merge, Rewind, User
from pleat.turns.agent import Agent
from pleat.worktrees import merging
from pleat_tools.support.text import one_line

_PARTS = {"both": "The files and the conversation", "conversation": "The conversation", "files": "The files"}


def _build_undo(agent: Agent) -> Undo:
    return Undo(agent.journal, agent.changes, agent.runtime.ask)


@command("/undo", "between turns")
async def undo(agent: Agent, argument: str) -> CommandResult:
    """Take back the last turn, files and all."""
    if made := merging.find_merge_just_made(agent):
        await merging.undo(agent, made)
        return CommandResult()
    undoing = _build_undo(agent)
    messages = undoing.list_messages()
    first = await undoing.undo()
    typed = (each for each in messages if each.id > first.id and not (each.question or each.is_from_pleat))
    steering = (each.text for each in typed if not each.text.startswith("!"))
    return CommandResult(draft="\n\n".join([first.text, *steering]))


@command("/redo [#ID]", "between turns")
async def redo(agent: Agent, argument: str) -> CommandResult:
    """Take back an /undo or a /rewind."""
    last = next((event for event in reversed(agent.context.branch) if isinstance(event, Merge | Rewind | User)), None)
    if isinstance(last, Merge) and last.is_undo and not argument:
        raise UsageError("The last undo took back a merge. To merge the work again, type /merge.")
    await _build_undo(agent).redo(parse_event_id(argument) if argument else None)
    return CommandResult()


@command("/rewind [#ID [WHAT]]", "between turns")
async def rewind(agent: Agent, argument: str) -> CommandResult:
    """Go back: files, conversation or both."""
    if not argument:
        return _build_rewind_menu(_build_undo(agent).list_messages())
    number, _, what = argument.partition(" ")
    what = what.strip() or "both"
    if what not in _PARTS:
        raise UsageError("WHAT is files, conversation or both.")
    message = await _build_undo(agent).rewind(
        parse_event_id(number), files=what != "conversation", conversation=what != "files"
    )
    return CommandResult(draft="" if what == "files" else message.text)


def _build_rewind_menu(messages: list[User]) -> CommandResult:
    """Return a menu of the user's messages, the newest first. Each leads to a menu of what goes back."""

    def ask_what(id: int) -> Menu:
        return Menu("What goes back?", tuple((label, f"/rewind #{id} {what}") for what, label in _PARTS.items()))

    choices = tuple((f"#{each.id:<5} {one_line(each.text, 200)}", ask_what(each.id)) for each in reversed(messages))
    lines = [f"#{each.id} {one_line(each.text, 70)}" for each in messages]
    text = "\n".join([*lines, "To go back to before one, type /rewind and its #id."]) if lines else "No messages."
    return CommandResult(text, menu=Menu("Go back to before which message?", choices))
