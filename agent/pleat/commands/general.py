"""The commands about the model, the notes, the servers and the screen."""

from pleat.commands.command import CommandResult, Menu, command
from pleat.errors import UsageError
from pleat.models import catalogue
from pleat.runtime import prompt
from pleat.runtime.agent import Agent
from pleat.transcript.events import Notice, User
from pleat_tools.support.values import ToolError

EFFORTS = ("default", "none", "minimal", "low", "medium", "high", "xhigh", "max")


@command("/model [NAME]", "between steps")
async def model(agent: Agent, argument: str) -> CommandResult:
    """Change model or profile, or list them."""
    if not argument:
        names = await model_names(agent)
        text = "\n".join(f"{'*' if name == agent.model.llm.model else ' '} {name}" for name in names)
        choices = tuple((name, f"/model {name}") for name in names)
        return CommandResult(text, menu=Menu("Which model or profile?", choices))
    llm = agent.runtime.config.model(argument, agent.model.llm)
    await agent.use(llm)
    agent.journal.record(Notice(text=f"The model is now {llm.model}."))
    served = await catalogue.models(llm) or []
    if len(served) > 1 and llm.model not in (entry["id"] for entry in served):
        agent.journal.warn("The server does not list it. /model shows what it has.")
    return CommandResult()


async def model_names(agent: Agent) -> list[str]:
    llm = agent.model.llm
    served = sorted(str(entry["id"]) for entry in await catalogue.models(llm) or [])
    return list(dict.fromkeys([*agent.runtime.settings.profiles, llm.model, *served]))


@command("/effort [LEVEL]", "between steps")
async def effort(agent: Agent, argument: str) -> CommandResult:
    """Set reasoning effort: none, low, medium, high."""
    if argument and argument not in EFFORTS:
        raise UsageError(f"LEVEL is one of {', '.join(EFFORTS)}.")
    if argument:
        level = None if argument == "default" else argument
        await agent.use(agent.model.llm.model_copy(update={"reasoning_effort": level}))
    return CommandResult(f"Reasoning effort: {agent.model.llm.reasoning_effort or 'default'}.")


@command("/memory [ACT] [NOTE]")
async def memory(agent: Agent, argument: str) -> CommandResult:
    """List notes; read, edit or delete one."""
    notes = agent.runtime.notes
    act, _, name = argument.partition(" ")
    act, name = (act, name.strip()) if act in ("read", "edit", "delete") else ("read", argument)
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
    if act == "edit":
        return CommandResult(f"Edit {path}", file=path, action="edit")
    if (text := notes.all().get(notes.name(path))) is None:
        raise UsageError(f"There is no note {name}.")
    return CommandResult(text)


@command("/todo")
async def todo(agent: Agent, argument: str) -> CommandResult:
    """Show the todo list."""
    todo_list = agent.context.todo_list
    return CommandResult(todo_list.snapshot() if todo_list.version else "There is no todo list.")


@command("/mcp [login|reconnect NAME]")
async def mcp(agent: Agent, argument: str) -> CommandResult:
    """Show the MCP servers; sign in to one."""
    servers = agent.runtime.servers
    await servers.wait_for(servers.all)
    if argument:
        act, _, name = argument.partition(" ")
        server = next((server for server in servers.all if server.name == name.strip()), None)
        if not server or act not in ("login", "reconnect"):
            raise UsageError("Give login or reconnect, and one of the servers that /mcp lists.")
        await server.reconnect((lambda text: _tell(agent, text)) if act == "login" else None)
    return CommandResult(servers.describe())


def _tell(agent: Agent, text: str) -> None:
    agent.journal.record(Notice(text=text))


@command("/init", "between turns")
async def init(agent: Agent, argument: str) -> CommandResult:
    """Draft an AGENTS.md for this project."""
    return CommandResult(send=User(text=prompt.INIT))


@command("/theme")
async def theme(agent: Agent, argument: str) -> CommandResult:
    """Switch between light and dark."""
    return CommandResult("/theme is for the chat.", action="theme")


@command("/quit")
async def quit_(agent: Agent, argument: str) -> CommandResult:
    """Leave. The session can be resumed."""
    return CommandResult(action="quit")
