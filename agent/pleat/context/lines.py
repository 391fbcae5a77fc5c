"""Knowing a line again by its content, whichever tool printed it."""

import functools
import re
from collections.abc import Iterable

from pleat.context.messages import Message

SHORTEST_KEY = 8  # characters; a shorter line could be anywhere
MOST_CHARACTERS = 200_000  # of one output that are looked at

# grep, `cat -n` and the working set put a file's name or a line's number before the line.
_PLACE = re.compile(r"^(?:[^\s:]{1,200}[:-])?[ ]*\d+[:\t→-]", re.M)
_WORD = re.compile(r"[A-Za-z_]\w{5,}", re.ASCII)
is_compound = re.compile(r"[a-z][A-Z]|[^_]_[A-Za-z]").search


@functools.lru_cache(4096)
def bare(text: str) -> tuple[str, ...]:
    """A text's lines, without their indentation or any line numbers."""
    return tuple(map(str.strip, _PLACE.sub("", text[:MOST_CHARACTERS]).split("\n")))


def keys(lines: Iterable[str]) -> set[str]:
    """Those of some bare lines that are distinctive enough to know again."""
    return {line for line in lines if len(line) >= SHORTEST_KEY}


def names(text: str) -> set[str]:
    """The identifiers that nobody would guess: those made of several words."""
    return set(filter(is_compound, set(_WORD.findall(text))))


def shown_by(message: Message) -> str:
    """All the text of a message, with that of its calls' arguments."""
    return "\n".join([message.text, *(call.text() for call in message.calls)]) if message.calls else message.text


@functools.lru_cache(512)
def looks_like_code(text: str) -> bool:
    """Much of code is indented, even after the line numbers of grep. Little of a log is."""
    return len(re.findall(r"(?m)^(?:\S*\d[:-])?(?:\t|  )", text)) >= text.count("\n") / 4 > 0
