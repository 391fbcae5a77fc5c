"""Finding the change after which a command began to fail."""

import asyncio
from collections.abc import Awaitable, Callable

from pleat.errors import UsageError
from pleat.history.review import check_runs
from pleat.history.review.builder import ReviewBuilder
from pleat.history.storage.versions import Version
from pleat_tools.support.text import listed, one_line, plural
from pleat_tools.support.values import Output

RunInCopy = Callable[[str, dict[str, Version]], Awaitable[Output]]


async def bisect(command: str, builder: ReviewBuilder, run_in_copy: RunInCopy, show: Callable[[str], None]) -> str:
    """Find the change after which a command began to fail, and return the verdict in words.

    Each run is in a copy, which has a build's outputs as they then were too, but today's installs.
    """
    changes = await asyncio.to_thread(builder.find_changes, builder.parse_scope(""))
    files = changes.for_trials
    moments = [-1, *sorted({step.event_id for file in files.values() for step in file.steps})]
    if len(moments) < 2:
        raise UsageError("This session has changed no file.")
    runs = 0

    async def passes(n: int) -> bool:
        nonlocal runs
        runs += 1
        show(f"Bisecting: run {runs}, after {n} of {plural(len(moments) - 1, 'change')}")
        return check_runs.has_passed(await run_in_copy(command, changes.list_versions_at(moments[n])))

    good, bad = 0, len(moments) - 1
    if await passes(bad):
        return "That command passes now."
    # A test that the session wrote fails at the start too. Then a moment at which it passed is looked for.
    for good in _list_probes(bad):
        if await passes(good):
            break
    else:
        return f"That command failed before the session's first change, and at {plural(runs - 1, 'later moment')}."
    while bad - good > 1:
        middle = (good + bad) // 2
        if await passes(middle):
            good = middle
        else:
            bad = middle

    steps = {name: step for name, file in files.items() for step in file.steps if step.event_id == moments[bad]}
    cause = next(iter(steps.values())).cause
    lines = [f"It broke with change {bad} of {len(moments) - 1}: {cause.line}", f"Files: {listed(list(steps))}"]
    if cause.request:
        lines.append(f"Request: {one_line(cause.request, 300)}")
    return "\n".join([*lines, f"Found in {plural(runs, 'run')}, in a copy."])


def _list_probes(end: int) -> list[int]:
    """Return 0, and then ever longer strides back from `end`. For 10, that is [0, 9, 8, 6, 2]."""
    probes = [0]
    stride = 1
    while stride < end:
        probes.append(end - stride)
        stride *= 2
    return probes
