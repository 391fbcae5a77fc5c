"""Cutting a text into passages that begin and end where definitions do, in any language that is indented."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

LONGEST = 40  # lines; a longer definition is cut at its blank lines
PLAIN = 12  # lines in a passage of text that holds no definition

_MODIFIERS = r"(?:(?:export|default|pub(?:\(\w+\))?|public|private|protected|static|async|abstract|final|override)\s+)*"
_DEFINITION = re.compile(
    rf"""[ \t]{{0,8}}{_MODIFIERS}(?:
        (?:def|class|function|func|fn|fun|impl|struct|enum|interface|trait|module)\b[ *<(].*[\w(]
      | type\ \w+.*[={{]
      | (?:const|let)\ \w+.*=\s*(?:async\s*)?(?:\(|function)
      | (?!(?:if|for|while|switch|catch|else|return|with|do|go|defer)\b)[\w<>\[\]*&:,\ ]*\w\([^;]*\)[^;=]*\{{\s*$
    )|\#{{2,4}}\ \w""",
    re.VERBOSE,
)
_DEFINED_NAME = re.compile(r"(\w+)\s*(?:[(:={<]|struct|interface)")
_LEADS_IN = ("@", "//", "#", "/*", "*")  # Decorators and comments belong to the definition that follows them.


class Passage(NamedTuple):
    start: int
    end: int
    definition: int | None  # the first line of the definition that it is, or is a part of


@functools.lru_cache(1 << 16)
def is_definition(line: str) -> bool:
    """Return whether a line begins a function, a class, a type or a section of a document."""
    opens_a_block = line[-1:] in ":{(),>" or line[:1] not in " \t"
    return opens_a_block and len(line) < 300 and bool(_DEFINITION.match(line))


def find_defined_name(line: str) -> str:
    """Return the name that a definition's first line defines, or an empty string."""
    found = _DEFINED_NAME.search(line)
    return found[1] if found else ""


@functools.lru_cache(256)
def split(text: str) -> tuple[Passage, ...]:
    """Return a text's passages, in order. Together they cover all of its lines."""
    rows = text.split("\n")
    definitions = [n for n, row in enumerate(rows) if is_definition(row)]
    starts = [_find_lead_in(rows, first, after) for after, first in itertools.pairwise([-1, *definitions])]
    found: list[Passage] = []
    for start, end, definition in zip([0, *starts], [*starts, len(rows)], [None, *definitions], strict=True):
        if definition is not None and end - start <= LONGEST:
            found.append(Passage(start, end, definition))
        else:
            found += _cut_at_blank_lines(rows, start, end, definition)
    return tuple(found)


def _find_lead_in(rows: list[str], first: int, after: int) -> int:
    """Return the index at which the decorators and comments above the line `first` begin, past the line `after`."""
    while first - 1 > after and rows[first - 1].lstrip().startswith(_LEADS_IN):
        first -= 1
    return first


def _cut_at_blank_lines(rows: list[str], start: int, end: int, definition: int | None) -> Iterator[Passage]:
    for n in range(start, end):
        length = n + 1 - start
        if n + 1 == end or length >= PLAIN * 2 or (length >= PLAIN and not rows[n].strip()):
            yield Passage(start, n + 1, definition)
            start = n + 1
