"""Which items of the context may fold, and which must stay whole."""

import itertools
from collections.abc import Iterator

from pleat.compaction.brief import standing
from pleat.compaction.budget import Budget
from pleat.context.context import Context, Item
from pleat.transcript.events import Reminder, Reply, User


def list_unseen(context: Context) -> list[Item]:
    """Return what the model has yet to answer: the step in flight, and what the user has said since the last reply."""
    items: list[Item] = []
    for item in reversed(context.items.values()):
        if isinstance(item.event, Reply) and item.event.ending != "interrupted":
            return [item, *items] if item.event.calls else items
        if item.kind in ("user", "result", "reply", "reminder"):
            items.insert(0, item)
    return items


def find_held_ids(context: Context, budget: Budget) -> set[int]:
    """Return the ids of the items that never fold: pinned ones, skills in use, and the latest word on a goal."""
    held = context.pinned | {event.id for event, _ in standing.list_skills_in_use(context, budget.skills)}
    if context.active_goal:
        for item in reversed(context.items.values()):
            if isinstance(item.event, Reminder) and item.event.kind == "goal":
                return held | {item.id}
    return held


def list_foldable(context: Context, budget: Budget) -> list[Item]:
    """Return all that the model has answered, but for what is held."""
    first_unseen = next(iter(list_unseen(context)), None)
    answered = itertools.takewhile(lambda item: item is not first_unseen, context.items.values())
    held = find_held_ids(context, budget)
    return [item for item in answered if item.id not in held]


def list_all_but_latest(context: Context, keep: int, budget: Budget) -> list[Item]:
    """Return the items that fold when exactly `keep` results are to stay whole."""
    items = [item for item in context.items.values() if item.id > context.last_checked_item_id]
    results = [item.id for item in items if item.kind == "result"]
    staying = {item.id for item in list_unseen(context)} | set(results[-keep:] if keep else ())
    first_staying = next((n for n, item in enumerate(items) if item.id in staying), len(items))
    old = items[:first_staying]
    if not any(item.kind == "result" for item in old):
        return []
    # A step's reasoning and arguments fold with the last of its results.
    is_mid_step = first_staying < len(items) and items[first_staying].kind == "result"
    held = find_held_ids(context, budget)
    if is_mid_step:
        held.add(max((item.id for item in old if item.kind == "reply"), default=0))
    return [item for item in old if item.kind in ("user", "reply", "result") and item.id not in held]


def find_request_id(context: Context) -> int:
    """Return the id of the latest message in view that began a turn, or 0."""
    messages = (item.event for item in reversed(context.items.values()) if item.kind == "user")
    return next((message.id for message in messages if isinstance(message, User) and not message.steers), 0)


def group_finished_steps(items: list[Item], context: Context) -> Iterator[list[Item]]:
    """Yield the steps among `items` of each finished request, which one digest replaces.

    A request's last step is left out, as it stays to show that the work was done by calls. That step's last result
    ends each list, and takes the digest. What an earlier fold left is cached, and stays.
    """
    wanted = {item.id for item in items if item.state != "folded" and item.id > context.last_folded_item_id}
    for *earlier, last in _group_steps_by_request(context):
        whole_steps = [step for step in earlier if all(item.id in wanted for item in step)]
        if whole_steps:
            yield [*itertools.chain(*whole_steps), last[-1]]


def _group_steps_by_request(context: Context) -> Iterator[list[list[Item]]]:
    """Yield each run of steps that lies before the latest request. A step is a reply and its results."""
    latest_request = find_request_id(context)
    steps: list[list[Item]] = []
    for item in context.items.values():
        if item.kind == "user" and steps and item.id <= latest_request:
            yield steps
            steps = []
        elif isinstance(item.event, Reply) and item.event.calls:
            steps.append([item])
        elif item.kind == "result" and steps:
            steps[-1].append(item)


def split_for_summary(context: Context, through: int | None = None) -> tuple[list[Item], list[Item]]:
    """Return what a compaction would drop, and what it would keep. Pins are neither: they follow the brief.

    `through` is the id of the last item that its summary covers, if that was written earlier.
    """
    if through is None:
        kept = list_unseen(context)
    else:
        conversation = (item for item in context.items.values() if item.kind not in ("pin", "working_set", "brief"))
        kept = [item for item in conversation if item.id > through]
    kept_ids = {item.id for item in kept}
    dropped = [item for item in context.items.values() if item.id not in kept_ids and item.kind != "pin"]
    return dropped, kept


def find_working_set_place(context: Context) -> int:
    """Return the id of the item that a working set follows: after every call, but before a new message."""
    first_said = next((item.id for item in list_unseen(context) if item.kind == "user"), None)
    earlier = itertools.takewhile(lambda item: item.id != first_said, context.items.values())
    return next((item.id for item in reversed(list(earlier)) if item.kind != "working_set"), 0)
