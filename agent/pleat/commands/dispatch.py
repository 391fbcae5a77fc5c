"""Finding and running the command that a line names. Every front end has the same ones."""

import inspect
import re

from pleat.commands import context, landing, model, progress, review, screen, sessions, set_up, undo
from pleat.commands.command import Command, CommandResult, command
from pleat.context.quoting import escaped
from pleat.errors import PleatError, UsageError
from pleat.extensions import arguments
from pleat.extensions.discovery import PromptCommand
from pleat.extensions.mcp.servers import McpPrompt
from pleat.extensions.plugins import PluginCommand, describe_error
from pleat.transcript.events import User
from pleat.turns import attachments
from pleat.turns.agent import Agent
from pleat.turns.runtime import Runtime
from pleat_tools.support.skills import Skill
from pleat_tools.support.text import one_line

_ALIASES = {"/exit": "/quit", "/clear": "/new"}
USAGE_WIDTH = 22
HELP_WIDTH = 52


@command("/help")
async def help_(agent: Agent, argument: str) -> CommandResult:
    """List the commands."""
    return CommandResult("\n".join(map(_format_help_entry, list_available(agent.runtime).values())))


def _format_help_entry(listed: Command) -> str:
    """Return a command's entry in /help. To fit a narrow screen, a long usage gets a line of its own."""
    usage = listed.usage
    if len(usage) > USAGE_WIDTH:
        usage += "\n" + " " * USAGE_WIDTH
    return f"{usage:{USAGE_WIDTH}} {one_line(listed.help, HELP_WIDTH)}"


_MODULES = (context, landing, model, progress, review, screen, sessions, set_up, undo)


def _collect_built_in() -> dict[str, Command]:
    """Return /help and every command that the command modules define, by name."""
    commands = {help_.name: help_}
    for module in _MODULES:
        for value in vars(module).values():
            if isinstance(value, Command):
                commands[value.name] = value
    return commands


BUILT_IN = _collect_built_in()


def list_available(runtime: Runtime) -> dict[str, Command]:
    """Return the commands by name: the built-in ones, and then the user's own.

    Of the built-in ones, the user's may replace only /init and /review.
    """
    extensions = runtime.extensions
    found = [
        *map(_build_prompt_command, extensions.commands.values()),
        *(_build_skill_command(skill) for skill in extensions.skills.values() if skill.for_user),
        *map(_build_mcp_prompt_command, runtime.servers.prompts),
        *map(_build_plugin_command, runtime.plugins.commands),
    ]
    commands = dict(sorted(BUILT_IN.items()))
    for each in found:
        if each.name not in BUILT_IN or each.name in ("/init", "/review"):
            commands[each.name] = each
    return commands


def split(line: str) -> tuple[str, str] | None:
    """Return a line's command name and argument, or None if it is no command, as when it starts with /etc/hosts."""
    found = re.fullmatch(r"(/[\w:-]+)(?:\s+(.*))?", line.strip(), re.S)
    if not found:
        return None
    name, argument = found.groups(default="")
    return _ALIASES.get(name, name), argument


async def run(agent: Agent, name: str, argument: str) -> CommandResult:
    """Run the command with this name, such as "/pin". Raise UsageError if there is none."""
    if not (found := list_available(agent.runtime).get(name)):
        raise UsageError(f"There is no command {name}. /help lists them.")
    if argument and found.usage == name:
        raise UsageError(f"{name} takes nothing after it.")
    if found.when != "at once":
        await agent.set_up()
    return await found.run(agent, argument)


def _build_plugin_command(given: PluginCommand) -> Command:
    async def call(agent: Agent, argument: str) -> CommandResult:
        try:
            result = given.function(agent.runtime.plugins.session, argument)
            if inspect.isawaitable(result):
                result = await result
        except PleatError:
            raise
        except (Exception, SystemExit) as error:
            raise PleatError(f"The plugin's command /{given.name} has failed. {describe_error(error)}") from error
        return CommandResult("" if result is None else str(result))

    return Command(f"/{given.name} [TEXT]", given.help, "at once", call)  # So it can itself wait for a turn.


def _build_skill_command(skill: Skill) -> Command:
    async def use(agent: Agent, argument: str) -> CommandResult:
        text = arguments.fill_in(skill.text, argument, skill.argument_names, is_skill=True)
        return CommandResult(send=User(text=f"/{skill.name} {argument}".strip(), attached=text, is_skill=True))

    return Command(f"/{skill.name} [TEXT]", skill.description, "between steps", use)


def _build_prompt_command(prompt: PromptCommand) -> Command:
    async def send(agent: Agent, argument: str) -> CommandResult:
        text = arguments.fill_in(prompt.body, argument, prompt.argument_names)
        return CommandResult(
            send=attachments.attach_mentioned_files(text, agent.runtime.workspace, agent.journal.warn, from_a_file=True)
        )

    return Command(f"/{prompt.name} {prompt.hint or '[TEXT]'}", prompt.description, "between steps", send)


def _build_mcp_prompt_command(prompt: McpPrompt) -> Command:
    async def send(agent: Agent, argument: str) -> CommandResult:
        text = await prompt.text(argument)
        return CommandResult(
            send=User(text=f"/{prompt.name} {argument}".strip(), attached=escaped(text), is_skill=True)
        )

    return Command(f"/{prompt.name} {prompt.usage}".strip(), prompt.description, "between steps", send)
