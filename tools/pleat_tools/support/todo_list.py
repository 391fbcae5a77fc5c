"""The todo list, as the runtime holds it."""

from typing import Literal

from pydantic import ConfigDict

from pleat_tools.support.values import Value

Status = Literal["pending", "running", "done", "blocked"]


class TodoItem(Value):
    model_config = ConfigDict(coerce_numbers_to_str=True, extra="forbid")

    id: str
    text: str | None = None
    status: Status | None = None


class TodoList(Value):
    goal: str = ""
    constraints: str = ""
    blockers: str = ""
    next_action: str = ""
    items: tuple[TodoItem, ...] = ()
    version: int = 0

    @property
    def open_items(self) -> list[TodoItem]:
        return [item for item in self.items if item.status != "done"]

    @property
    def done_count(self) -> int:
        return len(self.items) - len(self.open_items)

    def snapshot(self) -> str:
        """Return the whole list as text, with finished items as ids only."""
        done = ", ".join(item.id for item in self.items if item.status == "done")
        before = {"Goal": self.goal, "Constraints": self.constraints, "Done": done}
        after = {"Blockers": self.blockers, "Next": self.next_action}
        lines = [f"Version {self.version}"]
        lines += [f"{name}: {text}" for name, text in before.items() if text]
        lines += [f"{item.id} [{item.status}] {item.text}" for item in self.open_items]
        lines += [f"{name}: {text}" for name, text in after.items() if text]
        return "\n".join(lines)
