"""One turn of an agent: what `loop.py` calls at each point, and what decides that the turn is over."""

import asyncio
import math
import time

from pleat import loop
from pleat.config import output_schema
from pleat.context import tokens
from pleat.errors import PleatError, TranscriptError, UsageError
from pleat.goals import report
from pleat.loop import Outcome
from pleat.models.errors import Overflow
from pleat.transcript.events import GoalReport, Notice, Reply, User
from pleat.transcript.live import TurnEnded, TurnStarted
from pleat.turns import outages, plan_approval, reminders
from pleat.turns.agent import Agent
from pleat.turns.calls.loop_guard import LoopGuard
from pleat.turns.goal_progress import GoalProgress
from pleat.turns.requests import unfinished
from pleat_tools.support.text import listed, one_line
from pleat_tools.task import Task

INDEX_EVERY = 50  # steps between updates of the search index, once something is folded
MOST_CONTINUATIONS = 4  # of one reply that keeps being cut off


class Turn:
    def __init__(self, agent: Agent) -> None:
        self.compactor = agent.compactor
        self._agent = agent
        self._journal = agent.journal
        self._context = agent.context
        self._settings = agent.runtime.settings
        self._limits = self._settings.agent_loop
        self._began = time.monotonic()
        self._steps = 0
        self._non_answers = 0  # replies in a row
        self._cut_off_parts: list[str] = []  # the texts of the replies that have just been cut off
        self._request = ""
        self._has_misfit = False  # The last answer did not fit the output schema.
        self._was_sent_back = False  # A Stop hook has kept the turn going.
        self._loop_guard = LoopGuard(agent.journal, agent.changes)
        self._goal = GoalProgress(agent)

    async def run(self, message: User) -> Outcome:
        """Answer a message. However the turn ends, the transcript and the listeners are told."""
        agent, journal = self._agent, self._journal
        self._request = message.text
        journal.emit(TurnStarted())
        outcome = Outcome("interrupted", "Interrupted.")
        try:
            outcome = await self._run_in_time(message)
            if not agent.parent:
                await agent.changes.background.end_turn()
        except asyncio.CancelledError:
            journal.warn(outcome.text)
            raise
        except Exception as error:
            outcome = Outcome("failed", journal.mask(str(error)))
            if isinstance(error, TranscriptError | UsageError) or not isinstance(error, PleatError):
                raise
            self._record_remarks(outcome)
        else:
            self._record_remarks(outcome)
        finally:
            agent.cache_keeper.watch_idle_time()
            journal.emit(TurnEnded(outcome.status, outcome.text))
        if self._goal.was_worked_on:
            await report.record(journal, agent.changes.timeline, agent.models.ladder)
        if not agent.parent:
            if outcome.status != "failed":
                agent.verifier.start(self._goal.passed_command, self._seconds_left)
            self._notify_of_the_end()
        return outcome

    def _record_remarks(self, outcome: Outcome) -> None:
        """Record why a turn has no answer, or where the temporary files that its answer names really are."""
        if outcome.status != "done":
            self._journal.record(Notice(text=outcome.text, level="error"))
        elif not self._agent.parent and (moved := self._agent.runtime.workspace.locate_in_tmp(outcome.text)):
            self._journal.warn(f"Commands have a /tmp of their own. On your machine: {listed(moved)}")

    def _notify_of_the_end(self) -> None:
        if isinstance(report := self._context.branch[-1], GoalReport):
            self._agent.notify("idle_prompt", f"Goal {report.verdict.replace('_', ' ')}: {report.check}")
        else:
            self._agent.notify("idle_prompt", "Pleat is waiting for your input")

    @property
    def has_concluded(self) -> bool:
        return bool(self._agent.seat and self._agent.seat.reported is not None)

    async def before_step(self) -> None:
        await self._agent.take_in_news()
        self._goal.before_step()
        self._agent.add_reminders()

    def reason_to_stop(self) -> str:
        limits = self._limits
        if self._steps >= limits.max_iterations:
            return f"Stopped after {limits.max_iterations} steps (agent_loop.max_iterations)."
        if limits.max_minutes and self._seconds_left <= 0:
            return self._out_of_time
        return self._agent.over_budget or self._agent.hooks.stop_reason or self._loop_guard.reason_to_stop

    async def ask_model(self) -> Reply:
        self._agent.cache_keeper.stop()
        reply = await outages.ask_model(self._agent, lambda: self._seconds_left)
        self._steps += 1
        self._agent.cache_keeper.watch_step()
        return reply

    def learn_window(self, refusal: Overflow) -> None:
        self._agent.model.learn_window(refusal)

    async def run_tools(self, reply: Reply) -> None:
        """Run a reply's calls, and then add what they call for: the user's answers and reminders."""
        agent = self._agent
        self._non_answers = 0
        self._cut_off_parts.clear()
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
        reminders.remind_of_todo_list(self._journal, self._limits.max_iterations - self._steps)
        if any(tool["name"] == Task.tool_name for tool in self._context.setup.tools):
            reminders.suggest_subagents(self._journal, self._settings.context_compact.thresholds)

    async def finish(self, reply: Reply) -> Outcome | None:
        """Return how an answer ends the turn. Return None if it is cut off or empty, or more work is called for."""
        if reply.ending == "length":
            return self._continue_cut_off(reply)
        answer = "".join([*self._cut_off_parts, reply.text])
        self._cut_off_parts.clear()
        if fault := unfinished.find_fault(reply, self._agent.tools.offered()):
            self._non_answers += 1
            if self._non_answers > unfinished.MOST_TRIES:
                return Outcome("failed", fault.for_user)
            reminders.add(self._journal, "unfinished", fault.for_model)
            return None
        self._non_answers = 0
        shell = self._agent.tools.shell
        if shell.ends_with_the_turn and await shell.wait_for_overruns():
            return None
        schema = None if self._agent.parent else self._agent.runtime.config.output_schema
        if schema:
            answer = output_schema.remove_fence(answer)
            if misfit := schema.find_fault(answer):
                return self._send_back_misfit(misfit)
            self._has_misfit = False
        return await self._conclude(reply, answer)

    async def _conclude(self, reply: Reply, answer: str) -> Outcome | None:
        """Return how a whole answer ends the turn, or None if a plan, a hook or the goal calls for more work."""
        if self._agent.is_planning:
            is_offered = not self._agent.inbox.waiting and plan_approval.is_plan(answer, self._request)
            goes_on = is_offered and await self._agent.approve_plan(answer)
            return None if goes_on else Outcome("done", answer)
        if await self._is_sent_back(reply):
            return None
        goal = self._context.active_goal
        return await self._goal.after_answer(goal, answer) if goal else Outcome("done", answer)

    def _send_back_misfit(self, fault: str) -> Outcome | None:
        """Ask again for an answer that fits the output schema. Return an outcome if that has been tried."""
        if self._has_misfit:
            return Outcome("failed", f"The answer does not fit the output schema: {fault}")
        self._has_misfit = True
        reminders.add(self._journal, "schema", f"[Your answer does not fit the schema: {fault}. Give the JSON alone.]")
        return None

    def _continue_cut_off(self, reply: Reply) -> Outcome | None:
        """Ask for the rest of a reply that hit the output cap. Return an outcome only if that keeps happening."""
        self._cut_off_parts.append(reply.text)
        if len(self._cut_off_parts) > MOST_CONTINUATIONS:
            return Outcome("limit", "The reply was cut off by the output limit (llm.max_completion_tokens).")
        how = "Go on exactly where it stopped." if reply.text.strip() else "Think less, and take a smaller step."
        reminders.add(self._journal, "cut_off", f"[Your reply was cut off by the output limit. {how}]")
        return None

    @property
    def _seconds_left(self) -> float:
        return (self._limits.max_minutes or math.inf) * 60 - (time.monotonic() - self._began)

    @property
    def _out_of_time(self) -> str:
        return f"Stopped after {self._limits.max_minutes:g} minutes (agent_loop.max_minutes)."

    async def _run_in_time(self, message: User) -> Outcome:
        """Run the turn within agent_loop.max_minutes. That also ends a step under way, such as a check that hangs."""
        try:
            async with asyncio.timeout(self._seconds_left if self._limits.max_minutes else None) as limit:
                await self._agent.begin_turn(message)
                await self._queue_off_the_clock(limit)
                return await loop.run_turn(self)
        except TimeoutError:
            if not limit.expired():
                raise
        self._goal.was_worked_on |= bool(self._context.active_goal)
        return Outcome("limit", self._out_of_time)

    async def _queue_off_the_clock(self, limit: asyncio.Timeout) -> None:
        """Wait for a place to work in. That time does not count for agent_loop.max_minutes."""
        deadline, began = limit.when(), time.monotonic()
        limit.reschedule(None)
        await self._agent.wait_for_place()
        waited = time.monotonic() - began
        self._began += waited
        limit.reschedule(None if deadline is None else deadline + waited)

    async def _is_sent_back(self, reply: Reply) -> bool:
        """Run the Stop hooks. One that blocks keeps the turn going, and the model is told why."""
        agent = self._agent
        if agent.parent:
            return False
        fields = {"stop_hook_active": self._was_sent_back, "last_assistant_message": reply.text}
        verdict = await agent.hooks.run("Stop", fields)
        if not verdict.reasons or agent.hooks.stop_reason:
            return False
        self._was_sent_back = True
        self._journal.record(Notice(text=f"A Stop hook keeps the turn going: {one_line(verdict.reason, 200)}"))
        reminders.add(self._journal, "hook", f"[The user's hook says that the work is not finished: {verdict.reason}]")
        self._loop_guard.note_objection(verdict.reason)
        return True
