"""Finding out whether a goal is met: by its command, or else by a subagent that must cite evidence."""

import contextlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pleat.errors import PleatError
from pleat.extensions.discovery import NamedAgent
from pleat.journal import Journal
from pleat.steps.tool_runner import ToolRunner
from pleat.transcript.events import Goal, Result
from pleat.transcript.live import CheckStarted, ToolProgress
from pleat_tools.bash import Bash
from pleat_tools.shell.jobs import Shell
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Output, ToolError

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


@dataclass
class Checker:
    journal: Journal
    tools: ToolRunner
    new_shell: Callable[[], Shell]
    run_subagent: Callable[[str, NamedAgent, Callable[[str], None]], Awaitable[tuple[Output, Journal]]]

    async def check(self, goal: Goal) -> Check:
        self.journal.emit(CheckStarted(goal.command))
        if goal.command:
            return await self._by_command(goal.command)
        return _verdict(*await self.run_subagent(f"The goal: {goal.text}", _JUDGE, self._show))

    async def _by_command(self, command: str) -> Check:
        """It runs in the sandbox, in a shell of its own: the model's directory and variables must not steer it."""
        with contextlib.closing(self.new_shell()) as shell:
            try:
                async with self.tools.for_the_user(shell, self._show) as env:
                    output = await Bash(command=command, timeout=SECONDS, outside=False).run(env)
            except ToolError as error:
                raise PleatError(f"The goal's check cannot run: {error}") from error
        return Check(output.ok, output.summary, self.journal.mask(output.text)[-LONGEST_OUTPUT:])

    def _show(self, text: str) -> None:
        self.journal.emit(ToolProgress("", text))


def _verdict(output: Output, journal: Journal) -> Check:
    """A judge's "met" counts only if its evidence is really in what its tools returned."""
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
