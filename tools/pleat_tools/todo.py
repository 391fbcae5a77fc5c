from pydantic import Field

from pleat_tools.support.todo_list import TodoItem
from pleat_tools.tool import Env, Output, Tool, ToolError


class UpdateTodo(Tool):
    """Track a job of several steps. Send only what changed; the rest stays."""

    tool_name = "todo"
    harmless = True

    items: tuple[TodoItem, ...] = Field((), max_length=200)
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
            old = items.get(change.id, TodoItem(id=change.id, status="pending"))
            items[change.id] = old.model_copy(update=change.model_dump(exclude_none=True))
        plan = plan.model_copy(update={**fields, "items": tuple(items.values()), "version": plan.version + 1})
        env.host.set_plan(plan)
        changes = [*(f"{change.id} {items[change.id].status}" for change in self.items), *fields]
        done = len(items) - len(plan.open_items)
        return Output(text=f"v{plan.version}: {', '.join(changes)}", summary=f"{done} of {len(items)} done")
