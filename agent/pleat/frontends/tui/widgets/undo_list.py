"""The list of what an undo will do, from which any item can be left out."""

import textwrap
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.message import Message
from textual.widgets import OptionList, Static

from pleat.frontends.tui.look import get_palette, render_hints, render_plain
from pleat.frontends.tui.widgets.approval import Approval
from pleat.frontends.tui.widgets.composer import Composer
from pleat.transcript.answers import Answer
from pleat.transcript.live import Question
from pleat_tools.support.text import one_line

LONGEST_ITEM = 500


class Items(OptionList):
    """Its keys are its own, so that they take effect in the order in which they were pressed."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("space", "select"),
        ("enter", "confirm(False)"),
        ("ctrl+a", "confirm(True)"),
    ]

    @dataclass
    class Confirmed(Message):
        all: bool

    def action_confirm(self, all: bool) -> None:
        self.post_message(self.Confirmed(all))


class UndoList(Approval):
    declined = Answer(False, cancels=True)

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        self._ticked = set(question.ticked)

    def compose(self) -> ComposeResult:
        palette = get_palette(self.app)
        yield Static(render_plain(self.question.title, f"bold {palette.warning}"))
        yield Items(*map(self._render_row, range(len(self.question.options))))
        yield Static(id="choices")

    def on_mount(self) -> None:
        self._show_keys()

    def take_focus(self) -> None:
        self.query_one(OptionList).focus()

    def turn_page(self, direction: int) -> bool:
        self.call_later(self.query_one(Items).run_action, "page_down" if direction > 0 else "page_up")
        return True

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._ticked ^= {event.option_index}
        event.option_list.replace_option_prompt_at_index(event.option_index, self._render_row(event.option_index))
        self._show_keys()

    def on_items_confirmed(self, event: Items.Confirmed) -> None:
        if self._has_been_seen(is_deliberate=True):
            self.give(Answer(True, ticked=None if event.all else tuple(sorted(self._ticked))))

    def on_key(self, event: events.Key) -> None:
        """Pass typing to the composer. A sentence is no answer: its spaces must not tick, nor its enter confirm."""
        if event.is_printable and event.character and event.key != "space":
            composer = self.screen.query_one(Composer)
            composer.insert(event.character)
            self.screen.set_focus(composer)

    def _render_row(self, number: int) -> Text:
        """Return the item at this index, wrapped, with its tick box."""
        palette, is_ticked = get_palette(self.app), number in self._ticked
        action = one_line(self.question.options[number], LONGEST_ITEM)
        lines = "\n    ".join(textwrap.wrap(action, max(self.app.size.width - 12, 20)))
        return render_plain(f"[{'x' if is_ticked else ' '}] {lines}", palette.text if is_ticked else palette.quiet)

    def _show_keys(self) -> None:
        count, total = len(self._ticked), len(self.question.options)
        enter = "enter do all" if count == total else f"enter do {count} of {total}"
        keys = [enter]
        if count < total:
            keys.append("ctrl+a do all")
        keys += ["↑↓ move", "space tick"]
        self.query_one("#choices", Static).update(render_hints(get_palette(self.app), *keys))
