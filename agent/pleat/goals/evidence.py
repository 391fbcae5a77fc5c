"""Evidence for each hunk: it is reverted in a copy, and the check is run. That costs no tokens."""

import asyncio
import itertools
import re
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from pleat.goals.trials import Trials
from pleat.history import file_kinds
from pleat.history.review import check_runs
from pleat.history.review.builder import Located
from pleat.history.review.revert import remove_hunks
from pleat.history.storage.versions import Version
from pleat_tools.support.text import plural

ONE_BY_ONE_SECONDS = 15  # If a run for each hunk takes less than this in all, none are grouped.
SMALLEST_HALVED = 5  # hunks. A smaller group that fails is tried one by one.
CONTROL_SECONDS = 4  # for further runs of the unchanged copy, which show up a flaky check
MOST_CONTROLS = 6
_OUT_OF_TIME = "The time ran out (agent_loop.verify_minutes)."
_WORD = re.compile(r"[^\W\d]\w{2,}")


class _Inconclusive(Exception):
    """The runs prove nothing. The message says why."""


@dataclass
class Experiment:
    command: str
    trials: Trials
    deadline: float  # by `time.monotonic`
    show: Callable[[str], None]
    needed: list[Located] = field(default_factory=list)
    not_needed: list[Located] = field(default_factory=list)
    runs: int = 0
    remark: str = ""  # why some hunks are left unknown
    _check_seconds: float = 0  # that a run of the unchanged copy takes

    async def run(self, hunks: list[Located]) -> None:
        """Sort the hunks into `needed` and `not_needed`, as far as the time allows."""
        try:
            began = time.monotonic()
            await self._run_control("The check fails in an unchanged copy that has no network.")
            self._check_seconds = time.monotonic() - began
            await self._sort([each for each in hunks if self._can_revert(each)])
            await self._rule_out_flakiness()
        except _Inconclusive as reason:
            self.needed, self.not_needed, self.remark = [], [], str(reason)

    async def _sort(self, hunks: list[Located]) -> None:
        """Revert hunks in groups, and split each group that the check fails without, until each hunk is judged."""
        are_few = len(hunks) * self._check_seconds <= min(ONE_BY_ONE_SECONDS, self._spare_seconds / 2)
        waiting = deque([[each] for each in hunks] if are_few else self._group(hunks))
        reverted_together: list[Located] = []
        while waiting:
            self.show(f"Verifying: {len(self.needed) + len(self.not_needed)} of {plural(len(hunks), 'hunk')}")
            group = waiting.popleft()
            passes = await self._passes_without(group)
            if passes is None:
                self.remark = _OUT_OF_TIME
                return
            if passes and len(group) > 1 and not any(_classify_hunk(group[0])):
                reverted_together += group
            elif passes:
                self.not_needed += group
            elif len(group) == 1:
                self.needed += group
            elif len(group) < SMALLEST_HALVED:
                waiting += ([each] for each in group)
            else:
                waiting += (group[: len(group) // 2], group[len(group) // 2 :])
        await self._rule_out_cancelling_pairs(reverted_together)

    async def _rule_out_cancelling_pairs(self, hunks: list[Located]) -> None:
        """Judge hunks that the check passed without as a group, in case two of them only cancel each other out.

        A writer and its reader may. Any two numbers differ in some bit. So one run for each bit
        parts every pair, and only a failure needs a run for each hunk.
        """
        for bit in range(max(len(hunks) - 1, 0).bit_length()):
            if not await self._passes_without([hunk for number, hunk in enumerate(hunks) if number >> bit & 1]):
                break
        else:
            self.not_needed += hunks
            return
        for hunk in hunks:
            passes = await self._passes_without([hunk])
            if passes is None:
                self.remark = _OUT_OF_TIME
            elif passes:
                self.not_needed.append(hunk)
            else:
                self.needed.append(hunk)

    def _group(self, hunks: list[Located]) -> list[list[Located]]:
        """Return the groups to revert together, the source's first.

        Two hunks that need each other can hide that by going together. So a test is never grouped with the source, nor
        a hunk that brings in a name with one that uses it.
        """
        read = self.trials.snapshots.read
        old_words = {each.name: set(_WORD.findall(read(each.file.first).decode(errors="replace"))) for each in hunks}
        groups: list[list[Located]] = []
        for (_, is_prose), alike in itertools.groupby(sorted(hunks, key=_classify_hunk), _classify_hunk):
            members = list(alike)
            words = [set(_WORD.findall(" ".join(each.hunk.added))) for each in members]
            new = [words[n] - old_words[each.name] for n, each in enumerate(members)]
            new_anywhere = set().union(*new)
            uses = Counter(word for each in words for word in each & new_anywhere)
            is_tied = [not is_prose and any(uses[word] > 1 for word in each) for each in words]
            groups.append([each for each, tied in zip(members, is_tied, strict=True) if not tied])
            groups += ([each] for each, tied in zip(members, is_tied, strict=True) if tied)
        # A pass settles a whole group at once, so those go first.
        return sorted(filter(None, groups), key=lambda group: len(group) == 1)

    async def _rule_out_flakiness(self) -> None:
        """Repeat the control and the failing runs, as time allows. Raise if any comes out otherwise than before."""
        flaky = "The check is flaky: the same files gave different results."
        controls = min(max(int(CONTROL_SECONDS / max(self._check_seconds, 0.001)), 1), MOST_CONTROLS)
        for number in range(controls):
            if not number or self._spare_seconds > self._check_seconds:
                await self._run_control(flaky)
        repeats = int(ONE_BY_ONE_SECONDS / max(self._check_seconds, 0.001))
        for hunk in self.needed[:repeats]:
            if await self._passes_without([hunk]):
                raise _Inconclusive(flaky)

    async def _run_control(self, on_failure: str) -> None:
        """Run the check in an unchanged copy. If it fails, give the experiment up with the reason `on_failure`."""
        self.show("Verifying: running the check in an unchanged copy")
        passes = await self._run({}, self.deadline - time.monotonic())
        if not passes:
            raise _Inconclusive(on_failure if passes is False else _OUT_OF_TIME)

    async def _passes_without(self, group: list[Located]) -> bool | None:
        """Return whether the check passes with some hunks reverted, or None if time is up. To hang is to fail."""
        patience = self._check_seconds * 3 + 10
        if self._spare_seconds < self._check_seconds:
            return None
        has_time_to_hang = self._spare_seconds > patience
        passes = await self._run(await asyncio.to_thread(self._revert, group), min(patience, self._spare_seconds))
        return False if passes is None and has_time_to_hang else passes

    async def _run(self, versions: dict[str, Version], seconds: float) -> bool | None:
        """Return whether the check passes in a copy with these versions of files, or None if it takes too long."""
        if seconds <= 0:
            return None
        self.runs += 1
        output = await self.trials.run_in_a_copy(self.command, versions, isolated=True, seconds=seconds)
        return None if output.summary.startswith("stopped") else check_runs.ends_well(output)

    @property
    def _spare_seconds(self) -> float:
        """The seconds left for trials. Time is held back to run the check once more with nothing reverted."""
        return self.deadline - time.monotonic() - self._check_seconds * 1.5

    def _revert(self, group: list[Located]) -> dict[str, Version]:
        """Return, by name, the version that each file would have without these hunks."""
        snapshots = self.trials.snapshots
        by_file = itertools.groupby(sorted(group, key=lambda each: each.name), lambda each: each.name)
        files = {name: list(hunks) for name, hunks in by_file}
        return {name: remove_hunks(hunks, hunks[0].file.last, snapshots) for name, hunks in files.items()}

    def _can_revert(self, hunk: Located) -> bool:
        file = hunk.file
        is_kept = file.first.coverage == file.last.coverage == "kept" and not file.last.is_folder
        return is_kept and self.trials.can_put(hunk.name)


def _classify_hunk(hunk: Located) -> tuple[bool, bool]:
    """Return whether a hunk is in a test, and whether it is in a document."""
    return bool(file_kinds.TEST.search(hunk.name)), bool(file_kinds.PROSE.search(hunk.name))
