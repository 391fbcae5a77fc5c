"""Where the user types: history, completion, pastes as chips, and $EDITOR."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from textual import events, work
from textual.actions import SkipAction
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import TextArea

from pleat.config import paths
from pleat.errors import PleatError
from pleat.frontends.plain_input import disarm_paste
from pleat.frontends.tui import pasting
from pleat.frontends.tui.editor import edit_text
from pleat.frontends.tui.look import tell
from pleat.views.rows import make_printable
from pleat_tools.support.text import plural

CHIP_LINES, CHIP_CHARACTERS = 8, 2000  # a paste past either shows as a chip
LONGEST_OPENED = 100_000  # characters
HISTORY, HISTORY_CHARACTERS = 200, 10_000
_CHIP = re.compile(r"\[paste \d+: [\d,]+ lines?\]")

Completion = tuple[str, str]  # the word, and a note on it


class Composer(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+j,shift+enter,alt+enter", "newline"),
        Binding("ctrl+g", "editor"),
        Binding("ctrl+o", "open_chip"),
        Binding("ctrl+v", "paste_image"),
        Binding("ctrl+underscore", "undo"),
    ]

    @dataclass
    class Submitted(Message):
        text: str

    @dataclass
    class Pasted(Message):
        text: str

    class Suggested(Message):
        """The completions, or the choice among them, have changed."""

    def __init__(self, complete: Callable[[str], list[Completion]], store: Path, mask: Callable[[str], str]) -> None:
        super().__init__(placeholder="Ask for anything. / commands, @ files, ! shell", highlight_cursor_line=False)
        self.cursor_blink = False
        self.completions: list[Completion] = []
        self.choice = 0
        self._complete, self._store, self._mask = complete, store, mask
        self.sent: list[str] = [each for each in paths.read_store(store).get("sent", ()) if isinstance(each, str)]
        self._recalled, self._unsent = len(self.sent), ""
        self._chips: dict[str, str] = {}

    @property
    def message(self) -> str:
        """The text in the box, with each chip replaced by the paste that it stands for."""
        return _CHIP.sub(lambda chip: self._chips.get(chip[0], chip[0]), self.text)

    def put(self, text: str) -> None:
        """Replace what is there, with the cursor at its end."""
        self.text = self._fold_into_chip(text, CHIP_LINES * 10)
        self.move_cursor(self.document.end)

    def give_back(self, text: str) -> None:
        """Put text that could not be sent before whatever has been typed since."""
        self.put("\n\n".join(filter(None, [text, self.text])))

    def offer(self, text: str) -> None:
        """Put an old message in the box if that is empty, selected so that typing replaces it."""
        if not self.text:
            self.put(text)
            self.select_all()

    def action_newline(self) -> None:
        self.insert("\n")

    @work
    async def action_editor(self) -> None:
        if (text := await edit_text(self.app, self.message)) is None:
            tell(self.app, "The editor failed, so the text is as it was. Check $EDITOR.")
        else:
            self.put(text)

    @work(group="clipboard")
    async def action_paste_image(self) -> None:
        """Attach the clipboard's image. If it has none, paste the text that was last copied in Pleat."""
        try:
            file = await asyncio.to_thread(pasting.save_clipboard_image)
            failure = "The clipboard has no image. Your terminal's own key pastes text."
        except (PleatError, OSError) as error:
            file, failure = None, str(error)
        if file:
            self._insert_mentions([str(file)])
        elif self.app.clipboard:
            self.action_paste()
        else:
            tell(self.app, failure)

    def _insert_mentions(self, files: list[str]) -> None:
        before = self.get_text_range((0, 0), self.cursor_location)
        space = " " if before[-1:].strip() else ""
        self.insert(f"{space}{' '.join(map(pasting.format_mention, files))} ")

    def action_open_chip(self) -> None:
        """Replace the chip nearest to the cursor by its paste. What the box could not show opens in the editor."""
        cursor = len(self.get_text_range((0, 0), self.cursor_location))
        chips = [chip for chip in _CHIP.finditer(self.text) if chip[0] in self._chips]
        if not chips:
            raise SkipAction  # The key then opens the calls' output.
        nearest = min(chips, key=lambda chip: max(chip.start() - cursor, cursor - chip.end()))
        text = self._chips[nearest[0]]
        if len(text) > LONGEST_OPENED or make_printable(text) != text:
            self.action_editor()
        else:
            start, end = self._locate_index(nearest.start()), self._locate_index(nearest.end())
            self.replace(text, start, end, maintain_selection_offset=False)

    def _locate_index(self, index: int) -> tuple[int, int]:
        """Return the row and the column of the character at this index of the text."""
        before = self.text[:index]
        return before.count("\n"), len(before.rpartition("\n")[2])

    def action_cursor_up(self, select: bool = False) -> None:
        if not self._step(-1, self.navigator.is_first_wrapped_line(self.cursor_location) and not select):
            super().action_cursor_up(select)

    def action_cursor_down(self, select: bool = False) -> None:
        if not self._step(1, self.navigator.is_last_wrapped_line(self.cursor_location) and not select):
            super().action_cursor_down(select)

    def _step(self, by: int, at_edge: bool) -> bool:
        """Move through the completions, or else at the box's edge through the history. Return whether it moved."""
        if self.completions:
            self.choice = (self.choice + by) % len(self.completions)
            self.post_message(self.Suggested())
        elif at_edge and 0 <= self._recalled + by <= len(self.sent):
            if self._recalled == len(self.sent):
                self._unsent = self.message
            self._recalled += by
            self.put(self.sent[self._recalled] if self._recalled < len(self.sent) else self._unsent)
        else:
            return False
        return True

    async def _on_key(self, event: events.Key) -> None:
        """Take the chosen completion on tab or enter, or else submit on enter. Other keys go on to the text area."""
        self.suggest()  # keys can come faster than the messages that say the text has changed
        exact = self._find_partial_word() in (word for word, _ in self.completions)
        if self.completions and (event.key == "tab" or (event.key == "enter" and not exact)):
            row, column = self.cursor_location
            self.replace(
                f"{self.completions[self.choice][0]} ", (row, column - len(self._find_partial_word())), (row, column)
            )
        elif event.key == "enter":
            self._submit()
        else:
            return
        event.stop()
        event.prevent_default()

    async def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        if self.text[:1] not in ("/", "!") and (files := pasting.list_dropped_files(event.text)):
            self._insert_mentions(files)
            return
        text = re.sub(r"\r\n?", "\n", event.text)
        self.post_message(self.Pasted(text))
        if min(self.selection) == (0, 0):
            text = disarm_paste(text)
        self.replace(self._fold_into_chip(text, CHIP_LINES), *self.selection, maintain_selection_offset=False)

    def _fold_into_chip(self, text: str, most_lines: int) -> str:
        """Return a new chip that stands for the text if it is long or unprintable, or else the text itself."""
        most_characters = CHIP_CHARACTERS * most_lines // CHIP_LINES
        is_short = text.count("\n") < most_lines and len(text) < most_characters
        if is_short and make_printable(text) == text:
            return text
        line_count = text.rstrip().count("\n") + 1
        chip = f"[paste {len(self._chips) + 1}: {plural(line_count, 'line')}]"
        self._chips[chip] = _CHIP.sub(lambda inner: self._chips.get(inner[0], inner[0]), text)
        return chip

    def _submit(self) -> None:
        """Add the message to the history, clear the box, and post the message. An empty one is ignored."""
        if not (text := self.message.strip("\n").rstrip()):
            return
        if self.sent[-1:] != [text]:
            self.sent.append(text)
            kept = [self._mask(each) for each in self.sent[-HISTORY:] if len(each) < HISTORY_CHARACTERS]
            with contextlib.suppress(OSError):  # the message matters more than its place in the history
                paths.update_store(self._store, "sent", kept)
        self._recalled = len(self.sent)
        self.clear()
        self.post_message(self.Submitted(text))

    def _find_partial_word(self) -> str:
        """Return what can be completed just before the cursor: a command at the very start, or a file anywhere."""
        row, column = self.cursor_location
        pattern = r"(?<!\S)@\S*$"
        if row == 0:
            pattern += r"|^/\S*$"
        found = re.search(pattern, self.document[row][:column])
        return found[0] if found else ""

    def suggest(self) -> None:
        """Update the completions for the word at the cursor. A message recalled from the history gets none."""
        browsing = self._recalled < len(self.sent) and self.text == self.sent[self._recalled]
        word = self._find_partial_word()
        found = self._complete(word) if word and not browsing else []
        if found != self.completions:
            self.completions, self.choice = found, 0
            self.post_message(self.Suggested())

    def on_text_area_changed(self) -> None:
        self.border_subtitle = "ctrl+o opens the paste" if _CHIP.search(self.text) else ""
        self.suggest()
