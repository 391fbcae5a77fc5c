"""The commands that need a screen, and those that are better with one."""

import asyncio
import re
from typing import TYPE_CHECKING, TypeVar

from pleat.commands import built_in
from pleat.commands.built_in import CommandResult
from pleat.errors import UsageError
from pleat.frontends.tui.composer import edited
from pleat.frontends.tui.look import tell
from pleat.frontends.tui.picker import Picker
from pleat.replay import opening
from pleat.transcript import sessions
from pleat_tools.support.text import one_line
from pleat_tools.support.values import ToolError

if TYPE_CHECKING:
    from pleat.frontends.tui.app import ChatApp

T = TypeVar("T")
KEYS = """
enter send · ctrl+j newline · esc stop · tab rows · pgup/pgdn scroll
shift+tab mode · ctrl+t context · ctrl+g editor · ↑ history · ctrl+d leave
@file attaches a file · !command runs it and shares the output"""


async def run(app: "ChatApp", name: str, argument: str) -> CommandResult:
    session = app.session
    built_in.check(name, argument)
    match name:
        case "/help":
            return CommandResult(f"{(await built_in.run(session, name, argument)).text}\n{KEYS}")
        case "/quit" | "/exit":
            app.exit()
        case "/new":
            await app.switch(None)
        case "/theme":
            app.action_theme()
        case "/context":
            app.action_inspect()
        case "/copy":
            app.copy_to_clipboard(_last_answer(app, argument))
            tell(app, "Copied.")
        case "/resume" if argument:
            return CommandResult(switch=opening.resumable(opening.locate(argument, session.settings), session.settings))
        case "/resume":
            listed = [(each.line(), each.path) for each in sessions.of_workspace(session.settings)]
            return CommandResult(switch=await _pick(app, "Resume which session?", listed))
        case "/model" if not argument:
            model = await _pick(
                app, "Which model or profile?", [(each, each) for each in await built_in.choices(session)]
            )
            return await built_in.run(session, name, model) if model else CommandResult()
        case "/rewind" if not argument:
            said = [(f"#{m.id:<5} {one_line(m.text, 200)}", m.id) for m in reversed(session.undo.messages())]
            parts = [
                ("The files and the conversation", "both"),
                ("The conversation", "conversation"),
                ("The files", "files"),
            ]
            if (id := await _pick(app, "Go back to before which message?", said)) and (
                what := await _pick(app, "What goes back?", parts)
            ):
                return await built_in.run(session, name, f"{id} {what}")
        case "/memory" if (request := built_in.memory_request(argument))[0] == "edit" and request[1]:
            return _edit_note(app, request[1])
        case _:
            return await built_in.run(session, name, argument)
    return CommandResult()


async def _pick(app: "ChatApp", heading: str, choices: list[tuple[str, T]]) -> T | None:
    if not choices:
        raise UsageError("There is nothing to choose from yet.")
    chosen: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
    await app.push_screen(Picker(heading, choices), chosen.set_result)
    return await chosen


def _last_answer(app: "ChatApp", argument: str) -> str:
    found = [row.text for row in app.chat.rows.rows if row.kind == "reply"]
    if argument:
        found = [
            block[3].rstrip()
            for text in found[-20:]
            for block in re.finditer(r"(?ms)^( *)(`{3,})[^\n]*\n(.*?)^\1\2", text)
        ]
    if not found:
        raise UsageError(f"There is no {'code block' if argument else 'answer'} to copy yet.")
    return found[-1]


def _edit_note(app: "ChatApp", name: str) -> CommandResult:
    notes = app.session.runtime.notes
    try:
        text = edited(app, notes.all().get(notes.name(notes.locate(name)), ""))
        return CommandResult(notes.write(name, text) if text else "The note is as it was.")
    except ToolError as error:
        raise UsageError(str(error)) from error
