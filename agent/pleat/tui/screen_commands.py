"""The commands that need a screen, and those that are better with one."""

import asyncio
import re
from typing import TYPE_CHECKING, TypeVar

from pleat import commands
from pleat import session as sessions
from pleat.commands import Said
from pleat.errors import UsageError
from pleat.tui.composer import edited
from pleat.tui.look import tell
from pleat.tui.picker import Picker
from pleat_tools.output import one_line
from pleat_tools.tool import ToolError

if TYPE_CHECKING:
    from pleat.tui.app import ChatApp

T = TypeVar("T")
KEYS = """
enter send · ctrl+j newline · esc stop · tab rows · pgup/pgdn scroll
shift+tab mode · ctrl+t context · ctrl+g editor · ↑ history · ctrl+d leave
@file attaches a file · !command runs it and shares the output"""


async def run(app: "ChatApp", name: str, argument: str) -> Said:
    session = app.session
    commands.check(name, argument)
    match name:
        case "/help":
            return Said(f"{(await commands.run(session, name, argument)).text}\n{KEYS}")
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
            return Said(switch=sessions.resumable(sessions.locate(argument, session.settings), session.settings))
        case "/resume":
            listed = [(each.line(), each.path) for each in sessions.listed(session.settings)]
            return Said(switch=await _pick(app, "Resume which session?", listed))
        case "/model" if not argument:
            model = await _pick(
                app, "Which model or profile?", [(each, each) for each in await commands.choices(session)]
            )
            return await commands.run(session, name, model) if model else Said()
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
                return await commands.run(session, name, f"{id} {what}")
        case "/memory" if (request := commands.memory_request(argument))[0] == "edit" and request[1]:
            return _edit_note(app, request[1])
        case _:
            return await commands.run(session, name, argument)
    return Said()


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


def _edit_note(app: "ChatApp", name: str) -> Said:
    notes = app.session.bench.notes
    try:
        text = edited(app, notes.all().get(notes.name(notes.locate(name)), ""))
        return Said(notes.write(name, text) if text else "The note is as it was.")
    except ToolError as error:
        raise UsageError(str(error)) from error
