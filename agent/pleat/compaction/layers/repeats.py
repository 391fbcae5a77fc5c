"""A new result need not repeat what is in view. It has not been sent yet, so to shorten it costs no cache."""

import functools
from collections.abc import Iterator

from pleat.compaction import selection, truncate
from pleat.compaction.compactor import Compactor
from pleat.context import lines
from pleat.context.context import Item
from pleat.transcript.events import Abridgement, Replacement
from pleat_tools.support import diffs

RUN = 10  # lines in a row that make a repeat; the first and the last stay, to show where it lies


def abridge(compactor: Compactor) -> None:
    """In a long session, replace the runs of lines in new results that an earlier item shows already."""
    context = compactor.context
    is_long = context.uncompacted_tokens >= compactor.budget.least_to_compact
    if not is_long or context.setup.free or compactor.settings.keep_recent_tool_results != "auto":
        return
    new = {item.id: item for item in selection.list_unseen(context) if _may_be_abridged(item)}
    if not new:
        return
    earlier = [item for item in reversed(context.items.values()) if item.state == "whole" and item.id not in new]
    if replacements := tuple(filter(None, (_abridge_item(item, earlier) for item in new.values()))):
        compactor.journal.record(Abridgement(replacements=replacements))


def _may_be_abridged(item: Item) -> bool:
    is_whole_result = item.kind == "result" and item.state == "whole"
    return is_whole_result and item.message.text.count("\n") >= RUN and not item.message.images


def _abridge_item(item: Item, earlier: list[Item]) -> Replacement | None:
    """Return a result without the runs that the `earlier` items show, or None if that saves under a fifth."""
    own_lines = _collect_lines(item.message.text)
    shared: set[str] = set()
    sources = []
    for other in earlier:
        text = lines.extract_text(other.message)
        if common := _collect_lines(text) & own_lines:
            shared |= common
            sources.append((other, f"\n{text}\n"))
    text = "\n".join(_replace_repeats(item.message.text.split("\n"), shared, sources))
    size = truncate.count_message_tokens(text)
    return Replacement(id=item.id, text=text, tokens=size, state="abridged") if size < item.tokens * 0.8 else None


def _replace_repeats(rows: list[str], shared: set[str], sources: list[tuple[Item, str]]) -> Iterator[str]:
    """Yield the rows, with a mark in place of the middle of each run that one of the sources' texts holds."""
    at = 0
    while at < len(rows):
        # A search is slow, so it is made only where each line of the run is known to be somewhere.
        may_repeat = at + RUN <= len(rows) and shared.issuperset(rows[at : at + RUN])
        repeat = _find_repeat(rows[at:], sources) if may_repeat else None
        if repeat:
            item, length = repeat
            where = "the working set" if item.kind == "working_set" else f"#{item.id}"
            yield from (rows[at], f"[{length - 2} lines, exactly as above in {where}]", rows[at + length - 1])
            at += length
        else:
            yield rows[at]
            at += 1


def _find_repeat(rows: list[str], sources: list[tuple[Item, str]]) -> tuple[Item, int] | None:
    """Return the first source that holds the opening run of `rows`, and for how many lines the two agree."""
    run = "\n".join(["", *rows[:RUN], ""])
    for item, text in sources:
        if (start := text.find(run)) >= 0:
            return item, diffs.count_shared_start(rows, text[start + 1 :].split("\n"))
    return None


@functools.lru_cache(512)
def _collect_lines(text: str) -> frozenset[str]:
    return frozenset(text.split("\n"))
