"""Finding the change after which a command began to fail."""

import asyncio
import math
from collections.abc import Callable

from pleat.errors import UsageError
from pleat.review import builder, check_runs
from pleat.review.scopes import Scope
from pleat.review.trials import Trials
from pleat.transcript.events import Event
from pleat_tools.support.text import listed, one_line, plural


async def find(command: str, events: list[Event], trials: Trials, show: Callable[[str], None]) -> str:
    """Returns the verdict in words. Each trial is in a copy."""
    files = await asyncio.to_thread(builder.histories, Scope("", events), trials.runtime)
    moments = [-math.inf, *sorted({step.at for file in files.values() for step in file.steps})]
    if len(moments) < 2:
        raise UsageError("This session has changed no file.")
    runs = 0

    async def passes(n: int) -> bool:
        nonlocal runs
        runs += 1
        show(f"Bisecting: run {runs}, after {n} of {plural(len(moments) - 1, 'change')}")
        versions = {name: then for name, file in files.items() if (then := file.at(moments[n])) != file.last}
        return check_runs.has_passed(command, await trials.in_a_copy(command, versions, lambda printed: None))

    good, bad = 0, len(moments) - 1
    if await passes(bad):
        return "That command passes now."
    # A test that the session wrote fails at the start too. Then a moment at which it passed is looked for.
    for good in _spread(bad):
        if await passes(good):
            break
    else:
        return f"That command failed before the session's first change, and at {plural(runs - 1, 'later moment')}."
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if await passes(middle) else (good, middle)

    steps = {name: step for name, file in files.items() for step in file.steps if step.at == moments[bad]}
    cause = next(iter(steps.values())).cause
    lines = [f"It broke with change {bad} of {len(moments) - 1}: {cause.line}", f"Files: {listed(list(steps))}"]
    lines += [f"Request: {one_line(cause.request, 300)}"] * bool(cause.request)
    return "\n".join([*lines, f"Found in {plural(runs, 'run')}, in a copy."])


def _spread(end: int) -> list[int]:
    """The start, and then ever longer strides back from the end."""
    return [0, *(end - (1 << power) for power in range(end.bit_length()) if end > 1 << power)]
