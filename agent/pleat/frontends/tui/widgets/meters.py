"""The lines above and below the conversation, and the inspector's plots."""

import math
from collections.abc import Callable
from typing import Protocol

from rich.text import Text
from textual.widget import Widget

from pleat.context import tokens
from pleat.context.context import Context
from pleat.context.usage import StepUsage, UsageTotals
from pleat.frontends.tui.look import Palette, get_palette, render_plain
from pleat.views.meter import KINDS, Meter
from pleat_tools.support.todo_list import TodoList

_BLOCKS = " ▁▂▃▄▅▆▇█"
_SHADES = "█▓▒▓▒▓"  # tell the kinds apart where there is no colour
FIGURES_WIDTH = 40  # columns beside the bar, whatever the figures need, so that the bar never moves


class Measured(Protocol):
    """A live session, or a recording that is being played."""

    @property
    def context(self) -> Context: ...

    @property
    def usage(self) -> UsageTotals: ...


def spread(left: Text, right: Text, width: int) -> Text:
    """Return a line of `width` cells with one text at each end. `left` is padded or cut, in place, to fit."""
    left.truncate(max(width - right.cell_len - 2, 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, "  ", right, no_wrap=True)


class TopBar(Widget):
    """One line that says where we are."""

    def __init__(self, place: Callable[[], list[str]]) -> None:
        super().__init__()
        self._place = place

    def render(self) -> Text:
        palette = get_palette(self.app)
        parts = [part for part in self._place() if part]
        while len(parts) > 1 and len("  ".join(["pleat", *parts])) > self.size.width:
            parts.pop(0)  # the model, which comes last, matters most
        line = render_plain("pleat  ", f"bold {palette.accent}") + render_plain(
            "  ".join(parts), f"not bold {palette.quiet}"
        )
        line.truncate(self.size.width, overflow="ellipsis")
        return line


class MeterLine(Widget):
    """The context as a stacked bar, the cost, and the saving."""

    def __init__(self, measured: Measured) -> None:
        super().__init__()
        self._measured = measured
        self.streaming: dict[str, int] = {}  # tokens of the reply so far, by kind

    def render(self) -> Text:
        palette, meter = get_palette(self.app), Meter.of(self._measured.context, self.streaming)
        bar = draw_bar(meter, max(self.size.width - FIGURES_WIDTH, 8), palette, self.app.no_color)
        bar += render_plain(f"  {meter.describe()}", palette.text)
        return spread(bar, render_plain(self._measured.usage.describe_cost(), palette.quiet), self.size.width)


class MeterDetails(Widget):
    """The inspector's key to the bar, and the figures that the chat leaves out."""

    def __init__(self, measured: Measured) -> None:
        super().__init__()
        self._measured = measured

    def render(self) -> Text:
        context, totals, palette = self._measured.context, self._measured.usage, get_palette(self.app)
        legend = Text()
        for n, (kind, size) in enumerate(Meter.of(context).kinds.items()):
            if size:
                legend.append(f"{_SHADES[n] if self.app.no_color else ''}{kind} ", palette.kinds[n])
                legend.append(f"{tokens.short(size)}  ", palette.quiet)
        figures = [f"window {tokens.short(context.setup.window)}"]
        if context.setup.window_is_guess:
            figures[0] += " (a guess)"
        if totals.input:
            figures += [f"{tokens.short(totals.input)} in", f"{tokens.short(totals.output)} out"]
        if totals.input and totals.steps and not totals.steps[-1].usage.estimated:
            figures.append(f"{totals.cached / totals.input:.0%} cached")
        if totals.read_again:
            figures.append(f"{totals.read_again / totals.read:.0%} read again")
        return Text.assemble(
            legend, "\n", render_plain(" · ".join(figures), palette.quiet), no_wrap=True, overflow="crop"
        )


def draw_bar(meter: Meter, width: int, palette: Palette, shaded: bool) -> Text:
    """Return a bar of `width` cells with a stretch for each kind. It is full at the context's capacity."""
    cells: list[tuple[str, str]] = []
    total = 0
    for n, kind in enumerate(KINDS):
        total += meter.kinds[kind]
        end = math.ceil(total * width / max(meter.capacity, meter.tokens))
        cells += [(_SHADES[n] if shaded else "▇", palette.kinds[n])] * (end - len(cells))
    cells += [("░", palette.rule)] * width
    return Text.assemble(*cells[:width])


def draw_todo_list(todo_list: TodoList, palette: Palette, most: int) -> Text:
    """Return at most `most` items of the list, each with its mark, from just before the first that is not done."""
    marks = {"running": ("◐", palette.accent), "blocked": ("✗", palette.bad), "done": ("●", palette.quiet)}
    first_open = next((n for n, item in enumerate(todo_list.items) if item.status != "done"), 0)
    start = max(min(first_open - 1, len(todo_list.items) - most), 0)
    rows = []
    for item in todo_list.items[start : start + most]:
        mark, colour = marks.get(item.status or "", ("○", palette.text))
        rows.append(render_plain(f"{mark} {' '.join(str(item.text).split())}", colour))
    return Text("\n", no_wrap=True, overflow="ellipsis").join(rows)


class Plots(Widget):
    """Context size by step, and what has been spent beside what never compacting would have cost."""

    def __init__(self, measured: Measured) -> None:
        super().__init__()
        self._measured = measured

    def render(self) -> Text:
        palette, totals = get_palette(self.app), self._measured.usage
        if not (steps := totals.steps):
            return render_plain("No steps yet.", palette.quiet)
        width, height = max((self.size.width - 4) // 2, 8), max(self.size.height - 3, 1)
        edges = [n * len(steps) // width for n in range(width + 1)]
        columns = [steps[edges[n] : max(edges[n + 1], edges[n] + 1)] for n in range(width)]
        sizes = [max(step.usage.input for step in column) for column in columns]
        quiet = palette.quiet
        marks = [
            _choose_mark(column) if n == 0 or edges[n] != edges[n - 1] else " " for n, column in enumerate(columns)
        ]
        left = [
            render_plain(f"context by step · peak {tokens.short(max(sizes))}", palette.text),
            *_draw_area(sizes, [], height, palette),
            render_plain("".join(marks), palette.kinds[1]),
            render_plain(f"· fold  ▲ compaction  {len(steps)} steps", quiet),
        ]
        right = [
            render_plain(f"spent {totals.amount(totals.spent)}", palette.text),
            *_draw_area([c[-1].spent for c in columns], [c[-1].uncompacted for c in columns], height, palette),
            Text(),
            render_plain(f"░ never compacting: {totals.amount(totals.spent + totals.saved)}", quiet),
        ]
        for line in left:
            line.truncate(width, pad=True)
        return Text("\n", no_wrap=True).join(Text.assemble(a, "    ", b) for a, b in zip(left, right, strict=True))


def _choose_mark(steps: list[StepUsage]) -> str:
    """Return the mark below a column of steps: ▲ if one compacted, · if one folded, or else a space."""
    marks = {step.mark for step in steps}
    if "compaction" in marks:
        return "▲"
    return "·" if "fold" in marks else " "


def _draw_area(values: "list[int] | list[float]", behind: list[float], height: int, palette: Palette) -> list[Text]:
    """Return the rows of a chart with a column for each value. Those `behind` show as a shadow above them."""
    scale = height / (max([*values, *behind]) or 1)
    rows = []
    for level in reversed(range(height)):
        row = Text()
        for n, value in enumerate(values):
            block = _BLOCKS[max(0, min(round((value * scale - level) * 8), 8))]
            shadow = block == " " and bool(behind) and behind[n] * scale - level > 0.5
            if shadow:
                row.append("░", palette.quiet)
            else:
                row.append(block, palette.accent)
        rows.append(row)
    return rows
