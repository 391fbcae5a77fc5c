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
from pleat.frontends.tui.look import PleatApp, get_palette, render_hints, render_plain, tell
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
        yield Static(render_plain(self._question), id="title")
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
        yield Static(render_plain(warning, f"bold {get_palette(self.app).warning}"))
        yield VerticalScroll(Static(render_plain(files.load_text(self._file))), classes="pane")
        yield Static(
            render_hints(get_palette(self.app), "y trust it until it changes", "n go on without it", "esc quit"),
            classes="hints",
        )
        yield Input(placeholder="y or n, and enter")

    def action_scroll(self, by: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=by, animate=False)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        """Take only a yes or a no, so that a message that was typed ahead cannot answer."""
        said = event.value.strip().lower()
        event.input.clear()
        if said in ("y", "yes", "n", "no"):
            self.dismiss(said.startswith("y"))


async def choose_model(app: PleatApp[Any]) -> dict[str, str] | str | None:
    """Ask which model to use. Return `llm` settings that have answered one small call.

    Or else return "login", "local" or "sample" if the user chose that, and None if they left.
    """
    choices: list[tuple[str, dict[str, str] | str]] = [(offer.label, offer.llm) for offer in await offers.find()]
    choices += [
        ("Paste a provider's key", "key"),
        ("Continue with ChatGPT (a Plus or Pro plan)", "login"),
        ("Type a server's address", "address"),
        ("Run a model on this machine (no account; a download of about 2.5 GB)", "local"),
        ("Watch a recorded session first", "sample"),
    ]
    about = f"Your choice is tried, and then kept in {loading.get_user_file()}."
    while True:
        choice = await app.push_screen_wait(Picker("Welcome to Pleat. Which model?", choices, False, about))
        llm: dict[str, str] | None
        if isinstance(choice, dict):
            llm = choice
        elif choice == "key":
            llm = await _ask_for_key(app)
        elif choice == "address":
            llm = await _ask_for_server(app)
        else:
            return choice
        if llm:
            tell(app, f"Trying {llm['model']}…")
            if not (fault := await offers.find_fault(llm)):
                return llm
            about = f"That did not work, so nothing was saved. {fault}"


async def _ask_for_key(app: PleatApp[Any]) -> dict[str, str] | None:
    """Ask for a provider and its key. Return the `llm` settings, or None if the user backs out."""
    hosted = [(name, name) for name, provider in PROVIDERS.items() if provider.key_variable and provider.model]
    provider = await app.push_screen_wait(Picker("Whose key?", hosted, search=False))
    if not provider:
        return None
    question = f"Paste the key. It is kept in {loading.get_user_file()}, which only you can read."
    key = await app.push_screen_wait(TextEntry(question, is_secret=True))
    return offers.build_llm_settings(provider, key) if key else None


async def _ask_for_server(app: PleatApp[Any]) -> dict[str, str] | None:
    """Ask for a server's address, key and model. Return the `llm` settings, or None if the user backs out."""
    address = await app.push_screen_wait(TextEntry("The server's address, such as http://localhost:8000/v1"))
    if not address:
        return None
    key = await app.push_screen_wait(TextEntry("Its key, or just enter if it needs none", is_secret=True))
    if key is None:
        return None
    llm = {"base_url": address if "://" in address else f"http://{address}"}
    if key:
        llm["api_key"] = key
    served = await catalogue.models(Llm.model_construct(None, **{"provider": GENERIC, **llm})) or []
    names = [(str(entry["id"]), str(entry["id"])) for entry in served]
    model = await app.push_screen_wait(Picker("Which model?", names) if names else TextEntry("The model's name"))
    return llm | {"model": model} if model else None


def ask_for_model() -> dict[str, str] | str | None:
    """Run `choose_model` as an app of its own, and return its result."""
    return Dialog(choose_model).run()


def ask_to_trust(file: Path) -> bool | None:
    """Show a file, and return whether the user trusts it, or None if they quit."""
    return Dialog(lambda app: app.push_screen_wait(Trust(file))).run()


def build_replay_picker(listings: list[Listing]) -> Picker[Path]:
    """Return a picker of these sessions and the sample, to replay."""
    choices = [(listing.line(with_workspace=True), listing.path) for listing in listings]
    return Picker("Replay which session?", [*choices, ("The sample session", recording.locate_sample())])


def pick_session(listings: list[Listing]) -> Path | None:
    return Dialog(lambda app: app.push_screen_wait(build_replay_picker(listings))).run()


def offer_worktree(others: list[str]) -> bool | None:
    """Ask whether to work in a new worktree, as the sessions `others` are here. Return None if the user quits."""
    heading = f"This folder is already open in session {listed(others)}."
    about = "Two sessions here would change the same files. A worktree has its own, and /merge brings the work back."
    choices = [("Work here too", False), ("Work in a new worktree", True)]
    return Dialog(lambda app: app.push_screen_wait(Picker(heading, choices, False, about))).run()
