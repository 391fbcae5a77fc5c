"""What the session has changed: a list of files with totals, and the diff of the one that is chosen."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import OptionList, Static

from pleat.frontends.tui.look import hints, palette_of, plain
from pleat.frontends.tui.widgets import render
from pleat.session import FileDiff
from pleat_tools.support.text import plural


class DiffView(Screen[None]):
    AUTO_FOCUS = "OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape,q", "dismiss"),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown,space", "page(1)", priority=True),
    ]

    def __init__(self, diffs: tuple[FileDiff, ...]) -> None:
        super().__init__()
        self._diffs = diffs

    def compose(self) -> ComposeResult:
        palette = palette_of(self.app)

        def counts(added: int, removed: int) -> Text:
            return plain(f"{f'+{added}':>6}", palette.good) + plain(f"{f'−{removed}':>6}  ", palette.bad)

        totals = counts(sum(each.added for each in self._diffs), sum(each.removed for each in self._diffs))
        yield Static(
            totals + plain(f"{plural(len(self._diffs), 'file')} changed", f"bold {palette.accent}"), id="title"
        )
        yield OptionList(*(counts(each.added, each.removed) + plain(each.name, palette.text) for each in self._diffs))
        yield VerticalScroll(Static(id="diff"), classes="pane")
        yield Static(hints(palette, "↑↓ file", "pgup/pgdn scroll", "esc back"), classes="hints")

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        chosen, pane = self._diffs[event.option_index], self.query_one(VerticalScroll)
        body = chosen.text.split("\n", 2)[2][: render.MOST_CHARACTERS // 2]
        pane.border_title = plain(chosen.name)
        pane.scroll_home(animate=False)
        self.query_one("#diff", Static).update(render.highlighted(body, "diff", palette_of(self.app)))

    def action_page(self, direction: int) -> None:
        pane = self.query_one(VerticalScroll)
        pane.scroll_relative(y=direction * pane.size.height, animate=False)
