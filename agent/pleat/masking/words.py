"""Telling the words in a value from what is random in it."""

import re
import string
from itertools import pairwise

_NO_WORD = re.compile(r"(?i)[b-df-hj-np-tv-xz]{6}|[a-z]{21}|[jqxz].*[jqxz]")
_STEPS = "|".join(f"{a}(?={b})" for row in (string.digits + "0", string.ascii_lowercase) for a, b in pairwise(row))
_SEQUENCE = re.compile(rf"(?i)(?:{_STEPS}){{5,}}.|(\w)(?:-?\1){{5,}}")
_RUN = re.compile(r"[A-Za-z\d]{12,}")
_WORD_OF_A_NAME = re.compile(r"(?:^[a-z]|[A-Z])(?=[a-z]*[aeiouy])[a-z]{2,}")
_SHORT_GAP = re.compile(r"(?<=\S) {1,20}(?=\S)")
_WORDS = r"(?:[A-Za-z]?[a-z]{1,20}(?:[A-Z][a-z]{2,20}){0,5}|[A-Z]{1,20})"
_JOINT = r"[-_./:\s]"  # of a name or a path
_SEPARATOR = r"""[-_./:\s@,;=?&|"'{}\[\]]"""  # of an address or JSON too. Between these, a word has three letters.
_SEGMENT = re.compile(
    rf"(?:^|{_SEPARATOR}{{1,9}}|(?<={_SEPARATOR}))(?=[A-Za-z]{{3}}){_WORDS}\d{{0,4}}(?:{_SEPARATOR}+|$)"
    rf"|(?:^|{_JOINT}|(?<={_JOINT}))(?:[A-Za-z]{{1,2}}\d{{0,2}}|\d{{1,5}})(?:{_JOINT}+|$)"
)
_ONLY_WORDS = re.compile(rf"[\W_]*{_WORDS}(?:[-_. ]{_WORDS}){{0,5}}[\W_]*")


def blank_words(value: str) -> str:
    """Return a value with spaces for its words and short numbers, such as `sk_live_`. What is left is random."""

    def keep_if_chance(gap: re.Match[str]) -> str:
        """Put back a few digits or letters between two random stretches, as in a UUID."""
        original = value[gap.start() : gap.end()]
        return gap[0] if re.search(r"[A-Za-z]{3}|[@\s]", original) else original

    blanked = _SEGMENT.sub(lambda found: found[0] if _NO_WORD.search(found[0]) else " " * len(found[0]), value)
    return blank_sequences(_SHORT_GAP.sub(keep_if_chance, blank_names(blanked)))


def blank_sequences(value: str) -> str:
    """Return a value with spaces for what people type in a made-up key, such as `123456`, `abcdef` or `00000000`."""
    return _SEQUENCE.sub(lambda found: " " * len(found[0]), value)


def count_random(value: str) -> int:
    """Return how many of a value's letters and digits are in no word or short number."""
    return sum(map(str.isalnum, blank_words(value)))


def reads_as_words(text: str) -> bool:
    """Return whether a text could be some words of a sentence or of a name."""
    return bool(_ONLY_WORDS.fullmatch(text)) and not _NO_WORD.search(text)


def blank_names(text: str) -> str:
    return _RUN.sub(lambda found: " " * len(found[0]) if _is_a_name(found[0]) else found[0], text)


def _is_a_name(word: str) -> bool:
    """Return whether a word is mostly words that are joined as in code, such as `Argon2PasswordHasher`."""
    words = [each for each in _WORD_OF_A_NAME.findall(word) if not _NO_WORD.search(each)]
    is_wordy_enough = len("".join(words)) >= len(word) * 0.7 and max(map(len, words)) >= 5
    rest = _WORD_OF_A_NAME.sub("", word)
    has_acronyms = len(rest) <= len(word) * 0.55 and rest == rest.upper() and not _NO_WORD.search("_".join(words))
    return (is_wordy_enough or has_acronyms) and len(re.findall(r"\d", word)) <= 3
