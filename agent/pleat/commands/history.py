"""The commands that go back, go elsewhere, or show what has happened."""

import asyncio
import os

from pleat.commands.command import CommandResult, Menu, command, event_id
from pleat.context import rows
from pleat.errors import UsageError
from pleat.replay import opening
from pleat.runtime.agent import Agent
from pleat.safety.changes import changes_in
from pleat.safety.diff import diffs_since
from pleat.safety.undo.undo import Undo
from pleat.transcript import sessions
from pleat.transcript.events import Reply, User
from pleat_tools.support.text import one_line

_PARTS = {"both": "The files and the conversation", "conversation": "The conversation", "files": "The files"}


def _undo(agent: Agent) -> Undo:
    return Undo(agent.journal, agent.changes, agent.runtime.ask)


@command("/undo", "between turns")
async def undo(agent: Agent, argument: str) -> CommandResult:
    """Take back the last turn, files and all."""
    return CommandResult(draft=(await _undo(agent).undo()).text)


@command("/redo [#ID]", "between turns")
async def redo(agent: Agent, argument: str) -> CommandResult:
    """Take back an /undo or a /rewind."""
    await _undo(agent).redo(event_id(argument) if argument else None)
    return CommandResult()


@command("/rewind [#ID [WHAT]]", "between turns")
async def rewind(agent: Agent, argument: str) -> CommandResult:
    """Go back: files, conversation or both."""
    if not argument:
        return _rewind_menu(_undo(agent).messages())
    number, _, what = argument.partition(" ")
    if (what := what.strip() or "both") not in _PARTS:
        raise UsageError("WHAT is files, conversation or both.")
    message = await _undo(agent).rewind(event_id(number), files=what != "conversation", conversation=what != "files")
    return CommandResult(draft="" if what == "files" else message.text)


def _rewind_menu(messages: list[User]) -> CommandResult:
    def parts(id: int) -> Menu:
        return Menu("What goes back?", tuple((label, f"/rewind #{id} {what}") for what, label in _PARTS.items()))

    choices = tuple((f"#{each.id:<5} {one_line(each.text, 200)}", parts(each.id)) for each in reversed(messages))
    text = "\n".join(f"#{each.id} {one_line(each.text, 70)}" for each in messages) or "No messages."
    return CommandResult(text, menu=Menu("Go back to before which message?", choices))


@command("/fork [#ID]", "between turns")
async def fork(agent: Agent, argument: str) -> CommandResult:
    """Go on in a copy, from here or before a message."""
    message = _undo(agent).message(event_id(argument)) if argument else None
    events = [event for event in agent.context.branch if not message or event.id < message.id]
    path = sessions.copy(events, agent.runtime.settings, agent.journal.path)
    text = f"Forked as session {sessions.session_id(path)}."
    return CommandResult(text, draft=message.text if message else "", switch=path)


@command("/new", "between turns")
async def new(agent: Agent, argument: str) -> CommandResult:
    """Start a new session."""
    return CommandResult("/new is for the chat.", action="new")


@command("/resume [ID]", "between turns")
async def resume(agent: Agent, argument: str) -> CommandResult:
    """Go on with another session."""
    settings = agent.runtime.settings
    if argument:
        return CommandResult(switch=opening.resumable(opening.locate(argument, settings), settings))
    choices = tuple((each.line(), f"/resume {each.path}") for each in sessions.of_workspace(settings))
    text = "\n".join(label for label, _ in choices) or "No sessions yet."
    return CommandResult(text, menu=Menu("Resume which session?", choices))


@command("/diff")
async def diff(agent: Agent, argument: str) -> CommandResult:
    """Show what this session changed."""
    changes, runtime = changes_in(list(agent.context.events.values())), agent.runtime
    found = await asyncio.to_thread(diffs_since, changes, runtime.snapshots, runtime.environment) if changes else []
    if not found:
        return CommandResult("This session has changed no file.")
    return CommandResult("\n".join(each.text for each in found), "diff", diffs=tuple(found), action="diff")


@command("/rename NAME")
async def rename(agent: Agent, argument: str) -> CommandResult:
    """Name this session in the lists of sessions."""
    if not argument:
        raise UsageError("Put a name after /rename.")
    name = agent.journal.mask(one_line(argument, 100))
    sessions.rename(agent.journal.path, name)
    return CommandResult(f"This session is now “{name}”.")


@command("/copy [code]")
async def copy(agent: Agent, argument: str) -> CommandResult:
    """Copy the last answer, or its last code block."""
    found = [event.text for event in agent.context.branch if isinstance(event, Reply) and event.text.strip()]
    if argument:
        from markdown_it import MarkdownIt

        blocks = (token for text in found[-20:] for token in MarkdownIt().parse(text))
        found = [block.content.rstrip() for block in blocks if block.type == "fence"]
    if not found:
        raise UsageError(f"There is no {'code block' if argument else 'answer'} to copy yet.")
    return CommandResult(found[-1], action="copy")


@command("/export [FILE]")
async def export(agent: Agent, argument: str) -> CommandResult:
    """Save the session as Markdown."""
    name = argument or f"pleat-{agent.journal.path.stem.removeprefix('transcript_')}.md"
    path = agent.runtime.workspace.root / os.path.expanduser(name)  # noqa: PTH111 (it never raises)
    try:
        with path.open("x" if argument else "w", encoding="utf-8") as file:
            file.write(rows.markdown(rows.Rows(agent.context).rows))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
    return CommandResult(f"Saved {path}.")
