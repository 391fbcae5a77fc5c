"""The list of what an undo will do, from which any item can be left out."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import OptionList, Static

from pleat.frontends.tui.approval import Approval
from pleat.frontends.tui.composer import Composer
from pleat.frontends.tui.look import hints, palette_of, plain
from pleat.transcript.answers import Answer
from pleat.transcript.live import Question
from pleat_tools.support.text import one_line

LONGEST_ITEM = 500


class UndoList(Approval):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "take_ticked", priority=True),
        Binding("ctrl+a", "take_all", priority=True),
        Binding("space", "tick", priority=True),
    ]
    declined = Answer(False, cancels=True)

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        self._ticked = set(question.ticked)

    def compose(self) -> ComposeResult:
        palette = palette_of(self.app)
        yield Static(plain(self.question.title, f"bold {palette.warning}"))
        yield OptionList(*map(self._row, range(len(self.question.options))))
        yield Static(id="choices")

    def on_mount(self) -> None:
        self._show_keys()

    def take_focus(self) -> None:
        self.query_one(OptionList).focus()

    def action_tick(self) -> None:
        options = self.query_one(OptionList)
        if (number := options.highlighted) is not None:
            self._ticked ^= {number}
            options.replace_option_prompt_at_index(number, self._row(number))
            self._show_keys()

    def action_take_ticked(self) -> None:
        self.give(Answer(True, ticked=tuple(sorted(self._ticked))))

    def action_take_all(self) -> None:
        self.give(Answer(True))

    def on_option_list_option_selected(self) -> None:
        self.action_tick()  # It was clicked.

    def on_key(self, event: events.Key) -> None:
        """Somebody who starts a sentence is not answering: its spaces must not tick, nor its enter confirm."""
        if event.is_printable and event.character:
            composer = self.screen.query_one(Composer)
            composer.insert(event.character)
            self.screen.set_focus(composer)

    def _row(self, number: int) -> Text:
        palette, is_ticked = palette_of(self.app), number in self._ticked
        action = one_line(self.question.options[number], LONGEST_ITEM)
        return plain(f"[{'x' if is_ticked else ' '}] {action}", palette.text if is_ticked else palette.quiet)

    def _show_keys(self) -> None:
        count, total = len(self._ticked), len(self.question.options)
        enter = "enter do all" if count == total else f"enter do {count} of {total}"
        keys = [enter, *["ctrl+a do all"] * (count < total), "↑↓ move", "space tick"]
        self.query_one("#choices", Static).update(hints(palette_of(self.app), *keys))
