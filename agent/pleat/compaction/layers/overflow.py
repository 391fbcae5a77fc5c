"""The hard stop: nothing is sent until the request fits the window."""

from pleat.compaction import placeholders, selection, truncate
from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import auto, micro
from pleat.compaction.working_set.chooser import NO_WORKING_SET
from pleat.context.context import Context, Item
from pleat.errors import PleatError
from pleat.transcript.events import Fold, Replacement, Result


async def make_fit(compactor: Compactor) -> None:
    """Shrink the context until it fits: fold, then summarise, and only then truncate what the model has not seen."""
    context = compactor.context

    def is_too_long() -> bool:
        return context.tokens > compactor.limit

    if not is_too_long():
        return
    if replacements := micro.fold_each(selection.list_foldable(context, compactor.budget), context):
        compactor.journal.record(Fold(replacements=replacements, working_set=NO_WORKING_SET))
    if is_too_long() and compactor.policy.summary_pays():
        await auto.compact(compactor, "overflow")
    for _ in range(len(context.items) + 8):
        if not is_too_long() or not _shorten_largest(compactor):
            break
    if is_too_long() and await auto.compact(compactor, "overflow") and is_too_long():
        _shorten_largest(compactor)
    if is_too_long():
        raise PleatError(
            f"The request needs {context.tokens:,} tokens, but the window has room for {compactor.limit:,}. "
            "Remove pins, rules or tools, or use a model with a larger window."
        )


def _shorten_largest(compactor: Compactor) -> bool:
    """Shorten one item, and return whether any could be. The working set goes first, and the brief is touched last."""
    context, journal = compactor.context, compactor.journal
    unpinned = [item for item in context.items.values() if item.kind != "pin" and item.id not in context.pinned]
    if any(item.kind == "working_set" for item in unpinned):
        journal.record(Fold(working_set=NO_WORKING_SET))
        return True
    excess = int((context.tokens - compactor.limit) / context.scale) + 50
    for item in sorted(unpinned, key=lambda item: (item.kind == "brief", -item.tokens)):
        shorter = placeholders.fold_item(item, context) if item.kind == "reply" else _truncate(item, context, excess)
        if not shorter:
            continue
        journal.record(Fold(replacements=(shorter,)))
        if item.kind in ("user", "brief"):
            journal.warn(f"To fit the window, the middle of #{item.id} is left out. It holds your words.")
        return True
    return False


def _truncate(item: Item, context: Context, excess: int) -> Replacement | None:
    """Return an item without its middle, to free `excess` tokens. Return None if that frees next to nothing."""
    if isinstance(item.event, Result):
        whole = item.event.output.report or item.event.output.text
    else:
        whole = context.original(item.event).message.text
    text = truncate.cut_middle(whole, max(item.tokens - excess, item.tokens // 3, 120), item.id)
    if item.message.images:
        text += "\n[Its images did not fit.]"
    size = truncate.count_message_tokens(text)
    return Replacement(id=item.id, text=text, tokens=size, state="cut") if size < item.tokens - 10 else None
