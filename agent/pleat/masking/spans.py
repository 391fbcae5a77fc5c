"""The stretches of a text that are to be masked."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

LONGEST_MASK = 120  # characters
MASK = re.compile(r"\[redacted (key|[A-Z0-9_]+)\]")


class Span(NamedTuple):
    start: int
    end: int
    mask: str


def find_all(text: str, value: str, mask: str) -> Iterator[Span]:
    """Yield each place where a value stands in a text."""
    start = text.find(value)
    while start >= 0:
        yield Span(start, start + len(value), mask)
        start = text.find(value, start + len(value))


def drop_those_in_masks(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    """Yield the spans that do not lie within a mask, whose name may have a word of some secret."""
    for span in spans:
        opening = text.rfind("[redacted ", max(span.start - LONGEST_MASK, 0), span.start + len("[redacted "))
        mask = MASK.match(text, opening) if opening >= 0 else None
        if not mask or span.end > mask.end():
            yield span


def replace(text: str, spans: Iterable[Span]) -> str:
    """Return a text with each span replaced by its mask. Spans that overlap get one mask, that of the first."""
    pieces, position = [], 0
    for start, end, mask in sorted(spans, key=lambda span: (span.start, -span.end)):
        if start >= position:
            pieces += [text[position:start], mask]
        position = max(position, end)
    return "".join([*pieces, text[position:]])
