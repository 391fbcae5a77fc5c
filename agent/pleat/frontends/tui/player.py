"""`pleat replay`: a recording in the chat's own widgets. It runs no tool and calls no model."""

from typing import ClassVar

from rich.text import Text
from textual import events as screen_events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Input, Static

from pleat.frontends.tui.inspector import Comparison, Inspector
from pleat.frontends.tui.look import PleatApp, get_palette, render_hints, render_plain, tell
from pleat.frontends.tui.widgets.log import Log
from pleat.frontends.tui.widgets.meters import MeterLine, TopBar
from pleat.replay.playback import Playback
from pleat.transcript.events import Event

SPEEDS = (0.5, 1, 2, 4, 8, 16)  # stops a second


class Timeline(Widget):
    def __init__(self, player: "PlayerApp") -> None:
        super().__init__()
        self._player = player

    @property
    def _track_width(self) -> int:
        """The columns that the line itself takes, beside the words on its right."""
        return max(self.size.width - 24, 4)

    def render(self) -> Text:
        player, palette = self._player, get_palette(self.app)
        last = max(len(player.playback.stops) - 1, 1)
        here = player.playback.at * (self._track_width - 1) // last
        cells = [("━", palette.accent) if n < here else ("─", palette.rule) for n in range(self._track_width)]
        for stop in player.playback.compactions:
            cells[stop * (self._track_width - 1) // last] = ("▲", palette.kinds[1])
        cells[here] = ("●", palette.text)
        state = f"  {'playing' if player.playing else 'paused'} {SPEEDS[player.speed]:g}×"
        state += f" {player.playback.at + 1}/{len(player.playback.stops)}"
        return Text.assemble(*cells, render_plain(state, palette.quiet), no_wrap=True)

    def on_click(self, event: screen_events.Click) -> None:
        self._player.action_seek((event.x - 1) / (self._track_width - 1))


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
        self.playback = Playback(events)
        self.view = Log()
        self.speed = 1
        self.playing = False
        self._title = name
        self._due = 0.0
        self._wanted = ""

    def compose(self) -> ComposeResult:
        yield TopBar(lambda: [self._title, self.playback.context.setup.model])
        yield self.view
        yield Input(placeholder="Search, then n for the next")
        yield Timeline(self)
        yield MeterLine(self.playback)
        yield Static(classes="hints")

    def on_mount(self) -> None:
        self.query_one(Input).display = False
        self.theme_changed_signal.subscribe(self, lambda _: self._draw())
        self.set_interval(1 / 16, self._tick)
        self.go(0)

    def go(self, stop: int) -> None:
        """Move the playback to the stop with this index, and show it."""
        self.playback.go(stop)
        self.playing = self.playing and not self.playback.at_end
        self.view.show(self.playback.rows.rows, self.playback.context)
        self._draw()

    def _draw(self) -> None:
        keys = ("space play", "←→ step", "c compaction", "/ search", "i inspect", "f fork", "q quit")
        more = ("+- speed", "0-9 seek", "↑↓ rows", "t theme") if self.size.width > 120 else ()
        self.screen_stack[0].query_one(".hints", Static).update(render_hints(get_palette(self), *keys, *more))
        for widget in self.screen_stack[0].query("TopBar, MeterLine, Timeline"):
            widget.refresh()

    def _tick(self) -> None:
        """Let a sixteenth of a second pass, and move to the next stop if that is due."""
        if self.playing and len(self.screen_stack) == 1:
            self._due += SPEEDS[self.speed] / 16
        if self._due >= 1:
            self._due = 0
            self.go(self.playback.at + 1)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether a key's action applies now: not under another screen, nor while a search is typed."""
        typing = isinstance(self.focused, Input) and action != "close_search"
        return action.startswith("focus") or (len(self.screen_stack) == 1 and not typing)

    def action_play(self) -> None:
        self.playing, self._due = not self.playing, 1
        self.go(0 if self.playback.at == len(self.playback.stops) - 1 else self.playback.at)

    def action_step(self, by: int) -> None:
        self.playing = False
        self.go(self.playback.at + by)

    def action_seek(self, share: float) -> None:
        self.go(round(share * (len(self.playback.stops) - 1)))

    def action_speed(self, by: int) -> None:
        self.speed = max(0, min(self.speed + by, len(SPEEDS) - 1))
        self._draw()

    def action_page(self, direction: int) -> None:
        self.view.scroll_lines(direction * max(self.view.size.height - 2, 1))

    def action_compaction(self) -> None:
        """Go to the next compaction, going round at the end."""
        compactions = self.playback.compactions
        if not compactions:
            tell(self, "Pleat made no compaction in this recording.")
            return
        following = next((stop for stop in compactions if stop > self.playback.at), compactions[0])
        self.action_step(following - self.playback.at)

    def action_search(self) -> None:
        field = self.query_one(Input)
        field.display = True
        field.focus()

    def action_close_search(self) -> None:
        self.query_one(Input).display = False
        self.view.focus()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._wanted = event.value.casefold()
        self.action_close_search()
        self.action_find()

    def action_find(self) -> None:
        """Go to the next step that holds the text searched for, going round at the end."""
        found = self.playback.find(self._wanted) if self._wanted else None
        if not found:
            tell(self, "Not found.")
            return
        stop, event = found
        self.action_step(stop - self.playback.at)
        if rows := [n for n, row in enumerate(self.playback.rows.rows) if row.event is event]:
            self.view.reveal(rows[-1])

    def action_inspect(self) -> None:
        """Open the inspector. At a compaction, first show its before and after."""

        def open_inspector(wanted: bool | None = True) -> None:
            if wanted:
                self.push_screen(Inspector(self.playback))

        if self.playback.at in self.playback.compactions:
            self.push_screen(Comparison(self.playback.build_context_before(), self.playback.context), open_inspector)
        else:
            open_inspector()

    def action_fork(self) -> None:
        self.exit(list(self.playback.context.events.values()))
