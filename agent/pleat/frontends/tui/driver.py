"""Reading the terminal, so that a paste is one event even where the terminal does not mark its pastes."""

import codecs
import os
import select

from textual import events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

TICK = 0.1  # seconds after which a lone escape counts as a key, and a wish to exit is seen
BURST_GAP = 0.005  # seconds; a key that comes so soon after enter was not typed
BURST_PATIENCE = 0.05  # seconds to wait for more of a paste
READ_SIZE = 1 << 16
BACKSPACE = "\x7f"
STOPS = ("ctrl+c", "ctrl+d", "ctrl+z", "escape")


class TerminalDriver(LinuxDriver):
    """Textual's driver loses which keys arrived together, and their times say little on a busy machine."""

    def run_input_thread(self) -> None:
        parser = XTermParser()
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while not self.exit_event.is_set():
            messages: list[Message] = []
            if self._has_input(TICK):
                if not (burst := self._read_burst()):
                    return  # The terminal has closed.
                if text := decoder.decode(burst):
                    messages = _join_paste(list(parser.feed(text)))
            for message in (*messages, *parser.tick()):
                self.process_message(message)

    def _has_input(self, seconds: float) -> bool:
        return bool(select.select([self.fileno], [], [], seconds)[0])

    def _read_burst(self) -> bytes:
        """Return the input that is waiting. If it has an enter, add whatever follows with no pause."""
        burst = bytearray(os.read(self.fileno, READ_SIZE))
        while b"\r" in burst and self._has_input(BURST_PATIENCE if len(burst) > 1 else BURST_GAP):
            if not (more := os.read(self.fileno, READ_SIZE)):
                break
            burst += more
        return bytes(burst)


def _join_paste(burst: list[Message]) -> list[Message]:
    """Return what came together with its characters as one paste, if they go on after a line's end."""
    characters = [each.character if isinstance(each, events.Key) and each.key not in STOPS else None for each in burst]
    text = "".join(filter(None, characters))
    first_line, _, rest = text.partition("\r")
    goes_on = any(each > " " for each in rest) or (first_line.strip() and rest.startswith("\r"))
    marks_its_pastes = any(isinstance(each, events.Paste) for each in burst)
    if not goes_on or marks_its_pastes or BACKSPACE in text:  # With a backspace, it was typed ahead.
        return burst
    others = (message for message, character in zip(burst, characters, strict=True) if not character)
    return [events.Paste(text), *others]
