"""Finding out whether a goal is met: by its command, or else by a subagent that must cite evidence."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from pleat.errors import PleatError
from pleat.extensions.discovery import NamedAgent
from pleat.runtime.agent import Agent
from pleat.transcript.events import Call, Goal, Result
from pleat.transcript.live import CheckStarted, ToolProgress
from pleat_tools.bash import Bash
from pleat_tools.support.text import one_line
from pleat_tools.support.values import ToolError

SECONDS = 3600
LONGEST_OUTPUT = 200_000
SHORTEST_EVIDENCE = 6

_JUDGE = NamedAgent(
    name="judge",
    description="",
    prompt="""\
You judge whether a goal has been met. Somebody else did the work: trust no claim, look for yourself, change nothing.
End with lines of this form, each a line that a tool has shown you, copied exactly:
EVIDENCE: the line
and then a last line, VERDICT: MET or VERDICT: NOT MET. If it is not met, say first what is missing.""",
    tools=("read_file", "grep", "glob", "bash", "job"),
    barred_tools=(),
    model="",
)


@dataclass(frozen=True)
class Check:
    passed: bool
    outcome: str
    output: str


async def run(agent: Agent, goal: Goal) -> Check:
    def show(text: str) -> None:
        agent.journal.emit(ToolProgress("", text))

    agent.journal.emit(CheckStarted(goal.command))
    return await (_by_command(agent, goal.command, show) if goal.command else _by_judge(agent, goal.text, show))


async def _by_command(agent: Agent, command: str, show: Callable[[str], None]) -> Check:
    """It runs in the sandbox, in a shell of its own: the model's directory and variables must not steer it."""
    runtime = agent.runtime
    call = Call(id="", name=Bash.tool_name, arguments="")
    with contextlib.closing(runtime.new_shell()) as shell:
        async with agent.gate.passage(call, shell, [], by_user=True) as allow:
            try:
                output = await Bash(command=command, timeout=SECONDS, outside=False).run(
                    agent.tools.env(shell, allow, show)
                )
            except ToolError as error:
                raise PleatError(f"The goal's check cannot run: {error}") from error
    return Check(output.ok, output.summary, agent.journal.mask(output.text)[-LONGEST_OUTPUT:])


async def _by_judge(agent: Agent, goal: str, show: Callable[[str], None]) -> Check:
    """A verdict of "met" counts only if its evidence is really in what the judge's tools returned."""
    output, journal = await agent.run_subagent(agent, f"The goal: {goal}", _JUDGE, show)
    report = output.report
    seen = " ".join(
        " ".join(event.output.text for event in journal.context.branch if isinstance(event, Result)).split()
    )
    cited = [" ".join(line.strip(' `*"').split()) for line in re.findall(r"(?m)^\W*EVIDENCE:(.*)", report)]
    evidence = [line for line in cited if len(line) >= SHORTEST_EVIDENCE and line in seen]
    if not output.ok or re.findall(r"VERDICT:\W*(NOT MET|MET)", report)[-1:] != ["MET"]:
        return Check(False, "judged not met", report)
    if not evidence:
        return Check(False, "judged met, but with no evidence that holds", report)
    return Check(True, f"judged met, citing “{one_line(evidence[0], 80)}”", report)
