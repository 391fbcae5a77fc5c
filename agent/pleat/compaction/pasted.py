"""Folding the logs and the code that came with a message of the user's. What the user says is never folded.

Nothing marks a paste, so each line is judged by how it reads. Every doubt is settled by keeping the line.
"""

import functools
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from pleat.context import tokens
from pleat.transcript.events import User
from pleat_tools.support.text import plural

LEAST_TOKENS = 1000  # Less than this may be an example that is part of the request, and it costs little to keep.
SHORTEST_PASSAGE = 8  # lines
COMMON = 5  # lines that begin alike, from which on a program is taken to have printed them

LineKind = Literal["said", "machine", "comment", "blank"]

_LIST_ITEM = re.compile(r"\s*(?:[-+•]|\d{1,3}[.)]) \S|\* \S|\| .*\|\s*$")
_SENTENCE = re.compile(r"[^\W\d_].*(?:\w[)`'\"]*[.?!]|[。？！])\s*$")
_WORD = re.compile(r"""(?<!\S)[("'*]*(?:[A-Z]?[a-z]+|[A-Z]+)(?:['’-][a-z]+)*[)"'*.,;:!?]*(?!\S)|[^\x00-\x7f\W]""")
_TWO_WORDS = re.compile(r"[^\W\d_]{2,},? [^\W\d_]{2,}|[^\x00-\x7f\W]{2}")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d:\d\d")
_NUMBER = re.compile(r"[A-Za-z]*\d[A-Za-z\d]*")
_QUOTED = re.compile(r"<quoted(?P<attributes>[^\n]*)>\n(?P<text>.*?)\n</quoted>", re.S)
_FILE = re.compile(r'file="(.*)"')
_DOCUMENT = re.compile(r"\.(md|mdx|markdown|rst|adoc|org|tex|pdf|feature)(#L.*)?$", re.I)


@dataclass(frozen=True)
class Folded:
    """A message's two parts with placeholders in them, and the texts that those stand for."""

    text: str
    attached: str
    removed: tuple[str, ...] = ()


def fold(message: User) -> Folded:
    """Return a message with its long logs and code replaced by placeholders. A skill stays whole."""
    if message.is_skill or len(message.text) + len(message.attached) < LEAST_TOKENS * 2:
        return Folded(message.text, message.attached)
    return _fold(message.id, message.text, message.attached)


@functools.lru_cache(256)  # The policy weighs each message in view before every request.
def _fold(id: int, text: str, attached: str) -> Folded:
    rows = text.split("\n")
    removed = []
    for passage in reversed(_find_passages(rows)):
        offset = sum(len(row) + 1 for row in rows[: passage.start])
        removed.append("\n".join(rows[passage]))
        count = plural(passage.stop - passage.start, "pasted line")
        rows[passage] = [f"[folded #{id}: {count}; recall(id={id}, offset={offset}) has them]"]

    def fold_attachment(quoted: re.Match[str]) -> str:
        file = _FILE.search(quoted["attributes"])
        if (file and _DOCUMENT.search(file[1])) or not _is_machine_text(quoted["text"]):
            return quoted[0]
        removed.append(quoted["text"])
        name = f"the attached file {file[1]}" if file else "attached output"
        count = plural(quoted["text"].count("\n") + 1, "line")
        return f"[folded #{id}: {name}, {count}; recall(id={id}, offset={len(text) + 2 + quoted.start()}) has them]"

    shorter_attached = _QUOTED.sub(fold_attachment, attached)
    return Folded("\n".join(rows), shorter_attached, tuple(removed))


def _is_machine_text(text: str) -> bool:
    """Return whether an attachment is a long log or source file, and no document."""
    if tokens.rough(text) < LEAST_TOKENS:
        return False
    counts = Counter(_classify(text.split("\n")))
    return counts["machine"] > counts["said"] * 2 and counts["machine"] * 3 > counts["comment"]


def _find_passages(rows: list[str]) -> list[slice]:
    """Return the runs of lines that are to fold. Beside much prose, such as a specification, only a long run does."""
    kinds = _classify(rows)
    passages = []
    for is_said, run in itertools.groupby(range(len(rows)), lambda n: kinds[n] == "said"):
        machine = [n for n in run if kinds[n] == "machine"]
        if not is_said and len(machine) >= SHORTEST_PASSAGE:
            passages.append(_trim_odd_ends(rows, machine))
    sizes = [tokens.rough("\n".join(rows[passage])) for passage in passages]
    if sum(sizes) >= max(LEAST_TOKENS, tokens.rough("\n".join(rows)) * 0.6):
        return passages
    return [passage for passage, size in zip(passages, sizes, strict=True) if size >= LEAST_TOKENS]


def _trim_odd_ends(rows: list[str], numbers: list[int]) -> slice:
    """Return the span of some lines, without a first or last one that is unlike the rest and so may be typed."""
    openings = Counter(_opening(rows[n]) for n in numbers)
    first, last = numbers[0], numbers[-1]
    if openings[_opening(rows[first])] == 1:
        first = numbers[1]
    if openings[_opening(rows[last])] == 1:
        last = numbers[-2]
    return slice(first, last + 1)


def _classify(rows: list[str]) -> list[LineKind]:
    openings = Counter(map(_opening, rows))
    return [_classify_line(row[:1000], openings[_opening(row)] >= COMMON) for row in rows]


def _classify_line(row: str, begins_like_many: bool) -> LineKind:
    if not row.strip():
        return "blank"
    if begins_like_many and _TIME_OF_DAY.search(row, 0, 40):
        return "machine"
    if _LIST_ITEM.match(row):
        return "said"
    is_mostly_words = sum(map(len, _WORD.findall(row))) >= len("".join(row.split())) * 0.75
    if row.startswith((" ", "\t", "#", "//", "/*")):
        return "comment" if is_mostly_words else "machine"
    if is_mostly_words or _SENTENCE.match(row) or (not begins_like_many and _TWO_WORDS.search(row)):
        return "said"
    return "machine"


def _opening(row: str) -> str:
    """Return how a line begins, whatever its numbers: `2027-01-02 INFO` begins with `0-0-0`."""
    return _NUMBER.sub("0", row[:60].partition(" ")[0])[:6]
