"""Setting a goal, and deciding after each answer whether the work goes on."""

from pleat.compaction.brief import writer
from pleat.journal import Journal
from pleat.loop import Outcome
from pleat.runtime import reminders
from pleat.runtime.agent import Agent
from pleat.runtime.goals import checks
from pleat.transcript.events import Goal, Reply

IDLE_ROUNDS = 3  # The work stops after this many failed checks in a row with no change before them.


def set_goal(journal: Journal, text: str, command: str) -> None:
    """A goal that is set again, as after a restart, keeps its record."""
    known = journal.context.active_goal
    if not known or known.command != command or not command:
        journal.record(Goal(text=text, command=command, set_at=journal.next_id))


class Pursuit:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._idle_rounds = 0
        self._changes_seen = agent.changes.count
        self._told = 0  # The model has been told of the goal as it stood at this event.
        self.was_pursued = False

    def before_step(self) -> None:
        journal, goal = self._agent.journal, self._agent.context.goal
        if not goal or goal.id == self._told:
            return
        if goal.state == "active":
            self.was_pursued = True
            reminders.add(journal, "goal", writer.goal_note(goal, min(self._agent.compactor.budget.step // 4, 2500)))
        self._told = goal.id

    async def after_answer(self, reply: Reply) -> Outcome | None:
        """Check the goal. Returns how the turn ends, or None if the work goes on."""
        agent, goal = self._agent, self._agent.context.active_goal
        assert goal
        await agent.changes.record_pending()
        self._idle_rounds = self._idle_rounds + 1 if agent.changes.count == self._changes_seen else 0
        check = await checks.run(agent, goal)
        self._changes_seen = agent.changes.count  # What the check itself writes is no progress.
        checked = {"checks": goal.checks + 1, "outcome": check.outcome, "output": check.output}
        agent.journal.record(goal.model_copy(update=checked | {"state": "met" if check.passed else "active"}))
        if check.passed:
            return Outcome("done", reply.text)
        if self._idle_rounds >= IDLE_ROUNDS:
            return Outcome("limit", f"Stopped: the goal is not met, and {IDLE_ROUNDS} rounds have changed nothing.")
        return None
