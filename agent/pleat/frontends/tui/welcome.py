"""Small screens that come before a session: trust, the first run, and which recording to play."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Input, Static

from pleat.config import loading
from pleat.config.providers import PROVIDERS
from pleat.frontends.onboarding import offers
from pleat.frontends.tui.look import PleatApp, hints, palette_of, plain
from pleat.frontends.tui.picker import Picker
from pleat.replay.importers import recording
from pleat.transcript.sessions import Listing
from pleat_tools.support import files

T = TypeVar("T")


class Dialog(PleatApp[T | None]):
    """An app that asks one thing and ends."""

    def __init__(self, ask: Callable[[PleatApp[Any]], Awaitable[T | None]]) -> None:
        super().__init__()
        self._ask = ask

    def on_mount(self) -> None:
        async def run() -> None:
            self.exit(await self._ask(self))

        self.run_worker(run())


class KeyEntry(Screen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss")]

    def compose(self) -> ComposeResult:
        yield Static(plain(f"\n Paste the key. It is kept in {loading.user_file()}, which only you can read.\n"))
        yield Input(password=True, restrict=r"[ -~]*")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())


class Trust(Screen[bool | None]):
    BINDINGS: ClassVar[list[BindingType]] = [("y", "dismiss(True)"), ("n", "dismiss(False)"), ("escape", "dismiss")]

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file

    def compose(self) -> ComposeResult:
        warning = f"\n Trust {self._file}?\n It can send your key and your code anywhere, and start programs.\n"
        yield Static(plain(warning, f"bold {palette_of(self.app).warning}"))
        yield VerticalScroll(Static(plain(files.load_text(self._file))), classes="pane")
        yield Static(
            hints(palette_of(self.app), "y trust it until it changes", "n go on without it", "esc quit"),
            classes="hints",
        )


async def choose_model(app: PleatApp[Any]) -> dict[str, str] | str | None:
    """Settings for `llm`, or "local", or "sample"."""
    choices: list[tuple[str, dict[str, str] | str]] = [(offer.label, offer.llm) for offer in await offers.find()]
    choices += [
        ("Paste a provider's key", "key"),
        ("Run a model on this machine (no account; a download of about 2.5 GB)", "local"),
        ("Watch a recorded session first", "sample"),
    ]
    hosted = [(name, name) for name, provider in PROVIDERS.items() if provider.key_variable]
    about = f"Your choice is kept in {loading.user_file()}."
    while (
        choice := await app.push_screen_wait(Picker("Welcome to Pleat. Which model?", choices, False, about))
    ) == "key":
        provider = await app.push_screen_wait(Picker("Whose key?", hosted, search=False))
        if provider and (key := await app.push_screen_wait(KeyEntry())):
            return offers.with_key(provider, key)
    return choice


def first_run() -> dict[str, str] | str | None:
    return Dialog(choose_model).run()


def ask_to_trust(file: Path) -> bool | None:
    return Dialog(lambda app: app.push_screen_wait(Trust(file))).run()


def recordings(listings: list[Listing]) -> Picker[Path]:
    choices = [(listing.line(with_workspace=True), listing.path) for listing in listings]
    return Picker("Replay which session?", [*choices, ("The sample session", recording.sample())])


def pick_session(listings: list[Listing]) -> Path | None:
    return Dialog(lambda app: app.push_screen_wait(recordings(listings))).run()
