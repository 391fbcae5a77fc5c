"""Choosing one of a list, with search."""

from typing import ClassVar, Generic, TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import Input, OptionList, Static

from pleat.frontends.tui.look import get_palette, render_hints, render_plain

T = TypeVar("T")


class Picker(Screen[T | None], Generic[T]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape,ctrl+c", "dismiss"),
        ("up", "move(-1)"),
        ("down", "move(1)"),
        ("pageup", "move(-10)"),
        ("pagedown", "move(10)"),
    ]

    def __init__(self, heading: str, choices: list[tuple[str, T]], search: bool = True, about: str = "") -> None:
        super().__init__()
        self._heading, self._about, self._searchable = heading, about, search
        self._choices = self._matching = choices

    def compose(self) -> ComposeResult:
        palette = get_palette(self.app)
        about = render_plain(f"\n\n{self._about}" if self._about else "", palette.quiet)
        yield Static(Text.assemble(render_plain(self._heading, f"bold {palette.accent}"), about), id="title")
        if self._searchable:
            yield Input(placeholder="Search")
        yield OptionList(*(render_plain(label) for label, _ in self._choices))
        yield Static(render_hints(palette, "↑↓ move", "enter choose", "esc back"), classes="hints")

    def on_key(self, event: events.Key) -> None:
        """Choose nothing once text is typed where there is no search. It was meant for the screen that follows."""
        if event.is_printable and not self._searchable:
            self.query_one(OptionList).highlighted = None

    def on_input_changed(self, event: Input.Changed) -> None:
        self._show_matching().action_first()

    def _show_matching(self) -> OptionList:
        """List only the choices that hold every word in the search box, and return the list's widget."""
        words = [word for box in self.query(Input) for word in box.value.casefold().split()]
        self._matching = [each for each in self._choices if all(word in each[0].casefold() for word in words)]
        return self.query_one(OptionList).set_options(render_plain(label) for label, _ in self._matching)

    def action_move(self, by: int) -> None:
        options = self.query_one(OptionList)
        options.highlighted = 0 if options.highlighted is None else max(options.highlighted + by, 0)

    def on_input_submitted(self) -> None:
        self.query_one(OptionList).action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._matching[event.option_index][1])
