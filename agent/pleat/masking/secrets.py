"""What counts as a secret, and masking it in a text."""

import functools
import itertools
import json
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from pleat.masking import forms
from pleat.masking.forms import Found

KEY_MASK = "[redacted key]"
_PREFIX = 16  # characters by which a clipped secret is still known
MOST_VALUES = 100  # of one text are learnt, or looked for in the repository; a log may have thousands


class Declared(NamedTuple):
    name: str
    value: str
    kind: str  # what the name says of it; see `forms.kind_of`


class Sources:
    """What a workspace knows of secrets. This base knows nothing."""

    def refresh(self, secrets: "Secrets") -> None:
        """Tell `secrets` of any file that has changed."""

    def public(self, values: set[str], is_declared: bool) -> set[str]:
        """Those of some values that the repository's tracked files already hold, or that name a file in it."""
        return set()


class Secrets:
    """A secret is declared by a variable or a private file, or has a secret's form where it shows."""

    def __init__(self, keys: Iterable[str] = (), unmasked: Iterable[str] = (), sources: Sources | None = None) -> None:
        """`keys` are Pleat's own. `unmasked` has the names and the values that the user wants shown."""
        self.sources = sources or Sources()
        self._unmasked = set(unmasked)
        # These two are replaced, never changed, because threads read them.
        self._everywhere: dict[str, str] = {}  # each value's mask
        self._in_place: dict[re.Pattern[str], str] = {}  # values that could be ordinary words, except beside their name
        self._said: list[str] = []
        self._is_public: dict[str, bool] = {}
        for key in keys:
            self.add_key(key)

    # Learning

    def refresh(self) -> None:
        self.sources.refresh(self)

    def add_key(self, key: str) -> None:
        self._everywhere = self._everywhere | dict.fromkeys(_spellings(key), KEY_MASK)

    def add_variables(self, variables: Iterable[tuple[str, str | None]], private: bool = False) -> None:
        """In a `private` file any value may be a secret. Elsewhere only a name or a password in an address tells."""
        declared = []
        for name, value in variables:
            if value and not self._unmasked & {name, value}:
                inner = [Declared(name, found.value, "password") for found in forms.find(value) if "://" in value]
                declared += inner
                kind = forms.kind_of(name) or ("key" if private and forms.looks_random(value) else "")
                if not _is_setting(value, kind) and (kind or (private and not inner)):
                    declared.append(Declared(name, value, kind))
        self._add(declared)

    def add_text(self, text: str, private: bool = False) -> None:
        """Learn what has a secret's form, so that it is masked too where it shows without its name.

        A `private` text that holds one secret is taken to hold only secrets in its other random values.
        """
        self.add_key_files(text)
        found = self._found_in(text)
        if private and found:
            found += (each for each in forms.random_values(text) if not self._unmasked & {each.name, each.value})
        strong = (each for each in found if len(each.value) >= 10 and not forms.is_wordy(each.value))
        self._add([Declared(each.name, each.value, "key") for each in itertools.islice(strong, MOST_VALUES)])

    def add_key_files(self, text: str) -> None:
        """A line of a private key has no form of its own, so it is learnt where the whole key shows."""
        for key in forms.PRIVATE_KEY.findall(text):
            self._everywhere = self._everywhere | dict.fromkeys(forms.BASE64_LINE.findall(key), KEY_MASK)

    def note_said(self, text: str) -> None:
        """The user or the model has said this. So no value in it is a secret by its form alone."""
        if text:
            self._said.append(text)

    def _add(self, declared: list[Declared]) -> None:
        new = [each for each in declared if each.value not in self._everywhere]
        unshaped = {each.value for each in new if not forms.KEY_SHAPES.search(each.value)}
        public = self.sources.public(unshaped, is_declared=True) if unshaped else set()
        for name, value, kind in (each for each in new if each.value not in public):
            is_a_phrase = kind in ("password", "token") and len(value) >= 16
            if kind and (is_a_phrase or not forms.is_wordy(value)):
                parts = (*_spellings(value), *(line for line in value.split("\n") if len(line) >= 40))
                self._everywhere = dict.fromkeys(parts, _mask_for(name)) | self._everywhere
            else:
                place = rf"""\b{re.escape(name)}["']?\s*[=:]\s*["']?|://[^\s/:@]*:(?=[^\s/]*@)"""
                self._in_place = self._in_place | {re.compile(rf"({place}){re.escape(value)}(?!\w)"): _mask_for(name)}

    # Masking

    def mask(self, text: str, said: bool = False) -> str:
        """In what is `said` by the user or the model, only a known secret or a key's shape is masked."""
        self.refresh()
        return self.mask_as_known(text, said)

    def mask_as_known(self, text: str, said: bool = False) -> str:
        """The same without a look at the sources, for many texts in a row."""
        if len(text) <= 5:
            return valid_unicode(text)
        masks = self._everywhere
        for value in sorted((value for value in masks if value[:_PREFIX] in text), key=len, reverse=True):
            text = _replace(text, value, masks[value])
        text = forms.KEY_SHAPES.sub(lambda token: token[0] if token[0] in self._unmasked else KEY_MASK, text)
        text = forms.PRIVATE_KEY.sub(lambda key: forms.BASE64_LINE.sub(KEY_MASK, key[0]), text)
        if not said:
            for pattern, mask in self._in_place.items():
                text = pattern.sub(functools.partial(self._masked_in_place, mask), text)
            text = self._masked_by_form(text)
        return valid_unicode(text)

    def _masked_in_place(self, mask: str, match: re.Match[str]) -> str:
        return match[0] if any(match[0] in text for text in self._said) else match[1] + mask

    def _masked_by_form(self, text: str) -> str:
        pieces, position = [], 0
        for found in sorted(self._found_in(text), key=lambda each: each.start):
            if found.start >= position:
                pieces += [text[position : found.start], _mask_for(found.name)]
                position = found.start + len(found.value)
        return "".join([*pieces, text[position:]])

    def _found_in(self, text: str) -> list[Found]:
        found = [each for each in forms.find(text) if not self._unmasked & {each.name, each.value}]
        values = list(dict.fromkeys(each.value for each in found))[:MOST_VALUES]
        if unknown := set(values) - self._is_public.keys():
            public = self.sources.public(unknown, is_declared=False)
            self._is_public |= {value: value in public for value in unknown}
        shown = {value for value in values if self._is_public[value] or self._was_said(value)}
        return [each for each in found if each.value not in shown]

    def _was_said(self, value: str) -> bool:
        return any(value in text and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text) for text in self._said)


def valid_unicode(text: str) -> str:
    """Without halves of surrogate pairs, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _mask_for(name: str) -> str:
    words = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_").upper()
    return f"[redacted {words}]" if words else KEY_MASK


def _is_setting(value: str, kind: str) -> bool:
    """A switch or a path is no secret, and nor is a short value or a local address under an ordinary name."""
    if re.fullmatch(r"(?i)true|false|yes|no|on|off|none|null|\d{1,3}|\$\{?\w+\}?|[~.]+/[\w./-]*", value):
        return True
    if kind:
        return value.startswith("/") and os.path.lexists(value)
    return bool(re.fullmatch(r".{,15}|/[\w./-]*|\w+://(localhost|127\.0\.0\.1)[\w:/]*", value))


def _spellings(value: str) -> set[str]:
    """A value as it is, and as JSON and the shell quote it."""
    return {value, json.dumps(value)[1:-1], re.sub(r'([$`"\\])', r"\\\1", value), value.replace("'", "'\\''")}


def _replace(text: str, value: str, mask: str) -> str:
    text = text.replace(value, mask)
    if len(value) <= _PREFIX:
        return text
    clipped = re.compile(rf"{re.escape(value[:_PREFIX])}[^\s…]*(?=…|$| \[)", re.M)
    return clipped.sub(lambda found: mask if value.startswith(found[0]) else found[0], text)
