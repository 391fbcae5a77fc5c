"""The chat's screen: it shows what the session does, and decides nothing."""

import asyncio
import functools
import time
from pathlib import Path
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import Input, Static

from pleat.config import paths
from pleat.context import tokens
from pleat.frontends.headless import format_notification
from pleat.frontends.tui.look import PleatApp, get_palette, render_hints, render_plain
from pleat.frontends.tui.widgets.approval import Approval
from pleat.frontends.tui.widgets.completion import Completer
from pleat.frontends.tui.widgets.composer import Composer
from pleat.frontends.tui.widgets.log import Log
from pleat.frontends.tui.widgets.meters import MeterLine, TopBar, draw_todo_list, spread
from pleat.frontends.tui.widgets.render import format_clock
from pleat.frontends.tui.widgets.undo_list import UndoList
from pleat.session import Session
from pleat.transcript.answers import READING_SECONDS, Answer
from pleat.transcript.events import Event, Reply, Rewind
from pleat.transcript.live import (
    CheckStarted,
    CompactionStarted,
    Delta,
    LiveEvent,
    Question,
    Retry,
    StepStarted,
    Switched,
    ToolProgress,
    ToolStarted,
    TurnEnded,
)
from pleat.views.rows import Kind, Row, Rows, describe_goal
from pleat_tools.support.text import one_line, plural

FRAME = 1 / 20
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_GREETING = """\
Pleat works in {root}.
Old output folds as the job goes on, and nothing is lost.
The bar below shows what the model holds. /help lists commands and keys."""

TALL = 36  # rows from which the todo list and the goal always have panels of their own


class Chat(Screen[None]):
    AUTO_FOCUS = "Composer"
    VERTICAL_BREAKPOINTS = [(0, "short"), (TALL, "tall")]  # noqa: RUF012 (Textual declares it so)
    BINDINGS: ClassVar[list[BindingType]] = [("tab", "app.switch_focus"), ("ctrl+o", "open_all")]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self._answered_at = 0.0
        self.rows, self.completer = Rows(session.context), Completer(session)
        self.view, self.meters = Log(), MeterLine(session)
        folder = paths.ensure_project_folder(session.root) if session.is_saved else session.path.parent
        history = folder / "history.json"
        self.composer = Composer(self.completer.complete, history, functools.partial(session.mask, said=True))
        self.begin("Working")
        self._stale, self._next_frame = True, 0.0
        self._was_busy = False
        self.side_questions: dict[asyncio.Future[Any], str] = {}  # those that have no answer yet
        if not self.rows.rows:
            self.rows.rows.append(Row("note", _GREETING.format(root=self._describe_place()[0])))
        self._unsubscribe = session.subscribe(self._on_event)

    def compose(self) -> ComposeResult:
        yield TopBar(self._describe_place)
        yield self.view
        for id in ("todo", "queued", "completions", "goal", "status"):
            yield Static(id=id)
        yield self.composer
        yield self.meters

    def on_mount(self) -> None:
        self.view.show(self.rows.rows, self.session.context)
        self.app.theme_changed_signal.subscribe(self, lambda _: self.redraw())
        self.screen_layout_refresh_signal.subscribe(self, self._place_cursor)
        self.set_interval(FRAME, self._draw_if_due)
        self.on_composer_suggested()
        self._draw()

    def note(self, text: str, kind: Kind = "note", language: str = "text") -> None:
        """Add a row that is only on this screen, and not in the transcript."""
        self.rows.rows.append(Row(kind, text, language=language))
        self.view.action_follow()

    def show_side_question(self, text: str, pending: asyncio.Future[Any]) -> None:
        """Show a question above the status line until its answer has come."""

        def remove(_: object) -> None:
            self.side_questions.pop(pending, None)
            self.redraw()

        self.side_questions[pending] = text
        pending.add_done_callback(remove)

    def redraw(self) -> None:
        """Mark the screen as stale, so that the next frame draws it."""
        self._stale = True

    def begin(self, activity: str, wait: float | None = None) -> None:
        """Say on the status line what the session is doing. With a `wait`, its seconds count down."""
        self._activity = activity
        self._wait = wait
        self._since = time.monotonic()

    async def ask(self, question: Question) -> Answer:
        """Show a question above the status line, and return the user's answer."""
        # An answer that is typed twice must not also answer the next question.
        deaf_until = self._answered_at + READING_SECONDS
        approval = (
            UndoList(question) if question.kind == "undo" else Approval(question, deaf_until, self.session.is_command)
        )
        await self.mount(approval, before="#status")
        self.app.bell()
        running, self.view.started = self.view.started, {}  # the clock stops while the user decides
        self.redraw()
        if not self.composer.text:  # someone who is typing must not answer by accident
            approval.take_focus()
        self._show_one_box()
        try:
            return await approval.answer
        finally:
            self._answered_at = time.monotonic()
            self.view.started |= dict.fromkeys(running, self._answered_at)
            if running:
                self._since = self._answered_at
            await approval.remove()
            self.redraw()
            self._show_one_box()
            self.composer.focus()

    def ignore_typed_ahead(self) -> None:
        """Keep the keys that were typed before this screen came into view from answering a question."""
        self._answered_at = time.monotonic()
        for approval in self.query(Approval):
            approval.ignore_typed_ahead()

    def action_open_all(self) -> None:
        self.view.toggle_all()

    def _on_event(self, event: Event | LiveEvent) -> None:
        """Bring the rows and the status line up to date with an event."""
        view = self.view
        self.redraw()
        self._announce_event(event)
        match event:
            case Switched():
                self._unsubscribe()  # Another chat takes this one's place.
            case Delta():
                self._show_delta(event)
            case ToolStarted() if row := self.rows.running.get(event.call_id):
                self.begin("Running")
                view.started[row] = time.monotonic()
            case ToolProgress() if row := self.rows.running.get(event.call_id):
                row.text = event.text
            case ToolProgress():
                self._activity = event.text.rpartition("\n")[2]
            case Event():
                for finished in self.rows.apply(event):
                    view.started.pop(finished, None)
        if isinstance(event, Rewind):
            view.action_follow()
        if isinstance(event, StepStarted | Retry | Reply | TurnEnded):
            view.live = []
            self.meters.streaming = {}

    def _announce_event(self, event: Event | LiveEvent) -> None:
        """Say on the status line that a step, retry, compaction or check starts. Announce the end of a goal."""
        match event:
            case StepStarted():
                self.begin("Thinking")
            case Retry():
                self.begin(event.text, event.wait)
            case CompactionStarted():
                self.begin(f"Compacting {tokens.short(event.tokens)} tokens")
            case CheckStarted():
                self.begin("Checking the goal")
        if (notification := format_notification(event)) and isinstance(self.app, PleatApp):
            self.app.write_to_terminal(notification)

    def _show_delta(self, delta: Delta) -> None:
        """Add more of the streaming reply to the live rows and to the meter."""
        live, sizes = self.view.live, self.meters.streaming
        for kind, text in (("reasoning", delta.reasoning), ("reply", delta.text)):
            if text:
                if not live or live[-1].kind != kind:
                    live.append(Row("reasoning" if kind == "reasoning" else "reply"))
                live[-1].text += text
        for kind, text in (("reasoning", delta.reasoning), ("chat", delta.text), ("tools", delta.arguments)):
            sizes[kind] = sizes.get(kind, 0) + tokens.rough(text)
        if delta.text or delta.arguments:
            self._activity = "Writing"

    def _draw_if_due(self) -> None:
        """Draw the screen if it is stale or the session is busy, and less often if drawing is slow."""
        if self._was_busy != self.session.busy:
            self._was_busy = self.session.busy
            self._stale = True
        if (self._stale or self.session.busy) and time.monotonic() >= self._next_frame:
            self._next_frame = time.monotonic() + (3 * self.view.paint_seconds if self._stale else 0.09)
            self._draw()

    def _draw(self) -> None:
        """Draw the status line and the clocks of running calls, and everything else if the screen is stale."""
        self.query_one("#status", Static).update(self._render_status(), layout=False)
        if self._stale or self.view.started:
            self.view.refresh()
        if not self._stale:
            return
        self._stale = False
        self.meters.refresh()
        self.query_one(TopBar).refresh()
        self._draw_todo()
        self._draw_goal()
        self._draw_queue()

    def _draw_todo(self) -> None:
        """Show the todo list while it has open items: whole, as one line, or not at all, as the room allows."""
        todo_list = self.session.context.todo_list
        done = len(todo_list.items) - len(todo_list.open_items)
        self.query_one("#todo").border_title = f" todo {done}/{len(todo_list.items)} "
        if not todo_list.open_items or self._saves_room or (self._is_short and self.query(Approval)):
            self._fill_panel("#todo", Text())
        elif self._is_short:
            self._fill_panel("#todo", self._render_todo_line())
        else:
            self._fill_panel("#todo", draw_todo_list(todo_list, get_palette(self.app), self.size.height // 8))

    def _render_todo_line(self) -> Text:
        """Return how much of the todo list is done, and the item that is next."""
        todo_list = self.session.context.todo_list
        open_items = sorted(todo_list.open_items, key=lambda item: item.status != "running")
        done = len(todo_list.items) - len(open_items)
        line = f"todo {done}/{len(todo_list.items)}: {open_items[0].text}"
        return render_plain(one_line(line, self.size.width - 4), get_palette(self.app).quiet)

    @property
    def _is_short(self) -> bool:
        return self.size.height < TALL

    @property
    def _saves_room(self) -> bool:
        """Whether the status line stands in for the panels of the goal and the todo list."""
        return self._is_short and not self.session.busy

    def _draw_goal(self) -> None:
        goal = self.session.context.active_goal
        if not goal or self._saves_room:
            self._fill_panel("#goal", Text())
            return
        palette = get_palette(self.app)
        left = render_plain(f"goal: {one_line(goal.text, 200)}", palette.accent)
        right = render_plain(one_line(describe_goal(goal), 44) if goal.checks else "not checked yet", palette.quiet)
        self._fill_panel("#goal", spread(left, right, self.size.width - 2))

    def _draw_queue(self) -> None:
        quiet = get_palette(self.app).quiet
        labels = [f"queued: {label}" for label in self.session.queued]
        labels += (f"asking (esc drops it): {text}" for text in self.side_questions.values())
        rows = [render_plain(f"↳ {one_line(label, self.size.width - 8)}", quiet) for label in labels]
        self._fill_panel("#queued", Text("\n").join(rows))

    def _fill_panel(self, id: str, text: Text) -> None:
        """Put text in the panel with this selector, and hide the panel if the text is empty."""
        panel = self.query_one(id, Static)
        panel.display = bool(text)
        if panel.content != text:
            panel.update(text)

    def _render_status(self) -> Text:
        """Return the status line: the activity or the keys on the left, and the jobs and permissions on the right."""
        palette = get_palette(self.app)
        if self.query(Approval):
            escape = "esc cancel" if self.query(UndoList) else "esc interrupt"
            left = render_hints(
                palette, escape, "tab answer the question" if self.composer.has_focus else "tab message"
            )
        elif self.session.busy:
            left = self._render_activity()
        elif self.view.has_focus:
            left = render_hints(palette, "↑↓ choose", "enter open", "end latest", "esc type")
        else:
            left = self._render_idle_status()
        mode = {"default": "", "ask": "ask mode · ", "plan": "plan mode · "}[self.session.mode]
        right = render_plain(f"{self._describe_jobs()} · " if self.session.running_jobs else "", palette.accent)
        sandbox_colour = palette.quiet if self.session.sandbox.complete else palette.warning
        right += render_plain(mode, palette.warning) + render_plain(self._describe_sandbox(), sandbox_colour)
        return spread(left, right, self.size.width - 2)

    def _render_idle_status(self) -> Text:
        """Return the goal or the next todo item if they have no panel, or else some keys."""
        context, palette = self.session.context, get_palette(self.app)
        if self._saves_room and context.active_goal:
            return render_plain(f"goal: {one_line(context.active_goal.text, 200)}", palette.accent)
        if self._saves_room and context.todo_list.open_items:
            return self._render_todo_line()
        return render_hints(palette, "ctrl+j newline", "ctrl+o output", "ctrl+t context")

    def _render_activity(self) -> Text:
        """Return a spinner, what the session is doing and for how long, and the keys that apply to it."""
        palette = get_palette(self.app)
        elapsed = time.monotonic() - self._since
        wait = self._wait
        clock = format_clock(elapsed) if wait is None or elapsed > wait else f"in {format_clock(wait - elapsed)}"
        spinner = _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]
        text = f"{spinner} {one_line(self._activity, self.size.width - 48)} · {clock}  "
        keys = ["esc stop"]
        if elapsed > 3 and any(row.title.startswith("bash ") for row in self.view.started):
            keys.append("ctrl+b background")
        return Text.assemble(
            render_plain(text, palette.accent if wait is None else palette.warning), render_hints(palette, *keys)
        )

    def _describe_sandbox(self) -> str:
        """Return how commands are held in, such as "sandboxed" or "no sandbox · asks"."""
        sandbox = self.session.sandbox
        if sandbox.complete:
            state = "sandboxed"
        elif sandbox.kind == "none":
            state = "no sandbox"
        else:
            state = "partly sandboxed"
        if self.session.yes:
            return f"{state} · --yes"
        return state if sandbox.complete else f"{state} · asks"

    def _describe_jobs(self) -> str:
        """Return the number of running jobs and the first open port, such as "2 jobs · localhost:8000"."""
        servers = "".join(f" · localhost:{port}" for port in self.session.sandbox.open_ports[:1])
        return plural(len(self.session.running_jobs), "job") + servers

    def _describe_place(self) -> list[str]:
        """Return the folder, the branch and the model, for the top bar."""
        root, home = self.session.root, Path.home()
        folder = str("~" / root.relative_to(home) if root.is_relative_to(home) else root)
        return [folder, self.session.git_branch, self.session.llm.model]

    def on_composer_suggested(self) -> None:
        """Show up to six completions, around the chosen one."""
        palette = get_palette(self.app)
        found = self.composer.completions
        choice = self.composer.choice
        start = max(min(choice - 2, len(found) - 6), 0)
        rows = []
        for n, (word, note) in enumerate(found[start : start + 6], start):
            label = (
                render_plain(f"› {word:14}", f"bold {palette.accent}")
                if n == choice
                else render_plain(f"  {word:14}", palette.text)
            )
            rows.append(label + render_plain(f" {note}", f"not bold {palette.quiet}"))
        self._fill_panel("#completions", Text("\n", no_wrap=True, overflow="ellipsis").join(rows))

    def on_text_area_changed(self) -> None:
        """Give an open question the focus as soon as the user has sent or cleared what they were typing."""
        if not self.composer.text and (approvals := self.query(Approval)):
            approvals.first().take_focus()

    def on_descendant_focus(self) -> None:
        self._show_one_box()
        self.redraw()

    def _show_one_box(self) -> None:
        """Show only the box that takes the typing while a question is open. Tab changes over."""
        self.composer.display = self.composer.has_focus or not self.query(Approval)
        for box in self.query("Approval > Input"):
            box.display = not self.composer.has_focus

    def on_resize(self) -> None:
        self.redraw()

    def _place_cursor(self, _: object) -> None:
        """Move the terminal's cursor to the caret, which a new layout may have moved. An input method follows it."""
        if isinstance(self.focused, Composer | Input) and self.app.cursor_position != self.focused.cursor_screen_offset:
            self.focused.refresh()
            self.app.cursor_position = self.focused.cursor_screen_offset
