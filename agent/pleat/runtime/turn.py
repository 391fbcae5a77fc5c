"""One turn of an agent: what `loop.py` calls at each point, and what decides that the turn is over."""

import asyncio
import math
import time

from pleat import loop
from pleat.compaction import manual
from pleat.context import tokens
from pleat.errors import PleatError, TranscriptError, UsageError
from pleat.loop import Outcome
from pleat.models.errors import Overflow, Transient, Unfinished
from pleat.runtime import folder_rules, planning, reminders, unfinished
from pleat.runtime.agent import Agent
from pleat.runtime.goals import pursuit, report
from pleat.runtime.loop_guard import LoopGuard
from pleat.safety import git
from pleat.transcript.events import Notice, Reply, User
from pleat.transcript.live import Retry, TurnEnded, TurnStarted
from pleat_tools.support.text import one_line
from pleat_tools.task import Task

INDEX_EVERY = 50  # Once something is folded, the search index catches up after this many steps.
LONGEST_PAUSE = 300  # Under a goal, a server that is down is tried again after this many seconds at the latest.


class Turn:
    def __init__(self, agent: Agent) -> None:
        self.compactor = agent.compactor
        self._agent = agent
        self._journal = agent.journal
        self._context = agent.context
        self._runtime = agent.runtime
        self._limits = agent.runtime.settings.agent_loop
        self._began = time.monotonic()
        self._steps = 0
        self._non_answers = 0  # This many replies in a row have been no answer.
        self._was_sent_back = False  # A Stop hook has kept the turn going.
        self._loop_guard = LoopGuard(agent.journal, agent.changes)
        self._pursuit = pursuit.Pursuit(agent)

    async def run(self, message: User) -> Outcome:
        """Answer a message. However the turn ends, the transcript and the listeners are told."""
        journal = self._journal
        journal.emit(TurnStarted())
        outcome = Outcome("interrupted", "Interrupted.")
        try:
            outcome = await self._run_in_time(message)
        except asyncio.CancelledError:
            journal.warn(outcome.text)
            raise
        except Exception as error:
            outcome = Outcome("failed", journal.mask(str(error)))
            if isinstance(error, TranscriptError | UsageError) or not isinstance(error, PleatError):
                raise
            journal.record(Notice(text=outcome.text, level="error"))
        else:
            if outcome.status != "done":
                journal.record(Notice(text=outcome.text, level="error"))
        finally:
            self._agent.cache_keeper.while_idle()
            journal.emit(TurnEnded(outcome.status, outcome.text))
        if self._pursuit.was_pursued:
            await report.record(self._agent)
        return outcome

    async def before_step(self) -> None:
        agent = self._agent
        folder_rules.pin_new(
            self.compactor, self._runtime.rules_files, self._runtime.workspace.root, agent.tools.take_places()
        )
        await agent.inbox.run_between_steps()
        await agent.set_up()
        await agent.start_session()
        self._pursuit.before_step()
        reminders.of_restored_files(self._journal)
        reminders.of_jobs(self._journal, agent.tools.shell.jobs)
        reminders.of_mode(self._journal, self._runtime.guard.mode)

    def reason_to_stop(self) -> str:
        limits, totals = self._limits, (self._agent.parent or self._agent).journal.usage
        if self._steps >= limits.max_iterations:
            return f"Stopped after {limits.max_iterations} steps (agent_loop.max_iterations)."
        if limits.max_minutes and self._seconds_left <= 0:
            return self._out_of_time
        if limits.max_cost and totals.cost is None and totals.steps:
            return "Stopped: agent_loop.max_cost is set, but this model's price is unknown. Set llm.prices."
        if limits.max_cost and (totals.cost or 0) >= limits.max_cost:
            return (
                f"Stopped: the session has cost ${totals.cost:.2f}, and agent_loop.max_cost is ${limits.max_cost:.2f}."
            )
        return self._agent.hooks.stop_reason or self._loop_guard.reason_to_stop

    async def ask_model(self) -> Reply:
        """Under a goal, a rate limit or an outage is waited out. A server that has never answered is not waited for."""
        self._agent.cache_keeper.stop()
        if (last := self._context.last_reply) and self._context.last_fold > last.id:
            await self._agent.read_rules_again()
        reminders.of_branch(self._journal, git.branch(self._runtime.workspace.root))
        subjects = {name: tool.about for name, tool in self._agent.tools.offered().items()}
        pause = 15.0
        while True:
            try:
                reply = await self._agent.model.step(subjects)
            except Transient as outage:
                has_goal = (self._agent.parent or self._agent).context.active_goal
                wait = pause if outage.wait is None else max(outage.wait, pause / 15)
                is_hopeless = isinstance(outage, Unfinished) or not (outage.status or self._context.last_reply)
                if not has_goal or is_hopeless or wait > self._seconds_left:
                    raise
                self._journal.emit(Retry(f"Waiting for the server: {outage}", wait))
                await asyncio.sleep(wait)
                pause = min(pause * 2, LONGEST_PAUSE)
            else:
                self._steps += 1
                self._agent.cache_keeper.while_working()
                return reply

    def learn_window(self, refusal: Overflow) -> None:
        self._agent.model.learn_window(refusal)

    async def run_tools(self, reply: Reply) -> None:
        agent = self._agent
        self._non_answers = 0
        tokens.load_meanwhile()
        if self._steps % INDEX_EVERY == 1 and self._context.was_rewritten:
            agent.index.update_meanwhile()
        began = time.monotonic()
        try:
            await agent.tools.run(reply)
        finally:
            while agent.host.answers:
                await agent.add_message(agent.host.answers.pop(0))
        self._loop_guard.note_step(reply, time.monotonic() - began)
        reminders.of_stale_todo(self._journal, self._limits.max_iterations - self._steps)
        if Task.tool_name in agent.tools.offered():
            reminders.of_subagents(self._journal, self._runtime.settings.context_compact.thresholds)

    async def finish(self, reply: Reply) -> Outcome | None:
        """An answer ends the turn, unless it is no answer, a plan is approved, a hook objects or a goal is not met."""
        if reply.ending == "length" and not self._context.active_goal:
            return Outcome("limit", "The reply was cut off by the output limit (llm.max_completion_tokens).")
        if fault := unfinished.fault_of(reply, self._agent.tools.offered()):
            self._non_answers += 1
            if self._non_answers > unfinished.MOST_TRIES:
                return Outcome("failed", fault.for_user)
            reminders.add(self._journal, "unfinished", fault.for_model)
            return None
        self._non_answers = 0
        if self._is_planning:
            goes_on = not self._agent.inbox.waiting and await self._go_on_with_plan(reply.text)
            return None if goes_on else Outcome("done", reply.text)
        if await self._is_sent_back(reply):
            return None
        return await self._pursuit.after_answer(reply) if self._context.active_goal else Outcome("done", reply.text)

    @property
    def _is_planning(self) -> bool:
        return self._runtime.guard.mode == "plan" and not self._agent.parent

    @property
    def _seconds_left(self) -> float:
        return (self._limits.max_minutes or math.inf) * 60 - (time.monotonic() - self._began)

    @property
    def _out_of_time(self) -> str:
        return f"Stopped after {self._limits.max_minutes:g} minutes (agent_loop.max_minutes)."

    async def _run_in_time(self, message: User) -> Outcome:
        """The limit also ends a step that is under way, such as a check that hangs."""
        try:
            async with asyncio.timeout(self._seconds_left if self._limits.max_minutes else None) as limit:
                await self._begin(message)
                return await loop.run_turn(self)
        except TimeoutError:
            if not limit.expired():
                raise
        self._pursuit.was_pursued |= bool(self._context.active_goal)
        return Outcome("limit", self._out_of_time)

    async def _begin(self, message: User) -> None:
        agent = self._agent
        self.compactor.requested = None
        agent.cache_keeper.stop()
        agent.model.look_again()
        try:
            if not agent.parent:
                agent.hooks.stop_reason = ""
                await agent.changes.record_pending()
            await agent.set_up()
        finally:
            await agent.add_prompt(message)
        reminders.of_changed_files(self._journal, self._runtime.workspace.root)
        reminders.of_new_shell(self._journal, agent.tools.shell)
        await self._runtime.servers.meet_new_ones()
        self._runtime.warm_up()

    async def _go_on_with_plan(self, plan: str) -> bool:
        decision = await planning.decide(plan, self._runtime.guard.ask_in_turn)
        if decision.builds:
            self._runtime.guard.mode = "default"
        if decision.message:
            await self._agent.add_message(User(text=decision.message))
        if decision.compacts:
            await manual.for_the_user(self.compactor, "what was found out that building the plan needs")
        return bool(decision.message)

    async def _is_sent_back(self, reply: Reply) -> bool:
        """Run the Stop hooks. One that blocks keeps the turn going, and the model is told why."""
        agent = self._agent
        if agent.parent or not (commands := agent.hooks.commands("Stop")):
            return False
        async with agent.gate.recording(" ; ".join(commands)):
            fields = {"stop_hook_active": self._was_sent_back, "last_assistant_message": reply.text}
            verdict = await agent.hooks.run("Stop", fields)
        if not verdict.reasons or agent.hooks.stop_reason:
            return False
        self._was_sent_back = True
        self._journal.record(Notice(text=f"A Stop hook keeps the turn going: {one_line(verdict.reason, 200)}"))
        reminders.add(self._journal, "hook", f"[The user's hook says that the work is not finished: {verdict.reason}]")
        self._loop_guard.note_objection(verdict.reason)
        return True
