"""Layer 1: fold old tool results into placeholders, and keep the code that is being worked on."""

import itertools

from pleat.compaction import placeholders, selection, working_set
from pleat.compaction.compactor import Compactor
from pleat.context.context import Context, Item
from pleat.transcript.events import Fold, Result, WorkingSet

NO_FILES = WorkingSet(text="", tokens=0)


async def fold(compactor: Compactor) -> None:
    context, budget = compactor.context, compactor.budget
    keep = compactor.settings.keep_recent_tool_results
    if keep != "auto":
        old = selection.all_but(context, keep, budget)
        record(compactor, old, NO_FILES if _hides_a_change(context, old) else None)
        return
    recent = selection.recent_steps(context, budget.recent)
    old = selection.before(context, recent, budget)
    after = next((item.id for item in reversed(old) if item.kind in ("result", "user", "brief")), 0)
    record(compactor, old, working_set.build(context, recent, budget.working_set, compactor.read, after))


def record(compactor: Compactor, items: list[Item], files: WorkingSet | None = None) -> None:
    replacements = tuple(filter(None, (placeholders.folded(item, compactor.context) for item in items)))
    if replacements:
        compactor.journal.record(Fold(replacements=replacements, working_set=files))


def _hides_a_change(context: Context, old: list[Item]) -> bool:
    """Whether folding these would leave a brief's working set out of date, with nothing in view to say so."""
    made = next((-id for id in context.items if id < 0), None)
    if made is None or not old:
        return False
    last = max(item.id for item in old)
    since = itertools.takewhile(lambda event: event.id > made, reversed(context.branch))
    hidden = (event for event in since if event.id <= last)
    return any(event.type == "change" or (isinstance(event, Result) and event.output.diff) for event in hidden)
