"""The board: all of a repository's sessions on one live screen, first those that need the user."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Input, OptionList, Static

from pleat.config import paths
from pleat.config.schema import Settings
from pleat.errors import PleatError
from pleat.frontends import visiting
from pleat.frontends.tui.look import PleatApp, get_palette, render_hints, render_plain, tell
from pleat.frontends.tui.picker import Picker
from pleat.frontends.visiting import Errand, Visit
from pleat.transcript import search, sessions
from pleat.transcript.sessions import Listing
from pleat_tools.support.text import one_line, plural

REFRESH_SECONDS = 1.5
FIRST_ROWS = 40  # More are listed as the cursor comes near the end, so that the screen opens at once.
_KEYS = ("enter open", "^r review", "^g merge", "^p PR", "^s stop", "^x discard", "^n new")


class Board(Screen[Visit | None]):
    """It is dismissed with the session that the user wants to visit, or with None."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(keys, action, priority=True)
        for keys, action in {
            "escape,ctrl+c,ctrl+d": "back",
            "up": "move(-1)",
            "down": "move(1)",
            "pageup": "move(-8)",
            "pagedown": "move(8)",
            "ctrl+r": "visit('/diff')",
            "ctrl+g": "visit('/merge')",
            "ctrl+p": "visit('/pr')",
            "ctrl+s": "stop",
            "ctrl+x": "discard",
            "ctrl+n": "new_task",
        }.items()
    ]

    def __init__(
        self, settings: Settings, options: Sequence[str], everywhere: bool = False, own: Path | None = None
    ) -> None:
        """`options` are the command line's for a new task. `own` is the chat that this was opened from."""
        super().__init__()
        self._settings, self._options, self._everywhere, self._own = settings, options, everywhere, own
        self._listings: list[Listing] = []
        self._passages: dict[Path, str] | None = None  # of the sessions that the search has found
        self._shown: list[Listing] = []
        self._rows: list[Text] = []
        self._most_rows = FIRST_ROWS

    def compose(self) -> ComposeResult:
        yield Static(id="title")
        yield Input(placeholder="Type to search the conversations")
        options = OptionList()
        options.can_focus = False
        yield options
        yield Static(render_hints(get_palette(self.app), *_KEYS), classes="hints")

    def on_mount(self) -> None:
        self._listings = self._list_sessions()
        self.set_interval(REFRESH_SECONDS, self._reload)

    def on_resize(self) -> None:
        self._draw()

    async def _reload(self) -> None:
        self._listings = await asyncio.to_thread(self._list_sessions)
        self._draw()

    def _list_sessions(self) -> list[Listing]:
        found = (each for each in sessions.list_in_project(self._settings, self._everywhere) if each.path != self._own)
        return sorted(found, key=_rank)

    @work(exclusive=True, group="search")
    async def on_input_changed(self, event: Input.Changed) -> None:
        has_query = bool(event.value.strip())
        self._passages = await asyncio.to_thread(search.search, self._listings, event.value) if has_query else None
        self._draw()
        self.query_one(OptionList).action_first()

    def _draw(self) -> None:
        """Show the sessions as they are now, and keep the cursor on the same one."""
        palette, chosen, options = get_palette(self.app), self._chosen, self.query_one(OptionList)
        if self._passages is None:
            wanted = [each for each in self._listings if not each.status.is_discarded]
        else:
            phrase = self.query_one(Input).value.strip().casefold()
            found = (each for each in self._listings if each.path in self._passages)
            wanted = sorted(found, key=lambda each: phrase not in each.title.casefold())
        root = paths.map_to_checkout(self._settings.agent_loop.cwd.resolve())
        heading = render_plain(f"pleat  {'all folders' if self._everywhere else root.name}  ", f"bold {palette.accent}")
        self.query_one("#title", Static).update(heading + render_plain(_count(wanted), f"not bold {palette.quiet}"))

        order = [each.path for each in wanted]
        cursor = order.index(chosen.path) if chosen and chosen.path in order else 0
        self._most_rows = max(self._most_rows, cursor + FIRST_ROWS // 2)
        self._shown = wanted[: self._most_rows]
        rows = [self._render_row(each) for each in self._shown]
        if rows != self._rows:
            self._rows, scrolled = rows, options.scroll_y
            options.set_options(rows)
            options.scroll_y = scrolled
        options.highlighted = cursor if rows else None

    def _render_row(self, listing: Listing) -> Text:
        """Return a session's two lines: its state, title, size, cost and age, and then its question or answer."""
        palette, now, width = get_palette(self.app), listing.status, max(self.size.width - 7, 40)
        figures = [
            f"+{now.added:,} −{now.removed:,}" if now.added or now.removed else "",
            "" if now.cost is None else f"${now.cost:,.2f}",
            sessions.describe_age(time.time() - listing.changed),
        ]
        right = "  ".join(filter(None, figures))
        title = listing.title
        if self._everywhere:
            title = f"{paths.map_to_checkout(Path(listing.workspace)).name}: {title}"
        colours = {0: palette.warning, 1: palette.warning, 2: palette.good, 3: palette.accent}
        said = f"? {now.question}" if now.shown_state == "waiting" else now.answer
        return Text.assemble(
            render_plain(f"{now.words:16}", colours.get(_rank(listing)[0], palette.quiet)),
            render_plain(_fit(title, width - 18 - cell_len(right)), palette.text),
            render_plain(f"  {right}\n", palette.quiet),
            render_plain(" " * 16 + _fit((self._passages or {}).get(listing.path) or said, width - 16), palette.quiet),
        )

    @property
    def _chosen(self) -> Listing | None:
        index = self.query_one(OptionList).highlighted
        return None if index is None or index >= len(self._shown) else self._shown[index]

    def action_move(self, by: int) -> None:
        options = self.query_one(OptionList)
        options.highlighted = max((options.highlighted or 0) + by, 0)
        self._draw()

    def action_back(self) -> None:
        box = self.query_one(Input)
        if box.value:
            box.clear()
        else:
            self.dismiss(None)

    def on_input_submitted(self) -> None:
        self.action_visit("")

    def on_option_list_option_selected(self) -> None:
        self.action_visit("")

    def action_visit(self, errand: Errand) -> None:
        if not (chosen := self._chosen):
            return
        if errand in ("/merge", "/pr") and (chosen.status.is_merged or chosen.status.is_discarded):
            tell(self.app, f"That session is {chosen.status.words}, so it has nothing to merge or push.")
        else:
            self.dismiss(Visit(chosen.path, errand))

    @work(group="actions")
    async def action_stop(self) -> None:
        from pleat.frontends import attaching

        if chosen := self._chosen:
            await self._run(lambda: attaching.stop(chosen.path.name, self._settings))

    @work(group="actions")
    async def action_discard(self) -> None:
        from pleat.frontends import tasks

        if not (chosen := self._chosen):
            return
        if paths.find_worktree_record(Path(chosen.workspace))[1]:
            about = f"Its worktree and the branch {chosen.status.branch} are deleted, with all that is not merged."
            about += " That includes files that git ignores, and the work of any earlier session there."
        else:
            about = "It is stopped, and leaves the board. The files that it changed stay as they are."
        choices = [("Keep it", False), ("Discard it", True)]
        if await self.app.push_screen_wait(Picker(f"Discard “{one_line(chosen.title, 60)}”?", choices, False, about)):
            await self._run(lambda: tasks.discard(chosen, self._settings))

    @work(group="actions")
    async def action_new_task(self) -> None:
        from pleat.frontends import tasks
        from pleat.frontends.tui.text_editor import TextEditor
        from pleat.worktrees.tasks import parse_task

        about = "It starts in a worktree of its own. A line such as `until: pytest -q` gives it a check."
        if not (text := await self.app.push_screen_wait(TextEditor("a new task", "", "start", about))):
            return

        def start() -> str:
            is_new = tasks.start_once(parse_task(text), self._settings.agent_loop.cwd.resolve(), self._options)
            return "Started." if is_new else "That task has been started before."

        tell(self.app, "Starting…")
        await self._run(start)

    async def _run(self, action: Callable[[], str]) -> None:
        """Run a slow action beside the screen, and tell the user what it returns or why it failed."""
        try:
            tell(self.app, await asyncio.to_thread(action))
        except (PleatError, OSError) as error:
            tell(self.app, str(error))
        await self._reload()


class BoardApp(PleatApp[Visit | None]):
    def __init__(self, board: Board, message: str = "") -> None:
        super().__init__()
        self._board, self._message = board, message

    def on_mount(self) -> None:
        self.push_screen(self._board, self.exit)
        if self._message:
            tell(self, self._message)


def choose(settings: Settings, options: list[str], everywhere: bool = False, visits_all: bool = False) -> Path | None:
    """Show the board until the user leaves it or opens a session. Return that session's transcript, or None.

    A session that is chosen for a review or a merge is visited, and the board then comes back. With `visits_all`,
    so is any.
    """
    message = ""
    while visit := BoardApp(Board(settings, options, everywhere), message).run():
        if not visit.errand and not visits_all:
            return visit.transcript
        message = visiting.pay(visit, options)
    return None


def _rank(listing: Listing) -> tuple[int, float]:
    """Return a session's place on the board: waiting, unfinished, ready to land, at work, and then the rest.

    Those at work go by their starts, so that they do not trade places at every step.
    """
    now = listing.status
    if now.shown_state == "waiting":
        return 0, -listing.changed
    if now.state in ("working", "queued"):
        return 3, listing.started
    is_in_hand = not (now.is_merged or now.is_discarded or now.pull_request) and (
        now.is_in_worktree or now.state == "idle"
    )
    if is_in_hand and (now.verdict in ("needs_review", "not_met") or now.words == "unfinished"):
        return 1, -listing.changed
    if is_in_hand and now.is_in_worktree and (now.added or now.removed):
        return 2, -listing.changed
    return 4, -listing.changed


def _count(listings: list[Listing]) -> str:
    """Return how many sessions there are, and how many of them need the user, work and are queued."""
    counts = {
        "for you": sum(_rank(each)[0] < 3 for each in listings),
        "working": sum(each.status.state == "working" for each in listings),
        "queued": sum(each.status.state == "queued" for each in listings),
    }
    return " · ".join([plural(len(listings), "session"), *(f"{n} {words}" for words, n in counts.items() if n)])


def _fit(text: str, width: int) -> str:
    """Return a text as one line of exactly `width` cells."""
    return set_cell_size(one_line(text, width), width)
