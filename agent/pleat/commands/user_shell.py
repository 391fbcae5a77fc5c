"""The user's own `!command`. It runs outside the sandbox, and the model is shown its output."""

from pleat.commands.command import CommandResult
from pleat.context.quoting import tagged
from pleat.errors import UsageError
from pleat.history.review import check_runs
from pleat.masking.secrets import mask_random_words
from pleat.transcript.events import Actor, User
from pleat.transcript.live import ToolProgress
from pleat.turns.agent import Agent
from pleat_tools.bash import Bash
from pleat_tools.support.text import one_line
from pleat_tools.support.values import ToolError

SECONDS = 600


async def run(agent: Agent, line: str, steers: bool) -> CommandResult:
    """Run the user's shell command, and add it to the conversation with its output.

    `steers` says that the message joins a turn that is under way.
    """
    if not line:
        raise UsageError("Put a command after the !.")
    printed = "[interrupted]"

    def show(text: str) -> None:
        nonlocal printed
        printed = f"{text.rstrip()}\n[interrupted]"
        agent.journal.emit(ToolProgress("", text))

    await agent.set_up()
    models_shell = agent.tools.shell
    # What the model has exported must not steer a command outside the sandbox.
    shell = models_shell.copy_without_exports()
    agent.journal.secrets.add_text(line)  # Unlike a message, a command is not meant to tell the model its secrets.
    actor = Actor(kind="user", title=one_line(mask_random_words(line), 200))
    first_id, output = agent.changes.next_id, None
    async with agent.tools.outside_a_step(shell, show, actor, by_user=True) as env:
        try:
            output = await Bash(command=line, outside=True, timeout=SECONDS).run(env)
            printed = output.text
        except ToolError as error:
            printed = str(error)
        finally:  # The message comes before the record of changes, so that an undo of it takes those back.
            models_shell.cwd = shell.cwd
            attached = tagged("quoted", printed, 'note="The user ran this"')
            await agent.add_message(User(text=f"!{line}", attached=attached, steers=steers))
    if output:
        since = agent.changes.build_timeline_since(first_id).events
        agent.changes.record_check(check_runs.build_run_from_output(agent.journal.masked(output), since, first_id))
    return CommandResult(printed, is_shown=True)
