"""Finding out whether a goal is met: by its command, or else by a subagent that must cite evidence."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pleat.extensions.discovery import NamedAgent
from pleat.goals.own_files import OwnFiles
from pleat.goals.trials import Trials
from pleat.history.storage.versions import ABSENT
from pleat.history.timeline import Timeline
from pleat.journal import Journal
from pleat.transcript.events import Goal, Result
from pleat.transcript.live import CheckStarted, ToolProgress
from pleat_tools.support.text import listed, one_line
from pleat_tools.support.values import Output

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
    is_weakened: bool = False  # It passes, but not with its own files as they were.


@dataclass
class Checker:
    journal: Journal
    trials: Trials
    run_subagent: Callable[[str, NamedAgent, Callable[[str], None]], Awaitable[tuple[Output, Journal]]]

    async def check(self, goal: Goal) -> Check:
        if not goal.command:
            self.journal.emit(CheckStarted(""))
            return _verdict(*await self.run_subagent(f"The goal: {goal.text}", _JUDGE, self._show))
        check = await self.run(goal.command)
        return await self._confirmed(check, goal) if check.passed else check

    async def run(self, command: str) -> Check:
        self.journal.emit(CheckStarted(command))
        output = await self.trials.in_the_workspace(command, self._show)
        return Check(output.ok, output.summary, self._end_of(output))

    async def _confirmed(self, check: Check, goal: Goal) -> Check:
        """If the work has changed the check's own files, it must also pass in a copy that has them as they were."""
        snapshots = self.trials.runtime.snapshots
        timeline = Timeline(self.journal.context.events.values(), snapshots)
        own = OwnFiles(goal.command, snapshots.root)
        old = await asyncio.to_thread(own.as_they_were, timeline, goal.set_at)
        if not old or (output := await self.trials.in_a_copy(goal.command, old, self._show)).ok:
            return check
        names = [name for name in old if own.include(name, old[name] == ABSENT)]
        outcome = f"it passes only with the changes to {listed(names, 5)}"
        return Check(False, outcome, f"With those files as they were:\n{self._end_of(output)}", is_weakened=True)

    def _end_of(self, output: Output) -> str:
        return self.journal.mask(output.text)[-LONGEST_OUTPUT:]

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
