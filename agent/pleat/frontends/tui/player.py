"""`pleat replay`: a recording in the chat's own widgets. It runs no tool and calls no model."""

import bisect
from typing import ClassVar

from rich.text import Text
from textual import events as screen_events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Input, Static

from pleat.context.context import Context
from pleat.context.rows import Rows
from pleat.frontends.tui.inspector import Comparison, Inspector
from pleat.frontends.tui.log import Log
from pleat.frontends.tui.look import PleatApp, hints, palette_of, plain, tell
from pleat.frontends.tui.meters import Meters, TopBar
from pleat.journal import Journal
from pleat.transcript.events import Event
from pleat.transcript.text import text_of

SPEEDS = (0.5, 1, 2, 4, 8, 16)  # stops a second


class Timeline(Widget):
    def __init__(self, player: "PlayerApp") -> None:
        super().__init__()
        self._player = player

    @property
    def _track(self) -> int:
        return max(self.size.width - 24, 4)

    def render(self) -> Text:
        player, palette = self._player, palette_of(self.app)
        last = max(len(player.stops) - 1, 1)
        here = player.at * (self._track - 1) // last
        cells = [("━", palette.accent) if n < here else ("─", palette.rule) for n in range(self._track)]
        for stop in player.compactions:
            cells[stop * (self._track - 1) // last] = ("▲", palette.kinds[1])
        cells[here] = ("●", palette.text)
        state = f"  {'playing' if player.playing else 'paused'} {SPEEDS[player.speed]:g}×"
        state += f" {player.at + 1}/{len(player.stops)}"
        return Text.assemble(*cells, plain(state, palette.quiet), no_wrap=True)

    def on_click(self, event: screen_events.Click) -> None:
        self._player.action_seek((event.x - 1) / (self._track - 1))


class PlayerApp(PleatApp[list[Event]]):
    """Ends with the events to fork a live session from, if the user asks for that."""

    AUTO_FOCUS = "Log"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "play", priority=True),
        Binding("home", "seek(0)", priority=True),
        Binding("end", "seek(1)", priority=True),
        ("right", "step(1)"),
        ("left", "step(-1)"),
        ("plus,equals_sign", "speed(1)"),
        ("minus", "speed(-1)"),
        ("c", "compaction"),
        ("slash", "search"),
        ("n", "find"),
        ("i,ctrl+t", "inspect"),
        ("f", "fork"),
        ("t", "theme"),
        ("pageup", "page(-1)"),
        ("pagedown", "page(1)"),
        ("q,ctrl+c", "quit"),
        ("escape", "close_search"),
        *((str(tenth), f"seek({tenth / 10})") for tenth in range(10)),
    ]

    def __init__(self, events: list[Event], name: str) -> None:
        super().__init__()
        self._events, self._title = events, name
        # A stop is just before a reply, when the context is exactly what the model was sent; or after a compaction.
        after = {n + 1 for n, event in enumerate(events) if event.type == "compaction"}
        self.stops = sorted({n for n, event in enumerate(events) if event.type == "reply"} | after | {len(events)})
        self.compactions = [n for n, stop in enumerate(self.stops) if stop in after]
        self.at, self.speed, self.playing = 0, 1, False
        self.journal, self._applied, self._due, self._wanted = Journal(), 0, 0.0, ""
        self.rows, self.view = Rows(self.journal.context), Log()

    def compose(self) -> ComposeResult:
        yield TopBar(lambda: self.journal, lambda: [self._title, self.journal.context.setup.model])
        yield self.view
        yield Input(placeholder="Search, then n for the next")
        yield Timeline(self)
        yield Meters(lambda: self.journal)
        yield Static(classes="hints")

    def on_mount(self) -> None:
        self.query_one(Input).display = False
        self.theme_changed_signal.subscribe(self, lambda _: self._draw())
        self.set_interval(1 / 16, self._tick)
        self.go(0)

    def go(self, stop: int) -> None:
        self.at = max(0, min(stop, len(self.stops) - 1))
        if self.stops[self.at] < self._applied:  # the fold only goes forwards
            self.journal, self._applied = Journal(), 0
            self.rows = Rows(self.journal.context)
        for event in self._events[self._applied : self.stops[self.at]]:
            self.journal.apply(event)
            self.rows.apply(event)
        self._applied = self.stops[self.at]
        self.playing &= self.at < len(self.stops) - 1
        self.view.show(self.rows.rows, self.journal.context)
        self._draw()

    def _draw(self) -> None:
        keys = ("space play", "←→ step", "c compaction", "/ search", "i inspect", "f fork", "q quit")
        more = ("+- speed", "0-9 seek", "↑↓ rows", "t theme") if self.size.width > 120 else ()
        self.screen_stack[0].query_one(".hints", Static).update(hints(palette_of(self), *keys, *more))
        for widget in self.screen_stack[0].query("TopBar, Meters, Timeline"):
            widget.refresh()

    def _tick(self) -> None:
        self._due += SPEEDS[self.speed] / 16 * (self.playing and len(self.screen_stack) == 1)
        if self._due >= 1:
            self._due = 0
            self.go(self.at + 1)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        typing = isinstance(self.focused, Input) and action != "close_search"
        return action.startswith("focus") or (len(self.screen_stack) == 1 and not typing)

    def action_play(self) -> None:
        self.playing, self._due = not self.playing, 1
        self.go(0 if self.at == len(self.stops) - 1 else self.at)

    def action_step(self, by: int) -> None:
        self.playing = False
        self.go(self.at + by)

    def action_seek(self, share: float) -> None:
        self.go(round(share * (len(self.stops) - 1)))

    def action_speed(self, by: int) -> None:
        self.speed = max(0, min(self.speed + by, len(SPEEDS) - 1))
        self._draw()

    def action_page(self, direction: int) -> None:
        self.view.scroll_lines(direction * max(self.view.size.height - 2, 1))

    def action_compaction(self) -> None:
        if self.compactions:
            self.action_step(next((stop for stop in self.compactions if stop > self.at), self.compactions[0]) - self.at)
        else:
            tell(self, "This recording has no compaction of Pleat's.")

    def action_search(self) -> None:
        (field := self.query_one(Input)).display = True
        field.focus()

    def action_close_search(self) -> None:
        self.query_one(Input).display = False
        self.view.focus()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._wanted = event.value.casefold()
        self.action_close_search()
        self.action_find()

    def action_find(self) -> None:
        """The next step that holds the text, going round at the end."""
        order = (*range(self._applied, len(self._events)), *range(self._applied))
        found = next((n for n in order if self._wanted in text_of(self._events[n]).casefold()), None)
        if found is None or not self._wanted:
            tell(self, "Not found.")
            return
        self.action_step(bisect.bisect_right(self.stops, found) - self.at)
        if rows := [n for n, row in enumerate(self.rows.rows) if row.event is self._events[found]]:
            self.view.reveal(rows[-1])

    def action_inspect(self) -> None:
        def items(wanted: bool | None = True) -> None:
            if wanted:
                self.push_screen(Inspector(self.journal))

        if self.at in self.compactions:
            self.push_screen(Comparison(Context.of(self._events[: self._applied - 1]), self.journal.context), items)
        else:
            items()

    def action_fork(self) -> None:
        self.exit(self.journal.context.branch)
