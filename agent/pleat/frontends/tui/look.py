"""Colours, and what every one of Pleat's screens has in common."""

import asyncio
import contextlib
import signal
import subprocess
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from rich.text import Text
from textual.app import App
from textual.binding import Binding, BindingType
from textual.theme import Theme

from pleat.config import paths
from pleat.frontends.tui.driver import TerminalDriver
from pleat.views.rows import make_printable
from pleat_tools.support import programs

T = TypeVar("T")
_CLIPBOARDS = (["pbcopy"], ["wl-copy"], ["xclip", "-selection", "clipboard"], ["clip.exe"])


@dataclass(frozen=True)
class Palette:
    name: str
    code: str  # a Pygments style
    background: str
    surface: str
    rule: str
    text: str
    quiet: str
    accent: str
    good: str
    warning: str
    bad: str
    added: str
    removed: str
    kinds: tuple[str, ...]  # in the order of meter.KINDS

    def build_theme(self) -> Theme:
        """Return the palette as a Textual theme."""
        cursor = {"block-cursor-background": self.rule, "block-cursor-foreground": self.text}
        blurred = {"block-cursor-blurred-background": self.surface, "block-cursor-text-style": "bold"}
        bars = {"scrollbar": self.rule, "scrollbar-background": self.background}
        return Theme(
            name=self.name,
            dark=self.name == "dark",
            primary=self.accent,
            foreground=self.text,
            background=self.background,
            surface=self.surface,
            panel=self.surface,
            success=self.good,
            warning=self.warning,
            error=self.bad,
            variables={"rule": self.rule, "quiet": self.quiet, **cursor, **blurred, **bars},
        )


PALETTES = {
    "dark": Palette(
        "dark", "github-dark", "#15171c", "#20242c", "#3a404c", "#d9dce3", "#8b93a3", "#7fb2f0", "#86c991", "#e2b86b",
        "#ee8484", "#18301f", "#3a1e22", ("#7d8596", "#b79ceb", "#7fb2f0", "#e39bc0", "#e2b86b", "#6cc5b3"),
    ),
    "light": Palette(
        "light", "xcode", "#fbfaf7", "#efede7", "#d0cdc4", "#24272e", "#666c78", "#2563b8", "#25783a", "#946200",
        "#bf3131", "#dff3e2", "#fbe3e3", ("#7a808c", "#7d55c7", "#2563b8", "#b8477f", "#b57a10", "#158573"),
    ),
}  # fmt: skip


def render_plain(text: str, style: str = "") -> Text:
    """Return outside text in a form that is safe to show: never read as markup or as escape sequences."""
    return Text(make_printable(text).expandtabs(4), style)


def render_hints(palette: Palette, *pairs: str) -> Text:
    """Return a line of keys and what they do. Each pair is given as "key meaning", such as "esc back"."""
    line = Text(no_wrap=True, overflow="ellipsis")
    for pair in pairs:
        key, _, meaning = pair.partition(" ")
        line.append(key, palette.text).append(f" {meaning}  ", palette.quiet)
    return line


def get_palette(app: App[T]) -> Palette:
    return PALETTES[app.theme]


def tell(app: App[T], text: str) -> None:
    """Show a passing remark, in place of the last one."""
    app.clear_notifications()
    app.notify(make_printable(text), markup=False, timeout=4)


class PleatApp(App[T]):
    CSS_PATH = "look.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+z", "suspend_process", priority=True)]

    def __init__(self) -> None:
        super().__init__(driver_class=TerminalDriver)
        self.has_lent_terminal = False
        for palette in PALETTES.values():
            self.register_theme(palette.build_theme())
        remembered = paths.read_store(paths.get_data_folder() / "screen.json").get("theme")
        self.theme = "light" if remembered == "light" else "dark"

    async def on_load(self) -> None:
        """Make a closed terminal or a SIGTERM end the app in good order, with everything saved."""
        if not self.is_headless:
            for stop in (signal.SIGHUP, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(stop, self.exit)

    @contextlib.contextmanager
    def lend_terminal(self) -> Iterator[None]:
        """Give up the terminal for the length of the block, as to an editor.

        The app runs on, but draws nothing: what it wrote would fill a queue that nobody empties.
        """
        self.has_lent_terminal = True
        try:
            with self.batch_update(), contextlib.nullcontext() if self.is_headless else self.suspend():
                yield
        finally:
            self.has_lent_terminal = False

    def write_to_terminal(self, sequence: str) -> None:
        if self._driver and not self.has_lent_terminal:
            self._driver.write(sequence)

    def bell(self) -> None:
        if not self.has_lent_terminal:
            super().bell()

    def _fatal_error(self) -> None:
        """Exit with a plain traceback. Textual's own prints every local variable, and one of them may be a key."""
        self.panic(render_plain(traceback.format_exc()))

    def action_theme(self, name: str = "") -> None:
        self.theme = name or ("light" if self.theme == "dark" else "dark")
        paths.update_store(paths.get_data_folder() / "screen.json", "theme", self.theme)

    def copy_to_clipboard(self, text: str) -> None:
        """Copy by the system's own program as well as by Textual's OSC 52, which some terminals lack."""
        super().copy_to_clipboard(text)
        if self.is_headless:
            return
        command = next((each for each in _CLIPBOARDS if programs.find(each[0])), None)
        if command:
            subprocess.run(
                [programs.locate(command[0]), *command[1:]],
                input=text.encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
