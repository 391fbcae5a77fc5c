"""A session: the one way in for the chat, for `-p`, and for your own Python.

Input goes in by `send`, `submit`, `steer`, `command` and `cancel`. Events come out to whoever has subscribed.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, Self

from pleat import debug_log
from pleat.commands import context_edits, dispatch, review, user_shell
from pleat.commands.command import Command, CommandResult, Menu
from pleat.commands.model import model_names
from pleat.compaction.layers import manual
from pleat.config import loading
from pleat.config.loading import Configuration
from pleat.config.schema import Llm, Mode, Settings
from pleat.context import tokens
from pleat.context.context import Context
from pleat.errors import TranscriptError, UsageError
from pleat.extensions.hooks import Verdict
from pleat.goals import progress
from pleat.history import git
from pleat.history.review.builder import ReviewBuilder
from pleat.history.review.revert import revert_hunk
from pleat.journal import Journal, Listener, tell
from pleat.loop import Outcome
from pleat.models.client import ApiModel
from pleat.models.model import Model
from pleat.runtime import Runtime
from pleat.safety import sandbox_trust
from pleat.safety.server_trust import approve_servers
from pleat.steps import reminders
from pleat.transcript import sessions, status, storage
from pleat.transcript.answers import Answer, Asker, nobody_there
from pleat.transcript.events import Change, Event, GoalReport, Notice, Reply, User
from pleat.transcript.live import LiveEvent, Question, Switched
from pleat.transcript.status import State, WayBack
from pleat.turns import attachments, subagents
from pleat.turns.agent import Agent
from pleat.turns.inbox import Entry, Inbox
from pleat.turns.status_publisher import StatusPublisher
from pleat.turns.turn import Turn
from pleat.usage import UsageTotals
from pleat.views.review import Hunk, Review
from pleat.worktrees import setting_up
from pleat_tools.sandbox.sandbox import Sandbox, best_back_end
from pleat_tools.support.text import listed, one_line
from pleat_tools.support.values import Image
from pleat_tools.tool import Tool

__all__ = [
    "CommandResult",
    "ContextEdit",
    "Menu",
    "Outcome",
    "Session",
    "approve_servers",
    "describe_set_up",
    "probe_observer",
    "probe_sandbox",
    "review_of",
]


ContextEdit = Literal["pin", "unpin", "fold", "restore"]
FIRST_RANDOM_PORT = 32768  # A server that asks for any free port gets this one or a higher one.


class Session:
    """Use it with `async with`. One turn runs at a time, and whatever else is asked for waits in a queue."""

    def __init__(
        self,
        config: Configuration | None = None,
        resume: Path | None = None,
        ask: Asker = nobody_there,
        tools: Iterable[type[Tool]] = (),
        model: Model | None = None,
        yes: bool = False,
    ) -> None:
        """`resume` names a transcript to go on with, and `ask` answers the questions meant for the user.

        With `yes`, every permission is given. Other questions are still the user's, if there is one.
        """
        self.yes = yes
        self._loaded = config or loading.load()
        self._ask = ask
        self._tools = tuple(tools)
        self.way_back: WayBack | None = None  # A chat that has a keeper sets this.
        self.is_attached: Callable[[], bool] = lambda: False  # A chat says by this whether a terminal shows it.
        self._inbox = Inbox(self._publish_status)
        self._open_questions = 0
        self._publisher: StatusPublisher | None = None  # while it is open
        self._listeners: list[Listener] = []
        self._exit_stack = contextlib.ExitStack()
        self._notifying: set[asyncio.Task[Verdict]] = set()
        self._agent = self._new_agent(resume, model or ApiModel(self._loaded.settings.llm))
        self._is_new = resume is None

    async def __aenter__(self) -> Self:
        self._exit_stack.enter_context(debug_log.kept(self.mask))
        await self._open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        with self._exit_stack:
            await self._inbox.close()
            await self._end(self.way_back)
            await self._agent.model.model.close()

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

    def set_goal(self, text: str, command: str = "") -> None:
        """From now on a turn ends only once `command` exits 0. With no command, the critic judges `text`."""
        progress.set_goal(self.journal, text, command)

    def cancel(self) -> list[str]:
        """Interrupt what is running, and empty the queue. Returns the texts that were never sent."""
        self._agent.verifier.cancel()
        return self._inbox.cancel()

    def send_to_background(self) -> None:
        """Let the command that is running go on as a job, so that the turn need not wait for it."""
        self._runtime.send_to_background()

    def edit_context(self, edit: ContextEdit, id: int) -> asyncio.Future[None]:
        """Change one item of the context, before the next step."""
        return self._between_steps(f"{edit} #{id}", lambda: context_edits.BY_NAME[edit](self._agent.compactor, id))

    def edit_summary(self, text: str) -> asyncio.Future[None]:
        return self._between_steps("edit the summary", lambda: context_edits.edit_summary(self._agent.compactor, text))

    async def revert(self, shown: Review, hunk: Hunk) -> int:
        """Take back one hunk of a review, between turns. Returns the id that `/redo` brings it back by."""

        async def run(in_turn: bool) -> int:
            builder = await self._agent.new_review_builder()
            return (await revert_hunk(shown.scope, hunk.key, builder, self.journal, self._agent.changes)).id

        done = await self._inbox.wait_for(Entry(f"revert {hunk.place}", run, between_steps=False, typed=False))
        if not isinstance(done, int):
            raise UsageError("Interrupted.")
        return done

    # Output

    async def review(self, scope: str = "") -> Review:
        """What has changed, with causes and checks. `scope` is what /diff takes."""
        return await review.review_of(self._agent, scope)

    def end_after_one_turn(self) -> None:
        """Say that nothing will follow the turn. Its end then waits for commands that have overrun."""
        self._agent.tools.shell.ends_with_the_turn = True

    async def wait_for_evidence(self) -> None:
        """After a turn, checks are tried out in the background. This returns once that has ended."""
        await self._agent.verifier.wait()

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Hear every event from now on. Returns a function that stops this. A listener that raises harms nothing."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    @property
    def journal(self) -> Journal:
        return self._agent.journal

    @property
    def config(self) -> Configuration:
        """What is in force, with the rules that were adopted from other agents."""
        return self._runtime.config

    @property
    def settings(self) -> Settings:
        return self.config.settings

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
    def id(self) -> str:
        return sessions.session_id(self.path)

    @property
    def llm(self) -> Llm:
        """The settings of the model in use."""
        return self._agent.model.llm

    @property
    def busy(self) -> bool:
        return self._inbox.busy

    @property
    def state(self) -> State:
        return "waiting" if self._open_questions else "working" if self.busy else "idle"

    @property
    def queued(self) -> list[str]:
        return [entry.label for entry in self._inbox.waiting]

    @property
    def is_used(self) -> bool:
        """Whether the user has said, pinned or merged anything. A session without that leaves no file."""
        return any(event.type in ("user", "pin", "merge") for event in self.context.events.values())

    @property
    def commands(self) -> dict[str, Command]:
        return dispatch.available(self._runtime)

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
        return git.branch(self.root)

    def mask(self, text: str, said: bool = False) -> str:
        """The text with its secrets hidden. If the user `said` it, only those that are known count."""
        return self.journal.mask(text, said)

    def preview_compaction(self) -> tuple[Context, int]:
        """The context as a compaction would leave it, and the most tokens that the summary would add."""
        return manual.preview(self._agent.compactor), self._agent.compactor.budget.summary

    # Before and after

    async def prepare(self) -> None:
        """Do the slow parts of the first request now, while the user is still typing."""
        await self._agent.set_up()
        await self._agent.model.model.connect()
        tokens.load_meanwhile()

    async def model_names(self) -> list[str]:
        """The profiles and the models that `/model NAME` takes."""
        return await model_names(self._agent)

    @property
    def _runtime(self) -> Runtime:
        return self._agent.runtime

    def _new_agent(self, resume: Path | None, model: Model) -> Agent:
        resumed = storage.header_of(resume) if resume else None
        runtime = Runtime(self._loaded, self._announce_and_ask, self._tools, self._announce_port, resumed)
        if resume:
            journal = Journal.reopen(resume, runtime.secrets)
        else:
            folder = runtime.settings.context_compact.transcript_dir
            journal = Journal.create(folder, runtime.workspace.root, secrets=runtime.secrets)
        journal.listeners.append(self._tell)
        agent = Agent(journal, runtime, model, self._inbox, subagents.run)
        agent.cache_keeper.is_attached = lambda: self.is_attached()
        return agent

    async def _open(self) -> None:
        if others := listed([id for id in sessions.open_in_workspace(self.settings) if id != self.id]):
            self.journal.warn(f"Session {others} works in this folder too. `pleat --worktree` keeps work apart.")
        self._publisher = StatusPublisher(self.journal, self.root)
        self._publish_status()
        await self._agent.open()
        setting_up.tell_what_is_missing(self._agent)
        if setting_up.is_due(self._agent):
            self._inbox.put(Entry("worktree.setup", lambda _: setting_up.run(self._agent), False, typed=False))

    async def _end(self, way_back: WayBack | None = None) -> None:
        publisher, self._publisher = self._publisher, None
        try:
            await self._agent.end_session(self._notifying)
        finally:
            if publisher:
                publisher.publish("ended", way_back)
        if self._is_new and not self.is_used:
            self.path.unlink(missing_ok=True)
            status.remove(self.path)

    def _publish_status(self) -> None:
        if self._publisher:
            self._publisher.publish(self.state, self.way_back)

    async def _switch(self, resume: Path | None) -> None:
        """Go on in another transcript, with the same model, mode, listeners and queue."""
        following, mode = self._new_agent(resume, self._agent.model.model), self.mode
        stopped = listed([one_line(command, 40) for command in self.running_jobs])
        try:
            await self._end()
        finally:  # After an interrupt too, the old agent is of no more use.
            self._agent, self._is_new, self.mode = following, resume is None, mode
            self._tell(Switched(self.id))
        await self._open()
        if stopped:
            self.journal.record(Notice(text=f"Stopped the last session's jobs: {stopped}."))
        if stopped and resume:
            reminders.add(self.journal, "job", "[No job is running any more.]")

    def _tell(self, event: Event | LiveEvent) -> None:
        if isinstance(event, Reply | Change):
            self._publish_status()
        tell(self._listeners, event)

    async def _run_input(self, text: str, quoted: str, in_turn: bool) -> Outcome | CommandResult:
        if text.startswith("!"):
            return self.journal.masked(await user_shell.run(self._agent, text[1:].strip(), steers=in_turn))
        if not (named := dispatch.split(text)):
            return await self._deliver(self._message(text, quoted), in_turn)
        if named[0].startswith("/mcp__"):
            await self._runtime.servers.wait_for(self._runtime.servers.all)
        result = await dispatch.run(self._agent, *named)
        if result.send:
            return await self._deliver(attachments.with_quoted(result.send, quoted), in_turn)
        if result.switch and result.switch != self.path:
            await self._switch(result.switch if isinstance(result.switch, Path) else None)
        return self.journal.masked(result)

    async def _deliver(self, message: User, in_turn: bool) -> Outcome | CommandResult:
        if not in_turn:
            return await self._turn(message)
        await self._agent.add_prompt(message.model_copy(update={"steers": True}))
        return CommandResult()

    def _message(self, text: str, quoted: str = "", images: tuple[Image, ...] = ()) -> User:
        message = attachments.with_mentioned_files(text, self._runtime.workspace, self.journal.warn)
        return attachments.with_quoted(message.model_copy(update={"images": (*message.images, *images)}), quoted)

    def _between_steps(self, label: str, action: Callable[[], None]) -> asyncio.Future[None]:
        async def run(in_turn: bool) -> None:
            action()

        return self._inbox.put(Entry(label, run, between_steps=True, typed=False))

    def _announce_port(self, inside: int, outside: int) -> None:
        if inside >= FIRST_RANDOM_PORT and not self.running_jobs:
            return  # A test suite opens many such ports, and nobody wants to visit them.
        moved = "" if inside == outside else f" Port {inside} of your machine is taken."
        with contextlib.suppress(TranscriptError):
            self.journal.record(Notice(text=f"A command's server is at http://localhost:{outside}{moved}"))

    async def _announce_and_ask(self, question: Question) -> Answer:
        """Listeners hear of a question too, though only `ask` answers it."""
        self.journal.emit(question := self.journal.masked(question))
        holds_up_a_goal = self.context.active_goal and self._inbox.busy and question.kind != "undo"
        patience = self.settings.agent_loop.answer_seconds if holds_up_a_goal else None
        if self.yes and (question.kind in ("permission", "network") or self._ask is nobody_there):
            return Answer(True)
        self._notify("permission_prompt", question.title)
        self._open_questions += 1
        self._publish_status()
        try:
            return await asyncio.wait_for(self._ask(question), patience)
        except TimeoutError:
            self.journal.warn(f"Nobody answered “{one_line(question.title, 60)}”, so the work goes on without.")
            return Answer(False, note="The user did not answer. Go on with what can be done without this.")
        finally:
            self._open_questions -= 1
            self._publish_status()

    def _notify(self, kind: str, message: str) -> None:
        """Run the Notification hooks. Nothing waits for them."""
        fields = {"message": message, "title": "Pleat", "notification_type": kind}
        task = asyncio.create_task(self._agent.hooks.run("Notification", fields, kind))
        self._notifying.add(task)
        task.add_done_callback(self._notifying.discard)

    async def _turn(self, message: User) -> Outcome:
        outcome = await Turn(self._agent).run(message)
        if isinstance(report := self.context.branch[-1], GoalReport):
            self._notify("idle_prompt", f"Goal {report.verdict.replace('_', ' ')}: {report.check}")
        else:
            self._notify("idle_prompt", "Pleat is waiting for your input")
        return outcome


def review_of(path: Path, config: Configuration, scope: str) -> Review:
    """Of a session that is not open here. It writes nothing to the transcript, so another process may have it."""
    runtime = Runtime(config, nobody_there, resumed=storage.header_of(path))
    journal = Journal(storage.read(path)[0], secrets=runtime.secrets)
    with contextlib.closing(runtime.snapshots):
        # A call may be under way, or a crash may have cut it short.
        changes = runtime.new_recordings(journal).changes
        asyncio.run(changes.record_pending())
        runtime.git_trace.remove()
        return journal.masked(ReviewBuilder(changes.timeline, runtime.workspace, runtime.secrets).build(scope))


def probe_sandbox() -> tuple[str, dict[str, bool]]:
    """The name of the best back end, and whether each of its probes holds now."""
    back_end = best_back_end()
    return back_end.name, sandbox_trust.probe(back_end) if back_end.name != "none" else {}


async def probe_observer(config: Configuration) -> bool:
    """Return whether the writes of this workspace's commands can be observed."""
    runtime = Runtime(config, nobody_there)
    try:
        return await asyncio.to_thread(runtime.can_observe)
    finally:
        await runtime.close()


def describe_set_up(config: Configuration) -> tuple[list[str], list[str]]:
    """What a session would find of the user's and the project's set-up, and what it would leave out."""
    runtime = Runtime(config, nobody_there)
    agents_md, settings = runtime.agents_md, runtime.settings
    found = [f"rules of {len(agents_md.read(file)):,} characters, from {file}" for file in agents_md.standing()]
    found += (f"rules for some paths, from {file}" for file in agents_md.scoped)
    found += (f"plugin {plugin.name}, from {plugin.folder}" for plugin in config.adopted.plugins)
    found += (f"variable {name}" for name in config.adopted.users_variables | config.adopted.projects_variables)
    found += runtime.extensions.found
    found += (f"MCP server {name}, from {config.sources[f'mcp_servers.{name}']}" for name in settings.mcp_servers)
    found += (
        f"{event} hook {one_line(hook.command, 60)}{', sandboxed' * (hook.command in config.project_hooks)}"
        for event, groups in settings.hooks.items()
        for group in groups
        for hook in group.hooks
    )
    of_rules = [*agents_md.remarks.left_out, *agents_md.remarks.unused]
    return found, list(
        dict.fromkeys([*runtime.left_out, *of_rules, *config.adopted.unused, *runtime.extensions.unused])
    )
