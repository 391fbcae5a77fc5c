"""Layer 1: what an old item becomes. `policy` decides when."""

import json
from typing import Any

from pleat.compaction import truncate
from pleat.compaction.brief import standing
from pleat.compaction.budget import Budget
from pleat.context.context import Context, Item
from pleat.transcript.events import Call, Replacement, Reply, Result
from pleat_tools.support.text import one_line, plural

_FILE_TEXT = ("content", "old_text", "new_text", "file_text")
_LONG = 240  # characters of an old argument, or of talk between calls, that stay


def placeholder(result: Result, call: Call) -> str:
    output = result.output
    lines = plural(output.text.count("\n") + 1, "line")
    # A command is in its call, just above, so it is not said twice.
    about = ", ".join(dict.fromkeys([call.name, output.summary or lines, lines])) if call.name == "bash" else ""
    about = about or f"{call.name} {call.subject()}".strip() + f", {output.summary or lines}"
    if not output.ok:
        key_lines = truncate.error_lines(output.text, 2) or [one_line(output.text.strip()[:400], 160)]
        about += f". Failed: {' | '.join(key_lines)}"
    return f"[folded #{result.id}: {about}]"


def fold(item: Item, context: Context) -> Replacement | None:
    """An item's folded form; None if it has none, or that would be no shorter."""
    if item.state == "folded" or item.kind not in ("result", "reply"):
        return None
    event = item.event
    calls: tuple[Call, ...] = ()
    if isinstance(event, Result):
        text = placeholder(event, context.calls[event.id])
    else:
        assert isinstance(event, Reply)
        text = _clipped(event.text, event.id) if event.calls else event.text  # an answer to the user stays
        calls = tuple(_folded_call(call, event.id) for call in event.calls)
    size = truncate.size(text, calls)
    return Replacement(id=item.id, text=text, calls=calls, tokens=size) if size < item.tokens else None


def _clipped(text: str, id: int) -> str:
    return text if len(text) <= _LONG + 40 else f"{text[:_LONG]}… [folded #{id}]"


def _folded_call(call: Call, id: int) -> Call:
    def short(key: str, value: Any) -> Any:
        if isinstance(value, str) and key in _FILE_TEXT and len(value) > 60:
            return f"[folded #{id}: {plural(value.count(chr(10)) + 1, 'line')}]"
        return _clipped(value, id) if isinstance(value, str) and key != "path" else value

    given = call.parsed() or {}
    folded = {key: short(key, value) for key, value in given.items()}
    return call if folded == given else call.model_copy(update={"arguments": json.dumps(folded, ensure_ascii=False)})


def unseen(context: Context) -> list[Item]:
    """What the model has yet to answer: the step in flight, and whatever the user has said since the last reply."""
    items: list[Item] = []
    for item in reversed(context.items.values()):
        if isinstance(item.event, Reply) and item.event.ending != "interrupted":
            return [item, *items] if item.event.calls else items
        if item.kind in ("user", "result", "reply"):
            items.insert(0, item)
    return items


def held(context: Context, budget: Budget) -> set[int]:
    """The items that never fold: pinned ones, and skills in use."""
    return context.pinned | {event.id for event, _ in standing.skills_in_use(context, budget.skills)}


def before(context: Context, kept: list[Item], budget: Budget) -> list[Item]:
    """The items that may fold: those before the ones kept, less those that are held."""
    first, pinned = kept[0].id if kept else None, held(context, budget)
    older = []
    for item in context.items.values():
        if item.id == first:
            break
        if item.id not in pinned:
            older.append(item)
    return older


def all_but(context: Context, results: int, budget: Budget) -> list[Item]:
    """The items that fold when exactly this many results are to stay whole."""
    items, new = list(context.items.values()), {item.id for item in unseen(context)}
    whole = [item.id for item in items if item.kind == "result"][-results:] if results else []
    old_results = [item for item in items if item.kind == "result" and item.id not in {*whole, *new}]
    # A step's reasoning and arguments fold with the last of its results.
    first = min([*whole, *new], default=None)
    replies = [item for item in items if item.kind == "reply" and (first is None or item.id <= first)]
    if first is not None and context.items[first].kind != "user":
        replies = replies[:-1]
    pinned = held(context, budget)
    return [item for item in (*replies, *old_results) if item.id not in pinned] if old_results else []
