"""Small screens that come before a session: trust, the first run, and which session to open."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Input, Static

from pleat.config import loading
from pleat.config.providers.known import GENERIC, PROVIDERS
from pleat.config.schema import Llm
from pleat.frontends.onboarding import offers
from pleat.frontends.tui.look import PleatApp, hints, palette_of, plain, tell
from pleat.frontends.tui.picker import Picker
from pleat.models import catalogue
from pleat.replay.importers import recording
from pleat.transcript.sessions import Listing
from pleat_tools.support import files
from pleat_tools.support.text import listed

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


class TextEntry(Screen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss")]

    def __init__(self, question: str, is_secret: bool = False) -> None:
        super().__init__()
        self._question = question
        self._is_secret = is_secret

    def compose(self) -> ComposeResult:
        yield Static(plain(self._question), id="title")
        yield Input(password=self._is_secret, restrict=r"[ -~]*")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())


class Trust(Screen[bool | None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss"), ("up", "scroll(-3)"), ("down", "scroll(3)")]
    AUTO_FOCUS = "Input"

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
        yield Input(placeholder="y or n, and enter")

    def action_scroll(self, by: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=by, animate=False)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        """A message that was typed ahead, before this screen appeared, must not answer it."""
        said = event.value.strip().lower()
        event.input.clear()
        if said in ("y", "yes", "n", "no"):
            self.dismiss(said.startswith("y"))


async def choose_model(app: PleatApp[Any]) -> dict[str, str] | str | None:
    """Settings for `llm` that have answered one small call; or else "login", "local" or "sample"."""
    choices: list[tuple[str, dict[str, str] | str]] = [(offer.label, offer.llm) for offer in await offers.find()]
    choices += [
        ("Paste a provider's key", "key"),
        ("Continue with ChatGPT (a Plus or Pro plan)", "login"),
        ("Type a server's address", "address"),
        ("Run a model on this machine (no account; a download of about 2.5 GB)", "local"),
        ("Watch a recorded session first", "sample"),
    ]
    about = f"Your choice is tried, and then kept in {loading.user_file()}."
    while True:
        choice = await app.push_screen_wait(Picker("Welcome to Pleat. Which model?", choices, False, about))
        if choice not in ("key", "address") and not isinstance(choice, dict):
            return choice
        llm = choice if isinstance(choice, dict) else await (_by_key if choice == "key" else _by_address)(app)
        if llm:
            tell(app, f"Trying {llm['model']}…")
            if not (fault := await offers.fault_of(llm)):
                return llm
            about = f"That did not work, so nothing was saved. {fault}"


async def _by_key(app: PleatApp[Any]) -> dict[str, str] | None:
    hosted = [(name, name) for name, provider in PROVIDERS.items() if provider.key_variable and provider.model]
    provider = await app.push_screen_wait(Picker("Whose key?", hosted, search=False))
    question = f"Paste the key. It is kept in {loading.user_file()}, which only you can read."
    key = provider and await app.push_screen_wait(TextEntry(question, is_secret=True))
    return offers.with_key(provider, key) if provider and key else None


async def _by_address(app: PleatApp[Any]) -> dict[str, str] | None:
    address = await app.push_screen_wait(TextEntry("The server's address, such as http://localhost:8000/v1"))
    key = await app.push_screen_wait(TextEntry("Its key, or just enter if it needs none", True)) if address else None
    if not address or key is None:
        return None
    llm = {"base_url": address if "://" in address else f"http://{address}", **({"api_key": key} if key else {})}
    served = await catalogue.models(Llm.model_construct(None, **{"provider": GENERIC, **llm})) or []
    names = [(str(entry["id"]), str(entry["id"])) for entry in served]
    model = await app.push_screen_wait(Picker("Which model?", names) if names else TextEntry("The model's name"))
    return llm | {"model": model} if model else None


def first_run() -> dict[str, str] | str | None:
    return Dialog(choose_model).run()


def ask_to_trust(file: Path) -> bool | None:
    return Dialog(lambda app: app.push_screen_wait(Trust(file))).run()


def recordings(listings: list[Listing]) -> Picker[Path]:
    choices = [(listing.line(with_workspace=True), listing.path) for listing in listings]
    return Picker("Replay which session?", [*choices, ("The sample session", recording.sample())])


def pick_session(listings: list[Listing]) -> Path | None:
    return Dialog(lambda app: app.push_screen_wait(recordings(listings))).run()


def pick_live_session(listings: Callable[[], list[Listing]], with_workspace: bool) -> Path | None:
    """The list follows the sessions. Its order is that of their starts, so that no row moves under the cursor."""

    def choices() -> list[tuple[str, Path]]:
        return [
            (each.line(with_workspace), each.path) for each in sorted(listings(), key=lambda e: e.path, reverse=True)
        ]

    async def pick(app: PleatApp[Any]) -> Path | None:
        picker = Picker("Attach to which session?", choices(), search=False)
        app.set_interval(1, lambda: picker.update(choices()) if picker.is_current else None)
        return await app.push_screen_wait(picker)

    return Dialog(pick).run()


def offer_worktree(others: list[str]) -> bool | None:
    heading = f"Session {listed(others)} is working in this folder."
    about = "Two sessions here would change the same files. A worktree has its own, and /merge brings the work back."
    choices = [("Work here too", False), ("Work in a new worktree", True)]
    return Dialog(lambda app: app.push_screen_wait(Picker(heading, choices, False, about))).run()
