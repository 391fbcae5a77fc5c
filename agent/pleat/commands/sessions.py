"""The commands that start, find, name and save sessions."""

import os

from pleat.commands.command import CommandResult, command, parse_event_id
from pleat.commands.review import build_review_at_once
from pleat.config import paths
from pleat.errors import UsageError
from pleat.history.undo.undo import Undo
from pleat.replay import opening
from pleat.transcript import sessions
from pleat.turns.agent import Agent
from pleat.views import rows
from pleat_tools.support.text import one_line


@command("/new", "between sessions")
async def new(agent: Agent, argument: str) -> CommandResult:
    """Start a new session."""
    return CommandResult("This is a new session.", switch="new")


@command("/resume [ID]", "between sessions")
async def resume(agent: Agent, argument: str) -> CommandResult:
    """Continue another session."""
    settings = agent.runtime.settings
    if argument:
        return CommandResult(switch=opening.make_resumable(opening.locate(argument, settings), settings))
    others = (each.line() for each in sessions.list_in_project(settings) if each.path != agent.journal.path)
    return CommandResult("\n".join(others) or "There is no other session.", action="board")


@command("/fork [#ID]", "between sessions")
async def fork(agent: Agent, argument: str) -> CommandResult:
    """Continue in a copy, from here or before a message."""
    message = None
    if argument:
        message = Undo(agent.journal, agent.changes, agent.runtime.ask).find_message(parse_event_id(argument))
    # Undone turns come along, or their undoing would count as a change that a later /undo takes back.
    events = [event for event in agent.context.events.values() if not message or event.id < message.id]
    path = sessions.copy(events, agent.runtime.settings, agent.journal.path)
    text = f"Forked as session {sessions.get_session_id(path)}."
    return CommandResult(text, draft=message.text if message else "", switch=path)


@command("/rename NAME")
async def rename(agent: Agent, argument: str) -> CommandResult:
    """Name this session in the lists of sessions."""
    if not argument:
        raise UsageError("Put a name after /rename.")
    name = agent.journal.mask(one_line(argument, 100))
    sessions.rename(agent.journal.path, name)
    return CommandResult(f"This session is now “{name}”.")


@command("/export [FILE] [all]")
async def export(agent: Agent, argument: str) -> CommandResult:
    """Save the session as Markdown, or as FILE.html."""
    *words, last = argument.split(" ")
    with_output = last == "all"
    given = " ".join(words).strip() if with_output else argument
    name = given or f"pleat-{agent.journal.path.stem.removeprefix('transcript_')}.md"
    folder = paths.map_to_checkout(agent.runtime.workspace.root)  # In a worktree, /pr would commit and publish it.
    path = folder / os.path.expanduser(name)  # noqa: PTH111 (it never raises)
    if path.suffix.lower() in (".html", ".htm"):
        from pleat.views import page

        text = page.format_page(agent.journal, await build_review_at_once(agent, ""))
    else:
        text = rows.format_markdown(rows.Rows(agent.context).rows, with_output)
    try:
        with path.open("x" if given else "w", encoding="utf-8") as file:
            file.write(agent.journal.mask(text, said=True))  # Some secrets may have become known since.
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
    return CommandResult(f"Saved {path.resolve()}.")
