"""Recognising a secret in a later session that lacks its variable or its file. Only its length and hash are stored."""

import contextlib
import hashlib
import os
import re
from pathlib import Path

MOST_KEPT = 500  # the latest
_ENTRY = re.compile(r"(?m)^(\d{1,4}) ([0-9a-f]{16}) (\S+)$")


class Fingerprints:
    def __init__(self, file: Path, is_saved: bool = True) -> None:
        """Read the fingerprints in `file`. New ones are added to it only if the session `is_saved`."""
        self._file = file
        self._is_saved = is_saved
        self._salt = hashlib.blake2b(os.fsencode(file.parent.name), digest_size=16).digest()
        entries = _ENTRY.findall(file.read_text(errors="replace")) if file.exists() else []
        # Each hash's length and name. It is replaced, never changed, because threads read it.
        self._unseen = {digest: (int(length), name) for length, digest, name in entries[-MOST_KEPT:]}
        self._stored = set(self._unseen)

    def __contains__(self, value: str) -> bool:
        return self._hash(value) in self._stored

    def add(self, name: str, value: str) -> None:
        """Remember a secret that this process knows. It must be one word."""
        digest = self._hash(value)
        self._unseen = {each: entry for each, entry in self._unseen.items() if each != digest}
        if digest not in self._stored and self._is_saved:
            self._stored.add(digest)
            with contextlib.suppress(OSError), self._file.open("a", errors="replace") as file:  # The disk may be full.
                file.write(f"{len(value)} {digest} {''.join(name.split()) or 'key'}\n")

    def recognise(self, text: str) -> dict[str, str]:
        """Return the remembered secrets that show in a text for the first time in this process, with their names."""
        unseen, found = self._unseen, {}
        for length in sorted({length for length, _ in unseen.values()}):
            text = "\n".join(set(re.findall(rf"\S{{{length},}}", text)))
            for value in set(re.findall(rf"(?=(\S{{{length}}})(?![A-Za-z0-9]))", text)):
                if entry := unseen.get(self._hash(value)):
                    found[value] = entry[1]
                    self.add(entry[1], value)
        return found

    def _hash(self, value: str) -> str:
        return hashlib.blake2b(value.encode(errors="replace"), digest_size=8, salt=self._salt).hexdigest()
