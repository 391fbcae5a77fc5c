"""Reading the plain chat's messages. A terminal's own line editing would silently cut a line at 4,095 bytes."""

import codecs
import contextlib
import os
import re
import select
import sys
import termios
from collections.abc import Iterator

from pleat.views.rows import make_printable

PASTE_GAP = 0.02  # seconds; lines that come closer together are one paste
_STDIN = 0
_FLAGS, _CHARACTERS = 3, 6  # in what `tcgetattr` returns
_END_OF_INPUT = "\x04"
_ERASED = {"\x7f": r".\Z", "\b": r".\Z", "\x17": r"\S*[ \t]*\Z", "\x15": r".*\Z"}  # backspace, ctrl+w, ctrl+u
_KEY = re.compile(r"\x1b[\[O][\d;]*[A-Za-z~]|[\x04\b\x15\x17\x7f]|[^\x04\b\x15\x17\x7f\x1b]+|\x1b")


def disarm_paste(text: str) -> str:
    """Return a paste that is no shell command, if it has several lines. A log or some Markdown may start with a `!`."""
    return f" {text}" if "\n" in text.strip() and text.lstrip("\n").startswith("!") else text


class Input:
    """Use it with `with`, which puts the terminal back as it was."""

    def __init__(self) -> None:
        self._saved = termios.tcgetattr(_STDIN) if os.isatty(_STDIN) else None
        self._typed = ""

    def __enter__(self) -> "Input":
        self.take_terminal()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._saved:
            with contextlib.suppress(termios.error):  # It may have hung up.
                termios.tcsetattr(_STDIN, termios.TCSANOW, self._saved)

    def take_terminal(self) -> None:
        """Have the terminal pass on each key at once. Call this again after the program was suspended."""
        if self._saved:
            with contextlib.suppress(termios.error):
                mode = termios.tcgetattr(_STDIN)
                mode[_FLAGS] &= ~(termios.ICANON | termios.ECHO)
                mode[_CHARACTERS][termios.VMIN], mode[_CHARACTERS][termios.VTIME] = 1, 0
                termios.tcsetattr(_STDIN, termios.TCSANOW, mode)

    @property
    def typed(self) -> str:
        """What has been typed and not yet sent."""
        return self._typed

    def drop_typing(self) -> None:
        self._typed = ""

    def read_messages(self) -> Iterator[str]:
        """Yield each line, or from a terminal each paste, until the input ends. It blocks."""
        if not self._saved:
            with os.fdopen(_STDIN, "rb", buffering=0, closefd=False) as source:
                yield from (line.decode(errors="replace").rstrip() for line in source)
            return
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while data := os.read(_STDIN, 1 << 16):
            for key in _KEY.findall(decoder.decode(data)):
                if key == _END_OF_INPUT and not self._typed.rpartition("\n")[2]:
                    if self._typed:
                        yield self._typed.rstrip()
                    return
                self._press(key)
            if self._typed.endswith("\n") and not select.select([_STDIN], [], [], PASTE_GAP)[0]:
                message, self._typed = self._typed, ""
                yield disarm_paste(message.rstrip())

    def _press(self, key: str) -> None:
        """Take in a key that erases, or a run of text. An arrow key and its like do nothing."""
        if key in _ERASED:
            line = self._typed.rpartition("\n")[2]
            erased = found[0] if (found := re.search(_ERASED[key], line[-4000:])) else ""
            self._typed = self._typed.removesuffix(erased)
            self._echo("\b \b" * _measure_width(erased))
        elif not key.startswith(("\x1b", _END_OF_INPUT)):
            self._typed += key
            self._echo(make_printable(key))

    def _echo(self, text: str) -> None:
        if self._saved and self._saved[_FLAGS] & termios.ECHO:  # An editor's shell shows the typing itself.
            sys.stdout.write(text)
            sys.stdout.flush()


def _measure_width(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)
