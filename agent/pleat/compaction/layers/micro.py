"""Layer 1: fold old tool results into placeholders, and keep the code that the next steps will need."""

import asyncio
import itertools

from pleat.compaction import placeholders, selection, truncate
from pleat.compaction.compactor import Compactor
from pleat.compaction.working_set.chooser import NOTHING
from pleat.context.context import Context, Item
from pleat.transcript.events import Fold, Replacement, Result, WorkingSet


async def fold(compactor: Compactor) -> None:
    keep = compactor.settings.keep_recent_tool_results
    if keep == "auto":
        compactor.journal.record(await asyncio.to_thread(_deep_fold, compactor))
    else:
        old = selection.all_but(compactor.context, keep, compactor.budget)
        record(compactor, old, NOTHING if _hides_a_change(compactor.context, old) else None)


def _deep_fold(compactor: Compactor) -> Fold:
    """All but the step in flight folds. What an earlier fold left stays as it is, and so stays cached."""
    context, budget = compactor.context, compactor.budget
    fold = deeply(selection.foldable(context, budget), context)
    whole, size = left_after(list(context.items.values()), fold)
    working_set = compactor.chooser().working_set(min(budget.after_fold - size, budget.working_set), whole)
    after = selection.last_before_the_user(context)
    return fold.model_copy(update={"working_set": working_set.model_copy(update={"after": after})})


def deeply(items: list[Item], context: Context) -> Fold:
    """Each item becomes a placeholder, and the steps of a finished request one digest."""
    replacements = {new.id: new for new in _replacements(items, context)}
    dropped = []
    for *steps, last in selection.finished_steps(items, context):
        if last in items:
            digest, text = placeholders.digest(steps), replacements.get(last.id, last.message).text
            replacements[last.id] = Replacement(
                id=last.id, text=text, digest=digest, tokens=truncate.size(digest + text)
            )
            dropped += [item.id for item in steps]
    return Fold(
        replacements=tuple(new for id, new in replacements.items() if id not in dropped), dropped=tuple(dropped)
    )


def left_after(items: list[Item], fold: Fold) -> tuple[list[Item], int]:
    """Of some items, those that stay whole, and the size of all once they are folded and the working set has gone."""
    sizes = {item.id: item.tokens for item in items if item.kind != "working_set"}
    folded = {new.id: new.tokens for new in fold.replacements} | dict.fromkeys(fold.dropped, 0)
    whole = [item for item in items if item.id in sizes and item.id not in folded and item.state != "folded"]
    return whole, sum((sizes | folded).values())


def _replacements(items: list[Item], context: Context) -> tuple[Replacement, ...]:
    return tuple(filter(None, (placeholders.folded(item, context) for item in items)))


def record(compactor: Compactor, items: list[Item], working_set: WorkingSet | None = None) -> None:
    if replacements := _replacements(items, compactor.context):
        compactor.journal.record(Fold(replacements=replacements, working_set=working_set))


def _hides_a_change(context: Context, old: list[Item]) -> bool:
    """Whether folding these would leave a brief's working set out of date, with nothing in view to say so."""
    made = next((item.event.id for item in context.items.values() if item.kind == "working_set"), None)
    if made is None or not old:
        return False
    last = max(item.id for item in old)
    since = itertools.takewhile(lambda event: event.id > made, reversed(context.branch))
    hidden = (event for event in since if event.id <= last)
    return any(event.type == "change" or (isinstance(event, Result) and event.output.diff) for event in hidden)
