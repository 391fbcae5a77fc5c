"""Which items of the context may fold, and which must stay whole."""

import itertools
from collections.abc import Iterator

from pleat.compaction.brief import standing
from pleat.compaction.budget import Budget
from pleat.context.context import Context, Item
from pleat.transcript.events import Reminder, Reply, User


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
    events = (item.event for item in reversed(context.items.values())) if context.active_goal else ()
    on_goal = (event.id for event in events if isinstance(event, Reminder) and event.kind == "goal")
    return context.pinned | skills | set(itertools.islice(on_goal, 1))


def foldable(context: Context, budget: Budget) -> list[Item]:
    """What a fold takes: all that the model has answered, but for what is held."""
    first_unseen = next(iter(unseen(context)), None)
    answered = itertools.takewhile(lambda item: item is not first_unseen, context.items.values())
    pinned = held(context, budget)
    return [item for item in answered if item.id not in pinned]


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


def finished_steps(items: list[Item], context: Context) -> Iterator[list[Item]]:
    """Of some items, each run of steps that a later request has followed, but for its last step.

    That one stays to show that the work was done by calls. Its last result ends the list, and takes the digest.

    What has been folded already is cached, and stays. So does a step of which a part is not among the items.
    """
    wanted = {item.id for item in items if item.state != "folded" and item.id > context.folded_through}
    messages = (item.event for item in context.items.values() if isinstance(item.event, User))
    request = max((message.id for message in messages if not message.steers), default=0)
    steps: list[list[Item]] = []
    for item in itertools.takewhile(lambda item: request and item.id != request, context.items.values()):
        if item.message.calls:
            steps.append([item])
        elif item.kind == "result" and steps:
            steps[-1].append(item)
        elif item.kind == "user":
            steps.append([])
    for _, run in itertools.groupby(steps, bool):
        *earlier, last = run
        if found := [item for step in earlier if wanted.issuperset(each.id for each in step) for item in step]:
            yield [*found, last[-1]]


def split(context: Context, through: int | None = None) -> tuple[list[Item], list[Item]]:
    """What a compaction would drop, and what it would keep. Pins are neither: they follow the brief.

    `through` is the last item that its summary covers, if that was written earlier.
    """
    conversation = (item for item in context.items.values() if item.kind not in ("pin", "working_set", "brief"))
    kept = unseen(context) if through is None else [item for item in conversation if item.id > through]
    staying = {item.id for item in kept}
    return [item for item in context.items.values() if item.id not in staying and item.kind != "pin"], kept


def last_before_the_user(context: Context) -> int:
    """The item that a working set follows: it comes after every call whose edits it shows, but before a new message."""
    new = unseen(context)
    first_said = next((item.id for item in new if item.kind == "user"), None)
    earlier = itertools.takewhile(lambda item: item.id != first_said, context.items.values())
    return next((item.id for item in reversed(list(earlier)) if item.kind != "working_set"), 0)
