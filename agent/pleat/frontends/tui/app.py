"""The chat: what the user's keys and messages make the session do."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from pleat.commands import built_in
from pleat.compaction.compactor import Compactor
from pleat.config.loading import Configuration
from pleat.config.schema import Mode
from pleat.context import tokens
from pleat.errors import PleatError
from pleat.frontends.tui import render, screen_commands
from pleat.frontends.tui.approval import Approval
from pleat.frontends.tui.chat import Chat
from pleat.frontends.tui.composer import Composer
from pleat.frontends.tui.inspector import Inspector
from pleat.frontends.tui.look import PleatApp, palette_of, tell
from pleat.safety.permissions import Answer, Question
from pleat.session import Session
from pleat.transcript.events import Event
from pleat.transcript.live import Signal

NEXT_MODE: dict[Mode, Mode] = {"default": "ask", "ask": "plan", "plan": "default"}
BELL_AFTER = 10  # seconds of work after which the user may have looked away


@dataclass
class Job:
    """Something asked for. While the agent works it waits in the agent's queue, and runs between two steps."""

    label: str
    run: Callable[[bool], Awaitable[None]]  # told whether a turn is under way
    typed: bool = True

    def __call__(self) -> Awaitable[None]:
        return self.run(True)

    def __str__(self) -> str:
        return self.label


class ChatApp(PleatApp[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "interrupt", priority=True),
        Binding("ctrl+c", "cancel", priority=True),
        Binding("ctrl+d", "leave", priority=True),
        Binding("shift+tab", "mode", priority=True),
        Binding("ctrl+t", "inspect", priority=True),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(
        self, config: Configuration, resume: Path | None = None, prompt: str = "", yes: bool = False, pick: bool = False
    ) -> None:
        super().__init__()
        self._config, self._yes, self._first = config, yes, "/resume" if pick else prompt
        self.session = Session(config, resume, self._ask)
        self._work: asyncio.Task[None] | None = None
        self._quit_armed = 0.0

    @property
    def busy(self) -> bool:
        return self._work is not None and not self._work.done()

    @property
    def compactor(self) -> Compactor:
        return self.session.agent.compactor

    async def on_mount(self) -> None:
        await self._enter()
        if self._first:
            self.submit(self._first)

    async def on_unmount(self) -> None:
        if self._work:
            self._work.cancel()
            await asyncio.wait([self._work])
        await self.session.__aexit__(None, None, None)

    async def switch(self, resume: Path | None) -> None:
        """Go on in another session, with the model and the mode of this one."""
        if resume == self.session.path:
            return
        old, self.session = self.session, Session(self._config, resume, self._ask, llm=self.session.llm)
        self.session.runtime.guard.mode = old.runtime.guard.mode
        await old.__aexit__(None, None, None)
        await self.pop_screen()
        await self._enter()

    async def _enter(self) -> None:
        self.chat = Chat(self.session, lambda: self.busy, self._yes)
        await self.push_screen(self.chat)
        self.session.journal.listeners.append(self._keep_inspector_current)
        await self.session.__aenter__()
        self.set_timer(0.15, lambda: self.run_worker(self._warm_up(), group="warm", exclusive=True))

    async def _warm_up(self) -> None:
        """The screen is drawn and takes typing by now. The slow parts load behind it."""
        agent = self.session.agent
        await self._guarded(agent.set_up())
        await self.chat.completer.list_files()
        await asyncio.to_thread(render.markdown, "```python\npass\n```\ntext", 80, palette_of(self))
        await agent.model.model.connect()
        tokens.load_meanwhile()

    # Doing what was asked

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        self.submit(event.text)

    def submit(self, text: str) -> None:
        named = built_in.split(text)
        when = built_in.COMMANDS[named[0]].when if named and named[0] in built_in.COMMANDS else "between steps"
        job = Job(text, lambda in_turn: self._guarded(self._perform(text, in_turn), text))
        self.chat.view.action_follow()
        if when == "at once":
            self.run_worker(job.run(False))
        elif when == "between turns" and self.busy:
            self.chat.composer.give_back(text)
            tell(self, "That must wait for the turn to end. Esc stops it.")
        else:
            self._start(job)

    def shape(self, label: str, action: Callable[[Compactor], object]) -> None:
        async def run(in_turn: bool) -> None:
            try:
                action(self.compactor)
            except PleatError as error:
                tell(self, str(error))

        if self.busy:
            tell(self, f"Queued for the next step: {label}.")
        self._start(Job(label, run, typed=False))

    def _start(self, job: Job) -> None:
        self.session.agent.queue.append(job)
        self.chat.redraw()
        if not self.busy:
            self.chat.begin("Working")
            self._work = asyncio.create_task(self._drain())
            self._work.add_done_callback(self._after_work)

    async def _drain(self) -> None:
        began = time.monotonic()
        while self.session.agent.queue:
            job = self.session.agent.queue.popleft()
            assert isinstance(job, Job)
            await job.run(False)
        if time.monotonic() - began > BELL_AFTER:
            self.bell()
        self.run_worker(self.chat.completer.list_files(), group="files", exclusive=True)

    def _after_work(self, work: "asyncio.Task[None]") -> None:
        queue = self.session.agent.queue
        if self.is_running and self.chat.is_attached:  # what an interrupt left unsent goes back to the composer
            if typed := [job.label for job in queue if isinstance(job, Job) and job.typed]:
                self.chat.composer.give_back("\n\n".join(typed))
            self.chat.begin("")
        queue.clear()

    async def _perform(self, text: str, in_turn: bool) -> None:
        session = self.session
        if text.startswith("!"):
            await built_in.shell(
                session, text[1:].strip(), lambda output: self.chat.begin(output.rpartition("\n")[2]), in_turn
            )
            return
        named = built_in.split(text)
        said = await screen_commands.run(self, *named) if named else built_in.CommandResult(send=session.compose(text))
        if said.switch:
            await self.switch(said.switch)
        if said.text:
            self.chat.note(said.text, language=said.language)
        if said.draft:
            self.chat.composer.offer(said.draft)
        if said.send:
            await (session.say(said.send.model_copy(update={"steers": True})) if in_turn else session.send(said.send))

    async def _guarded(self, work: Awaitable[object], text: str = "") -> None:
        """A failure is shown, and what was typed is handed back unless it was saved."""
        first = self.session.journal.next_id
        try:
            await work
        except Exception as error:
            expected = isinstance(error, PleatError)
            self.chat.note(self.session.journal.scrub(str(error) if expected else f"Pleat failed: {error!r}"), "error")
            saved = any(event.type == "user" and event.id >= first for event in self.session.context.branch)
            if text and not saved and not built_in.split(text):
                self.chat.composer.give_back(text)

    async def _ask(self, question: Question) -> Answer:
        if self._yes:
            return Answer(True)
        while self.screen is not self.chat:
            await self.pop_screen()
        return await self.chat.ask(question)

    def _keep_inspector_current(self, event: Event | Signal) -> None:
        if isinstance(event, Event):
            for screen in self.screen_stack:
                if isinstance(screen, Inspector):
                    screen.call_later(screen.reload)

    # Keys

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        ours = action in ("interrupt", "cancel", "leave", "mode", "inspect", "page", "switch_focus")
        return not ours or (isinstance(self.screen, Chat) and (action != "leave" or not self.chat.composer.text))

    def action_interrupt(self) -> None:
        if self._work and self.busy:
            self._work.cancel()
        self.chat.composer.focus()

    def action_cancel(self) -> None:
        """Copy, or stop, or clear, or on a second press leave: whichever comes first."""
        composer = self.chat.composer
        if selected := self.screen.get_selected_text() or composer.selected_text:
            self.copy_to_clipboard(selected)
            self.screen.clear_selection()
        elif self.busy:
            self.action_interrupt()
        elif composer.text:
            composer.clear()
        elif time.monotonic() - self._quit_armed < 2:
            self.exit()
        else:
            self._quit_armed = time.monotonic()
            tell(self, "ctrl+c again to leave")

    def action_leave(self) -> None:
        self.exit()

    def action_mode(self) -> None:
        guard = self.session.runtime.guard
        guard.mode = NEXT_MODE[guard.mode]
        self.chat.redraw()

    def action_inspect(self) -> None:
        self.push_screen(Inspector(self.session.journal, self))

    def action_page(self, direction: int) -> None:
        self.chat.view.scroll_lines(direction * max(self.chat.view.size.height - 2, 1))

    def action_switch_focus(self) -> None:
        if not self.chat.composer.has_focus:
            self.chat.composer.focus()
        elif approvals := self.chat.query(Approval):
            approvals.first().take_focus()
        else:
            self.chat.view.focus()
