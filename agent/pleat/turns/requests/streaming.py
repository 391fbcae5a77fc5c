"""Passing a reply on in whole words while it streams. A secret that came in pieces could not be masked."""

import string
from collections.abc import Callable
from dataclasses import replace

from pleat.transcript.live import Delta

_PARTS = ("reasoning", "text", "arguments")
_IN_A_WORD = string.ascii_letters + string.digits + string.punctuation


class WholeWords:
    def __init__(self, emit: Callable[[Delta], None]) -> None:
        self._emit = emit
        self._held = dict.fromkeys(_PARTS, "")

    def add(self, delta: Delta) -> None:
        for part in (part for part in _PARTS if getattr(delta, part)):
            self.flush(but=part)
            text = self._held[part] + getattr(delta, part)
            whole = text.rstrip(_IN_A_WORD)
            self._held[part] = text[len(whole) :]
            self._send(part, whole)

    def flush(self, but: str = "") -> None:
        for part in (part for part in _PARTS if part != but):
            self._send(part, self._held[part])
            self._held[part] = ""

    def _send(self, part: str, text: str) -> None:
        if text:
            self._emit(replace(Delta(), **{part: text}))  # type: ignore[arg-type]
