"""One agent: a journal, and the model, the tools and the compactor that write to it."""

import asyncio
import contextlib
import json
from collections.abc import Callable

from pleat import loop
from pleat.compaction import manual, truncate
from pleat.compaction.compactor import Compactor
from pleat.config import paths
from pleat.config.schema import Llm
from pleat.context import tokens
from pleat.errors import PleatError, TranscriptError, UsageError
from pleat.extensions.discovery import NamedAgent
from pleat.hooks import Hooks, Verdict
from pleat.journal import Journal
from pleat.loop import Outcome
from pleat.models.client import ApiModel
from pleat.models.errors import Overflow
from pleat.models.model import Model
from pleat.recall.index import Index
from pleat.runtime import folder_rules, planning, prompt, reminders, subagents, unfinished
from pleat.runtime.inbox import Inbox
from pleat.runtime.model_session import ModelSession
from pleat.runtime.runtime import Runtime
from pleat.runtime.tool_host import ToolHost
from pleat.runtime.tool_runner import STOP_AT, ToolRunner
from pleat.safety.changes import ChangeRecorder
from pleat.safety.gate import Gate
from pleat.transcript.events import Call, Notice, Reply, User
from pleat.transcript.live import TurnEnded, TurnStarted
from pleat_tools.ask_user import AskUser
from pleat_tools.support.shell import Job
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Access, Output, ToolError
from pleat_tools.task import Task

PASTE_LIMIT = 8 << 20  # One message holds at most this many characters.
INDEX_EVERY = 50  # Once something is folded, the search index catches up after this many steps.


class Agent:
    def __init__(
        self,
        journal: Journal,
        runtime: Runtime,
        model: Model,
        parent: "Agent | None" = None,
        role: NamedAgent | None = None,
    ) -> None:
        """A subagent has a `parent`, whose hooks, record of changes and budget it shares. It may have a `role`."""
        self.journal = journal
        self.context = journal.context
        self.runtime = runtime
        self._parent = parent
        self._role = role
        journal.secrets = runtime.secrets

        settings = runtime.settings.context_compact
        self.model = ModelSession(journal, model, settings)
        self.compactor = Compactor(journal, settings, self.model.summarise, runtime.disk)
        self.compactor.summary_model = runtime.config.summary_model(model.llm)
        if settings.flush_before_compact and not parent and "memory" in runtime.tools():
            self.compactor.remember = self._remember

        self.index = Index(self.context, paths.cache() / "recall" / paths.key_of(journal.path))
        self.changes: ChangeRecorder = parent.changes if parent else ChangeRecorder(journal, runtime.snapshots)
        self.hooks: Hooks = (
            parent.hooks
            if parent
            else Hooks(runtime.settings, journal, runtime.environment, lambda: runtime.guard.mode)
        )
        self.gate = Gate(runtime.guard, self.changes, self.hooks)
        self.compactor.before = self._before_compacting
        self._host = ToolHost(self.compactor, runtime, self.index, self._delegate, self.model.consult)
        self.tools = ToolRunner(self.compactor, runtime, self.gate, self._host, self.index, self._may_use)
        self.changes.shells.append(self.tools.shell)
        self.tools.shell.on_job_end = self._on_job_end
        self.inbox = Inbox()
        self._prompt: prompt.SystemPrompt | None = None
        self._session_start = "resume" if self.context.last_reply else "startup"  # These hooks have yet to run.
        self._was_sent_back = False  # A Stop hook has kept this turn going.
        self._faults = 0  # This many replies in a row have been no answer.
        self._steps = 0  # This counts the requests of the present turn.

    async def set_up(self) -> None:
        """Bring the transcript's record of the prompt, the tools and the model up to date."""
        if not self._prompt:
            window = self.model.llm.context_window or 32_000
            opening = self.context.setup.opening or await asyncio.to_thread(self.runtime.opening, window)
            role = f"{prompt.SUBAGENT}\n\n{self._role.prompt if self._role else ''}".rstrip() if self._parent else ""
            rules = self.runtime.rules_files
            standing = prompt.standing(self.runtime.sandbox, rules, self.runtime.skills, role)
            self._prompt = prompt.SystemPrompt(self.journal.mask(standing), self.journal.mask(opening))
            while rules.left_out and not self._parent:
                self.journal.warn(rules.left_out.pop(0))
        instructions = self.journal.mask(self.runtime.servers.instructions)
        await self.model.set_up(self._prompt.text + instructions, self._prompt.opening, self.tools.definitions())

    async def use(self, llm: Llm) -> None:
        """Change model. If its window is smaller, the next step compacts first."""
        self.compactor.summary_model = self.runtime.config.summary_model(llm)
        if len(llm.api_key) > 11:
            self.runtime.secrets.add_key(llm.api_key)
        old = self.model.model
        self.model.use(ApiModel(llm))
        await old.close()
        await self.set_up()

    async def add_message(self, message: User) -> None:
        journal = self.journal
        if len(message.text) + len(message.attached) > PASTE_LIMIT:
            raise UsageError(f"A message holds at most {PASTE_LIMIT:,} characters. Save it as a file, and name that.")
        self.runtime.env_files.refresh(message.text)
        masked = {"text": journal.mask(message.text), "attached": journal.mask(message.attached)}
        message = message.model_copy(update=masked)
        hints = ""
        try:
            hints = await self.index.hints(message.text)
        finally:  # An interrupt must not lose what was typed.
            saved = journal.record(truncate.user(journal.next_id, message, self.compactor.budget.message, hints))
        if saved.cut:
            journal.warn(
                "That is too long for the window, so the model gets its start and its end. It can recall the rest."
            )

    async def turn(self, message: User) -> Outcome:
        """Answer a message. However the turn ends, the transcript and the listeners are told."""
        self.journal.emit(TurnStarted())
        outcome = Outcome("interrupted", "Interrupted.")
        try:
            await self._begin_turn(message)
            outcome = await loop.run_turn(self)
        except asyncio.CancelledError:
            self.journal.warn(outcome.text)
            raise
        except Exception as error:
            outcome = Outcome("failed", self.journal.mask(str(error)))
            if isinstance(error, TranscriptError | UsageError) or not isinstance(error, PleatError):
                raise
        finally:
            self.journal.emit(TurnEnded(outcome.status, outcome.text))
        if outcome.status != "done":
            self.journal.record(Notice(text=outcome.text, level="error"))
        return outcome

    async def start_session(self) -> None:
        """Run the SessionStart hooks, as a session opens and after each compaction."""
        source, self._session_start = self._session_start, ""
        if source and not self._parent:
            verdict = await self.hooks.run("SessionStart", {"source": source}, source)
            if verdict.note:
                reminders.add(self.journal, "hook", verdict.note)

    async def add_prompt(self, message: User) -> None:
        """Add a message that the UserPromptSubmit hooks have seen first."""
        verdict = Verdict() if self._parent else await self.hooks.run("UserPromptSubmit", {"prompt": message.text})
        if verdict.reasons:
            raise PleatError(f"A hook stopped your message: {verdict.reason}")
        await self.add_message(message)
        if verdict.note:
            reminders.add(self.journal, "hook", verdict.note)

    def close(self) -> None:
        self.tools.shell.close()
        self.index.close()
        if self.journal.file:
            self.journal.file.close()

    # The loop calls these.

    async def before_step(self) -> None:
        folder_rules.pin_new(
            self.compactor, self.runtime.rules_files, self.runtime.workspace.root, self.tools.take_places()
        )
        await self.inbox.run_between_steps()
        await self.set_up()
        await self.start_session()
        reminders.of_restored_files(self.journal)
        reminders.of_jobs(self.journal, self.tools.shell.jobs)
        reminders.of_mode(self.journal, self.runtime.guard.mode)

    def reason_to_stop(self) -> str:
        limits, totals = self.runtime.settings.agent_loop, (self._parent or self).journal.usage
        if self.hooks.stop_reason:
            return self.hooks.stop_reason
        if self._steps >= limits.max_iterations:
            return f"Stopped after {limits.max_iterations} steps (agent_loop.max_iterations)."
        if limits.max_cost and totals.cost is None and totals.steps:
            return "Stopped: agent_loop.max_cost is set, but this model's price is unknown. Set llm.prices."
        if limits.max_cost and (totals.cost or 0) >= limits.max_cost:
            return (
                f"Stopped: the session has cost ${totals.cost:.2f}, and agent_loop.max_cost is ${limits.max_cost:.2f}."
            )
        return f"Stopped: the same call failed {STOP_AT} times." if self.tools.stuck else ""

    async def ask_model(self) -> Reply:
        reply = await self.model.step({name: tool.about for name, tool in self.tools.offered().items()})
        self._steps += 1
        return reply

    def learn_window(self, refusal: Overflow) -> None:
        self.model.learn_window(refusal)

    async def run_tools(self, reply: Reply) -> None:
        self._faults = 0
        tokens.load_meanwhile()
        if self._steps % INDEX_EVERY == 1 and self.context.was_rewritten:
            self.index.update_meanwhile()
        try:
            await self.tools.run(reply)
        finally:
            while self._host.answers:
                await self.add_message(self._host.answers.pop(0))
        settings = self.runtime.settings
        reminders.of_stale_todo(self.journal, settings.agent_loop.max_iterations - self._steps)
        if Task.tool_name in self.tools.offered():
            reminders.of_subagents(self.journal, settings.context_compact.thresholds)

    async def finish(self, reply: Reply) -> Outcome | None:
        if reply.ending == "length":
            return Outcome("limit", "The reply was cut off by the output limit (llm.max_completion_tokens).")
        if fault := unfinished.fault_of(reply, self.tools.offered()):
            self._faults += 1
            if self._faults > unfinished.MOST_TRIES:
                return Outcome("failed", fault.for_user)
            reminders.add(self.journal, "unfinished", fault.for_model)
            return None
        if self._is_planning and not self.inbox.waiting and await self._go_on_with_plan(reply.text):
            return None
        return None if await self._is_sent_back(reply) else Outcome("done", reply.text)

    async def _is_sent_back(self, reply: Reply) -> bool:
        """Run the Stop hooks. One that blocks keeps the turn going, and the model is told why."""
        if self._parent or not (commands := self.hooks.commands("Stop")):
            return False
        async with self.gate.recording(" ; ".join(commands)):
            fields = {"stop_hook_active": self._was_sent_back, "last_assistant_message": reply.text}
            verdict = await self.hooks.run("Stop", fields)
        if not verdict.reasons or self.hooks.stop_reason:
            return False
        self._was_sent_back = True
        self.journal.record(Notice(text=f"A Stop hook keeps the turn going: {one_line(verdict.reason, 200)}"))
        reminders.add(self.journal, "hook", f"[The user's hook says that the work is not finished: {verdict.reason}]")
        return True

    @property
    def _is_planning(self) -> bool:
        return self.runtime.guard.mode == "plan" and not self._parent

    async def _begin_turn(self, message: User) -> None:
        has_planned = (
            self.context.last_reply and not self.context.last_reply.calls and reminders.is_planning(self.context)
        )
        if self._is_planning and has_planned and planning.is_agreement(message.text):
            self.runtime.guard.mode = "default"
        self._steps = self._faults = 0
        self._was_sent_back = False
        if not self._parent:
            self.hooks.stop_reason = ""
        self.tools.failures.clear()
        self.compactor.requested_focus = None
        self.model.look_again()
        try:
            if not self._parent:
                await self.changes.catch_up()
            await self.set_up()
        finally:
            await self.add_prompt(message)
        await self.runtime.servers.meet_new_ones()
        self.runtime.warm_up()

    async def _go_on_with_plan(self, plan: str) -> bool:
        decision = await planning.decide(plan, self.runtime.guard.ask_in_turn)
        if decision.builds:
            self.runtime.guard.mode = "default"
        if decision.message:
            await self.add_message(User(text=decision.message))
        if decision.compacts:
            await manual.for_the_user(self.compactor, "what was found out that building the plan needs")
        return bool(decision.message)

    def _on_job_end(self, number: int, job: Job) -> None:
        with contextlib.suppress(TranscriptError):
            text = f"Job {number} has ended ({job.state}): {one_line(job.command, 80)}"
            self.journal.record(Notice(text=text, level="info" if job.state in ("exit 0", "stopped") else "warning"))

    def _may_use(self, tool: str) -> bool:
        if not self._parent:
            return True
        return tool not in (Task.tool_name, AskUser.tool_name) and (not self._role or self._role.may_use(tool))

    async def _delegate(self, task: str, name: str, show: Callable[[str], None]) -> Output:
        runtime, known = self.runtime, self.runtime.extensions.agents
        if name and name not in known:
            raise ToolError(f"There is no subagent {name}. There are: {', '.join(known)}.")
        llm = subagents.model_for(known[name], self.model.llm, runtime.config) if name else self.model.llm

        async def work(journal: Journal, task: str) -> Outcome:
            async with contextlib.AsyncExitStack() as stack:
                model = self.model.model
                if llm != self.model.llm:
                    model = ApiModel(llm)
                    stack.push_async_callback(model.close)
                child = stack.enter_context(contextlib.closing(Agent(journal, runtime, model, self, known.get(name))))
                await child.set_up()
                for pin in self.context.pins.values():
                    journal.record(pin.model_copy(update={"target": None}))
                return await child.turn(User(text=task))

        return await subagents.delegate(self.journal, runtime, work, task, show)

    async def _before_compacting(self, trigger: str, focus: str) -> str:
        """Run the PreCompact hooks. What they print is added to the summary's focus."""
        kind = "manual" if trigger == "user" else "auto"
        verdict = await self.hooks.run("PreCompact", {"trigger": kind, "custom_instructions": focus}, kind)
        if verdict.reasons and trigger == "user":
            raise UsageError(f"A hook stopped the compaction: {verdict.reason}")
        self._session_start = "compact"
        return " ".join([focus, *verdict.context]).strip()

    async def _remember(self, name: str, text: str) -> None:
        with contextlib.suppress(ToolError, OSError):  # A note that cannot be kept is no reason to lose the summary.
            call = Call(id="", name="memory", arguments=json.dumps({"path": name, "file_text": text}))
            await self.runtime.guard.check(call, Access("use", call.name, call.arguments, harmless=True))
            saved = self.runtime.notes.write(name, self.journal.mask(text))
            self.journal.record(Notice(text=f"{saved} {one_line(text, 100)}"))
