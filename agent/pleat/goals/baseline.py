"""Finding out whether a check that fails would also fail without the session's changes."""

import asyncio
import difflib
import re

from pleat.goals.trials import CANNOT_START, Trials
from pleat.history.review import check_runs
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import Version
from pleat.transcript.events import CheckRun
from pleat_tools.support.values import Output

LONGEST_DIFFERENCE = 40  # lines
# Two runs of one check differ in these, though the same tests fail in the same way.
_NOISE = re.compile(
    r"\d+(\.\d+)? ?(ms|s|sec|seconds)\b|\d+:\d\d:\d\d|0x[0-9a-f]+|pytest-\d+|tmp\w+|\d+ (passed|passing)|\[ *\d+%\]"
    r"|(\.\w+|file|localhost)(:\d+)+|(?<=line )\d+"
)
# These lines change when a passing test is added.
_TALLY = re.compile(
    r"\d (tests?|total|examples?|runs|items?)\b|\b(tests|pass|suites) +\d+$|\d%|^\s*ok\b|^\s*1\.\.\d+$|^[.FEsx]+$"
)
_OF_A_VALUE = re.compile(r"(?i)\b(actual|expected|received|got)\b")
_MARGIN = re.compile(r"^[\s>]*(\d+ \|)?\s*")  # before a line of code in a traceback
_OF_A_FAILURE = re.compile(r"(?i)fail|error|panic|not ok|^E ")


async def compare_with_start(
    failure: CheckRun, has_changed_since: bool, start: dict[str, Version], trials: Trials, seconds: float, saw: int
) -> CheckRun | None:
    """Run a failed check again as the files are now, and as they were at the `start`. None if that proves nothing."""
    command = failure.command_line

    async def run_with(versions: dict[str, Version]) -> Output:
        """Return a run's output with its secrets masked. Once it is cut, they might not be recognised."""
        output = await trials.run_in_a_copy(command, versions, isolated=True, seconds=seconds / 2, as_the_agent=True)
        return output.model_copy(update={"text": trials.secrets.mask_as_known(output.text)})

    now = await run_with({})
    run = check_runs.build_run(command, check_runs.has_passed(now), now.text, (), saw, is_a_check=True)
    if not run or _has_not_run(now):
        return None
    run = run.model_copy(update={"checks": failure.checks})
    if run.passed:  # With no change since, the earlier failure is the check's true result in its own surroundings.
        return run if has_changed_since else None
    then = await run_with(start)
    if _has_not_run(then):
        return None
    if check_runs.has_passed(then):
        return run.model_copy(update={"at_start": "passes"})
    # What fails for want of a network fails alike on both trees, and may hide the failure that was seen.
    is_the_failure_seen = has_changed_since or _list_failure_lines(failure.output) <= _list_failure_lines(now.text)
    lines = _list_failure_lines(now.text)
    is_same = is_the_failure_seen and lines == _list_failure_lines(then.text) and now.summary[:8] == then.summary[:8]
    if not lines:
        is_same = _NOISE.sub("", now.text) == _NOISE.sub("", then.text)
    elif is_same and (gone := _list_details(then.text) - _list_details(now.text)):
        # The same test may fail with another value. But a traceback also quotes code that has since been edited,
        # and a second run shows which lines change all by themselves.
        code = await asyncio.to_thread(_list_code, start, trials.snapshots)
        again = await run_with(start)
        is_same = not _has_not_run(again) and (gone - code).isdisjoint(_list_details(again.text))
    return run.model_copy(update={"at_start": "same" if is_same else "differs", "difference": _compare(then, now)})


def _has_not_run(output: Output) -> bool:
    return output.summary.startswith(("stopped", *CANNOT_START))


def ends_alike(one: str, other: str) -> bool:
    """Return whether two runs' last lines are the same."""
    first, second = (_NOISE.sub("", text).rstrip().split("\n")[-3:] for text in (one, other))
    return first == second


def _list_failure_lines(printed: str) -> set[str]:
    """Return the lines of a check's output that speak of a failure, without times, addresses and line numbers."""
    lines = printed.split("\n")[1:] if len(printed) == check_runs.LONGEST_OUTPUT else printed.split("\n")
    return {_NOISE.sub("", line).strip(" =") for line in lines if _OF_A_FAILURE.search(line) and line[:1] != "["}


def _list_details(printed: str) -> set[str]:
    """Return the lines of a check's output, without its counts, times, addresses and line numbers."""
    lines = (line for line in printed.split("\n") if _OF_A_VALUE.search(line) or not _TALLY.search(line))
    return {_NOISE.sub("", _MARGIN.sub("", line)).strip(" =") for line in lines}


def _list_code(versions: dict[str, Version], snapshots: Snapshots) -> set[str]:
    """Return the lines of some versions of files, as `_list_details` would. It blocks."""
    kept = (each for each in versions.values() if each.is_file and each.coverage == "kept" and each.size < 1 << 20)
    return {line for each in kept for line in _list_details(snapshots.read(each).decode(errors="replace"))}


def _compare(then: Output, now: Output) -> str:
    """Return the last lines of a diff between two runs' outputs. Times and addresses do not count as changes."""
    old, new = (each.text[-20_000:].split("\n") for each in (then, now))
    plain_old, plain_new = ([_NOISE.sub("", line) for line in lines] for lines in (old, new))
    rows = []
    for tag, old_from, old_to, new_from, new_to in difflib.SequenceMatcher(None, plain_old, plain_new).get_opcodes():
        if tag != "equal":
            rows += [f"-{line}" for line in old[old_from:old_to]] + [f"+{line}" for line in new[new_from:new_to]]
    return "\n".join(rows[-LONGEST_DIFFERENCE:])
