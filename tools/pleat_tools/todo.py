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
        todo_list = env.host.todo_list
        fields = self.model_dump(exclude={"items"}, exclude_none=True)
        if not self.items and not fields:
            return Output(text=todo_list.snapshot(), summary=f"v{todo_list.version}")
        items = {item.id: item for item in todo_list.items}
        for change in self.items:
            if change.id not in items and not change.text:
                raise ToolError(f"Item {change.id} is new, so it needs text. Nothing was changed.")
            old = items.get(change.id, TodoItem(id=change.id, status="pending"))
            items[change.id] = old.model_copy(update=change.model_dump(exclude_none=True))
        todo_list = todo_list.model_copy(
            update={**fields, "items": tuple(items.values()), "version": todo_list.version + 1}
        )
        env.host.set_todo_list(todo_list)
        changes = [*(f"{change.id} {items[change.id].status}" for change in self.items), *fields]
        done = len(items) - len(todo_list.open_items)
        return Output(text=f"v{todo_list.version}: {', '.join(changes)}", summary=f"{done} of {len(items)} done")
