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
_LEADS_IN = ("@", "//", "#", "/*", "*")  # Decorators and comments belong to the definition that follows them.


class Passage(NamedTuple):
    start: int
    end: int
    definition: int | None  # the first line of the definition that it is, or is a part of


@functools.lru_cache(1 << 16)
def is_definition(line: str) -> bool:
    return len(line) < 300 and bool(_DEFINITION.match(line))


@functools.lru_cache(256)
def of(text: str) -> tuple[Passage, ...]:
    rows = text.split("\n")
    firsts = [n for n, row in enumerate(rows) if row[-1:] in ":{(),>" or row[:1] not in " \t" if is_definition(row)]
    starts = [_with_lead_in(rows, first, after) for after, first in itertools.pairwise([-1, *firsts])]
    found: list[Passage] = []
    for start, end, first in zip([0, *starts], [*starts, len(rows)], [None, *firsts], strict=True):
        is_whole = first is not None and end - start <= LONGEST
        found += [Passage(start, end, first)] if is_whole else _pieces(rows, start, end, first)
    return tuple(found)


def _with_lead_in(rows: list[str], first: int, after: int) -> int:
    while first - 1 > after and rows[first - 1].lstrip().startswith(_LEADS_IN):
        first -= 1
    return first


def _pieces(rows: list[str], start: int, end: int, definition: int | None) -> Iterator[Passage]:
    for n in range(start, end):
        length = n + 1 - start
        if n + 1 == end or length >= PLAIN * 2 or (length >= PLAIN and not rows[n].strip()):
            yield Passage(start, n + 1, definition)
            start = n + 1
