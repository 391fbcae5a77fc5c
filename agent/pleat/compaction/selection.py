"""Which items of the context may fold, and which must stay whole."""

import itertools

from pleat.compaction import selection
from pleat.compaction.brief import standing
from pleat.compaction.budget import Budget
from pleat.context.context import Context, Item
from pleat.transcript.events import Reminder, Reply

RECENT_STEPS = 3


def unseen(context: Context) -> list[Item]:
    """What the model has yet to answer: the step in flight, and whatever the user has said since the last reply."""
    items: list[Item] = []
    for item in reversed(context.items.values()):
        if isinstance(item.event, Reply) and item.event.ending != "interrupted":
            return [item, *items] if item.event.calls else items
        if item.kind in ("user", "result", "reply", "reminder"):
            items.insert(0, item)
    return items


def held(context: Context, budget: Budget) -> set[int]:
    """The items that never fold: pinned ones, skills in use, and the latest word on a goal."""
    skills = {event.id for event, _ in standing.skills_in_use(context, budget.skills)}
    reminders = (
        item.event for item in reversed(context.items.values()) if context.active_goal and item.kind == "reminder"
    )
    on_goal = (event.id for event in reminders if isinstance(event, Reminder) and event.kind == "goal")
    return context.pinned | skills | set(itertools.islice(on_goal, 1))


def before(context: Context, kept: list[Item], budget: Budget) -> list[Item]:
    """The items that may fold: those before the ones kept, less those that are held."""
    first, pinned = kept[0].id if kept else None, held(context, budget)
    older = []
    for item in context.items.values():
        if item.id == first:
            break
        if item.id not in pinned:
            older.append(item)
    return older


def all_but(context: Context, results: int, budget: Budget) -> list[Item]:
    """The items that fold when exactly this many results are to stay whole."""
    items, new = list(context.items.values()), {item.id for item in unseen(context)}
    whole = [item.id for item in items if item.kind == "result"][-results:] if results else []
    old_results = [item for item in items if item.kind == "result" and item.id not in {*whole, *new}]
    # A step's reasoning and arguments fold with the last of its results.
    first = min([*whole, *new], default=None)
    replies = [item for item in items if item.kind == "reply" and (first is None or item.id <= first)]
    if first is not None and context.items[first].kind != "user":
        replies = replies[:-1]
    pinned = held(context, budget)
    return [item for item in (*replies, *old_results) if item.id not in pinned] if old_results else []


def recent_steps(context: Context, budget: int) -> list[Item]:
    """What the model has not seen, and the steps just before it as far as the budget goes."""
    new = selection.unseen(context)
    earlier = [item for item in context.items.values() if item.id > 0 and (not new or item.id < new[0].id)]
    starts = [n for n, item in enumerate(earlier) if item.kind == "reply" and item.state == "whole"]
    for start in starts[1 - RECENT_STEPS :]:
        if sum(item.tokens for item in earlier[start:]) <= budget:
            return earlier[start:] + new
    return new


def split(context: Context) -> tuple[list[Item], list[Item]]:
    """What a compaction would drop, and what it would keep. Pins are neither: they follow the brief."""
    kept = unseen(context)
    staying = {item.id for item in kept}
    return [item for item in context.items.values() if item.id not in staying and item.kind != "pin"], kept


def last_before_the_user(context: Context) -> int:
    """The item that a working set follows: it comes after every call whose edits it shows, but before a new message."""
    new = unseen(context)
    first_said = next((item.id for item in new if item.kind == "user"), None)
    earlier = itertools.takewhile(lambda item: item.id != first_said, context.items.values())
    return next((item.id for item in reversed(list(earlier)) if item.kind != "files"), 0)
