"""The commands about the user's set-up: notes, MCP servers, permissions and AGENTS.md."""

from pydantic import ValidationError

from pleat.commands.command import CommandResult, command
from pleat.config.schema import Permissions
from pleat.errors import UsageError
from pleat.safety.permissions import rules
from pleat.transcript.events import Notice, User
from pleat.turns.agent import Agent
from pleat_tools.support.values import ToolError

_INIT = """\
Study this project, then write AGENTS.md at its root, or improve the one that is there. In under 60 lines, give a \
coding agent what it could not guess: how to build, test and lint, the layout, the conventions and the traps."""


@command("/memory [ACT] [NOTE]")
async def memory(agent: Agent, argument: str) -> CommandResult:
    """List notes; read, edit or delete one."""
    notes = agent.runtime.notes
    act, _, name = argument.partition(" ")
    if act in ("read", "edit", "delete"):
        name = name.strip()
    else:
        act, name = "read", argument
    try:
        if act == "delete":
            return CommandResult(notes.delete(name))
        if not name:
            rows = notes.index() or ["No notes yet."]
            return CommandResult("\n".join([*rows, f"They are files in {notes.folder}"]))
        path = notes.locate(name)
    except ToolError as error:
        raise UsageError(str(error)) from error
    if act == "edit":
        return CommandResult(f"Edit {path}", file=path, action="edit")
    if (text := notes.all().get(notes.name(path))) is None:
        raise UsageError(f"There is no note {name}.")
    return CommandResult(text)


@command("/mcp [login|reconnect NAME]")
async def mcp(agent: Agent, argument: str) -> CommandResult:
    """Show the MCP servers; sign in to one."""
    servers = agent.runtime.servers
    await servers.wait_for(servers.all)
    if argument:
        act, _, name = argument.partition(" ")
        server = next((server for server in servers.all if server.name == name.strip()), None)
        if not server or act not in ("login", "reconnect"):
            raise UsageError("Use /mcp login NAME or /mcp reconnect NAME. /mcp lists the servers.")
        if act == "login":
            await server.reconnect(lambda text: _tell_user(agent, text))
        else:
            await server.reconnect()
    return CommandResult(servers.describe())


def _tell_user(agent: Agent, text: str) -> None:
    agent.journal.record(Notice(text=text))


@command("/permissions [allow|forget RULE]")
async def permissions(agent: Agent, argument: str) -> CommandResult:
    """Show the rules; add or remove one for this project."""
    runtime, permissions = agent.runtime, agent.runtime.permissions
    act, _, rule = argument.partition(" ")
    rule = rule.strip()
    if act == "allow" and rule:
        try:
            Permissions(allow=(rule,))
        except ValidationError as error:
            raise UsageError(f"That {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from error
        rules.refuse_unmatchable((rule,), runtime.tools(), to_allow=True)
        permissions.remembered.add("here", (rule,))
    elif act == "forget" and rule in permissions.remembered.all():
        permissions.remembered.forget(rule)
    elif argument:
        raise UsageError(
            "Use /permissions allow RULE, or /permissions forget RULE for a rule that is listed as always."
        )
    settings = runtime.settings.permissions
    groups = {"deny": settings.deny, "ask": settings.ask, "allow": settings.allow}
    groups |= {f"always {where}": kept for where, kept in permissions.remembered.list_by_scope().items()}
    rows = {"mode": permissions.mode, "sandbox": runtime.sandbox.kind}
    rows |= {name: ", ".join(group) for name, group in groups.items() if group}
    return CommandResult("\n".join(f"{name:19}{text}" for name, text in rows.items()))


@command("/init", "between turns")
async def init(agent: Agent, argument: str) -> CommandResult:
    """Draft an AGENTS.md for this project."""
    return CommandResult(send=User(text=_INIT))
