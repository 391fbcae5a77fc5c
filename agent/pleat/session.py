"""A session: the one way in for the chat, for `-p`, and for your own Python.

Input goes in by `send`, `submit`, `steer`, `command` and `cancel`. Events come out to whoever has subscribed.
"""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from pleat.commands import dispatch, review, user_shell
from pleat.commands.command import Command, CommandResult, Menu
from pleat.commands.context_edits import ContextEdit, ContextEditor
from pleat.commands.model import model_names
from pleat.config import debug_log, loading
from pleat.config.loading import Configuration
from pleat.config.schema import Llm, Mode, Settings
from pleat.context import tokens
from pleat.context.context import Context
from pleat.context.journal import Journal, Listener, tell
from pleat.context.usage import UsageTotals
from pleat.errors import PleatError, TranscriptError, UsageError
from pleat.history import git
from pleat.history.review.revert import revert_hunk
from pleat.loop import Outcome
from pleat.models.client import ApiModel
from pleat.models.model import Model
from pleat.transcript import sessions, status, storage
from pleat.transcript.answers import Answer, Asker, decline_unasked
from pleat.transcript.events import Change, Event, Goal, Notice, Reply, Rewind, User
from pleat.transcript.live import LiveEvent, Question, Retry, Switched
from pleat.turns import attachments, goal_progress, reminders, subagents
from pleat.turns.agent import Agent
from pleat.turns.diff_size import DiffCounter
from pleat.turns.inbox import Entry, Inbox
from pleat.turns.pastes import Pastes
from pleat.turns.presence import Presence
from pleat.turns.questions import Questions
from pleat.turns.runtime import Runtime
from pleat.turns.turn import Turn
from pleat.views.review import Hunk, Review
from pleat.worktrees import setting_up
from pleat_tools.sandbox.sandbox import Sandbox
from pleat_tools.support.text import listed, one_line
from pleat_tools.support.values import Image
from pleat_tools.tool import Tool

__all__ = ["CommandResult", "ContextEdit", "Menu", "Outcome", "Session"]


class Session:
    """Use it with `async with`. One turn runs at a time, and whatever else is asked for waits in a queue."""

    def __init__(
        self,
        config: Configuration | None = None,
        resume: Path | None = None,
        ask: Asker = decline_unasked,
        tools: Iterable[type[Tool]] = (),
        model: Model | None = None,
        yes: bool = False,
    ) -> None:
        """Make a session. `resume` names a transcript to go on with, and `ask` answers questions meant for the user.

        With `yes`, every permission is given. Other questions are still the user's, if there is one.
        """
        self.yes = yes
        self._loaded = config or loading.load()
        if model:
            self._loaded = dataclasses.replace(self._loaded, names_model=True)
        self._tools = tuple(tools)
        self.pastes = Pastes()  # A front end adds each paste that it sees.
        self.presence = Presence(lambda: self.busy)
        self._questions = Questions(ask, yes, self.presence, self._deliver_late_answer)
        self._inbox = Inbox(self._on_busy_or_idle)
        self.context_editor = ContextEditor(lambda: self._agent)
        self._listeners: list[Listener] = []
        self._exit_stack = contextlib.ExitStack()
        model = model or ApiModel(self._loaded.settings.llm)
        self._agent = self._new_agent(resume, model, model.llm)
        self._diff_counter = DiffCounter(lambda: self._agent, self.presence.show_diff_size)
        self._is_new = resume is None

    async def __aenter__(self) -> Self:
        self._exit_stack.enter_context(debug_log.keep_log(self.mask))
        await self._open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        with self._exit_stack:
            for text in await self._inbox.close():
                with contextlib.suppress(TranscriptError):
                    self.journal.warn(f"The session ended before this was sent: {text}")
            await self._end(keeps_way_back=True)
            await self._agent.models.given_model.close()

    # Input

    async def send(self, text: str, quoted: str = "", images: Iterable[Image] = ()) -> Outcome:
        """Run one turn, after any that is under way. Cancel the task to interrupt it: all that has happened is saved.

        `quoted` is material to work on, such as piped input. It does not count as the user's own word.
        """

        async def run(in_turn: bool) -> Outcome:
            return await self._turn(self._message(text, quoted, tuple(images)))

        outcome: Outcome = await self._inbox.wait_for(Entry(text, run, between_steps=False))
        return outcome

    def steer(self, text: str) -> asyncio.Future[Outcome | CommandResult]:
        """Add a message to the turn that is under way, before its next step. With no such turn, it starts one."""
        return self._inbox.put(Entry(text, lambda in_turn: self._deliver(self._message(text), in_turn), True))

    def submit(self, text: str, quoted: str = "") -> asyncio.Future[Outcome | CommandResult]:
        """Take whatever the user typed: a message, a /command or a !command. It steers a turn that is under way."""
        named = dispatch.split(text)
        command = self.commands.get(named[0]) if named else None
        if command and command.when == "at once":
            return asyncio.ensure_future(self._run_input(text, quoted, in_turn=False))
        between_steps = not command or command.when == "between steps"
        holds_back = command is not None and command.when == "between sessions"
        return self._inbox.put(Entry(text, functools.partial(self._run_input, text, quoted), between_steps, holds_back))

    async def command(self, line: str) -> Outcome | CommandResult:
        """Run a /command, and wait for it."""
        if not dispatch.split(line):
            raise UsageError(f"{line} is not a command. /help lists them.")
        return await self.submit(line)

    def is_command(self, text: str) -> bool:
        """Return whether a text starts with one of the session's /commands."""
        named = dispatch.split(text)
        return bool(named and named[0] in self.commands)

    def set_goal(self, text: str, command: str = "") -> None:
        """Make each turn go on until `command` exits 0. With no command, the critic judges `text`."""
        goal_progress.set_goal(self._agent, text, command)

    def cancel(self) -> list[str]:
        """Interrupt what is running, and empty the queue. Returns the texts that were never sent."""
        self._agent.verifier.cancel()
        return self._inbox.cancel()

    def send_to_background(self) -> None:
        """Let the command that is running go on as a job, so that the turn need not wait for it."""
        self._runtime.send_to_background()

    async def revert(self, shown: Review, hunk: Hunk) -> int:
        """Take back one hunk of a review, between turns. Returns the id that `/redo` brings it back by."""

        async def run(in_turn: bool) -> int:
            await self._diff_counter.wait()
            builder = await self._agent.new_review_builder()
            return (await revert_hunk(shown.scope, hunk.key, builder, self.journal, self._agent.changes)).id

        done = await self._inbox.wait_for(Entry(f"revert {hunk.place}", run, between_steps=False, typed=False))
        if not isinstance(done, int):
            raise UsageError("Interrupted.")
        return done

    # Output

    async def review(self, scope: str = "") -> Review:
        """Return what has changed, with causes and checks. `scope` is what /diff takes."""
        return await review.build_review_at_once(self._agent, scope)

    def end_after_one_turn(self) -> None:
        """Say that nothing will follow the turn. Its end then waits for commands that have overrun."""
        self._agent.tools.shell.ends_with_the_turn = True

    async def wait_for_evidence(self) -> None:
        """Wait for the experiments that run in the background after a turn."""
        await self._agent.verifier.wait()

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Hear every event from now on. Returns a function that stops this. A listener that raises harms nothing."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    @property
    def journal(self) -> Journal:
        return self._agent.journal

    @property
    def settings(self) -> Settings:
        """What is in force, with the rules that were adopted from other agents."""
        return self._runtime.settings

    @property
    def root(self) -> Path:
        return self._runtime.workspace.root

    @property
    def context(self) -> Context:
        """What the model is sent, and all the events that led to it."""
        return self.journal.context

    @property
    def usage(self) -> UsageTotals:
        return self.journal.usage

    @property
    def path(self) -> Path:
        """The transcript's file."""
        return self.journal.path

    @property
    def is_saved(self) -> bool:
        """Whether the transcript stays once the session has ended."""
        return self._loaded.saves_session

    @property
    def id(self) -> str:
        return sessions.get_session_id(self.path)

    @property
    def llm(self) -> Llm:
        """The settings of the model in use."""
        return self._agent.model.llm

    @property
    def busy(self) -> bool:
        return self._inbox.busy

    @property
    def queued(self) -> list[str]:
        return [entry.label for entry in self._inbox.waiting]

    @property
    def commands(self) -> dict[str, Command]:
        return dispatch.list_available(self._runtime)

    @property
    def mode(self) -> Mode:
        return self._runtime.permissions.mode

    @mode.setter
    def mode(self, mode: Mode) -> None:
        self._runtime.permissions.mode = mode

    @property
    def sandbox(self) -> Sandbox:
        return self._runtime.sandbox

    @property
    def running_jobs(self) -> list[str]:
        """The commands that are running in the background."""
        return [self.mask(job.command, said=True) for job in self._runtime.running_jobs()]

    @property
    def git_branch(self) -> str:
        return git.read_branch(self.root)

    def mask(self, text: str, said: bool = False) -> str:
        """Return the text with its secrets hidden. If the user `said` it, only those that are known count."""
        return self.journal.mask(text, said)

    # Before and after

    async def prepare(self) -> None:
        """Do the slow parts of the first request now, while the user is still typing."""
        await self._agent.set_up()
        await self._agent.model.model.connect()
        tokens.load_meanwhile()

    async def model_names(self) -> list[str]:
        """Return the profiles and the models that `/model NAME` takes."""
        return await model_names(self._agent)

    @property
    def _runtime(self) -> Runtime:
        return self._agent.runtime

    def _new_agent(self, resume: Path | None, model: Model, llm: Llm) -> Agent:
        resumed = storage.read_header(resume) if resume else None
        runtime = Runtime(self._loaded, self._ask, self._tools, resumed)
        if resume:
            journal = Journal.reopen(resume, runtime.secrets)
        else:
            folder = runtime.settings.context_compact.transcript_dir
            journal = Journal.create(folder, runtime.workspace.root, secrets=runtime.secrets)
        runtime.plugins.session = self
        journal.listeners.append(self._tell)
        agent = Agent(journal, runtime, model, self._inbox, subagents.run, llm=llm)
        agent.cache_keeper.is_attached = lambda: self.presence.is_attached()
        agent.wait_for_place = self.presence.wait_for_place
        return agent

    async def _open(self) -> None:
        if others := listed([id for id in sessions.list_running_ids(self.settings) if id != self.id]):
            self.journal.warn(f"This folder is also open in session {others}. `pleat --worktree` keeps work apart.")
        self.presence.open(self.journal, self.root, self._is_new)
        await self._agent.open()
        self._questions.show_open_questions(self._agent)
        setting_up.tell_what_is_missing(self._agent)
        if setting_up.is_due(self._agent):
            self._inbox.put(Entry("worktree.setup", lambda _: setting_up.run(self._agent), False, typed=False))

    async def _end(self, keeps_way_back: bool) -> None:
        self._questions.withdraw_all()
        try:
            await self._diff_counter.finish()
            await self._agent.end_session()
        finally:
            self.presence.close(keeps_way_back)
        if self._is_new and not self.journal.is_used:
            self.path.unlink(missing_ok=True)
            status.remove(self.path)
        if not self.is_saved:
            self._agent.index.remove()

    async def _switch(self, resume: Path | None) -> None:
        """Go on in another transcript, with the same model, mode, listeners and queue."""
        models = self._agent.models
        following, mode = self._new_agent(resume, models.given_model, models.chosen), self.mode
        stopped = listed([one_line(command, 40) for command in self.running_jobs])
        try:
            await self._end(keeps_way_back=False)
        finally:  # After an interrupt too, the old agent is of no more use.
            self._agent, self._is_new, self.mode = following, resume is None, mode
            self._tell(Switched(self.id))
        await self._open()
        if stopped:
            self.journal.record(Notice(text=f"Stopped the last session's jobs: {stopped}."))
        if stopped and resume:
            reminders.add(self.journal, "job", "[No job is running any more.]")

    def _on_busy_or_idle(self) -> None:
        self.presence.publish()
        if self.presence.is_chat and not self.busy:  # A script's changes are counted as it ends.
            self._diff_counter.start()

    def _tell(self, event: Event | LiveEvent) -> None:
        if isinstance(event, Goal | Rewind):
            self._questions.show_open_questions(self._agent)
        if isinstance(event, Reply):
            self.presence.publish_soon()
        elif isinstance(event, User | Change | Goal | Rewind | Retry):
            self.presence.publish()
        if isinstance(event, Change):
            self.presence.note_change(event)
        self._diff_counter.follow(event)
        tell(self._listeners, event)
        for failure in self._runtime.plugins.tell(event):
            self.journal.warn(failure)

    async def _run_input(self, text: str, quoted: str, in_turn: bool) -> Outcome | CommandResult:
        await self._diff_counter.wait()
        if text.startswith("!"):
            return self.journal.masked(await user_shell.run(self._agent, text[1:].strip(), steers=in_turn))
        if not (named := dispatch.split(text)):
            return await self._deliver(self._message(text, quoted), in_turn)
        if named[0].startswith("/mcp__"):
            await self._runtime.servers.wait_for(self._runtime.servers.all)
        try:
            result = await dispatch.run(self._agent, *named)
        except PleatError as error:
            error.args = (self.mask(str(error)),)
            raise
        if result.send:
            return await self._deliver(attachments.attach_quoted(result.send, quoted), in_turn)
        if result.switch and result.switch != self.path:
            await self._switch(result.switch if isinstance(result.switch, Path) else None)
        return self.journal.masked(result)

    async def _deliver(self, message: User, in_turn: bool) -> Outcome | CommandResult:
        if not in_turn:
            return await self._turn(message)
        await self._agent.add_prompt(message.model_copy(update={"steers": True}))
        return CommandResult()

    def _deliver_late_answer(self, answer: User) -> None:
        self._inbox.put(Entry(answer.text, functools.partial(self._deliver, answer), between_steps=True))

    def _message(self, text: str, quoted: str = "", images: tuple[Image, ...] = ()) -> User:
        message = attachments.attach_mentioned_files(text, self._runtime.workspace, self.journal.warn)
        typed_lines = self.pastes.list_typed_lines(self.mask(text, said=True))  # A mask can stand for several lines.
        message = message.model_copy(update={"images": (*message.images, *images), "typed_lines": typed_lines})
        return attachments.attach_quoted(message, quoted)

    async def _turn(self, message: User) -> Outcome:
        await self._diff_counter.wait()
        return await Turn(self._agent).run(message)

    async def _ask(self, question: Question) -> Answer:
        return await self._questions.ask(self._agent, question)
