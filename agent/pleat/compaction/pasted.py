"""Folding the logs and the code that came with a message of the user's. What the user says is never folded.

A line that the chat saw being typed always stays. A paste may hold the user's own words too, so the other lines are
judged by how they read, and by whether they are like their neighbours. What a program prints repeats itself, and what
a person writes into it does not. Every doubt is settled by keeping the line.
"""

import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pleat.context import lines, tokens
from pleat.transcript.events import User
from pleat_tools.support.text import plural

LEAST_TOKENS = 1000  # Less than this may be an example that is part of the request, and it costs little to keep.
SHORTEST_PASSAGE = 8  # lines
COMMON = 5  # lines that begin alike, from which on a program is taken to have printed them
MOST_ODD = 0.1  # of a passage's lines may be unlike the rest, if it is to count as a program's output
MOST_PROSE = 0.6  # of a passage's characters may be in lines that read like sentences
EDGE_LINES = 4  # stay at each end of a passage in which a typed line would not stand out
LONGEST_TYPED = 4000  # characters of one line
MOST_JSON_STARTS = 50  # that are tried in a longer line

LineKind = Literal["said", "machine", "neutral"]

_LIST_ITEM = re.compile(r"\s*(?:[-+•]|\d{1,3}[.)]) \S|\* \S|\| .*\|\s*$")
_SENTENCE = re.compile(r"[^\W\d_].*(?:\w[)`'\"]*[.?!]|[。？！])\s*$")
_WORD = re.compile(r"""(?<!\S)[("'*]*(?:[A-Z]?[a-z]+|[A-Z]+)(?:['’-][a-z]+)*[)"'*.,;:!?]*(?!\S)|[^\x00-\x7f\W]""")
_TWO_WORDS = re.compile(r"[^\W\d_]{2,},? [^\W\d_]{2,}|[^\x00-\x7f\W]{2}")
_PLAIN_WORD = re.compile(r"(?<!\S)[a-z]{2,}(?=[.,]?(?:\s|$))")
_LETTERS = re.compile(r"[^\W\d_]{2,}")
_JSON_START = re.compile(r"[{\[]")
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
    return _fold(message.id, message.text, message.typed_lines, message.attached)


@functools.lru_cache(256)  # The policy weighs each message in view before every request.
def _fold(id: int, text: str, typed_lines: tuple[int, ...], attached: str) -> Folded:
    shorter, removed = text, []
    for span in reversed(_find_spans(text, typed_lines)):
        removed.append(text[span])
        line_count = text[span].count("\n") + 1
        size = plural(line_count, "pasted line") if line_count > 1 else plural(len(text[span]), "pasted character")
        placeholder = f"[folded #{id}: {size}; recall(id={id}, offset={span.start}) has them]"
        shorter = shorter[: span.start] + placeholder + shorter[span.stop :]

    def fold_attachment(quoted: re.Match[str]) -> str:
        file = _FILE.search(quoted["attributes"])
        if (file and _DOCUMENT.search(file[1])) or not _is_machine_text(quoted["text"]):
            return quoted[0]
        removed.append(quoted["text"])
        name = f"the attached file {file[1]}" if file else "attached output"
        count = plural(quoted["text"].count("\n") + 1, "line")
        return f"[folded #{id}: {name}, {count}; recall(id={id}, offset={len(text) + 2 + quoted.start()}) has them]"

    shorter_attached = _QUOTED.sub(fold_attachment, attached)
    return Folded(shorter, shorter_attached, tuple(removed))


def _is_machine_text(text: str) -> bool:
    """Return whether an attachment is a long log or source file, and no document."""
    rows = text.split("\n")
    if tokens.rough(text) < LEAST_TOKENS or not _leave_out_typed(rows, range(len(rows))):
        return False
    counts = Counter(_classify(rows))
    return counts["machine"] > counts["said"] * 2


def _find_spans(text: str, typed_lines: tuple[int, ...]) -> list[slice]:
    """Return the parts of a text that are to fold, in order."""
    rows = text.split("\n")
    starts = [0, *itertools.accumulate(len(row) + 1 for row in rows)]
    passages = _find_passages(rows, typed_lines)
    spans = [slice(starts[passage.start], starts[passage.stop] - 1) for passage in passages]
    for number, row in enumerate(rows):
        if len(row) > LONGEST_TYPED and not any(number in passage for passage in passages):
            spans += (slice(starts[number] + start, starts[number] + end) for start, end in _find_json(row))
    return sorted(spans, key=lambda span: span.start)


def _find_json(row: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each long JSON value in a line."""
    end = 0
    for _ in range(MOST_JSON_STARTS):
        if not (bracket := _JSON_START.search(row, end)):
            return
        start = bracket.start()
        try:
            end = json.JSONDecoder().raw_decode(row, start)[1]
        except (ValueError, RecursionError):
            end = start + 1
        if end - start > LONGEST_TYPED:
            yield start, end


def _find_passages(rows: list[str], typed_lines: tuple[int, ...]) -> list[range]:
    """Return the runs of lines that are to fold. Beside much prose, such as a specification, only a long run does."""
    kinds = _classify(rows)
    for number in typed_lines:
        if number < len(kinds):  # A secret that became known later may have made the text shorter.
            kinds[number] = "said"
    passages = []
    for is_said, run in itertools.groupby(range(len(rows)), lambda n: kinds[n] == "said"):
        machine = [n for n in run if kinds[n] == "machine"]
        if not is_said and len(machine) >= SHORTEST_PASSAGE:
            passages += _leave_out_typed(rows, range(machine[0], machine[-1] + 1))
    sizes = [tokens.rough("\n".join(rows[n] for n in passage)) for passage in passages]
    if sum(sizes) >= max(LEAST_TOKENS, tokens.rough("\n".join(rows)) * 0.6):
        return passages
    return [passage for passage, size in zip(passages, sizes, strict=True) if size >= LEAST_TOKENS]


def _leave_out_typed(rows: list[str], passage: range) -> list[range]:
    """Return the parts of a passage that are left without the lines that a person may have typed."""
    texts = rows[passage.start : passage.stop]
    if _is_prose(texts):
        return []
    most_odd = len(texts) * MOST_ODD
    kept = _find_odd_lines([set(_LETTERS.findall(_NUMBER.sub("0", text))) for text in texts])
    if len(kept) > most_odd:
        kept = _find_odd_lines([{_get_opening(text)} for text in texts])
        if len(kept) > most_odd:
            if not lines.looks_like_code("\n".join(texts)):
                return []
            kept = set()
        kept |= {*range(EDGE_LINES), *range(len(texts) - EDGE_LINES, len(texts))}
        kept |= {number for number, text in enumerate(texts) if _may_be_typed(text)}
    bounds = [-1, *sorted(kept), len(texts)]
    parts = [passage[before + 1 : after] for before, after in itertools.pairwise(bounds)]
    return [part for part in parts if len(part) >= SHORTEST_PASSAGE]


def _may_be_typed(row: str) -> bool:
    """Return whether a line among code is words at the margin, such as a comment that the user may have added."""
    return not row.startswith(("  ", "\t")) and _measure_words(row[:1000]) >= 0.75


def _find_odd_lines(traits: list[set[str]]) -> set[int]:
    """Given some traits of each line, such as its words, return the numbers of the lines that have a rare one."""
    counts = Counter(itertools.chain.from_iterable(traits))
    return {number for number, own in enumerate(traits) if any(counts[trait] < COMMON for trait in own)}


def _is_prose(rows: list[str]) -> bool:
    """Return whether most of a text is in lines with several plain words. A line with a time in it needs more."""
    in_prose = 0
    for row in rows:
        least = 7 if _TIME_OF_DAY.search(row, 0, 40) else 4
        if len(row) <= LONGEST_TYPED and len(_PLAIN_WORD.findall(row)) >= least:
            in_prose += len(row.strip())
    return in_prose > sum(len(row.strip()) for row in rows) * MOST_PROSE


def _classify(rows: list[str]) -> list[LineKind]:
    """Return for each line whether a person said it, a program printed it, or it could be either."""
    openings = Counter(map(_get_opening, rows))
    shapes = [_NUMBER.sub("0", row[:200]) for row in rows]
    repeats = Counter(shapes)
    return [
        _classify_line(row[:1000], openings[_get_opening(row)] >= COMMON, repeats[shape] >= COMMON)
        for row, shape in zip(rows, shapes, strict=True)
    ]


def _classify_line(row: str, begins_like_many: bool, is_repeated: bool) -> LineKind:
    if not row.strip():
        return "neutral"
    if begins_like_many and _TIME_OF_DAY.search(row, 0, 40):
        return "machine"
    if _LIST_ITEM.match(row):
        return "said"
    is_mostly_words = _measure_words(row) >= 0.75
    if row.startswith((" ", "\t", "#", "//", "/*")):
        return "neutral" if is_mostly_words else "machine"
    if _SENTENCE.match(row) or (not begins_like_many and _TWO_WORDS.search(row)):
        return "said"
    if is_mostly_words:
        return "neutral" if is_repeated else "said"
    return "machine"


def _measure_words(row: str) -> float:
    """Return the share of a line's characters that are in ordinary words."""
    return sum(map(len, _WORD.findall(row))) / max(len("".join(row.split())), 1)


def _get_opening(row: str) -> str:
    """Return how a line begins, whatever its numbers: `2027-01-02 INFO` begins with `0-0-0`."""
    return _NUMBER.sub("0", row[:60].lstrip().partition(" ")[0])[:6]
