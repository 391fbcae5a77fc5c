"""The todo list. The runtime holds the state, and the model sends and gets only what changes."""

from typing import Literal

from pydantic import ConfigDict, Field

from pleat_tools.tool import Env, Output, Tool, ToolError, Value

Status = Literal["pending", "running", "done", "blocked"]


class Step(Value):
    model_config = ConfigDict(coerce_numbers_to_str=True, extra="forbid")

    id: str
    text: str | None = None
    status: Status | None = None


class Plan(Value):
    goal: str = ""
    constraints: str = ""
    blockers: str = ""
    next_action: str = ""
    items: tuple[Step, ...] = ()
    version: int = 0

    @property
    def open_items(self) -> list[Step]:
        return [item for item in self.items if item.status != "done"]

    def snapshot(self) -> str:
        """The whole state, with finished items as ids."""
        done = ", ".join(item.id for item in self.items if item.status == "done")
        before = {"Goal": self.goal, "Constraints": self.constraints, "Done": done}
        after = {"Blockers": self.blockers, "Next": self.next_action}
        lines = [f"Version {self.version}", *(f"{name}: {text}" for name, text in before.items() if text)]
        lines += [f"{item.id} [{item.status}] {item.text}" for item in self.open_items]
        return "\n".join([*lines, *(f"{name}: {text}" for name, text in after.items() if text)])


class Todo(Tool):
    """Track a job of several steps. Send only what changed; the rest stays."""

    tool_name = "todo"
    harmless = True

    items: tuple[Step, ...] = Field((), max_length=200)
    goal: str | None = None
    constraints: str | None = None
    blockers: str | None = None
    next_action: str | None = None

    async def run(self, env: Env) -> Output:
        plan = env.host.plan
        fields = self.model_dump(exclude={"items"}, exclude_none=True)
        if not self.items and not fields:
            return Output(text=plan.snapshot(), summary=f"v{plan.version}")
        items = {item.id: item for item in plan.items}
        for change in self.items:
            if change.id not in items and not change.text:
                raise ToolError(f"Item {change.id} is new, so it needs text. Nothing was changed.")
            old = items.get(change.id, Step(id=change.id, status="pending"))
            items[change.id] = old.model_copy(update=change.model_dump(exclude_none=True))
        plan = plan.model_copy(update={**fields, "items": tuple(items.values()), "version": plan.version + 1})
        env.host.set_plan(plan)
        changes = [*(f"{change.id} {items[change.id].status}" for change in self.items), *fields]
        done = len(items) - len(plan.open_items)
        return Output(text=f"v{plan.version}: {', '.join(changes)}", summary=f"{done} of {len(items)} done")
