"""Keys that the user has put in a message. The model may see and use them, but must not publish them."""

import functools
import re

from pleat.masking import forms, values
from pleat.masking.fingerprints import Fingerprints

SHORTEST = 16  # characters
NEARBY = 60  # characters on each side of a key, in which the user may say what it is
_PUNCTUATION = ".:?!*“”‘’«»…"
_NAME = re.compile(
    r"(?i)token|secret|passw(or)?d|passphrase|credential|(?<!foreign )(?<!primary )(?<!public )key(?![a-z])"
)
_FILE = re.compile(r".*\.[a-z]{1,5}")
_WORD = re.compile(r"""[^\s"'`=<>()\[\],;]{16,}""")


class PastedKeys:
    """The keys that were pasted in this session or an earlier one. A later session may push what this one wrote."""

    def __init__(self, fingerprints: Fingerprints | None = None) -> None:
        self._fingerprints = fingerprints
        self._names: dict[str, str] = {}  # by key. It is replaced, never changed, because threads read it.

    def add(self, keys: dict[str, str]) -> None:
        self._names = self._names | keys
        if self._fingerprints:
            for key, name in keys.items():
                self._fingerprints.add(name or "key", key)

    def find(self, text: str) -> dict[str, str]:
        """Return the keys that a text has, each with its name."""
        if self._fingerprints:
            self._names = self._names | self._fingerprints.recognise(text)
        return {key: name for key, name in self._names.items() if key in text}


def list_by_form(text: str) -> dict[str, str]:
    """Return the random values that stand where a secret would, each with its name."""
    found = forms.find_secrets(text)
    return {each.value: each.name for each in found if len(each.value) >= SHORTEST and not values.is_wordy(each.value)}


@functools.lru_cache(1024)
def list_in_message(message: str, question: str = "") -> dict[str, str]:
    """Return the keys in a message, each with its name.

    In a sentence, that is a word nearby, such as "token". In an answer of one line, it may be in the `question`.
    """
    keys = {}
    question = "" if "\n" in message.strip() else question
    for word in _WORD.finditer(message):
        value = word[0].strip(_PUNCTUATION)
        if values.is_a_random_token(value) and values.may_be_a_key(value) and not _FILE.fullmatch(value):
            start, end = word.span()
            around = f"{message[max(start - NEARBY, 0) : start]} {message[end : end + NEARBY]}"
            if name := _NAME.search(around) or _NAME.search(question):
                keys[value] = name[0]
    return keys | list_by_form(message)
