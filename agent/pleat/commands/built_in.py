"""Slash commands. They work the same in the chat and with `-p`."""

import asyncio
import inspect
import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pleat.commands import context_edits
from pleat.context import rows, tokens
from pleat.context.meter import Meter
from pleat.context.quoting import tagged
from pleat.errors import UsageError
from pleat.models import catalogue
from pleat.runtime import prompt
from pleat.safety import diff as diffs
from pleat.safety.undo import changes_in
from pleat.session import Session
from pleat.transcript import sessions
from pleat.transcript.events import Call, Notice, User
from pleat.transcript.sessions import copy
from pleat_tools.bash import Bash
from pleat_tools.support.shell import Shell
from pleat_tools.support.text import one_line
from pleat_tools.support.values import ToolError
from pleat_tools.tool import Env


@dataclass(frozen=True)
class CommandResult:
    """A command's answer."""

    text: str = ""
    language: str = "text"
    send: User | None = None  # a message to start a turn with
    draft: str = ""  # for the composer
    switch: Path | None = None  # a session to go on in


EFFORTS = ("default", "none", "minimal", "low", "medium", "high", "xhigh", "max")
Handler = Callable[[Session, str], Awaitable[CommandResult]]
When = Literal["at once", "between steps", "between turns"]  # if the agent is working


@dataclass(frozen=True)
class Command:
    usage: str
    help: str
    when: When = "at once"
    run: Handler | None = None  # None for those that need the screen


COMMANDS: dict[str, Command] = {
    "/new": Command("/new", "Start a new session.", "between turns"),
    "/resume": Command("/resume [ID]", "Go on with another session.", "between turns"),
    "/copy": Command("/copy [code]", "Copy the last answer, or its last code block."),
    "/theme": Command("/theme", "Switch between light and dark."),
    "/quit": Command("/quit", "Leave. The session can be resumed."),
}


def command(usage: str, when: When = "at once") -> Callable[[Handler], Handler]:
    def register(run: Handler) -> Handler:
        COMMANDS[usage.split()[0]] = Command(usage, inspect.getdoc(run) or "", when, run)
        return run

    return register


def split(text: str) -> tuple[str, str] | None:
    """A command's name and argument. A message that starts with a path, like /etc/hosts, is none."""
    found = re.fullmatch(r"(/[\w-]+)(?:\s+(.*))?", text.strip(), re.S)
    return (found[1], found[2] or "") if found else None


def check(name: str, argument: str) -> None:
    if argument and name in COMMANDS and COMMANDS[name].usage == name:
        raise UsageError(f"{name} takes nothing after it.")


async def run(session: Session, name: str, argument: str) -> CommandResult:
    check(name, argument)
    if (known := COMMANDS.get(name)) and known.run:
        if known.when != "at once":
            await session.agent.set_up()
        return await known.run(session, argument)
    if known:
        return CommandResult(f"{name} is for the chat.")
    if skill := session.runtime.skills.get(name[1:]):
        return CommandResult(send=User(text=f"{name} {argument}".strip(), attached=skill.text, is_skill=True))
    raise UsageError(f"There is no command {name}. /help lists them.")


async def shell(session: Session, line: str, show: Callable[[str], None], steers: bool = False) -> None:
    """Run the user's own `!command`, and share its output with the model."""

    printed = "[interrupted]"

    def note(text: str) -> None:
        nonlocal printed
        printed = f"{text.rstrip()}\n[interrupted]"
        show(session.journal.scrub(text))

    if not line:
        raise UsageError("Put a command after the !.")
    runtime, agent = session.runtime, session.agent
    await agent.set_up()
    # The variables that the model has exported must not steer what the user runs outside the sandbox.
    own_shell = Shell(runtime.workspace.root, runtime.environment, runtime.sandbox.enclose)
    own_shell.cwd, own_shell.jobs = agent.tools.shell.cwd, agent.tools.shell.jobs
    async with agent.gate.passage(Call(id="", name="bash", arguments=""), own_shell, by_user=True) as allow:
        try:
            env = Env(runtime.workspace, runtime.sandbox, own_shell, runtime.notes, runtime.skills, agent, allow, note)
            printed = (await Bash(command=line, outside=True, timeout=600).run(env)).text
        except ToolError as error:
            printed = str(error)
        finally:
            agent.tools.shell.cwd = own_shell.cwd
            attached = tagged("quoted", printed, 'note="The user ran this"')
            await session.say(User(text=f"!{line}", attached=attached, steers=steers))


def _number(text: str, usage: str) -> int:
    if not re.fullmatch(r"#?\d{1,9}", text):
        raise UsageError(f"Usage: {COMMANDS[usage].usage}")
    return int(text.lstrip("#"))


@command("/help")
async def help_(session: Session, argument: str) -> CommandResult:
    """List the commands."""
    entries = [(each.usage, each.help) for _, each in sorted(COMMANDS.items())]
    entries += [(f"/{skill.name}", one_line(skill.description, 50)) for skill in session.runtime.skills.values()]
    return CommandResult("\n".join(f"{usage:22} {text}" for usage, text in entries))


@command("/compact [FOCUS]", "between steps")
async def compact(session: Session, argument: str) -> CommandResult:
    """Summarise the context now."""
    return CommandResult(
        "" if await session.agent.compactor.compact("user", argument) else "There is nothing new to compact."
    )


@command("/uncompact", "between steps")
async def uncompact(session: Session, argument: str) -> CommandResult:
    """Take the last compaction back."""
    context_edits.uncompact(session.agent.compactor)
    return CommandResult()


@command("/context")
async def context(session: Session, argument: str) -> CommandResult:
    """See and shape what the model is sent."""
    if not session.context.setup.model:
        await session.agent.set_up()
    meter = Meter.of(session.context)
    lines = [
        f"{tokens.short(meter.tokens)} of {tokens.short(meter.window)} tokens  {session.journal.usage.line()}".strip()
    ]
    return CommandResult("\n".join([*lines, *(f"{kind:9}{size:>8,}" for kind, size in meter.kinds.items())]))


@command("/pin [TEXT | #ID]", "between steps")
async def pin(session: Session, argument: str) -> CommandResult:
    """Keep something in every request, or list pins."""
    if not argument:
        return CommandResult("\n".join(f"#{pin.id} {pin.label}" for pin in session.context.pins.values()) or "No pins.")
    if re.fullmatch(r"#\d+", argument):
        context_edits.pin_item(session.agent.compactor, _number(argument, "/pin"))
    else:
        context_edits.pin_text(session.agent.compactor, argument)
    return CommandResult()


@command("/unpin [TEXT | #ID]", "between steps")
async def unpin(session: Session, argument: str) -> CommandResult:
    """Remove a pin, or all of them."""
    context_edits.unpin(session.agent.compactor, argument)
    return CommandResult()


@command("/undo", "between turns")
async def undo(session: Session, argument: str) -> CommandResult:
    """Take back the last turn, files and all."""
    return CommandResult(draft=(await session.undo.undo()).text)


@command("/redo [#ID]", "between turns")
async def redo(session: Session, argument: str) -> CommandResult:
    """Take back an /undo or a /rewind."""
    await session.undo.redo(_number(argument, "/redo") if argument else None)
    return CommandResult()


@command("/rewind [#ID [WHAT]]", "between turns")
async def rewind(session: Session, argument: str) -> CommandResult:
    """Go back: files, conversation or both."""
    if not argument:
        return CommandResult(
            "\n".join(f"#{m.id} {one_line(m.text, 70)}" for m in session.undo.messages()) or "No messages."
        )
    number, _, what = argument.partition(" ")
    if (what := what.strip() or "both") not in ("files", "conversation", "both"):
        raise UsageError("WHAT is files, conversation or both.")
    message = await session.undo.rewind(_number(number, "/rewind"), what != "conversation", what != "files")
    return CommandResult(draft=message.text * (what != "files"))


@command("/fork [#ID]", "between turns")
async def fork(session: Session, argument: str) -> CommandResult:
    """Go on in a copy, from here or before a message."""
    message = session.undo.message(_number(argument, "/fork")) if argument else None
    events = [event for event in session.context.branch if not message or event.id < message.id]
    path, draft = copy(events, session.settings, session.path), message.text if message else ""
    return CommandResult(f"Forked as session {sessions.session_id(path)}.", draft=draft, switch=path)


@command("/diff")
async def diff(session: Session, argument: str) -> CommandResult:
    """Show what this session changed."""
    changes, runtime = changes_in(list(session.context.events.values())), session.runtime
    found = await asyncio.to_thread(diffs.since, changes, runtime.snapshots, runtime.environment) if changes else []
    text = session.journal.scrub("\n".join(each.text for each in found))
    return CommandResult(text, "diff") if text else CommandResult("This session has changed no file.")


@command("/model [NAME]", "between steps")
async def model(session: Session, argument: str) -> CommandResult:
    """Change model or profile, or list them."""
    if not argument:
        return CommandResult(
            "\n".join(f"{'*' if name == session.llm.model else ' '} {name}" for name in await choices(session))
        )
    await session.use(session.config.model(argument, session.llm))
    session.journal.record(Notice(text=f"The model is now {session.llm.model}."))
    served = await catalogue.models(session.llm) or []
    if len(served) > 1 and session.llm.model not in (entry["id"] for entry in served):
        session.warn("The server does not list it. /model shows what it has.")
    return CommandResult()


async def choices(session: Session) -> list[str]:
    served = sorted(str(entry["id"]) for entry in await catalogue.models(session.llm) or [])
    return list(dict.fromkeys([*session.settings.profiles, session.llm.model, *served]))


@command("/effort [LEVEL]", "between steps")
async def effort(session: Session, argument: str) -> CommandResult:
    """Set reasoning effort: none, low, medium, high."""
    if argument and argument not in EFFORTS:
        raise UsageError(f"LEVEL is one of {', '.join(EFFORTS)}.")
    if argument:
        await session.use(
            session.llm.model_copy(update={"reasoning_effort": None if argument == "default" else argument})
        )
    return CommandResult(f"Reasoning effort: {session.llm.reasoning_effort or 'default'}.")


@command("/memory [ACT] [NOTE]")
async def memory(session: Session, argument: str) -> CommandResult:
    """List notes; read, edit or delete one."""
    notes = session.runtime.notes
    act, name = memory_request(argument)
    try:
        if act == "delete":
            return CommandResult(notes.delete(name))
        if not name:
            return CommandResult(
                "\n".join([*(notes.index() or ["No notes yet."]), f"They are files in {notes.folder}"])
            )
        path = notes.locate(name)
    except ToolError as error:
        raise UsageError(str(error)) from error
    if (text := notes.all().get(notes.name(path))) is None:
        raise UsageError(f"There is no note {name}.")
    return CommandResult(f"Edit {path}") if act == "edit" else CommandResult(text)


def memory_request(argument: str) -> tuple[str, str]:
    act, _, name = argument.partition(" ")
    return (act, name.strip()) if act in ("read", "edit", "delete") else ("read", argument)


@command("/todo")
async def todo(session: Session, argument: str) -> CommandResult:
    """Show the todo list."""
    return CommandResult(session.context.plan.snapshot() if session.context.plan.version else "There is no todo list.")


@command("/mcp")
async def mcp(session: Session, argument: str) -> CommandResult:
    """Show the state of the MCP servers."""
    await session.runtime.servers.settle(session.runtime.servers.all)
    return CommandResult(session.journal.scrub(session.runtime.servers.describe()))


@command("/init", "between turns")
async def init(session: Session, argument: str) -> CommandResult:
    """Draft an AGENTS.md for this project."""
    return CommandResult(send=User(text=prompt.INIT))


@command("/export [FILE]")
async def export(session: Session, argument: str) -> CommandResult:
    """Save the session as Markdown."""
    path = session.runtime.workspace.root / os.path.expanduser(argument or f"pleat-{session.path.stem[11:]}.md")  # noqa: PTH111
    try:
        with path.open("x" if argument else "w", encoding="utf-8") as file:
            file.write(rows.markdown(rows.Rows(session.context).rows))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
    return CommandResult(f"Saved {path}.")
