"""The lines above and below the conversation, and the inspector's plots."""

from collections.abc import Callable
from typing import Protocol

from rich.text import Text
from textual.widget import Widget

from pleat.context import tokens
from pleat.context.context import Context
from pleat.frontends.tui.look import Palette, palette_of, plain
from pleat.usage import StepUsage, UsageTotals
from pleat.views.meter import KINDS, Meter, sparkline
from pleat_tools.support.todo_list import TodoList

_BLOCKS = " ▁▂▃▄▅▆▇█"
_SHADES = "█▓▒▓▒▓"  # tell the kinds apart where there is no colour
FIGURES_WIDTH = 42


class Measured(Protocol):
    """A live session, or a recording that is being played."""

    @property
    def context(self) -> Context: ...

    @property
    def usage(self) -> UsageTotals: ...

    @property
    def acts_at(self) -> int: ...


def spread(left: Text, right: Text, width: int) -> Text:
    left.truncate(max(width - right.cell_len - 2, 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, "  ", right, no_wrap=True)


class TopBar(Widget):
    """Where we are on the left, and what it has cost on the right."""

    def __init__(self, measured: Measured, place: Callable[[], list[str]]) -> None:
        super().__init__()
        self._measured, self._place = measured, place

    def render(self) -> Text:
        palette, right = palette_of(self.app), self._measured.usage.line()
        parts = [part for part in self._place() if part]
        while len(parts) > 1 and len("  ".join(parts)) + len(right) + 9 > self.size.width:
            parts.pop(0)  # the model, which comes last, matters most
        left = plain("pleat  ", f"bold {palette.accent}") + plain("  ".join(parts), f"not bold {palette.quiet}")
        return spread(left, plain(right, palette.quiet), self.size.width)


class Meters(Widget):
    def __init__(self, measured: Measured) -> None:
        super().__init__()
        self._measured = measured
        self.streaming: dict[str, int] = {}  # tokens of the reply so far, by kind

    def render(self) -> Text:
        measured, palette, width = self._measured, palette_of(self.app), self.size.width
        meter, totals = Meter.of(measured.context, self.streaming), measured.usage
        full = max(measured.acts_at, meter.tokens, 1)
        figures = plain(f"  {tokens.short(meter.tokens)} / {tokens.short(full)}", palette.text)
        figures += plain(f"  window {tokens.short(meter.window)}", palette.quiet)
        if measured.context.setup.window_is_guess:
            figures += plain(" (a guess)", palette.warning)
        if totals.input and totals.steps and not totals.steps[-1].usage.estimated:
            figures += plain(f"  cache {totals.cached / totals.input:.0%}", palette.quiet)
        spark = width // 8
        sizes = [step.usage.input for step in totals.steps[-spark * 4 :]]
        figures += plain(f"  {sparkline(sizes, spark)}" if sizes else "", palette.accent)
        legend = Text()
        for n, kind in enumerate(KINDS):
            if meter.kinds[kind]:
                legend.append(f"{_SHADES[n] * self.app.no_color}{kind} ", palette.kinds[n])
                legend.append(f"{tokens.short(meter.kinds[kind])}  ", palette.quiet)
        room = width - spark - FIGURES_WIDTH - 10 * measured.context.setup.window_is_guess
        bar = stacked(meter, full, max(room, 8), palette, self.app.no_color)
        return Text.assemble(bar, figures, "\n", legend, no_wrap=True, overflow="crop")


def stacked(meter: Meter, full: int, width: int, palette: Palette, shaded: bool) -> Text:
    """The bar is full at the size where Pleat will act. Scaled to a large window, it would be one cell long."""
    cells: list[tuple[str, str]] = []
    total = 0
    for n, kind in enumerate(KINDS):
        total += meter.kinds[kind]
        count = round(total * width / full) - len(cells)
        cells += [(_SHADES[n] if shaded else "▇", palette.kinds[n])] * max(count, int(total > 0 and not cells))
    cells = (cells + [("░", palette.rule)] * width)[:width]
    return Text.assemble(*cells)


def todo_lines(todo_list: TodoList, palette: Palette, most: int) -> Text:
    marks = {"running": ("◐", palette.accent), "blocked": ("✗", palette.bad), "done": ("●", palette.quiet)}
    first_open = next((n for n, item in enumerate(todo_list.items) if item.status != "done"), 0)
    start = max(min(first_open - 1, len(todo_list.items) - most), 0)
    shown = (
        (item, *marks.get(item.status or "", ("○", palette.text))) for item in todo_list.items[start : start + most]
    )
    rows = (plain(f"{mark} {' '.join(str(item.text).split())}", colour) for item, mark, colour in shown)
    return Text("\n", no_wrap=True, overflow="ellipsis").join(rows)


class Plots(Widget):
    """Context size by step, and what has been spent beside what never compacting would have cost."""

    def __init__(self, measured: Measured) -> None:
        super().__init__()
        self._measured = measured

    def render(self) -> Text:
        palette, totals = palette_of(self.app), self._measured.usage
        if not (steps := totals.steps):
            return plain("No steps yet.", palette.quiet)
        width, height = max((self.size.width - 4) // 2, 8), max(self.size.height - 3, 1)
        edges = [n * len(steps) // width for n in range(width + 1)]
        columns = [steps[edges[n] : max(edges[n + 1], edges[n] + 1)] for n in range(width)]
        sizes = [max(step.usage.input for step in column) for column in columns]
        last, quiet = steps[-1], palette.quiet
        marks = [_mark(column) if n == 0 or edges[n] != edges[n - 1] else " " for n, column in enumerate(columns)]
        left = [
            plain(f"context by step · peak {tokens.short(max(sizes))}", palette.text),
            *_area(sizes, [], height, palette),
            plain("".join(marks), palette.kinds[1]),
            plain(f"· fold  ▲ compaction  {len(steps)} steps", quiet),
        ]
        right = [
            plain(f"spent {totals.amount(last.spent)}", palette.text),
            *_area([c[-1].spent for c in columns], [c[-1].uncompacted for c in columns], height, palette),
            Text(),
            plain(f"░ never compacting: {totals.amount(last.uncompacted)}", quiet),
        ]
        for line in left:
            line.truncate(width, pad=True)
        return Text("\n", no_wrap=True).join(Text.assemble(a, "    ", b) for a, b in zip(left, right, strict=True))


def _mark(steps: list[StepUsage]) -> str:
    marks = {step.mark for step in steps}
    return "▲" if "compaction" in marks else "·" if "fold" in marks else " "


def _area(values: "list[int] | list[float]", behind: list[float], height: int, palette: Palette) -> list[Text]:
    scale = height / (max([*values, *behind]) or 1)
    rows = []
    for level in reversed(range(height)):
        row = Text()
        for n, value in enumerate(values):
            block = _BLOCKS[max(0, min(round((value * scale - level) * 8), 8))]
            shadow = block == " " and bool(behind) and behind[n] * scale - level > 0.5
            row.append(*(("░", palette.quiet) if shadow else (block, palette.accent)))
        rows.append(row)
    return rows
