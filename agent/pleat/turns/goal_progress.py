"""Setting a goal, and deciding after each answer whether the work goes on."""

from typing import Literal

from pleat.compaction.brief import writer
from pleat.goals.check_result import Check
from pleat.loop import Outcome
from pleat.transcript.events import Goal, Notice
from pleat.turns import reminders
from pleat.turns.agent import Agent

IDLE_ROUNDS = 3  # failed checks in a row, with no change before them, that stop the work
_LAST_WORD = "If that is wrong, or the goal truly needs it so, say why and end your turn: the user will review it."


def set_goal(agent: Agent, text: str, command: str) -> None:
    """Record a goal. One that is set again, as after a restart, keeps its record."""
    journal, known = agent.journal, agent.context.active_goal
    masked = _seal(agent, command)
    if not known or known.command != masked or not command:
        journal.record(Goal(text=text, command=masked, set_at=journal.next_id))


def _seal(agent: Agent, command: str) -> str:
    """Return a check with its secrets masked, which stands for it from now on."""
    agent.journal.secrets.add_text(command)
    return agent.runtime.sealed_commands.seal(agent.journal.mask(command), command)


class GoalProgress:
    """The work on a goal during one turn."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._journal = agent.journal
        self._changes = changes = agent.changes
        self._idle_rounds = 0
        self._changes_seen = changes.count
        self._told = 0  # the goal's event of which the model was last told
        self.was_worked_on = False
        self.passed_command = ""  # the goal's check, once the work on it has ended with that passing

    def before_step(self) -> None:
        """Tell the model of the goal and its last check, if either is new."""
        goal = self._journal.context.goal
        if not goal or goal.id == self._told:
            return
        is_sealed = self._agent.runtime.sealed_commands.unseal(goal.command) != goal.command
        if goal.state == "active" and not is_sealed and (masked := _seal(self._agent, goal.command)) != goal.command:
            goal = self._journal.record(goal.model_copy(update={"command": masked}))  # Version 0.3 stored it as typed.
        if goal.state == "active":
            self.was_worked_on = True
            reminders.add(
                self._journal, "goal", writer.describe_goal(goal, min(self._agent.compactor.budget.step // 4, 2500))
            )
        self._told = goal.id

    async def after_answer(self, goal: Goal, answer: str) -> Outcome | None:
        """Check the goal. Return how the turn ends, or None if the work goes on."""
        await self._changes.record_pending()
        self._idle_rounds = self._idle_rounds + 1 if self._changes.count == self._changes_seen else 0
        check = await self._agent.goal_checker.check(goal)
        self._changes_seen = self._changes.count  # What the check itself writes is no progress.
        state = _decide_state(goal, check)
        ladder = self._agent.models.ladder
        climbs = state == "active" and goal.rung + 1 < len(ladder)
        rung = goal.rung + 1 if climbs else goal.rung
        # Only the top rung's chance to mend an objection is the last.
        was_warned = goal.was_warned or (bool(check.objection) and rung + 1 >= len(ladder))
        checked = {"state": state, "checks": goal.checks + 1, "outcome": check.outcome, "output": check.output}
        self._journal.record(goal.model_copy(update=checked | {"was_warned": was_warned, "rung": rung}))
        if state != "active":
            self.passed_command = goal.command
            return Outcome("done", answer)
        if climbs:
            self._idle_rounds = 0
            self._journal.record(Notice(text=f"Climbing the ladder from {ladder[goal.rung]} to {ladder[rung]}."))
            await self._agent.hand_over()
        if check.objection:
            reminders.add(self._journal, "objection", f"[{check.objection}\n{_LAST_WORD if goal.command else ''}]")
        if self._idle_rounds >= IDLE_ROUNDS and not (check.objection and goal.command):
            return Outcome("limit", f"Stopped: the goal is not met, and {IDLE_ROUNDS} rounds have changed nothing.")
        return None


def _decide_state(goal: Goal, check: Check) -> Literal["met", "needs_review", "active"]:
    """Return a goal's state after a check. Objections go back to the agent once, or with no command until a limit."""
    if check.passed:
        return "met"
    if check.is_undecided or (check.objection and goal.was_warned and goal.command):
        return "needs_review"
    return "active"
