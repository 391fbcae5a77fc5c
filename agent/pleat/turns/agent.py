"""One agent: a journal, and the model, the tools and the compactor that write to it."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Awaitable, Callable

from pleat import loop
from pleat.compaction import truncate
from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import auto, manual, overflow
from pleat.compaction.recall.index import Index
from pleat.config import paths
from pleat.config.providers.known import PROVIDERS
from pleat.config.schema import Llm
from pleat.context.journal import Journal
from pleat.errors import PleatError, TranscriptError, UsageError
from pleat.extensions.discovery import NamedAgent
from pleat.extensions.hooks import Hooks, Verdict
from pleat.goals.checks import Checker
from pleat.goals.critic import Critic, Seat
from pleat.goals.trials import Trials
from pleat.goals.verifier import Verifier
from pleat.history import git
from pleat.history.review import check_runs
from pleat.history.review.builder import ReviewBuilder
from pleat.models.model import Model
from pleat.safety.gate import Gate, Passage
from pleat.safety.readable_files import ReadableFiles
from pleat.safety.recording import Recordings
from pleat.transcript.events import Actor, Call, Change, Compaction, Event, Notice, Reply, Rewind, Uncompact, User
from pleat.transcript.live import LiveEvent
from pleat.turns import plan_approval, reminders
from pleat.turns.calls.tool_host import ToolHost
from pleat.turns.calls.tool_runner import ToolRunner
from pleat.turns.inbox import Inbox
from pleat.turns.reminders import CLOCK_SLACK
from pleat.turns.requests import folder_agents_md
from pleat.turns.requests.cache_keeper import CacheKeeper
from pleat.turns.requests.model_caller import ModelCaller
from pleat.turns.requests.model_choice import ModelChoice, is_same_model
from pleat.turns.requests.system_prompt import SUBAGENT, SystemPrompt
from pleat.turns.runtime import Runtime
from pleat_tools.ask_user import AskUser
from pleat_tools.shell.jobs import Job
from pleat_tools.support.text import listed, one_line
from pleat_tools.support.values import Access, Output, ToolError
from pleat_tools.task import Task
from pleat_tools.web_search import WebSearch

FIRST_RANDOM_PORT = 32768  # A server that asks for any free port gets this one or a higher one.
PASTE_LIMIT = 8 << 20  # characters of one message


class Agent:
    def __init__(
        self,
        journal: Journal,
        runtime: Runtime,
        model: Model,
        inbox: Inbox,
        run_subagent: "RunSubagent",
        parent: "Agent | None" = None,
        role: NamedAgent | None = None,
        seat: Seat | None = None,
        llm: Llm | None = None,
    ) -> None:
        """Put an agent together. A subagent has a `parent`, whose hooks, record of changes and budget it shares.

        It may have a `role`, and the critic has a `seat` too. `llm` names another model or effort than `model`'s.
        """
        self.seat = seat
        self.journal = journal
        self.context = journal.context
        self.runtime = runtime
        self.inbox = inbox
        self.parent = parent
        self._role = role
        self.wait_for_place: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)  # A task of a list may queue.
        self._notifying: set[asyncio.Task[Verdict]] = set()
        self._run_subagent = functools.partial(run_subagent, self)
        self._session_start = "resume" if self.context.last_reply else "startup"  # SessionStart hooks that are due

        self.recordings: Recordings = parent.recordings if parent else runtime.new_recordings(journal)
        self.changes = self.recordings.changes
        self.hooks: Hooks = parent.hooks if parent else runtime.new_hooks(journal, self.recordings)
        self.gate = Gate(runtime.permissions, self.recordings, self.hooks, runtime.denied_files, runtime.push_guard)

        settings = runtime.settings.context_compact
        saves_notes = settings.flush_before_compact and not parent and "memory" in runtime.tools()
        about = role.prompt if role else ""
        if parent and not seat:
            about = f"{SUBAGENT}\n\n{about}".rstrip()
        self._prompt = SystemPrompt(runtime, journal, about, is_author=not seat)
        self.models = ModelChoice(journal, (parent or self).journal, runtime.config, model, llm or model.llm)
        self.model = ModelCaller(journal, self.models.open_model(self.models.chosen), self.models.chosen, settings)
        self.compactor = Compactor(
            journal,
            settings,
            self.model.summarise,
            ReadableFiles(runtime.workspace, journal.mask),
            remember=self._remember if saves_notes else None,
            before=self._before_compacting,
            list_jobs=self._list_running_jobs,
            summary_model=lambda: runtime.config.summary_model(self.model.llm),
        )
        self.cache_keeper = CacheKeeper(
            self.compactor, self.model, lambda: bool(self.over_budget), lambda: runtime.permissions.is_asking
        )

        self.index = Index(self.context, paths.get_cache_folder() / "recall" / paths.make_folder_name(journal.path))
        self.host = ToolHost(self.compactor, runtime, self.index, self._delegate, self.model)
        shell = runtime.new_shell(self._on_job_end, seat.copy if seat else None)
        shell.ends_with_the_turn = bool(parent)
        self.tools = ToolRunner(
            self.compactor, runtime, self.gate, self.changes, self.host, self.index, shell, self._may_use
        )
        self.trials = Trials(
            runtime.sandbox,
            runtime.snapshots,
            runtime.secrets,
            runtime.settings.agent_loop,
            shell,
            runtime.new_shell,
            self.tools.outside_a_step,
            runtime.sealed_commands,
        )
        if seat:
            self.tools.own_tools, self.tools.works_in_a_copy = seat.tools, True
        self.critic = Critic(journal, self.trials, self._run_subagent)
        self.goal_checker = Checker(journal, self.changes, self.trials, self.critic, self.new_review_builder)
        self.verifier = Verifier(journal, self.trials, self.new_review_builder)
        journal.listeners.append(self._on_event)

    # From its start to its end

    async def open(self) -> None:
        """Start the servers and the hooks of a session's own agent. A subagent finds all this done."""
        journal = self.journal
        self.models.check_profiles()
        self.models.restore_choices()
        self.model.use(self.models.open_model(self.models.chosen), self.models.chosen)
        self.runtime.on_port = self._announce_port
        self.runtime.servers.start(journal.warn)
        for problem in self.runtime.left_out:
            journal.warn(problem)
        if damaged := listed([str(number) for number in journal.damaged_lines]):
            journal.warn(f"{journal.path.name} is damaged at line {damaged}. All that can be read of it is used.")
        await self.changes.record_pending()
        if not self.hooks.must_ask_before("SessionStart"):  # No front end can ask yet, so those wait for a step.
            await self._run_start_hooks()

    async def end_session(self) -> None:
        """Stop all work, record what is still pending, run the SessionEnd hooks, and close."""
        self._stop_background_requests()
        self.verifier.cancel()
        await self.verifier.wait()
        self.tools.shell.close()
        with contextlib.suppress(TranscriptError):
            reminders.tell_job_news(self.journal, self.tools.shell.jobs)
            await self.changes.record_pending()
            self.changes.background.record_finished()
            await asyncio.gather(*self._notifying, self.hooks.run("SessionEnd", {"reason": "other"}))
        await self.hooks.close()
        await self.runtime.close()
        await self.models.close()
        self.close()

    def close(self) -> None:
        self._stop_background_requests()
        self.tools.shell.close()
        self.index.close()
        if self.journal.file:
            self.journal.file.close()

    async def set_up(self) -> None:
        """Bring the transcript's record of the prompt, the tools and the model up to date."""
        await self._prompt.write_once(self.model.llm.context_window or 32_000)
        has_goal = (self.parent or self).context.active_goal is not None
        refusal_fallback = has_goal and self.runtime.settings.agent_loop.refusal_fallback
        await self.model.set_up(self._prompt, self.tools.definitions(), refusal_fallback)

    async def use(self, llm: Llm) -> None:
        """Change model or effort at the user's wish. If the window is smaller, the next step compacts first."""
        self.models.choose(llm)
        await self._use_wanted_model()

    async def follow_model_choice(self) -> None:
        """Move to the model that the ladder or an outage calls for, and make the context fit its window."""
        before = self.model.model
        await self._use_wanted_model()
        if self.model.model is not before:
            await loop.compact_if_due(self.compactor)

    async def hand_over(self) -> None:
        """Compact the context if the next step goes to another model. This one still has it cached."""
        if not is_same_model(self.models.wanted, self.model.llm):
            await auto.compact(self.compactor, "handover", "what has been tried, and why the check still fails")

    async def _use_wanted_model(self) -> None:
        wanted = self.models.wanted
        if wanted != self.model.llm:
            model = self.models.open_model(wanted)
            if model is not self.model.model:
                self._stop_background_requests()
            self.model.use(model, wanted)
        await self.set_up()

    async def new_review_builder(self) -> ReviewBuilder:
        """Return one that knows all that has changed so far, by background jobs too."""
        await self.changes.record_pending()
        self.changes.background.record_finished()
        return ReviewBuilder(self.changes.timeline, self.runtime.workspace, self.runtime.secrets)

    # What a turn asks of it

    @property
    def is_planning(self) -> bool:
        return self.runtime.permissions.mode == "plan" and not self.parent

    @property
    def over_budget(self) -> str:
        """Why no more may be spent, or nothing."""
        most, totals = self.runtime.settings.agent_loop.max_cost, (self.parent or self).journal.usage
        if most and totals.cost is None and totals.steps:
            return "Stopped: agent_loop.max_cost is set, but this model's price is unknown. Set llm.prices."
        if most and (totals.cost or 0) >= most:
            return f"Stopped: the session has cost ${totals.cost:.2f}, and agent_loop.max_cost is ${most:.2f}."
        return ""

    async def begin_turn(self, message: User) -> None:
        """Stop what ran between turns, and add the user's message."""
        self.compactor.requested = None
        self.verifier.cancel()
        self.cache_keeper.stop()
        self.model.recheck_window()
        try:
            if not self.parent:
                self.hooks.stop_reason = ""
                await self.changes.record_pending()
            # The client opens while git is asked for the prompt. If it cannot, the request will say why.
            await asyncio.gather(self._use_wanted_model(), self._try_to_connect())
        finally:  # An interrupt must not lose what was typed.
            await self.add_prompt(message)
        reminders.tell_new_shell(self.journal, self.tools.shell)
        await self.runtime.servers.wait_for_new_servers()
        if not self.parent:
            self.changes.background.start()

    async def _try_to_connect(self) -> None:
        with contextlib.suppress(PleatError):
            await self.model.model.connect()

    async def take_in_news(self) -> None:
        """Take in what the user has sent, and what has happened beside the conversation."""
        runtime = self.runtime
        folder_agents_md.pin_new(self.compactor, runtime.agents_md, runtime.workspace.root, self.tools.take_places())
        await self.inbox.run_between_steps()
        self.models.return_at_seam()
        await self.follow_model_choice()
        await self.hooks.ask_for_unattended()
        await self._run_start_hooks()

    def add_reminders(self) -> None:
        reminders.tell_restored_files(self.journal)
        reminders.tell_changed_files(self.journal, self.runtime.workspace.root)
        reminders.tell_job_news(self.journal, self.tools.shell.jobs)
        while self.hooks.late_notes and not self.parent:
            reminders.add(self.journal, "hook", self.hooks.late_notes.pop(0))
        reminders.tell_mode(self.journal, self.runtime.permissions.mode)

    async def before_request(self) -> None:
        """Read AGENTS.md again if a rewrite has just cost most of the cache, as a change of it would."""
        root, last = self.runtime.workspace.root, self.context.last_reply
        if last and self.context.last_rewrite_event_id > last.id:
            self._prompt.read_again()
            folder_agents_md.pin_again(self.compactor, self.runtime.agents_md, root)
            await self.set_up()
            await overflow.make_fit(self.compactor)
        reminders.tell_branch(self.journal, git.read_branch(root))

    async def approve_plan(self, plan: str) -> bool:
        """Let the user choose what becomes of a plan. Return whether the turn goes on."""
        decision = await plan_approval.decide(plan, self.runtime.permissions.ask_in_turn)
        if decision.builds:
            self.runtime.permissions.mode = "default"
        if decision.message:
            await self.add_message(User(text=decision.message))
        if decision.compacts:
            await manual.compact_now(self.compactor, "what was found out that building the plan needs")
        return bool(decision.message)

    async def add_message(self, message: User) -> None:
        """Record a message of the user's, masked and cut to fit."""
        journal = self.journal
        if len(message.text) + len(message.attached) > PASTE_LIMIT:
            raise UsageError(f"A message holds at most {PASTE_LIMIT:,} characters. Save it as a file, and name that.")
        self.runtime.look_for_secrets(message.text, self.tools.shell.cwd)
        journal.secrets.note_said(message.text, by_user=True)
        journal.secrets.note_pasted(message.text, message.question or self._last_words)
        message = journal.masked(message)
        hints = ""
        try:
            hints = await self.index.find_hints(message.text)
        finally:  # An interrupt must not lose what was typed.
            saved = journal.record(truncate.fit_message(journal.next_id, message, self.compactor.budget.message, hints))
        if saved.cut:
            journal.warn(
                "That is too long for the window, so the model gets its start and its end. It can recall the rest."
            )

    async def add_prompt(self, message: User) -> None:
        """Add a message that the UserPromptSubmit hooks have seen first."""
        verdict = Verdict() if self.parent else await self.hooks.run("UserPromptSubmit", {"prompt": message.text})
        if verdict.reasons:
            raise PleatError(f"A hook stopped your message: {verdict.reason}")
        await self.add_message(message)
        if verdict.note:
            reminders.add(self.journal, "hook", verdict.note)

    def notify(self, kind: str, message: str) -> None:
        """Run the Notification hooks. Nothing waits for them."""
        fields = {"message": message, "title": "Pleat", "notification_type": kind}
        task = asyncio.create_task(self.hooks.run("Notification", fields, kind))
        self._notifying.add(task)
        task.add_done_callback(self._notifying.discard)

    def _announce_port(self, inside: int, outside: int) -> None:
        if inside >= FIRST_RANDOM_PORT and not self.runtime.running_jobs():
            return  # A test suite opens many such ports, and nobody wants to visit them.
        moved = "" if inside == outside else f" Port {inside} of your machine is taken."
        with contextlib.suppress(TranscriptError):
            self.journal.record(Notice(text=f"A command's server is at http://localhost:{outside}{moved}"))

    async def _run_start_hooks(self) -> None:
        """Run the SessionStart hooks if they are due: as a session opens, and after each compaction."""
        source, self._session_start = self._session_start, ""
        if source and not self.parent:
            verdict = await self.hooks.run("SessionStart", {"source": source}, source)
            if verdict.note:
                reminders.add(self.journal, "hook", verdict.note)

    def _stop_background_requests(self) -> None:
        self.cache_keeper.stop()
        if self.compactor.preparing:
            self.compactor.preparing.cancel()

    def _list_running_jobs(self) -> list[str]:
        jobs = enumerate(self.tools.shell.jobs, 1)
        return [f"job {n}: {one_line(job.command, 200)}" for n, job in jobs if not job.ended.is_set()]

    def _on_event(self, event: Event | LiveEvent) -> None:
        if isinstance(event, Compaction) and event.trigger != "edit":
            self._session_start = "compact"
        if isinstance(event, Rewind | Uncompact | Compaction) and self.compactor.preparing:
            self.compactor.preparing.cancel()  # It was of a conversation that is no more.
        if isinstance(event, Rewind):
            self.cache_keeper.stop()
        if isinstance(event, Change):
            self.runtime.note_change(event)

    @property
    def _last_words(self) -> str:
        """The last paragraph of the model's latest reply, which the user's next message may answer."""
        replies = (event for event in reversed(self.context.branch) if isinstance(event, Reply))
        return next((reply.text.strip().rpartition("\n\n")[2] for reply in replies), "")

    def _on_job_end(self, number: int, job: Job) -> None:
        with contextlib.suppress(TranscriptError):
            text = f"Job {number} has ended ({job.state}): {one_line(job.command, 80)}"
            self.journal.record(Notice(text=text, level="info" if job.state in ("exit 0", "stopped") else "warning"))
            if job.state != "stopped" and not self.seat:
                self._record_check_of(job)

    def _record_check_of(self, job: Job) -> None:
        events = self.changes.timeline.events
        saw = max(event.id for event in events if event.time <= job.started + CLOCK_SLACK)
        printed = self.journal.mask(job.read_recent_output())
        run = check_runs.build_run(
            job.command, job.state == "exit 0", printed, [each for each in events if each.id == saw], saw
        )
        if run and not check_runs.has_run_elsewhere(run, self.runtime.workspace.root):
            self.changes.record_check(run)

    async def _delegate(self, task: str, name: str, show: Callable[[str], None]) -> Output:
        known = self.runtime.extensions.agents
        if name and name not in known:
            raise ToolError(f"There is no subagent {name}. There are: {', '.join(known)}.")
        return await self._run_subagent(task, known.get(name), show, None)

    def _may_use(self, tool: str) -> bool:
        if tool == WebSearch.tool_name and not PROVIDERS[self.model.llm.provider].search_tool:
            return False
        if not self.parent:
            return True
        return tool not in (Task.tool_name, AskUser.tool_name) and (not self._role or self._role.may_use(tool))

    async def _before_compacting(self, trigger: str, focus: str) -> str:
        """Run the PreCompact hooks. What they print is added to the summary's focus."""
        kind = "manual" if trigger == "user" else "auto"
        verdict = await self.hooks.run("PreCompact", {"trigger": kind, "custom_instructions": focus}, kind)
        if verdict.reasons and trigger == "user":
            raise UsageError(f"A hook stopped the compaction: {verdict.reason}")
        return " ".join([focus, *verdict.context]).strip()

    async def _remember(self, name: str, news: str) -> None:
        """Save a note that came with a summary. Its writer could not read the older notes, so it replaces none."""
        try:
            name, text = self.runtime.notes.join_to_existing(name, self.journal.mask(news))
            call = Call(id="", name="memory", arguments=json.dumps({"path": name, "file_text": text}))
            notes, passage = self.runtime.notes, Passage(call, Actor(kind="call", title="a summary"), self.tools.shell)
            access = Access("use", call.name, call.arguments, harmless=True, notes=notes.list_affected(name, text=text))
            async with passage.exit_stack:
                await self.gate.allow(passage, access)
                saved = notes.write(name, text)
            self.journal.record(Notice(text=f"{saved} {one_line(news, 100)}"))
        except (ToolError, OSError) as error:  # That is no reason to lose the summary.
            self.journal.warn(f"The summary's note “{one_line(news, 200)}” was not saved. {error}")


# Given a parent, a task, a role, a way to show progress and perhaps a seat, this runs a subagent.
RunSubagent = Callable[[Agent, str, NamedAgent | None, Callable[[str], None], Seat | None], Awaitable[Output]]
