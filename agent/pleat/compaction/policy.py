"""When to fold and when to summarise: a pure function of the context, the window and the prices.

Every token left in the context is paid for again at each step, at the cached price. Every rewrite pays once more
for all that follows it, at the full price. So the policy waits until what it has wasted by waiting equals the
price of the rewrite. For a context that grows steadily, that is the cheapest moment.
"""

from dataclasses import dataclass
from typing import Literal

from pleat.compaction import micro
from pleat.compaction.budget import Budget
from pleat.config.schema import ContextCompact
from pleat.context.context import Context, Item
from pleat.transcript.events import RELATIVE_PRICES, Reply

RECENT_STEPS = 3
FIRST_STAKE = 0.05  # of the bill so far
FOLDED_RESULT, FOLDED_CALL, FOLDED_TALK = 20, 40, 70  # about what is left of each, in tokens
EAGERNESS = 1.5  # those guesses, and that of the next working set, make a rewrite look dearer than it turns out


@dataclass(frozen=True)
class Plan:
    move: Literal["wait", "fold", "summarise"]
    recent: list[Item]  # what a fold leaves whole


def decide(context: Context, settings: ContextCompact, budget: Budget, now: float) -> Plan:
    recent = recent_steps(context, budget.recent)
    old = micro.before(context, recent, budget)
    window, prices = context.setup.window, context.setup.prices or RELATIVE_PRICES
    crowded = context.tokens > window * settings.thresholds.tool_result_clear
    if not crowded and context.uncompacted_tokens < budget.floor:
        return Plan("wait", recent)  # a short session would end before any rewrite was repaid

    bulk = waste = residue = rewritten = carried = 0
    for steps_ago, item in _with_ages(old):
        left = _left_of(item)
        if item.kind == "files":
            carried = item.tokens
        elif item.kind != "brief":
            bulk, waste, residue = bulk + item.tokens - left, waste + (item.tokens - left) * steps_ago, residue + left
            rewritten += left if item.state != "folded" else 0
    files = min(max(carried, budget.working_set // 3), carried + bulk)
    saving = carried + bulk - files
    waste = waste * saving // max(bulk, 1)
    rewritten += files + sum(item.tokens for item in recent)

    cold = context.last_reply is not None and now - context.last_reply.time > context.setup.cache_seconds
    surcharge = 0 if cold else max(prices.written, prices.input) - prices.cached
    repaid = waste * prices.cached * EAGERNESS >= rewritten * surcharge
    if context.uncompacted_tokens == context.estimate:
        # The first rewrite has no savings behind it, and the session may end at once. It stakes only a little.
        steps = sum(item.kind == "reply" for item in old)
        billed = context.uncompacted_tokens * (prices.input + prices.cached * steps / 2)
        repaid &= (rewritten - files + min(budget.working_set, bulk // 2)) * surcharge <= billed * FIRST_STAKE
    # Even a free rewrite is made in batches: it takes time, and takes text from the model.
    if saving >= budget.recent and (repaid or crowded):
        worn = settings.threshold_tokens == "auto" and residue > budget.residue
        return Plan("summarise" if worn else "fold", recent)
    talkative = settings.threshold_tokens == "auto" and residue > max(budget.floor, budget.residue)
    return Plan("summarise" if talkative else "wait", recent)


def recent_steps(context: Context, budget: int) -> list[Item]:
    """What the model has not seen, and the steps just before it as far as the budget goes."""
    new = micro.unseen(context)
    earlier = [item for item in context.items.values() if item.id > 0 and (not new or item.id < new[0].id)]
    starts = [n for n, item in enumerate(earlier) if item.kind == "reply" and item.state == "whole"]
    for start in starts[1 - RECENT_STEPS :]:
        if sum(item.tokens for item in earlier[start:]) <= budget:
            return earlier[start:] + new
    return new


def _with_ages(items: list[Item]) -> list[tuple[int, Item]]:
    steps, aged = 0, []
    for item in reversed(items):
        aged.append((steps + 1, item))
        steps += item.kind == "reply"
    return aged


def _left_of(item: Item) -> int:
    """A guess that is cheap enough to make for every item at every step."""
    if item.state == "folded" or item.kind not in ("reply", "result"):
        return item.tokens
    if isinstance(reply := item.event, Reply):
        said = item.tokens - reply.thought_tokens
        return min(said, FOLDED_TALK + FOLDED_CALL * len(reply.calls)) if reply.calls else said
    return min(item.tokens, FOLDED_RESULT)
