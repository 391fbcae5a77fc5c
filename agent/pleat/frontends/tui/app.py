"""The chat: what the user's keys and messages make the session do."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from pleat.config import debug_log
from pleat.config.loading import Configuration
from pleat.config.schema import Mode
from pleat.errors import PleatError
from pleat.frontends import visiting
from pleat.frontends.keeping.starting import Tether
from pleat.frontends.tui.chat import Chat
from pleat.frontends.tui.detaching import Detaching
from pleat.frontends.tui.editor import open_editor
from pleat.frontends.tui.inspector import Inspector
from pleat.frontends.tui.look import PleatApp, get_palette, tell
from pleat.frontends.tui.picker import Picker
from pleat.frontends.tui.review_screen import ReviewScreen
from pleat.frontends.tui.text_editor import TextEditor
from pleat.frontends.tui.widgets import render
from pleat.frontends.tui.widgets.approval import Approval
from pleat.frontends.tui.widgets.composer import Composer
from pleat.session import CommandResult, Menu, Outcome, Session
from pleat.transcript import status, storage
from pleat.transcript.answers import Answer
from pleat.transcript.events import Event
from pleat.transcript.live import LiveEvent, Question, Switched
from pleat_tools.support.text import one_line, plural

NEXT_MODE: dict[Mode, Mode] = {"default": "ask", "ask": "plan", "plan": "default"}
BELL_AFTER = 10  # seconds of work after which the user may have looked away


KEYS = """
enter send · ctrl+j newline · esc stop · tab rows · pgup/pgdn scroll
ctrl+o all output · ctrl+v paste an image · ctrl+b make a command a job
shift+tab mode · ctrl+t context · ctrl+g editor · ctrl+r history · ctrl+d leave
@file attaches a file · !command runs it and shares the output · ctrl+z suspend"""


class ChatApp(PleatApp[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "interrupt", priority=True),
        Binding("ctrl+c", "cancel", priority=True),
        Binding("ctrl+d", "leave", priority=True),
        Binding("shift+tab", "mode", priority=True),
        Binding("ctrl+b", "background", priority=True),
        Binding("ctrl+t", "inspect", priority=True),
        Binding("ctrl+r", "search_history", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(
        self,
        config: Configuration,
        resume: Path | None = None,
        prompt: str = "",
        yes: bool = False,
        tether: Tether | None = None,
    ) -> None:
        super().__init__()
        self.quoted = ""  # what was piped in, to go with the first prompt
        self._first = prompt
        self.session = Session(config, resume, self._ask, yes=yes)
        self.session.presence.is_chat = True
        self.session.presence.is_attached = lambda: not tether or tether.is_attached
        self.session.subscribe(self._on_event)
        self._detaching = Detaching(self, self.session, tether, self._on_terminal_attached) if tether else None
        self._quit_armed = 0.0
        self._switching: asyncio.Task[None] | None = None

    async def on_mount(self) -> None:
        await self._show_chat(Chat(self.session))
        if self._detaching:
            self._detaching.start()
        await self.session.__aenter__()
        # An item of a list is no command, even if it begins with / or !.
        if self._first and self.session.presence.slot:
            self.run_worker(self._await_result(self._first, self.session.steer(self._first)), group="input")
        elif self._first:
            self.submit(self._first, self.quoted)
        if self._detaching:
            self._detaching.take_errand()
        if self._detaching and self._detaching.starts_detached:
            self._detaching.detach()

    async def on_unmount(self) -> None:
        await self.session.__aexit__()

    async def _replace_chat(self, chat: Chat, earlier_switch: asyncio.Task[None] | None) -> None:
        """Put a new chat screen in place of all that are open, and carry over what the user was typing."""
        if earlier_switch:
            await earlier_switch
        draft = self.chat.composer.text
        while len(self.screen_stack) > 1:
            await self.pop_screen()
        await self._show_chat(chat)
        if draft:
            chat.composer.give_back(draft)

    async def _show_chat(self, chat: Chat) -> None:
        self.chat = chat
        await self.push_screen(chat)
        chat.set_timer(0.15, self._start_warming_up)

    def _start_warming_up(self) -> None:
        self.run_worker(self._warm_up(), group="warm", exclusive=True)

    async def _warm_up(self) -> None:
        """Load the slow parts, now that the screen is drawn and takes typing."""
        await self.chat.completer.list_files()
        with self._show_errors():
            await self.session.prepare()
        await asyncio.to_thread(render.draw_markdown, "```python\npass\n```\ntext", 80, get_palette(self))

    # Passing input on, and showing what comes of it

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        self.submit(event.text)

    def on_composer_pasted(self, event: Composer.Pasted) -> None:
        self.session.pastes.add(event.text)

    def submit(self, text: str, quoted: str = "") -> None:
        """Send a message or a command to the session, and show its result when that comes."""
        if not self.session.busy:
            self.chat.begin("Working")
        self.chat.view.action_follow()
        self.chat.redraw()
        pending = self.session.submit(text, quoted)
        if text.startswith("/btw "):
            self.chat.show_side_question(text, pending)
        self.run_worker(self._await_result(text, pending), group="input")

    async def _await_result(self, text: str, pending: asyncio.Future[Outcome | CommandResult]) -> None:
        """Wait for what `text` started, and show the result. A message that failed unsaved returns to the box."""
        began, first_id = time.monotonic(), max(self.session.context.events) + 1
        with self._show_errors():
            try:
                result = await asyncio.shield(pending)
            except Exception:
                was_saved = any(event.type == "user" and event.id >= first_id for event in self.session.context.branch)
                if not was_saved and not text.startswith("/"):
                    self.chat.composer.give_back(text)
                raise
            if isinstance(result, CommandResult):
                await self._show_result(result, is_help=text.strip() == "/help")
            elif self.is_running:
                if time.monotonic() - began > BELL_AFTER:
                    self.bell()
                await self.chat.completer.list_files()

    async def _show_result(self, result: CommandResult, is_help: bool) -> None:
        """Do what a command's result asks of the screen: offer a draft, open a menu, act, or show its text."""
        if result.switch and self._switching:
            await self._switching
        if result.draft:
            self.chat.composer.offer(result.draft)
        if result.menu and result.menu.choices:
            await self._show_menu(result.menu)
        elif result.action:
            await self._carry_out(result)
        elif result.language == "markdown":
            self.chat.note(result.text, "reply")
        elif result.text and not result.is_shown and result.switch != "new":
            self.chat.note(f"{result.text}\n{KEYS}" if is_help else result.text, language=result.language)

    async def _carry_out(self, result: CommandResult) -> None:
        """Carry out the action that a command's result names."""
        match result.action:
            case "quit":
                self.action_leave()
            case "theme":
                self.action_theme(result.theme)
            case "inspect":
                self.action_inspect()
            case "diff" if result.review:
                screen = ReviewScreen(self.session, result.review, self.submit, result.then, result.proposal)
                await self.push_screen(screen, self._offer_draft)
            case "publish":
                await self._confirm_pull_request(result)
            case "board":
                await self._show_board()
            case "detach" if self._detaching:
                self._detaching.detach()
            case "copy":
                self.copy_to_clipboard(result.text)
                tell(self, "Copied.")
            case "edit" if result.file:
                await self._edit_file(result.file)

    async def _edit_file(self, file: Path) -> None:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not await open_editor(self, file):
            tell(self, "The editor failed. Check $EDITOR.")

    async def _confirm_pull_request(self, result: CommandResult) -> None:
        editor = TextEditor("the title, and then the body", result.proposal, "push and open", result.text)
        if text := await self.push_screen_wait(editor):
            self.submit(f"{result.then}\n{text}")

    async def _show_board(self) -> None:
        """Show the other sessions. One that has ended here is resumed in this chat, and any other is visited."""
        from pleat.frontends.tui.board import Board

        session = self.session
        options = session.presence.way_back.options if session.presence.way_back else ()
        while visit := await self.push_screen_wait(Board(session.settings, options, own=session.path)):
            has_ended = status.read(visit.transcript).state == "ended"
            if has_ended and storage.belongs_to(visit.transcript, session.root):
                self.submit(f"/resume {visit.transcript}")
                if visit.errand:
                    self.submit(visit.errand)
                return
            with self.lend_terminal():
                failure = await asyncio.to_thread(visiting.pay, visit, options)
            if failure:
                tell(self, failure)

    def _on_terminal_attached(self, errand: str | None) -> None:
        """Greet a terminal. One that comes from the board has an `errand`: the command chosen there, or ""."""
        self.chat.ignore_typed_ahead()
        if errand is not None:
            tell(self, "ctrl+d returns to the board")
        if errand and self.screen is self.chat:
            self.submit(errand)

    def _offer_draft(self, draft: str | None) -> None:
        if draft:
            self.chat.composer.offer(draft)

    async def _show_menu(self, menu: Menu) -> None:
        """Let the user pick from a menu and its submenus, and submit the command that they pick."""
        chosen = await self.push_screen_wait(Picker(menu.heading, list(menu.choices)))
        if isinstance(chosen, Menu):
            await self._show_menu(chosen)
        elif chosen:
            self.submit(chosen)

    @contextlib.contextmanager
    def _show_errors(self) -> Iterator[None]:
        """Catch any error in the block, and show it in the chat with secrets masked."""
        try:
            yield
        except PleatError as error:
            self.chat.note(self.session.mask(str(error)), "error")
        except Exception as error:
            logging.getLogger(__name__).exception("The chat failed.")
            self.chat.note(self.session.mask(f"Pleat failed: {error!r}. See {debug_log.get_path()}."), "error")

    async def _ask(self, question: Question) -> Answer:
        """Close any screen that covers the chat, and ask the session's question there."""
        if self._switching:
            await self._switching
        while self.screen is not self.chat:
            await self.pop_screen()
        return await self.chat.ask(question)

    def _on_event(self, event: Event | LiveEvent) -> None:
        """Replace the chat when the session switches, and keep an open inspector up to date."""
        if isinstance(event, Switched):
            self._switching = asyncio.create_task(self._replace_chat(Chat(self.session), self._switching))
        elif isinstance(event, Event):
            for screen in self.screen_stack:
                if isinstance(screen, Inspector):
                    screen.call_later(screen.reload)

    # Keys

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether a key's action applies now. The chat's own keys are off while another screen covers it."""
        chat_only = (
            "interrupt",
            "cancel",
            "leave",
            "mode",
            "inspect",
            "page",
            "background",
            "switch_focus",
            "search_history",
        )
        if action not in chat_only:
            return True
        if not isinstance(self.screen, Chat):
            return False
        return action != "leave" or self.chat.composer.cursor_at_end_of_text  # Elsewhere, ctrl+d deletes.

    def action_interrupt(self) -> None:
        """Decline the open question or drop a side question. Otherwise stop the turn, and give back the queue."""
        declinable = list(self.chat.query(Approval))
        if self.session.busy:
            declinable = [each for each in declinable if each.question.kind in ("plan", "undo")]
        if declinable:
            declinable[0].give(declinable[0].declined)
        elif self.chat.side_questions:
            self.chat.side_questions.popitem()[0].cancel()
        elif unsent := self.session.cancel():
            self.chat.composer.give_back("\n\n".join(unsent))
        self.chat.composer.focus()

    def action_cancel(self) -> None:
        """Copy, or stop, or clear, or on a second press leave: whichever comes first."""
        composer = self.chat.composer
        if selected := self.screen.get_selected_text() or composer.selected_text:
            self.copy_to_clipboard(selected)
            self.screen.clear_selection()
        elif self.session.busy:
            self.action_interrupt()
        elif composer.text:
            composer.clear()
        elif time.monotonic() - self._quit_armed < 2:
            self.action_leave()
        else:
            self._quit_armed = time.monotonic()
            tell(self, "ctrl+c again to leave")

    def action_leave(self) -> None:
        """Leave, unless there is unsent text. Ask first if that would stop jobs. After a visit, the work goes on."""

        async def confirm(jobs: list[str]) -> None:
            title = f"Leaving stops {plural(len(jobs), 'job')}. Leave?"
            answer = await self.chat.ask(Question(title, "\n".join(jobs), "bash"))
            if answer.yes:
                self._leave()
            elif answer.note:
                self.chat.composer.give_back(answer.note)

        if self.chat.composer.text:
            tell(self, "ctrl+c clears the message, and then ctrl+d leaves")
        elif self._detaching and self._detaching.is_visited and (self.session.busy or self.session.running_jobs):
            self._detaching.detach()
        elif self.session.queued:
            tell(self, "A message is still queued. Esc stops the work and gives it back")
        elif jobs := self.session.running_jobs:
            self.run_worker(confirm(jobs), group="leave", exclusive=True)
        else:
            self._leave()

    def _leave(self) -> None:
        """End the chat for good, so that `pleat attach` does not offer it."""
        self.session.presence.way_back = None
        self.exit()

    def action_search_history(self) -> None:
        def take(text: str | None) -> None:
            if text:
                self.chat.composer.put(text)

        earlier = [(one_line(text, 300), text) for text in dict.fromkeys(reversed(self.chat.composer.sent))]
        self.push_screen(Picker("Earlier messages", earlier), take)

    def action_background(self) -> None:
        self.session.send_to_background()

    def action_mode(self) -> None:
        self.session.mode = NEXT_MODE[self.session.mode]
        self.chat.redraw()

    def action_inspect(self) -> None:
        self.push_screen(Inspector(self.session, self.session))

    def action_page(self, direction: int) -> None:
        if not any(approval.turn_page(direction) for approval in self.chat.query(Approval)):
            self.chat.view.scroll_lines(direction * max(self.chat.view.size.height - 2, 1))

    def action_switch_focus(self) -> None:
        if not self.chat.composer.has_focus:
            self.chat.composer.focus()
        elif approvals := self.chat.query(Approval):
            approvals.first().take_focus()
        else:
            self.chat.view.focus()
