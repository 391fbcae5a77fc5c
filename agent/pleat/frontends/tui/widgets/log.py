"""The conversation. Only the rows on the screen are ever laid out, so its length costs nothing."""

import time
from typing import ClassVar

from rich.style import Style
from textual import events
from textual.binding import BindingType
from textual.geometry import Region
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from pleat.context.context import Context
from pleat.frontends.tui.look import get_palette
from pleat.frontends.tui.widgets import render
from pleat.views.rows import Row

Place = tuple[int, int]  # a row, and a line of it
KEPT_LAYOUTS = 400


class Log(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("up,k", "select(-1)"),
        ("down,j", "select(1)"),
        ("enter,space", "open_selected"),
        ("home", "top"),
        ("end", "follow"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.live: list[Row] = []  # the reply that is streaming
        self.started: dict[Row, float] = {}  # calls that are running
        self.paint_seconds = 0.0
        self.show([], Context())

    def show(self, rows: list[Row], context: Context) -> None:
        """Show these rows from their end, and forget what was opened or selected. `context` says which are folded."""
        self.rows, self._shown = rows, context
        self.top: Place | None = None  # None while the view follows the end
        self.selected: int | None = None
        self._opened: dict[Row, bool] = {}
        self._opens_all = False
        self._layouts: dict[Row, tuple[object, list[Strip]]] = {}
        self._view: list[tuple[int, Strip]] = []
        self.refresh()

    # Layout

    @property
    def _count(self) -> int:
        return len(self.rows) + len(self.live)

    def _get_row(self, index: int) -> Row:
        return self.rows[index] if index < len(self.rows) else self.live[index - len(self.rows)]

    def _lay_out_row(self, index: int) -> list[Strip]:
        """Return the lines of the row at this index. They are kept until the row or its look changes."""
        row = self._get_row(index)
        elapsed = int(time.monotonic() - self.started[row]) if row in self.started else None
        look = render.Appearance(
            self.size.width, get_palette(self.app), self._is_opened(row), self._describe_state(row), elapsed
        )
        # Calls sit close together. Anything else has a blank line above it.
        apart = index == 0 or not {row.kind, self._get_row(index - 1).kind} <= {"tool", "reasoning", "info", "warning"}
        key = (look, row.text, row.event is None, apart)
        if row not in self._layouts or self._layouts[row][0] != key:
            if len(self._layouts) > KEPT_LAYOUTS:
                self._layouts.clear()
            strips = render.draw_row(row, look) or [Strip([])]
            if apart:
                strips = [Strip([]), *strips]
            self._layouts[row] = (key, strips)
        return self._layouts[row][1]

    def _is_opened(self, row: Row) -> bool | None:
        """Return whether the user has opened or closed a row, or None if they have done neither."""
        return self._opened.get(row, True if self._opens_all and row.kind in ("tool", "user") else None)

    def _describe_state(self, row: Row) -> str:
        """Return what has become of a call or of reasoning in the context, such as "folded", or "" if it is whole."""
        if not row.event or row.kind not in ("tool", "reasoning"):
            return ""
        if row.event.id in self._shown.pinned:
            return "pinned"
        item = self._shown.items.get(row.event.id)
        if not item:
            return "compacted"
        return {"whole": "", "abridged": "abridged", "cut": "truncated", "folded": "folded"}[item.state]

    def _shift_place(self, place: Place, by: int) -> Place:
        """Return the place that lies `by` lines below this one, or above it if `by` is negative."""
        index, line = place[0], place[1] + by
        while line < 0 and index > 0:
            index -= 1
            line += len(self._lay_out_row(index))
        while index < self._count and line >= len(self._lay_out_row(index)):
            line -= len(self._lay_out_row(index))
            index += 1
        return index, max(line, 0)

    def _find_last_page(self) -> Place:
        """Return the place at the top of the view when the end of the conversation is at its bottom."""
        return self._shift_place((self._count, 0), -self.size.height)

    def _find_first_shown(self) -> Place:
        """Return the place that is at the top of the view now."""
        if self.top is None or self.top[0] >= self._count:
            return self._find_last_page()
        return self.top[0], min(self.top[1], len(self._lay_out_row(self.top[0])) - 1)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Lay out the rows that are in view, note how long that took, and draw them."""
        began = time.monotonic()
        index, line = self._find_first_shown()
        self._view = []
        while len(self._view) < self.size.height and index < self._count:
            self._view += [(index, strip) for strip in self._lay_out_row(index)[line : line + self.size.height]]
            index, line = index + 1, 0
        self.paint_seconds = time.monotonic() - began
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        """Return line `y` of the view, marked where it is the selected row's heading or holds selected text."""
        index, strip = self._view[y] if y < len(self._view) else (-1, Strip([]))
        strip = strip.adjust_cell_length(self.size.width)
        is_heading = bool(strip.text.strip()) and not any(i == index and s.text.strip() for i, s in self._view[:y])
        if index == self.selected and is_heading and self.has_focus:
            strip = strip.apply_style(Style(bgcolor=get_palette(self.app).rule, bold=True))
        if self.text_selection and (span := self.text_selection.get_span(y)):
            start, end = (strip.index_to_cell_position(at) if at >= 0 else strip.cell_length for at in span)
            strip = Strip.join(
                [strip.crop(0, start), strip.crop(start, end).apply_style(Style(reverse=True)), strip.crop(end)]
            )
        return strip.apply_style(self.rich_style).apply_offsets(0, y)

    def get_selection(self, selection: Selection) -> tuple[str, str] | None:
        return selection.extract("\n".join(strip.text.rstrip() for _, strip in self._view)), "\n"

    # Moving about

    def scroll_lines(self, by: int) -> None:
        self._scroll_to_place(self._shift_place(self._find_first_shown(), by))

    def reveal(self, index: int) -> None:
        """Select the row at this index, and scroll if it is out of view."""
        self.selected, first = index, self._find_first_shown()
        if (index, 0) < first:
            self._scroll_to_place((index, 0))
        elif (index, 1) >= self._shift_place(first, self.size.height):
            self._scroll_to_place(
                self._shift_place((index, 0), min(len(self._lay_out_row(index)) - self.size.height, 0))
            )
        self.refresh()

    def _scroll_to_place(self, place: Place) -> None:
        """Put this place at the top of the view. From the last page on, follow the end."""
        self.top = place if place < self._find_last_page() else None
        self.refresh()

    def action_select(self, by: int) -> None:
        if self._count:
            current = self._count if self.selected is None else self.selected
            self.reveal(max(0, min(current + by, self._count - 1)))

    def action_open_selected(self) -> None:
        if self.selected is not None and self.selected < self._count:
            row, first = self._get_row(self.selected), self._find_first_shown()
            self._opened[row] = not self._is_opened(row)
            self._scroll_to_place(min(first, (self.selected, 0)))

    def toggle_all(self) -> None:
        """Show the whole output of every call, or go back to the short form."""
        self._opens_all = not self._opens_all
        self._opened.clear()
        self.refresh()

    def action_top(self) -> None:
        if self._count:
            self.reveal(0)

    def action_follow(self) -> None:
        self.top = self.selected = None
        self.refresh()

    def on_focus(self) -> None:
        shown = [index for index, _ in self._view[: self.size.height]]
        if self.selected not in shown:
            self.selected = shown[-1] if shown else None

    def on_click(self, event: events.Click) -> None:
        if event.y < len(self._view) and not self.text_selection:
            self.selected = self._view[event.y][0]
            self.action_open_selected()

    def on_mouse_scroll_up(self) -> None:
        self.scroll_lines(-3)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_lines(3)
