"""Turning what programs print into bounded, clean text."""

import re
from collections.abc import Sequence

OUTPUT_CAP = 4 << 20  # bytes of one output that are kept: its start and its end

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def clean(data: bytes) -> str:
    """Return output as a terminal would leave it: no colours, and only the last state of a progress bar."""
    text = _ESCAPES.sub("", data.decode(errors="replace")).replace("\0", "")  # In UTF-16, one follows each \r.
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return _CONTROLS.sub("", text)


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 12) -> str:
    """Join names with commas. Those past `most` are only counted: "a, b and 3 more"."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def one_line(text: str, width: int) -> str:
    """Return text as one line of at most `width` characters, with "…" where it is cut."""
    text = " ".join(text[: width * 4].split())
    return text if len(text) <= width else text[: width - 1] + "…"


class Capture:
    """The start and the end of a stream of any length."""

    def __init__(self, most: int = OUTPUT_CAP) -> None:
        self._half = most // 2
        self.head, self.tail, self.size = bytearray(), bytearray(), 0

    def add(self, data: bytes) -> None:
        room = self._half - len(self.head)
        self.head += data[:room]
        self.tail += data[room:]
        del self.tail[: -self._half]
        self.size += len(data)

    def text(self) -> str:
        lost = self.size - len(self.head) - len(self.tail)
        gap = f"\n[{lost:,} bytes are not kept: one output keeps {OUTPUT_CAP >> 20} MB]\n" if lost else ""
        return clean(bytes(self.head) + gap.encode() + self.tail)

    def last_lines(self) -> str:
        """Return the latest output in whole lines only, so that a secret is never caught half printed."""
        recent = bytes(self.head[-4000:] + self.tail[-4000:])[-4000:]
        if self.size > len(recent):
            recent = recent.partition(b"\n")[2]
        return clean(recent[: max(recent.rfind(b"\n"), recent.rfind(b"\r"), 0)])
