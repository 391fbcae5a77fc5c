"""When to fold and when to summarise: a pure function of the context, the window and the prices.

Every token left in the context is paid for again at each step, at the cached price. Every rewrite pays once more
for all that follows it, at the full price. So the policy waits until what it has wasted by waiting equals the
price of the rewrite. For a context that grows steadily, that is the cheapest moment.
"""

from typing import Literal

from pleat.compaction import placeholders, selection
from pleat.compaction.brief import user_messages
from pleat.compaction.budget import Budget, limits
from pleat.config.schema import ContextCompact
from pleat.context import tokens
from pleat.context.context import Context, Item
from pleat.transcript.events import RELATIVE_PRICES, Reply, Result, Summary

Move = Literal["wait", "fold", "summarise"]

MOST_LEFT_SHARE = 0.7  # An automatic compaction must leave no more than this share of what it replaces.
FIRST_REWRITE_SHARE = 0.1  # The first rewrite may cost this share of the bill so far.
WASTE_FACTOR = 4.0  # This corrects the guesses below, by which waste and price are estimated.
LOOK_UP_PENALTY = 5  # If one result in this many is a look-up, a fold waits for twice the waste.
COMMIT_BONUS = 1.5  # A commit is a good moment to fold, because what came before it is finished.
# About this many tokens are left of a result, of a call, and of the talk beside calls, once they are folded.
FOLDED_RESULT_TOKENS = 20
FOLDED_CALL_TOKENS = 40
FOLDED_REPLY_TOKENS = 70
BRIEF_OPENING = 130  # A brief's own wording takes about this many tokens.


def decide(context: Context, settings: ContextCompact, now: float) -> Move:
    if context.just_restored:
        return "wait"
    budget, keep = Budget.of(context, settings), settings.keep_recent_tool_results
    if keep != "auto":
        if any(placeholders.folded(item, context) for item in reversed(selection.all_but(context, keep, budget))):
            return "fold"
        wants_summary = is_over_threshold(context)
    else:
        folding_pays = fold_pays(context, settings, budget, now)
        most_unfoldable = (
            budget.most_unfoldable if folding_pays else max(budget.least_to_compact, budget.most_unfoldable)
        )
        too_much_unfoldable = (
            settings.threshold_tokens == "auto" and _unfoldable_tokens(context, budget) > most_unfoldable
        )
        # A fold just before a summary would throw away the cache that the summary is about to use.
        if folding_pays and not (too_much_unfoldable and summary_pays(context, budget)):
            return "fold"
        wants_summary = too_much_unfoldable or is_over_threshold(context)
    return "summarise" if wants_summary and summary_pays(context, budget) else "wait"


def is_over_threshold(context: Context) -> bool:
    setup = context.setup
    return context.tokens > setup.ceiling or context.conversation_tokens > setup.threshold > 0


def fold_pays(context: Context, settings: ContextCompact, budget: Budget, now: float) -> bool:
    is_over_fold_limit = context.tokens > limits(context.setup, settings).fold
    if not is_over_fold_limit and (context.setup.free or context.uncompacted_tokens < budget.least_to_compact):
        return False  # A short session would end before any rewrite was repaid.
    recent = selection.recent_steps(context, budget.recent)
    old = selection.before(context, recent, budget)
    if is_over_fold_limit:
        has_moved_on = any(item.id > context.last_fold for item in (*old, *recent))
        return has_moved_on and sum(item.tokens - _tokens_after_fold(item) for item in old) > budget.recent // 2

    # What the last fold left in place was wanted, so only what has come since is counted as waste.
    new = [(age, item) for age, item in _with_ages(old) if item.id > context.last_fold]
    foldable = sum(item.tokens - _tokens_after_fold(item) for _, item in new)
    if foldable < budget.recent * 2:
        return False  # Even a free rewrite is made in batches: it takes time, and takes text from the model.
    prices = context.setup.prices or RELATIVE_PRICES
    waste = sum((item.tokens - _tokens_after_fold(item)) * age for age, item in new) * prices.cached
    quoted = sum(item.tokens for item in context.items.values() if item.kind == "files")
    rewritten = max(quoted, min(budget.working_set // 3, foldable))
    rewritten += sum(_tokens_after_fold(item) for _, item in new) + sum(item.tokens for item in recent)
    price = rewritten * surcharge(context, now)
    if not context.was_rewritten:
        # Cap the first rewrite's cost: the session may end before the saving repays it.
        steps = sum(item.kind == "reply" for item in old)
        if price > FIRST_REWRITE_SHARE * context.uncompacted_tokens * (prices.input + prices.cached * steps / 2):
            return False
    waste_factor = WASTE_FACTOR / (1 + LOOK_UP_PENALTY * context.miss_rate)
    if any(isinstance(item.event, Result) and item.event.output.commits for item in recent):
        waste_factor *= COMMIT_BONUS
    return waste * waste_factor >= price


def surcharge(context: Context, now: float) -> float:
    """What a rewritten token costs over a cached one. That is nothing once the cache has expired anyway."""
    prices, last = context.setup.prices or RELATIVE_PRICES, context.last_reply
    is_cold = last is not None and now - last.time > context.setup.cache_seconds
    return 0 if is_cold else max(prices.written, prices.input) - prices.cached


def summary_pays(context: Context, budget: Budget) -> bool:
    """Whether a brief would be much smaller than what it replaces. This keeps a low threshold from looping."""
    dropped, _ = selection.split(context)
    size = sum(item.tokens for item in dropped if item.kind != "files")
    last = next((event for event in reversed(context.branch) if isinstance(event, Summary)), None)
    if last and sum(item.tokens for item in dropped if item.id > last.id and item.kind != "brief") < budget.least_gain:
        return False
    summary = min(budget.summary, tokens.count(last.text) if last else size // 4)
    user_tokens = sum(item.tokens + user_messages.TAG_TOKENS for item in dropped if item.kind == "user")
    if brief := context.brief:
        others = brief.tokens - tokens.count(brief.summary)
        expected = summary + min(others + user_tokens, max(others, budget.user_messages + budget.lists * 2))
    else:
        expected = summary + BRIEF_OPENING + min(user_tokens, budget.user_messages) + budget.lists
    return expected < min(size * MOST_LEFT_SHARE, size - budget.least_gain)


def _unfoldable_tokens(context: Context, budget: Budget) -> int:
    """The tokens that no fold can free: placeholders, the user's messages and the model's answers."""
    return sum(_tokens_after_fold(item) for item in selection.split(context)[0] if item.kind not in ("files", "brief"))


def _with_ages(items: list[Item]) -> list[tuple[int, Item]]:
    steps, aged = 0, []
    for item in reversed(items):
        aged.append((steps + 1, item))
        steps += item.kind == "reply"
    return aged


def _tokens_after_fold(item: Item) -> int:
    """A guess that is cheap enough to make for every item at every step."""
    if item.kind == "files":
        return 0
    if item.state == "folded" or item.kind not in ("reply", "result"):
        return item.tokens
    if isinstance(reply := item.event, Reply):
        reply_tokens = item.tokens - reply.thought_tokens
        return (
            min(reply_tokens, FOLDED_REPLY_TOKENS + FOLDED_CALL_TOKENS * len(reply.calls))
            if reply.calls
            else reply_tokens
        )
    return min(item.tokens, FOLDED_RESULT_TOKENS)
