"""Finding any telling part of a known secret, whatever a program has done to the rest of it.

Texts and secrets are compared by their skeletons: in lower case, and without the signs that a layout adds or drops.
Every 8 bytes of a secret's skeleton are indexed, and a hit is followed in both directions as far as the two agree.
"""

import array
import functools
import itertools
import re
import string
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pleat.masking import values
from pleat.masking.spans import Span
from pleat_tools.support.diffs import count_shared_start

SHORTEST = 8  # characters of a random part that stands as a word of its own. It is the size of the index's keys too.
SHORTEST_INSIDE = 12  # characters of one inside a longer word. A shorter one would turn up by chance among hashes.
SHORTEST_END = 6  # random characters in such a word, if it is the start or the end of the secret
SHORTEST_OF_A_PHRASE = 10  # characters of the start or the end of a secret that is made of words
SHORTEST_OTHER_END = 3  # characters on the other side of an ellipsis
STRONG = 16  # random characters. A secret with so many loses nothing by its label, such as `sk_live_`.

_LAYOUT = bytes(range(33)) + b"\"',\\|/+-_:"
_TO_LOWER_CASE = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_IS_KEPT = bytes(byte not in _LAYOUT for byte in range(256))
_ELLIPSIS_AFTER, _ELLIPSIS_BEFORE = re.compile(r"\.{3,}|…"), re.compile(r"(?:\.{3,}|…)\Z")
_CHANCE_EDGE = re.compile(r"""(\w{1,2})[\s"',:]+[^\s"',:]{3}""")
_INSIDE_BASE64 = re.compile(r"[\w+/]{2}")
_ON_ONE_LINE = re.compile(r"""[^\s"',\\|│┃](?:.*[^\s"',\\|│┃])?""")


class Part(NamedTuple):
    value: str  # the whole secret
    shown: str
    spans: list[Span]


@dataclass(eq=False)
class _Spelling:
    """One way to write a secret."""

    text: str
    value: str
    mask: str
    is_shared: bool

    @functools.cached_property
    def skeleton(self) -> bytes:
        return _make_skeleton(self.text)

    @functools.cached_property
    def places(self) -> Sequence[int]:
        return _list_places(self.text)

    @functools.cached_property
    def jumble(self) -> str:
        return values.blank_words(self.value)


class Parts:
    def __init__(self) -> None:
        # One place is enough for a key. A part of another secret is found by its other keys.
        self._index: dict[int, tuple[_Spelling, int]] = {}

    def add(self, value: str, mask: str, is_shared: bool = False) -> None:
        """Index a secret. If its middle `is_shared`, as a key's is with its certificate, only a start counts."""
        others = () if is_shared else values.list_spellings(value) | values.list_encodings(value)
        for text in (value, *sorted(set(others) - {value})):
            spelling = _Spelling(text, value, mask, is_shared)
            skeleton = spelling.skeleton[:SHORTEST] if is_shared else spelling.skeleton
            for offset in range(0, len(skeleton) - SHORTEST + 1, 1 if text == value else SHORTEST // 2):
                key = int.from_bytes(skeleton[offset : offset + SHORTEST], sys.byteorder)
                self._index.setdefault(key, (spelling, offset))

    def find(self, text: str) -> Iterator[Part]:
        """Yield the parts of secrets that a text gives away."""
        if not self._index or len(skeleton := _make_skeleton(text)) < SHORTEST:
            return
        hits = self._list_hits(skeleton)
        places = _list_places(text) if hits else ()
        reached: dict[_Spelling, int] = {}
        for hit in hits:
            spelling, offset = self._index[int.from_bytes(skeleton[hit : hit + SHORTEST], sys.byteorder)]
            if hit + SHORTEST <= reached.get(spelling, 0):
                continue
            own = spelling.skeleton
            before = count_shared_start(skeleton[max(hit - offset, 0) : hit][::-1], own[:offset][::-1])
            after = count_shared_start(skeleton[hit : hit + len(own) - offset], own[offset:])
            reached[spelling] = hit + after
            in_text, in_spelling = places[hit - before : hit + after], spelling.places[offset - before : offset + after]
            if part := _judge(text, in_text, spelling, in_spelling):
                yield part

    def _list_hits(self, skeleton: bytes) -> list[int]:
        """Return where a skeleton has a key of the index. Read as numbers, the bytes are looked up at C's speed."""
        hits: list[int] = []
        for shift in range(SHORTEST):
            shifted = memoryview(skeleton)[shift:]
            keys = shifted[: len(shifted) // SHORTEST * SHORTEST].cast("Q")
            if not self._index.keys().isdisjoint(keys):
                hits += itertools.compress(itertools.count(shift, SHORTEST), map(self._index.__contains__, keys))
        return sorted(hits)


def _to_bytes(text: str) -> bytes:
    """Return one byte for each character, the lowest of its code, so that both have the same positions."""
    return text.encode() if text.isascii() else text.encode("utf-32-le", "surrogatepass")[::4]


def _make_skeleton(text: str) -> bytes:
    return _to_bytes(text).translate(_TO_LOWER_CASE, _LAYOUT)


def _list_places(text: str) -> Sequence[int]:
    """Return the position in a text of each byte of its skeleton."""
    return array.array("I", itertools.compress(itertools.count(), _to_bytes(text).translate(_IS_KEPT)))


def _judge(text: str, in_text: Sequence[int], spelling: _Spelling, in_spelling: Sequence[int]) -> Part | None:
    """Return what a text shares with a spelling at these positions of the two, if it tells of the secret."""
    kept = _drop_chance_edges(text, in_text)
    in_text, in_spelling = in_text[kept], in_spelling[kept]
    start, end, first, last = in_text[0], in_text[-1] + 1, in_spelling[0], in_spelling[-1] + 1
    while first and start and text[start - 1] == spelling.text[first - 1] != "\n":  # The skeleton lacks these signs.
        start, first = start - 1, first - 1
    signs = count_shared_start(text[end : end + SHORTEST].partition("\n")[0], spelling.text[last : last + SHORTEST])
    end, last = end + signs, last + signs

    value = spelling.value
    first, last = (round(index * len(value) / len(spelling.text)) for index in (first, last))  # now in the value
    follows_a_word = first > 0 and text[start - 1 : start + 1].isalnum()
    runs_on = last < len(value) and text[end - 1 : end + 1].isalnum() and end < len(text)
    if spelling.is_shared and (first or runs_on or _INSIDE_BASE64.fullmatch(text, max(start - 2, 0), start)):
        return None
    is_a_word = not follows_a_word and not runs_on
    dots_before, dots_after = _ELLIPSIS_BEFORE.search(text, max(start - 9, 0), start), _ELLIPSIS_AFTER.match(text, end)
    is_an_end = bool(first == 0 or last == len(value) or dots_before or dots_after)
    shown = text[start:end]
    shortest = SHORTEST_INSIDE if not is_a_word else SHORTEST_END if is_an_end else SHORTEST
    is_random = _is_random(spelling, first, last, shortest)
    if not is_random and not (is_a_word and is_an_end and _is_much_of_a_phrase(shown, spelling)):
        return None

    lines = [line.span() for line in _ON_ONE_LINE.finditer(text, start, end)] if "\n" in shown else [(start, end)]
    if dots_before:
        dots = dots_before.start()
        lines.append((dots - _measure_other_end(text[max(dots - len(value), 0) : dots][::-1], value[::-1]), dots))
    if dots_after:
        dots = dots_after.end()
        lines.append((dots, dots + _measure_other_end(text[dots : dots + len(value)], value)))
    return Part(value, shown, [Span(*line, spelling.mask) for line in lines if line[0] < line[1]])


def _drop_chance_edges(text: str, places: Sequence[int]) -> slice:
    """Return which of a match's positions to keep. A letter or two of a neighbouring word may agree by chance."""
    start, end = places[0], places[-1] + 1
    head, tail = _CHANCE_EDGE.match(text[start:end]), _CHANCE_EDGE.match(text[start:end][::-1])
    return slice(len(head[1]) if head else 0, -len(tail[1]) if tail else None)


def _is_random(spelling: _Spelling, first: int, last: int, shortest: int) -> bool:
    """Return whether a stretch of a secret has enough random characters, and is not a word that happens to be in it."""
    jumbled = len(spelling.jumble[first:last].replace(" ", ""))
    is_too_long_for_chance = jumbled >= SHORTEST_INSIDE
    return jumbled >= shortest and (is_too_long_for_chance or not values.reads_as_words(spelling.value[first:last]))


def _is_much_of_a_phrase(shown: str, spelling: _Spelling) -> bool:
    """Return whether a text has more than one word of a secret that has little else, such as a passphrase."""
    is_a_phrase = len(spelling.jumble.replace(" ", "")) < STRONG and "://" not in spelling.value
    is_one_word = re.fullmatch(r"[\W_]*[A-Za-z]{,15}[\W_]*", shown)
    return is_a_phrase and len(shown) >= SHORTEST_OF_A_PHRASE and shown in spelling.value and not is_one_word


def _measure_other_end(text: str, value: str) -> int:
    """Return the length of the longest start of a text that is in a value, or 0 if that tells nothing."""
    length = 0
    while length < len(text) and text[: length + 1] in value:
        length += 1
    return length if length >= SHORTEST_OTHER_END else 0
