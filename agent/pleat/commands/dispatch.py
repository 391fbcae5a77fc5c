"""Finding and running the command that a line names. Every front end has the same ones."""

import re

from pleat.commands import compacting, general, history, working
from pleat.commands.command import Command, CommandResult, command
from pleat.errors import UsageError
from pleat.runtime.agent import Agent
from pleat.runtime.runtime import Runtime
from pleat.transcript.events import User
from pleat_tools.support.skills import Skill
from pleat_tools.support.text import one_line

_ALIASES = {"/exit": "/quit"}


@command("/help")
async def help_(agent: Agent, argument: str) -> CommandResult:
    """List the commands."""
    listed = available(agent.runtime).values()
    return CommandResult(
        "\n".join(f"{each.usage:22} {one_line(each.help, 74 - max(len(each.usage), 22))}" for each in listed)
    )


_DEFINED = [help_, *(each for module in (compacting, history, general, working) for each in vars(module).values())]
BUILT_IN = {each.name: each for each in _DEFINED if isinstance(each, Command)}


def available(runtime: Runtime) -> dict[str, Command]:
    """The built-in commands by name, and then the user's own. These take the place of /init and /review alone."""
    own = {f"/{skill.name}": _of_skill(skill) for skill in runtime.skills.values()}
    return dict(sorted(BUILT_IN.items())) | {name: each for name, each in own.items() if name not in BUILT_IN or name in ("/init", "/review")}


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
        return CommandResult(send=User(text=f"/{skill.name} {argument}".strip(), attached=skill.text, is_skill=True))

    return Command(f"/{skill.name} [TEXT]", skill.description, "between steps", use)
