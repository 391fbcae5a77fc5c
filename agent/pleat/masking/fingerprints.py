"""Recognising a secret in a later session that lacks its variable or its file, without storing the secret."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

MOST_KEPT = 500  # the latest
ENDING = 3  # characters, by which a search finds the few places that are worth hashing
LONGEST = 4000  # characters


class Fingerprint(NamedTuple):
    digest: str
    name: str  # "" for a value that is known to be made up
    length: int
    ending: str


class Fingerprints:
    def __init__(self, file: Path, is_saved: bool = True) -> None:
        """Read the fingerprints in `file`. New ones are added to it only if the session `is_saved`."""
        self._file = file
        self._is_saved = is_saved
        self._salt = hashlib.blake2b(os.fsencode(file.parent.name), digest_size=16).digest()
        self._stored: dict[str, Fingerprint] = {}
        for line in file.read_bytes().splitlines()[-MOST_KEPT:] if file.exists() else ():
            with contextlib.suppress(ValueError, TypeError):  # A full disk may have cut it short.
                stored = Fingerprint(*json.loads(line))
                self._stored[stored.digest] = stored
        # Those whose values this process does not know. It is replaced, never changed, because threads read it.
        self._unseen = [each for each in self._stored.values() if each.name]

    def is_secret(self, value: str) -> bool:
        stored = self._stored.get(self._hash(value))
        return bool(stored and stored.name)

    def add(self, name: str, value: str) -> None:
        """Remember a secret that this process knows, or with no `name` a made-up value. The first word on it stands."""
        new = Fingerprint(self._hash(value), name, len(value), value[-ENDING:])
        self._unseen = [each for each in self._unseen if each.digest != new.digest]
        if new.digest not in self._stored and self._is_saved and new.length <= LONGEST:
            self._stored[new.digest] = new
            with contextlib.suppress(OSError), self._file.open("a") as file:
                file.write(f"{json.dumps(new)}\n")

    def recognise(self, text: str) -> dict[str, str]:
        """Return the remembered secrets that show in a text for the first time in this process, with their names."""
        found = {value: each.name for each in self._unseen if (value := self._find(each, text))}
        for value, name in found.items():
            self.add(name, value)
        return found

    def _find(self, wanted: Fingerprint, text: str) -> str:
        position, previous = wanted.length - ENDING - 1, ""
        while (position := text.find(wanted.ending, position + 1)) >= 0:
            value = text[position + ENDING - wanted.length : position + ENDING]
            if value != previous and self._hash(value) == wanted.digest:
                return value
            previous = value  # A run of zeros has an ending such as "000" at every place.
        return ""

    def _hash(self, value: str) -> str:
        return hashlib.blake2b(value.encode(errors="replace"), digest_size=8, salt=self._salt).hexdigest()
