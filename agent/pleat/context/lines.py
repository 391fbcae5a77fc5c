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
_FAILURE = re.compile(r"^(Traceback|E  |FAIL|--- FAIL|error)", re.M)
_ERROR = re.compile(r"(?i:\b(?:error|failed|failure|fatal|panic)\b)|(?:Error|Exception)\b|\bFAIL\b|^E {2,}")
is_compound = re.compile(r"[a-z][A-Z]|[^_]_[A-Za-z]").search


@functools.lru_cache(4096)
def strip_lines(text: str) -> tuple[str, ...]:
    """Return a text's lines, without their indentation or any line numbers."""
    return tuple(map(str.strip, _PLACE.sub("", text[:MOST_CHARACTERS]).split("\n")))


def select_keys(lines: Iterable[str]) -> set[str]:
    """Return those of some stripped lines that are distinctive enough to know again."""
    return {line for line in lines if len(line) >= SHORTEST_KEY}


def find_names(text: str) -> set[str]:
    """Return the identifiers that nobody would guess: those made of several words."""
    return set(filter(is_compound, set(_WORD.findall(text))))


def extract_text(message: Message) -> str:
    """Return all the text of a message, with that of its calls' arguments."""
    return "\n".join([message.text, *(call.text() for call in message.calls)]) if message.calls else message.text


@functools.lru_cache(512)
def looks_like_code(text: str) -> bool:
    """Return whether a quarter of the lines are indented, even after the line numbers of grep. Few of a log's are."""
    return len(re.findall(r"(?m)^(?:\S*\d[:-])?(?:\t|  )", text)) >= text.count("\n") / 4 > 0


def speaks_of_error(line: str) -> bool:
    return bool(_ERROR.search(line, 0, 1000))


def is_source_code(text: str) -> bool:
    """Return whether a text looks like code, and is no report of a failure that only quotes some."""
    return looks_like_code(text[:40_000]) and not _FAILURE.search(text[-MOST_CHARACTERS:])
