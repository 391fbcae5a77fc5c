"""The user's own `!command`. It runs outside the sandbox, and the model is shown its output."""

from pleat.commands.command import CommandResult
from pleat.context.quoting import tagged
from pleat.errors import UsageError
from pleat.runtime.agent import Agent
from pleat.transcript.events import Call, User
from pleat.transcript.live import ToolProgress
from pleat_tools.bash import Bash
from pleat_tools.support.values import ToolError

SECONDS = 600


async def run(agent: Agent, line: str, steers: bool) -> CommandResult:
    if not line:
        raise UsageError("Put a command after the !.")
    printed = "[interrupted]"

    def show(text: str) -> None:
        nonlocal printed
        printed = f"{text.rstrip()}\n[interrupted]"
        agent.journal.emit(ToolProgress("", text))

    await agent.set_up()
    runtime, models_shell = agent.runtime, agent.tools.shell
    # The variables that the model has exported must not steer what the user runs outside the sandbox.
    shell = runtime.new_shell()
    shell.cwd, shell.jobs = models_shell.cwd, models_shell.jobs
    shell.on_job_end = models_shell.on_job_end
    async with agent.gate.passage(Call(id="", name=Bash.tool_name, arguments=""), shell, [], by_user=True) as allow:
        try:
            output = await Bash(command=line, outside=True, timeout=SECONDS).run(agent.tools.env(shell, allow, show))
            printed = output.text
        except ToolError as error:
            printed = str(error)
        finally:
            models_shell.cwd = shell.cwd
            attached = tagged("quoted", printed, 'note="The user ran this"')
            await agent.add_message(User(text=f"!{line}", attached=attached, steers=steers))
    return CommandResult(printed, action="shown")
