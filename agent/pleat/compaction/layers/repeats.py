"""A new result need not repeat what is in view. It has not been sent yet, so to shorten it costs no cache."""

import functools
import itertools
from collections.abc import Iterator

from pleat.compaction import selection, truncate
from pleat.compaction.compactor import Compactor
from pleat.context import lines
from pleat.context.context import Item
from pleat.transcript.events import Abridgement, Replacement

RUN = 10  # lines in a row that make a repeat; the first and the last stay, to show where it lies
_rows = functools.lru_cache(512)(lambda text: frozenset(text.split("\n")))


def abridge(compactor: Compactor) -> None:
    context = compactor.context
    is_long = context.uncompacted_tokens >= compactor.budget.least_to_compact
    if not is_long or context.setup.free or compactor.settings.keep_recent_tool_results != "auto":
        return
    new = [item for item in selection.unseen(context) if item.kind == "result" and item.state == "whole"]
    new = [item for item in new if item.message.text.count("\n") >= RUN and not item.message.images]
    earlier = [item for item in context.items.values() if item.state == "whole" and item not in new] if new else []
    if replacements := tuple(filter(None, (_abridged(item, earlier) for item in new))):
        compactor.journal.record(Abridgement(replacements=replacements))


def _abridged(item: Item, earlier: list[Item]) -> Replacement | None:
    rows, texts = item.message.text.split("\n"), [(other, lines.shown_by(other.message)) for other in earlier[::-1]]
    shown = set[str]().union(*(_rows(text) & _rows(item.message.text) for _, text in texts))
    text = "\n".join(_without_repeats(rows, shown, [(other, f"\n{text}\n") for other, text in texts]))
    size = truncate.size(text)
    return Replacement(id=item.id, text=text, tokens=size, state="abridged") if size < item.tokens * 0.8 else None


def _without_repeats(rows: list[str], shown: set[str], sources: list[tuple[Item, str]]) -> Iterator[str]:
    at = 0
    while at < len(rows):
        run = rows[at : at + RUN]
        start = "\n".join(["", *run, ""]) if len(run) == RUN and shown.issuperset(run) else ""  # A search is slow.
        if not (found := start and next(((item, text) for item, text in sources if start in text), None)):
            yield rows[at]
            at += 1
            continue
        item, text = found
        pairs = zip(rows[at:], text[text.index(start) + 1 :].split("\n"), strict=False)
        length = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        where = "the working set" if item.kind == "working_set" else f"#{item.id}"
        yield from (rows[at], f"[{length - 2} lines, exactly as above in {where}]", rows[at + length - 1])
        at += length
