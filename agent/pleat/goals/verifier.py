"""The experiments that follow a turn: evidence for each hunk, and whether a failing check failed before."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable

from pleat.context.journal import Journal
from pleat.errors import PleatError, UsageError
from pleat.goals.baseline import compare_with_start
from pleat.goals.evidence import Experiment
from pleat.goals.trials import Trials
from pleat.history.review import check_runs
from pleat.history.review.builder import Changes, ReviewBuilder
from pleat.transcript.events import CheckRun, Evidence

MOST_FAILURES = 3  # that are compared with the starting tree
_NO_SANDBOX = "Evidence needs a sandbox that can block the network, and there is none."


class Verifier:
    def __init__(self, journal: Journal, trials: Trials, new_builder: Callable[[], Awaitable[ReviewBuilder]]) -> None:
        self._journal = journal
        self._trials = trials
        self._new_builder = new_builder
        self._task: asyncio.Task[None] | None = None
        self._compared: set[int] = set()  # the ids of failed runs

    def start(self, command: str, seconds_left: float) -> None:
        """Begin the experiments in the background. With no `command`, only failing checks are looked into."""
        self.cancel()
        if self._minutes and (command or self._list_failures()):
            self._task = asyncio.create_task(self._run_quietly(command, seconds_left))

    def cancel(self) -> None:
        """Stop the experiments. The copies show the workspace as it is, so they are worthless once the work goes on."""
        if self._task:
            self._task.cancel()

    async def wait(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    async def verify(self, command: str, show: Callable[[str], None], seconds_left: float = math.inf) -> Evidence:
        """Gather and record the evidence that a command gives for each hunk of the session."""
        if not self._minutes:
            raise UsageError("agent_loop.verify_minutes is 0, so nothing is verified.")
        deadline = time.monotonic() + min(self._minutes * 60, seconds_left)
        changes, saw = await self._find_changes()
        if not changes.hunks:
            raise UsageError("This session has changed no file that git would track.")
        experiment = Experiment(command, self._trials, deadline, show)
        if self._trials.can_isolate:
            await experiment.run(changes.hunks)
        else:
            experiment.remark = _NO_SANDBOX
        evidence = Evidence(
            command=command, saw=saw, hunks=len(changes.hunks), runs=experiment.runs, remark=experiment.remark
        )
        if not await self._is_as_before(changes):
            return self._journal.record(evidence.model_copy(update={"remark": "Files changed while it ran."}))
        found = {"needed": experiment.needed, "not_needed": experiment.not_needed}
        keys = {kind: tuple(each.hunk.key for each in hunks) for kind, hunks in found.items()}
        return self._journal.record(evidence.model_copy(update=keys))

    async def compare_failures(self, seconds_left: float = math.inf) -> None:
        """Run each failure that stands again, on the files as they are now and as they were at the start."""
        deadline = time.monotonic() + min(self._minutes * 60, seconds_left)
        if not self._trials.can_isolate or not (failures := self._list_failures()):
            return
        changes, saw = await self._find_changes()
        if not changes.hunks:
            return
        start = changes.list_versions_at(-1)
        for failure in failures[:MOST_FAILURES]:
            if (seconds := deadline - time.monotonic()) <= 0:
                return
            is_old = not failure.has_seen(changes.last_change_id)
            run = await compare_with_start(failure, is_old, start, self._trials, seconds, saw)
            self._compared.add(failure.id)
            if run and await self._is_as_before(changes):
                self._journal.record(run)

    async def _run_quietly(self, command: str, seconds_left: float) -> None:
        began = time.monotonic()
        seconds = min(self._minutes * 60, seconds_left)
        try:
            with contextlib.suppress(UsageError):
                if command:
                    await self.verify(command, lambda text: None, seconds)
            await self.compare_failures(seconds - (time.monotonic() - began))
        except PleatError as error:
            self._journal.warn(f"The work could not be verified. {error}")

    @property
    def _minutes(self) -> float:
        return self._trials.settings.verify_minutes

    def _list_failures(self) -> list[CheckRun]:
        """Return the failing checks that have yet to be compared with the starting tree."""
        runs = [event for event in self._journal.context.events.values() if isinstance(event, CheckRun)]
        return [run for run in check_runs.list_failures(runs) if not run.at_start and run.id not in self._compared]

    async def _find_changes(self) -> tuple[Changes, int]:
        """Return the session's changes, and the id of an event that is later than all of them."""
        builder = await self._new_builder()
        changes = await asyncio.to_thread(builder.find_changes, builder.parse_scope(""))
        return changes, builder.timeline.events[-1].id + 1

    async def _is_as_before(self, changes: Changes) -> bool:
        now, _ = await self._find_changes()
        return [each.hunk.key for each in now.hunks] == [each.hunk.key for each in changes.hunks]
