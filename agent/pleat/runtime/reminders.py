"""Short notes for the model. Each has a kind, by which Pleat knows what it has already said."""

from pleat.config.schema import Mode
from pleat.context import tokens
from pleat.context.context import Context
from pleat.journal import Journal
from pleat.transcript.events import Reminder, Reply, Rewind, Todo
from pleat_tools.support.text import listed

STALE_STEPS = 15
_MODE_NOTES = {
    "plan_on": "[Plan mode is on: read only. Look into it, then give a plan.]",
    "plan_off": "[Plan mode is off: you may make changes.]",
}


def add(journal: Journal, kind: str, text: str) -> None:
    journal.record(Reminder(kind=kind, text=text, tokens=tokens.count(text)))


def of_mode(journal: Journal, mode: Mode) -> None:
    """Say that plan mode is on while no such note is in view, and say once that it is off."""
    told = [kind for kind in _in_view(journal.context) if kind in _MODE_NOTES]
    was_planning = told[-1:] == ["plan_on"]
    if was_planning != (mode == "plan"):
        kind = "plan_off" if was_planning else "plan_on"
        add(journal, kind, _MODE_NOTES[kind])


def of_restored_files(journal: Journal) -> None:
    for event in reversed(journal.context.branch):
        if isinstance(event, Reply) or (isinstance(event, Reminder) and event.kind == "restored"):
            return
        if isinstance(event, Rewind) and event.change and event.change.paths:
            add(journal, "restored", f"[The user put these files back: {listed(event.change.paths, 20)}]")


def of_stale_todo(journal: Journal, steps_left: int) -> None:
    context = journal.context
    if not (waiting := context.todo_list.open_items):
        return
    steps = 0
    for event in reversed(context.branch):
        if isinstance(event, Todo) or (isinstance(event, Reminder) and event.kind == "todo"):
            break
        steps += isinstance(event, Reply)
    if steps >= STALE_STEPS:
        room = tokens.short(max(context.setup.ceiling - context.tokens, 0))
        text = (
            f"[The todo list has {len(waiting)} open items and no update for {steps} steps. "
            f"Budget left: {steps_left} steps, and {room} tokens before the context must be compacted.]"
        )
        add(journal, "todo", text)


def of_subagents(journal: Journal, share: float) -> None:
    context = journal.context
    if context.tokens > context.setup.window * share and "subagents" not in _in_view(context):
        add(journal, "subagents", "[The context is filling up. Hand wide searches to the task tool.]")


def _in_view(context: Context) -> list[str]:
    return [
        item.event.kind
        for item in context.items.values()
        if item.kind == "reminder" and isinstance(item.event, Reminder)
    ]
