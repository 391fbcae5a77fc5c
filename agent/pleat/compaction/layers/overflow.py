"""The hard stop: nothing is sent until the request fits the window."""

from pleat.compaction import placeholders, selection, truncate
from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import auto, micro
from pleat.compaction.working_set.chooser import NOTHING
from pleat.context.context import Context, Item
from pleat.errors import PleatError
from pleat.transcript.events import Fold, Replacement, Result


async def make_fit(compactor: Compactor) -> None:
    """Fold, then summarise, and only then truncate what the model has not yet seen."""
    context = compactor.context

    def too_long() -> bool:
        return context.tokens > compactor.limit

    if too_long():
        micro.record(compactor, selection.foldable(context, compactor.budget), NOTHING)
    if too_long() and compactor.policy.summary_pays():
        await auto.compact(compactor, "overflow")
    for _ in range(len(context.items) + 8):
        if not too_long() or not _shorten_largest(compactor):
            break
    if too_long() and await auto.compact(compactor, "overflow") and too_long():
        _shorten_largest(compactor)
    if too_long():
        raise PleatError(
            f"The request needs {context.tokens:,} tokens, but the window has room for {compactor.limit:,}. "
            "Remove pins, rules or tools, or use a model with a larger window."
        )


def _shorten_largest(compactor: Compactor) -> bool:
    """The working set goes first, and the brief is touched last. Returns whether anything could be shortened."""
    context, journal = compactor.context, compactor.journal
    free = [item for item in context.items.values() if item.kind != "pin" and item.id not in context.pinned]
    excess = int((context.tokens - compactor.limit) / context.scale) + 50
    for item in sorted(free, key=lambda item: (item.kind == "brief", item.kind != "working_set", -item.tokens)):
        if item.kind == "working_set":
            journal.record(Fold(working_set=NOTHING))
            return True
        shorter = placeholders.folded(item, context) if item.kind == "reply" else _truncated(item, context, excess)
        if shorter:
            journal.record(Fold(replacements=(shorter,)))
            if item.kind in ("user", "brief"):
                journal.warn(f"To fit the window, the middle of #{item.id} is left out. It holds your words.")
            return True
    return False


def _truncated(item: Item, context: Context, excess: int) -> Replacement | None:
    if isinstance(item.event, Result):
        whole = item.event.output.report or item.event.output.text
    else:
        whole = context.original(item.event).message.text
    text = truncate.middle(whole, max(item.tokens - excess, item.tokens // 3, 120), item.id) or whole
    if item.message.images:
        text += "\n[Its images did not fit.]"
    size = truncate.size(text)
    return Replacement(id=item.id, text=text, tokens=size, state="cut") if size < item.tokens - 10 else None
