"""Turning screens into SVG pictures that GitHub can show."""

import io
import itertools
import re
from typing import Any

from rich.console import Console
from rich.style import Style
from rich.terminal_theme import MONOKAI
from rich.text import Text
from textual.app import App


def export_app(app: App[Any]) -> str:
    """Return an app's screen as SVG."""
    return _drop_fonts(app.export_screenshot(title="pleat", simplify=True))


def export_terminal(screen: Any, title: str) -> str:
    """Return the screen of a terminal emulator (pyte) as SVG."""
    console = Console(file=io.StringIO(), width=screen.columns, record=True, color_system="truecolor")
    for row in range(screen.lines):
        line = Text()
        cells = (screen.buffer[row][column] for column in range(screen.columns))
        for style, run in itertools.groupby(cells, _get_style):
            line.append("".join(cell.data for cell in run), style)
        console.print(line, no_wrap=True)
    return _drop_fonts(console.export_svg(title=title, theme=MONOKAI))


def build_animation(frames: list[str], seconds: float) -> str:
    """Return one SVG that plays the frames in a loop, each for so many `seconds`.

    The frames lie on top of each other, and each is shown in its turn. The first is always there.
    """
    opening = frames[0][: frames[0].index(">") + 1]
    layers = [frames[0]]
    for number, frame in enumerate(frames[1:], 1):
        timing = f'keyTimes="0;{number / len(frames):.3f}" dur="{len(frames) * seconds}s"'
        switch = (
            f'<animate attributeName="opacity" values="0;1" calcMode="discrete" {timing} repeatCount="indefinite"/>'
        )
        layers.append(f'<g opacity="0">{switch}{frame}</g>')
    return "\n".join([opening, *layers, "</svg>"])


def _get_style(cell: Any) -> Style:
    colour, ground = _convert_colour(cell.fg), _convert_colour(cell.bg)
    return Style(color=colour, bgcolor=ground, bold=cell.bold, italic=cell.italics, reverse=cell.reverse)


def _convert_colour(colour: str) -> str | None:
    """Return one of pyte's colours as Rich spells it."""
    if colour == "default":
        return None
    return f"#{colour}" if re.fullmatch("[0-9a-f]{6}", colour) else colour.replace("brown", "yellow")


def _drop_fonts(svg: str) -> str:
    """Return an SVG without its links to fonts, because GitHub loads no font for an image."""
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S)
    return svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
