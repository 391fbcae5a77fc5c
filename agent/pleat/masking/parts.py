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

from pleat.masking import spellings, words
from pleat.masking.spans import Span
from pleat_tools.support.diffs import count_shared_start

SHORTEST = 8  # characters of a random part that stands as a word of its own. It is the size of the index's keys too.
SHORTEST_INSIDE = 12  # characters of one inside a longer word. A shorter one would turn up by chance among hashes.
SHORTEST_AT_AN_END = 6  # random characters in such a word, if it is the start or the end of the secret
SHORTEST_OF_A_PHRASE = 10  # characters of the start or the end of a secret that is made of words
SHORTEST_LAID_OUT = 16  # letters of such a secret, anywhere in it and with other signs between its words
SHORTEST_OTHER_END = 3  # characters on the other side of an ellipsis
STRONG = 10  # random characters. A secret with so many loses nothing by its label, such as `sk_live_`.

_LAYOUT = bytes(range(33)) + b"\"',\\|/+-_:"
_TO_LOWER_CASE = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_IS_KEPT = bytes(byte not in _LAYOUT for byte in range(256))
_ELLIPSIS_AFTER, _ELLIPSIS_BEFORE = re.compile(r"\.{3,}|…"), re.compile(r"(?:\.{3,}|…)\Z")
_CHANCE_EDGE = re.compile(r"""(\w{1,2})[\s"',:]+[^\s"',:]{3}""")
_INSIDE_BASE64 = re.compile(r"[\w+/]{2}")
_ONE_WORD = re.compile(r"[\W_]*([A-Za-z]?[a-z]{,14}|[A-Z]{,15})[\W_]*")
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
        return words.blank_words(self.value)


class Parts:
    def __init__(self) -> None:
        # One place is enough for a key. A part of another secret is found by its other keys.
        self._index: dict[int, tuple[_Spelling, int]] = {}

    def add(self, value: str, mask: str, is_shared: bool = False) -> None:
        """Index a secret. If its middle `is_shared`, as a key's is with its certificate, only a start counts."""
        others = () if is_shared else spellings.list_spellings(value) | spellings.list_encodings(value)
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
            if (match := _Match.of(text, in_text, spelling, in_spelling)).is_telling:
                yield Part(spelling.value, match.shown, match.list_spans())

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


@dataclass(frozen=True)
class _Match:
    """A stretch of a text that agrees with a stretch of a secret."""

    text: str
    start: int
    end: int
    spelling: _Spelling
    first: int  # where it starts in the secret itself, near enough
    last: int

    @classmethod
    def of(cls, text: str, in_text: Sequence[int], spelling: _Spelling, in_spelling: Sequence[int]) -> "_Match":
        """Return the match of two skeletons at these positions, with the signs around it that agree too."""
        kept = _drop_chance_edges(text[in_text[0] : in_text[-1] + 1])
        start, end = in_text[kept][0], in_text[kept][-1] + 1
        first, last = in_spelling[kept][0], in_spelling[kept][-1] + 1
        own = spelling.text
        before = _count_shared_signs(text[max(start - SHORTEST, 0) : start][::-1], own[:first][::-1])
        after = _count_shared_signs(text[end : end + SHORTEST], own[last:])
        scale = len(spelling.value) / len(own)
        first, last = round((first - before) * scale), round((last + after) * scale)
        return cls(text, start - before, end + after, spelling, first, last)

    @property
    def shown(self) -> str:
        return self.text[self.start : self.end]

    @property
    def is_telling(self) -> bool:
        """Whether it gives a part of the secret away, and is not there for reasons of its own."""
        if self.spelling.is_shared and not self._is_a_cut_line:
            return False
        if not self._is_a_word:
            return self._has_random(SHORTEST if self._shares_an_end_with_its_word else SHORTEST_INSIDE)
        if self._is_a_phrase_laid_out_anew:
            return True
        if self.first == 0 or self.last == len(self.spelling.value) or self._dots_before or self._dots_after:
            return self._has_random(SHORTEST_AT_AN_END) or self._is_much_of_a_phrase
        return self._has_random(SHORTEST)

    def list_spans(self) -> list[Span]:
        """Return a span for each of its lines, and for more of the secret that stands beyond an ellipsis."""
        text, value = self.text, self.spelling.value
        found = [(self.start, self.end)]
        if "\n" in self.shown:
            found = [line.span() for line in _ON_ONE_LINE.finditer(text, self.start, self.end)]
        if dots := self._dots_before:
            head = text[max(dots.start() - len(value), 0) : dots.start()]
            found.append((dots.start() - _measure_other_end(head[::-1], value[::-1]), dots.start()))
        if dots := self._dots_after:
            tail = text[dots.end() : dots.end() + len(value)]
            found.append((dots.end(), dots.end() + _measure_other_end(tail, value)))
        return [Span(start, end, self.spelling.mask) for start, end in found if start < end]

    @property
    def _dots_before(self) -> re.Match[str] | None:
        return _ELLIPSIS_BEFORE.search(self.text, max(self.start - SHORTEST, 0), self.start)

    @property
    def _dots_after(self) -> re.Match[str] | None:
        return _ELLIPSIS_AFTER.match(self.text, self.end)

    @property
    def _is_a_word(self) -> bool:
        """Whether no word of the text goes on where the match breaks off."""
        follows_a_word = self.first > 0 and self._is_inside_a_word(self.start)
        runs_on = self.last < len(self.spelling.value) and self._is_inside_a_word(self.end)
        return not follows_a_word and not runs_on

    @property
    def _shares_an_end_with_its_word(self) -> bool:
        """Whether its word starts or ends as the secret does, as each side of a mistyped character does."""
        starts_alike = self.first == 0 and not self._is_inside_a_word(self.start)
        return starts_alike or (self.last == len(self.spelling.value) and not self._is_inside_a_word(self.end))

    def _is_inside_a_word(self, position: int) -> bool:
        return 0 < position < len(self.text) and self.text[position - 1 : position + 1].isalnum()

    @property
    def _is_a_cut_line(self) -> bool:
        follows_base64 = _INSIDE_BASE64.fullmatch(self.text, max(self.start - 2, 0), self.start)
        return self.first == 0 and self._is_a_word and not follows_base64

    def _has_random(self, count: int) -> bool:
        """Return whether it has so many random characters, and is not a word that happens to be in the secret."""
        jumbled = len(self.spelling.jumble[self.first : self.last].replace(" ", ""))
        may_be_a_word = jumbled < SHORTEST_INSIDE and words.reads_as_words(self.spelling.value[self.first : self.last])
        return jumbled >= count and not may_be_a_word

    @property
    def _may_be_of_a_phrase(self) -> bool:
        """Whether the secret is little but words, and the match is no part of a name, as in `my_shop_db`."""
        before = self.text[max(self.start - 1, 0) : self.start] if self.first else ""
        around = before + self.text[self.end : self.end + 1]
        strong = STRONG * 2 if self._dots_after else STRONG  # An ellipsis shows that it was cut from the secret.
        is_words = len(self.spelling.jumble.replace(" ", "")) < strong and "://" not in self.spelling.value
        return is_words and not re.search(r"\w", around)

    @property
    def _is_much_of_a_phrase(self) -> bool:
        """Whether it is more than one word of a passphrase, just as they stand there."""
        shown = self.shown
        is_much = len(shown) >= SHORTEST_OF_A_PHRASE and not _ONE_WORD.fullmatch(words.blank_sequences(shown))
        return is_much and shown in self.spelling.value and self._may_be_of_a_phrase

    @property
    def _is_a_phrase_laid_out_anew(self) -> bool:
        """Whether it is many words of a passphrase, which a program has joined or split."""
        letters, own = (re.sub(r"\W", "", words.blank_sequences(each)) for each in (self.shown, self.spelling.value))
        is_all_of_it = letters == own and " " in self.spelling.value
        return (len(letters) >= SHORTEST_LAID_OUT or is_all_of_it) and letters in own and self._may_be_of_a_phrase


def _count_shared_signs(text: str, own: str) -> int:
    """Return how far a text's first line agrees with the rest of a secret, in either alphabet of base64."""
    line = text.partition("\n")[0].translate(spellings.TO_PLAIN_BASE64)
    return count_shared_start(line, own[: len(line)].translate(spellings.TO_PLAIN_BASE64))


def _drop_chance_edges(shown: str) -> slice:
    """Return which of a match's characters to keep. A letter or two of a neighbouring word may agree by chance."""
    head, tail = _CHANCE_EDGE.match(shown), _CHANCE_EDGE.match(shown[::-1])
    return slice(len(_make_skeleton(head[1])) if head else 0, (-len(_make_skeleton(tail[1])) if tail else 0) or None)


def _measure_other_end(text: str, value: str) -> int:
    """Return the length of the longest start of a text that is in a value, or 0 if that tells nothing."""
    length = 0
    while length < len(text) and text[: length + 1] in value:
        length += 1
    return length if length >= SHORTEST_OTHER_END else 0
