"""Slash commands. They work the same in the chat and with `-p`."""

import asyncio
import inspect
import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pleat import rows, shaping, tokens, transcript
from pleat.agent import prompt
from pleat.compaction.quoting import tagged
from pleat.errors import UsageError
from pleat.events import Call, Notice, User
from pleat.meter import Meter
from pleat.models import catalogue
from pleat.safety import diff as diffs
from pleat.safety.undo import changes_in
from pleat.session import Session, copy
from pleat_tools.bash import Bash
from pleat_tools.output import one_line
from pleat_tools.shell import Shell
from pleat_tools.tool import Env, ToolError


@dataclass(frozen=True)
class Said:
    """A command's answer."""

    text: str = ""
    language: str = "text"
    send: User | None = None  # a message to start a turn with
    draft: str = ""  # for the composer
    switch: Path | None = None  # a session to go on in


EFFORTS = ("default", "none", "minimal", "low", "medium", "high", "xhigh", "max")
Handler = Callable[[Session, str], Awaitable[Said]]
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


async def run(session: Session, name: str, argument: str) -> Said:
    check(name, argument)
    if (known := COMMANDS.get(name)) and known.run:
        if known.when != "at once":
            await session.agent.set_up()
        return await known.run(session, argument)
    if known:
        return Said(f"{name} is for the chat.")
    if skill := session.bench.skills.get(name[1:]):
        return Said(send=User(text=f"{name} {argument}".strip(), attached=skill.text, is_skill=True))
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
    bench, agent = session.bench, session.agent
    await agent.set_up()
    # The variables that the model has exported must not steer what the user runs outside the sandbox.
    own_shell = Shell(bench.sandbox, bench.environment)
    own_shell.cwd, own_shell.jobs = agent.toolbox.shell.cwd, agent.toolbox.shell.jobs
    async with agent.gate.passage(Call(id="", name="bash", arguments=""), own_shell, by_user=True) as allow:
        try:
            env = Env(bench.workspace, own_shell, bench.notes, bench.skills, agent, allow, note)
            printed = (await Bash(command=line, outside=True, timeout=600).run(env)).text
        except ToolError as error:
            printed = str(error)
        finally:
            agent.toolbox.shell.cwd = own_shell.cwd
            attached = tagged("quoted", printed, 'note="The user ran this"')
            await session.say(User(text=f"!{line}", attached=attached, steers=steers))


def _number(text: str, usage: str) -> int:
    if not re.fullmatch(r"#?\d{1,9}", text):
        raise UsageError(f"Usage: {COMMANDS[usage].usage}")
    return int(text.lstrip("#"))


@command("/help")
async def help_(session: Session, argument: str) -> Said:
    """List the commands."""
    entries = [(each.usage, each.help) for _, each in sorted(COMMANDS.items())]
    entries += [(f"/{skill.name}", one_line(skill.description, 50)) for skill in session.bench.skills.values()]
    return Said("\n".join(f"{usage:22} {text}" for usage, text in entries))


@command("/compact [FOCUS]", "between steps")
async def compact(session: Session, argument: str) -> Said:
    """Summarise the context now."""
    return Said("" if await session.agent.compactor.compact("user", argument) else "There is nothing new to compact.")


@command("/uncompact", "between steps")
async def uncompact(session: Session, argument: str) -> Said:
    """Take the last compaction back."""
    shaping.uncompact(session.agent.compactor)
    return Said()


@command("/context")
async def context(session: Session, argument: str) -> Said:
    """See and shape what the model is sent."""
    if not session.context.setup.model:
        await session.agent.set_up()
    meter = Meter.of(session.context)
    lines = [
        f"{tokens.short(meter.tokens)} of {tokens.short(meter.window)} tokens  {session.journal.ledger.line()}".strip()
    ]
    return Said("\n".join([*lines, *(f"{kind:9}{size:>8,}" for kind, size in meter.kinds.items())]))


@command("/pin [TEXT | #ID]", "between steps")
async def pin(session: Session, argument: str) -> Said:
    """Keep something in every request, or list pins."""
    if not argument:
        return Said("\n".join(f"#{pin.id} {pin.label}" for pin in session.context.pins.values()) or "No pins.")
    if re.fullmatch(r"#\d+", argument):
        shaping.pin_item(session.agent.compactor, _number(argument, "/pin"))
    else:
        shaping.pin_text(session.agent.compactor, argument)
    return Said()


@command("/unpin [TEXT | #ID]", "between steps")
async def unpin(session: Session, argument: str) -> Said:
    """Remove a pin, or all of them."""
    shaping.unpin(session.agent.compactor, argument)
    return Said()


@command("/undo", "between turns")
async def undo(session: Session, argument: str) -> Said:
    """Take back the last turn, files and all."""
    return Said(draft=(await session.undo.undo()).text)


@command("/redo [#ID]", "between turns")
async def redo(session: Session, argument: str) -> Said:
    """Take back an /undo or a /rewind."""
    await session.undo.redo(_number(argument, "/redo") if argument else None)
    return Said()


@command("/rewind [#ID [WHAT]]", "between turns")
async def rewind(session: Session, argument: str) -> Said:
    """Go back: files, conversation or both."""
    if not argument:
        return Said("\n".join(f"#{m.id} {one_line(m.text, 70)}" for m in session.undo.messages()) or "No messages.")
    number, _, what = argument.partition(" ")
    if (what := what.strip() or "both") not in ("files", "conversation", "both"):
        raise UsageError("WHAT is files, conversation or both.")
    message = await session.undo.rewind(_number(number, "/rewind"), what != "conversation", what != "files")
    return Said(draft=message.text * (what != "files"))


@command("/fork [#ID]", "between turns")
async def fork(session: Session, argument: str) -> Said:
    """Go on in a copy, from here or before a message."""
    message = session.undo.message(_number(argument, "/fork")) if argument else None
    events = [event for event in session.context.branch if not message or event.id < message.id]
    path, draft = copy(events, session.settings, session.path), message.text if message else ""
    return Said(f"Forked as session {transcript.session_id(path)}.", draft=draft, switch=path)


@command("/diff")
async def diff(session: Session, argument: str) -> Said:
    """Show what this session changed."""
    changes, bench = changes_in(list(session.context.events.values())), session.bench
    found = await asyncio.to_thread(diffs.since, changes, bench.snapshots, bench.environment) if changes else []
    text = session.journal.scrub("\n".join(each.text for each in found))
    return Said(text, "diff") if text else Said("This session has changed no file.")


@command("/model [NAME]", "between steps")
async def model(session: Session, argument: str) -> Said:
    """Change model or profile, or list them."""
    if not argument:
        return Said("\n".join(f"{'*' if name == session.llm.model else ' '} {name}" for name in await choices(session)))
    await session.use(session.config.model(argument, session.llm))
    session.journal.record(Notice(text=f"The model is now {session.llm.model}."))
    served = await catalogue.models(session.llm) or []
    if len(served) > 1 and session.llm.model not in (entry["id"] for entry in served):
        session.warn("The server does not list it. /model shows what it has.")
    return Said()


async def choices(session: Session) -> list[str]:
    served = sorted(str(entry["id"]) for entry in await catalogue.models(session.llm) or [])
    return list(dict.fromkeys([*session.settings.profiles, session.llm.model, *served]))


@command("/effort [LEVEL]", "between steps")
async def effort(session: Session, argument: str) -> Said:
    """Set reasoning effort: none, low, medium, high."""
    if argument and argument not in EFFORTS:
        raise UsageError(f"LEVEL is one of {', '.join(EFFORTS)}.")
    if argument:
        await session.use(
            session.llm.model_copy(update={"reasoning_effort": None if argument == "default" else argument})
        )
    return Said(f"Reasoning effort: {session.llm.reasoning_effort or 'default'}.")


@command("/memory [ACT] [NOTE]")
async def memory(session: Session, argument: str) -> Said:
    """List notes; read, edit or delete one."""
    notes = session.bench.notes
    act, name = memory_request(argument)
    try:
        if act == "delete":
            return Said(notes.delete(name))
        if not name:
            return Said("\n".join([*(notes.index() or ["No notes yet."]), f"They are files in {notes.folder}"]))
        path = notes.locate(name)
    except ToolError as error:
        raise UsageError(str(error)) from error
    if (text := notes.all().get(notes.name(path))) is None:
        raise UsageError(f"There is no note {name}.")
    return Said(f"Edit {path}") if act == "edit" else Said(text)


def memory_request(argument: str) -> tuple[str, str]:
    act, _, name = argument.partition(" ")
    return (act, name.strip()) if act in ("read", "edit", "delete") else ("read", argument)


@command("/todo")
async def todo(session: Session, argument: str) -> Said:
    """Show the todo list."""
    return Said(session.context.plan.snapshot() if session.context.plan.version else "There is no todo list.")


@command("/mcp")
async def mcp(session: Session, argument: str) -> Said:
    """Show the state of the MCP servers."""
    await session.bench.servers.settle(session.bench.servers.all)
    return Said(session.journal.scrub(session.bench.servers.describe()))


@command("/init", "between turns")
async def init(session: Session, argument: str) -> Said:
    """Draft an AGENTS.md for this project."""
    return Said(send=User(text=prompt.INIT))


@command("/export [FILE]")
async def export(session: Session, argument: str) -> Said:
    """Save the session as Markdown."""
    path = session.bench.workspace.root / os.path.expanduser(argument or f"pleat-{session.path.stem[11:]}.md")  # noqa: PTH111
    try:
        with path.open("x" if argument else "w", encoding="utf-8") as file:
            file.write(rows.markdown(rows.Rows(session.context).rows))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
    return Said(f"Saved {path}.")
