"""Layer 1: fold old tool results into placeholders, and keep the code that is being worked on."""

import asyncio
import itertools

from pleat.compaction import placeholders, policy, selection
from pleat.compaction.compactor import Compactor
from pleat.compaction.working_set.chooser import NOTHING, Chooser
from pleat.compaction.working_set.excerpts import Excerpt
from pleat.context import lines, tokens
from pleat.context.context import Context, Item
from pleat.transcript.events import RELATIVE_PRICES, Fold, Result, WorkingSet

KEEP_STEPS = 12  # What stays in place is taken to be carried for this many more steps.
SPARE_SHARE = 0.25  # Unwanted text that stays in place may take this share of the working set's room.


async def fold(compactor: Compactor) -> None:
    keep = compactor.settings.keep_recent_tool_results
    if keep == "auto":
        compactor.journal.record(await asyncio.to_thread(_best_fold, compactor))
    else:
        old = selection.all_but(compactor.context, keep, compactor.budget)
        record(compactor, old, NOTHING if _hides_a_change(compactor.context, old) else None)


def _best_fold(compactor: Compactor) -> Fold:
    """The start of the context stays as it is, and so stays cached, for as long as enough of it is still wanted."""
    context, budget = compactor.context, compactor.budget
    old = selection.before(context, selection.recent_steps(context, budget.recent), budget)
    folded = {item.id: new for item in old if (new := placeholders.folded(item, context))}
    foldable = [item for item in old if item.id in folded or item.kind == "files"]
    freed = {item.id: item.tokens - (folded[item.id].tokens if item.id in folded else 0) for item in foldable}
    always = [item for item in context.items.values() if item.id not in freed and item.state != "folded"]

    chooser = Chooser(context, compactor.disk)
    room = max(budget.after_fold - (context.estimate - sum(freed.values())), 0)
    wanted = chooser.choose(min(room, budget.working_set), always)
    unwanted = _unwanted_tokens(foldable, freed, wanted)
    spare = max(room - sum(tokens.rough(excerpt.text) for excerpt in wanted), 0) + int(room * SPARE_SHARE)
    staying = _worth_keeping(compactor, foldable, unwanted, spare)
    while sum(freed[item.id] for item in staying) > room:
        staying.pop()

    # The wanted lines that stay in place count as a part of the working set.
    in_place = sum(freed[item.id] for item in staying)
    wanted_in_place = in_place - sum(unwanted[item.id] for item in staying)
    # Some room is always left for the lines that edits have changed since.
    allowed = max(min(room - in_place, budget.working_set - wanted_in_place), min(room, budget.working_set) // 6)
    working_set = chooser.working_set(allowed, [*staying, *always], wanted)
    place = {
        "after": selection.last_before_the_user(context),
        "keeps": tuple(item.id for item in staying if item.id < 0),
    }
    replacements = tuple(folded[item.id] for item in foldable[len(staying) :] if item.id in folded)
    return Fold(replacements=replacements, working_set=working_set.model_copy(update=place))


def _unwanted_tokens(foldable: list[Item], freed: dict[int, int], wanted: list[Excerpt]) -> dict[int, int]:
    """How much of what folding each item would free is not wanted. A wanted line counts where it first stands."""
    keys = {key for excerpt in wanted for key in excerpt.keys}
    unwanted = {}
    for item in foldable:
        shown = lines.keys(lines.bare(lines.shown_by(item.message)))
        wanted_share = sum(map(len, shown & keys)) / max(sum(map(len, shown)), 1)
        unwanted[item.id] = int(freed[item.id] * (1 - wanted_share))
        keys -= shown
    return unwanted


def _worth_keeping(compactor: Compactor, foldable: list[Item], unwanted: dict[int, int], spare: int) -> list[Item]:
    """The first of the foldable items, up to the one at which leaving them alone saves most.

    An item that stays spares the quoting of its wanted lines at the full price. But its unwanted lines are paid for
    at every step, and together they may take no more than `spare`.
    """
    context = compactor.context
    carrying_price = (context.setup.prices or RELATIVE_PRICES).cached * KEEP_STEPS
    quoting_price = policy.surcharge(context, compactor.journal.clock())
    best, best_gain, gain = 0, 0.0, 0.0
    for count, item in enumerate(foldable, 1):
        if (spare := spare - unwanted[item.id]) < 0:
            break
        gain += (item.tokens - unwanted[item.id]) * quoting_price - unwanted[item.id] * carrying_price
        if gain > best_gain:
            best, best_gain = count, gain
    return foldable[:best]


def record(compactor: Compactor, items: list[Item], files: WorkingSet | None = None) -> None:
    replacements = tuple(filter(None, (placeholders.folded(item, compactor.context) for item in items)))
    if replacements:
        compactor.journal.record(Fold(replacements=replacements, working_set=files))


def drop_working_set(compactor: Compactor, id: int) -> None:
    """Later ones stay, because they only correct this one. Earlier ones go, because it may have corrected them."""
    later = tuple(other for other in compactor.context.items if other < id)
    compactor.journal.record(Fold(working_set=NOTHING.model_copy(update={"keeps": later})))


def _hides_a_change(context: Context, old: list[Item]) -> bool:
    """Whether folding these would leave a brief's working set out of date, with nothing in view to say so."""
    made = next((-id for id in context.items if id < 0), None)
    if made is None or not old:
        return False
    last = max(item.id for item in old)
    since = itertools.takewhile(lambda event: event.id > made, reversed(context.branch))
    hidden = (event for event in since if event.id <= last)
    return any(event.type == "change" or (isinstance(event, Result) and event.output.diff) for event in hidden)
