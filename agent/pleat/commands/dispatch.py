"""Finding and running the command that a line names. Every front end has the same ones."""

import re

from pleat.commands import context, model, progress, review, screen, sessions, set_up, undo
from pleat.commands.command import Command, CommandResult, command
from pleat.context.quoting import escaped
from pleat.errors import UsageError
from pleat.extensions import arguments
from pleat.extensions.discovery import PromptCommand
from pleat.extensions.mcp.servers import McpPrompt
from pleat.transcript.events import User
from pleat.turns import attachments
from pleat.turns.agent import Agent
from pleat.turns.runtime import Runtime
from pleat_tools.support.skills import Skill
from pleat_tools.support.text import one_line

_ALIASES = {"/exit": "/quit"}
USAGE_WIDTH = 22
HELP_WIDTH = 52


@command("/help")
async def help_(agent: Agent, argument: str) -> CommandResult:
    """List the commands."""
    return CommandResult("\n".join(map(_help_entry, available(agent.runtime).values())))


def _help_entry(listed: Command) -> str:
    """It fits a narrow screen. A long usage gets a line of its own."""
    usage = listed.usage if len(listed.usage) <= USAGE_WIDTH else f"{listed.usage}\n{'':{USAGE_WIDTH}}"
    return f"{usage:{USAGE_WIDTH}} {one_line(listed.help, HELP_WIDTH)}"


_MODULES = (context, model, progress, review, screen, sessions, set_up, undo)
_DEFINED = [help_, *(each for module in _MODULES for each in vars(module).values())]
BUILT_IN = {each.name: each for each in _DEFINED if isinstance(each, Command)}


def available(runtime: Runtime) -> dict[str, Command]:
    """The built-in commands by name, and then the user's own. These take the place of /init and /review alone."""
    extensions = runtime.extensions
    found = [
        *map(_of_prompt, extensions.commands.values()),
        *(_of_skill(skill) for skill in extensions.skills.values() if skill.for_user),
        *map(_of_mcp_prompt, runtime.servers.prompts),
    ]
    own = {each.name: each for each in found}
    return dict(sorted(BUILT_IN.items())) | {
        name: each for name, each in own.items() if name not in BUILT_IN or name in ("/init", "/review")
    }


def split(line: str) -> tuple[str, str] | None:
    """A command's name and its argument. A message that starts with a path, such as /etc/hosts, is no command."""
    found = re.fullmatch(r"(/[\w:-]+)(?:\s+(.*))?", line.strip(), re.S)
    return (_ALIASES.get(found[1], found[1]), found[2] or "") if found else None


async def run(agent: Agent, name: str, argument: str) -> CommandResult:
    if not (found := available(agent.runtime).get(name)):
        raise UsageError(f"There is no command {name}. /help lists them.")
    if argument and found.usage == name:
        raise UsageError(f"{name} takes nothing after it.")
    if found.when != "at once":
        await agent.set_up()
    return await found.run(agent, argument)


def _of_skill(skill: Skill) -> Command:
    async def use(agent: Agent, argument: str) -> CommandResult:
        text = arguments.filled(skill.text, argument, skill.argument_names, is_skill=True)
        return CommandResult(send=User(text=f"/{skill.name} {argument}".strip(), attached=text, is_skill=True))

    return Command(f"/{skill.name} [TEXT]", skill.description, "between steps", use)


def _of_prompt(prompt: PromptCommand) -> Command:
    async def send(agent: Agent, argument: str) -> CommandResult:
        text = arguments.filled(prompt.body, argument, prompt.argument_names)
        return CommandResult(
            send=attachments.with_mentioned_files(text, agent.runtime.workspace, agent.journal.warn, from_a_file=True)
        )

    return Command(f"/{prompt.name} {prompt.hint or '[TEXT]'}", prompt.description, "between steps", send)


def _of_mcp_prompt(prompt: McpPrompt) -> Command:
    async def send(agent: Agent, argument: str) -> CommandResult:
        text = await prompt.text(argument)
        return CommandResult(
            send=User(text=f"/{prompt.name} {argument}".strip(), attached=escaped(text), is_skill=True)
        )

    return Command(f"/{prompt.name} {prompt.usage}".strip(), prompt.description, "between steps", send)
