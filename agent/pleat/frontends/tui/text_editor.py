"""Editing a text on a screen of its own."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import Static, TextArea

from pleat.frontends.tui.look import get_palette, render_hints, render_plain
from pleat.views.rows import make_printable


class TextEditor(Screen[str | None]):
    """It is dismissed with the edited text, or with None if the user cancels."""

    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss"), ("ctrl+s", "save")]

    def __init__(self, label: str, text: str, verb: str = "save", about: str = "") -> None:
        """`verb` says what ctrl+s does, and `about` stands above the box."""
        super().__init__()
        self._label, self._text, self._verb, self._about = label, text, verb, about

    def compose(self) -> ComposeResult:
        palette = get_palette(self.app)
        if self._about:
            yield Static(render_plain(self._about, palette.warning), classes="about")
        editor = TextArea(make_printable(self._text), classes="pane")
        editor.border_title = self._label
        yield editor
        yield Static(render_hints(palette, f"ctrl+s {self._verb}", "esc cancel"), classes="hints")

    def action_save(self) -> None:
        if text := self.query_one(TextArea).text.strip():
            self.dismiss(text)
