"""Layer 1: fold old tool results into placeholders, and keep the code that the next steps will need."""

import asyncio
import itertools

from pleat.compaction import placeholders, selection, truncate
from pleat.compaction.compactor import Compactor
from pleat.compaction.working_set.chooser import NO_WORKING_SET
from pleat.context.context import Context, Item
from pleat.transcript.events import Fold, Replacement, Result


async def fold(compactor: Compactor) -> None:
    """Record a fold: a deep one, or one that leaves as many results whole as the settings say."""
    context, keep = compactor.context, compactor.settings.keep_recent_tool_results
    if keep == "auto":
        compactor.journal.record(await asyncio.to_thread(_draft_fold_with_working_set, compactor))
        return
    old = selection.list_all_but_latest(context, keep, compactor.budget)
    compactor.journal.record(
        Fold(
            replacements=fold_each(old, context),
            working_set=NO_WORKING_SET if _hides_a_change(context, old) else None,
            checked_through=_find_end_of_whole_steps(old),
        )
    )


def fold_each(items: list[Item], context: Context) -> tuple[Replacement, ...]:
    """Return the folded forms of those items that have one."""
    return tuple(filter(None, (placeholders.fold_item(item, context) for item in items)))


def draft_deep_fold(items: list[Item], context: Context) -> Fold:
    """Return a fold in which each item becomes a placeholder, and the steps of a finished request one digest."""
    replacements = {new.id: new for new in fold_each(items, context)}
    ids = {item.id for item in items}
    dropped: list[int] = []
    for *steps, last in selection.group_finished_steps(items, context):
        if last.id not in ids:
            continue
        digest = placeholders.write_digest(steps)
        text = replacements.get(last.id, last.message).text
        replacements[last.id] = Replacement(
            id=last.id, text=text, digest=digest, tokens=truncate.count_message_tokens(digest + text)
        )
        dropped += [item.id for item in steps]
    for id in dropped:
        replacements.pop(id, None)
    return Fold(replacements=tuple(replacements.values()), dropped=tuple(dropped))


def measure_after(items: list[Item], fold: Fold) -> tuple[list[Item], int]:
    """Return the items that a fold leaves whole, and the tokens that it leaves in all, without a working set."""
    sizes = {item.id: item.tokens for item in items if item.kind != "working_set"}
    folded = {new.id: new.tokens for new in fold.replacements} | dict.fromkeys(fold.dropped, 0)
    whole = [item for item in items if item.id in sizes and item.id not in folded and item.state != "folded"]
    return whole, sum((sizes | folded).values())


def _draft_fold_with_working_set(compactor: Compactor) -> Fold:
    context, budget = compactor.context, compactor.budget
    fold = draft_deep_fold(compactor.policy.choose_items_to_fold(), context)
    whole, size = measure_after(list(context.items.values()), fold)
    working_set = compactor.choose_working_set(min(budget.after_fold - size, budget.working_set), whole)
    placed = working_set.model_copy(update={"after": selection.find_working_set_place(context)})
    return fold.model_copy(update={"working_set": placed})


def _find_end_of_whole_steps(items: list[Item]) -> int:
    """Return the id of the last result among some items whose reply is among them too, or 0."""
    last_reply = next((item for item in reversed(items) if item.kind == "reply"), None)
    if not last_reply:
        return 0
    call_ids = {call.id for call in last_reply.message.calls}
    return max((item.id for item in items if item.message.call_id in call_ids), default=last_reply.id)


def _hides_a_change(context: Context, old: list[Item]) -> bool:
    """Return whether folding `old` would leave a brief's working set out of date, with nothing in view to say so."""
    made_at = next((item.event.id for item in context.items.values() if item.kind == "working_set"), None)
    if made_at is None or not old:
        return False
    since = itertools.takewhile(lambda event: event.id > made_at, reversed(context.branch))
    hidden = (event for event in since if event.id <= old[-1].id)
    return any(event.type == "change" or (isinstance(event, Result) and event.output.diff) for event in hidden)
