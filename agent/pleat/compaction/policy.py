"""When to rewrite the context: a pure function of the context, the window, and the rules of the provider's cache.

A token that is left in the context is paid for at every step, at the cached price. A rewrite pays once more for all
that follows its first change, and the model loses some of what it knew. The policy waits until what waiting has
wasted equals that price. For a context that grows steadily, that is the cheapest moment.
"""

from dataclasses import dataclass
from typing import Literal

from pleat.compaction import placeholders, seams, selection
from pleat.compaction.brief import user_messages
from pleat.compaction.budget import Budget, limits
from pleat.compaction.weights import FITTED, Weights
from pleat.config.schema import ContextCompact
from pleat.context import cache, tokens
from pleat.context.context import Context, Item
from pleat.transcript.events import Reply, Summary

Move = Literal["wait", "prepare", "fold", "summarise"]  # To prepare is to have a summary written in the background.

MOST_LEFT_SHARE = 0.7  # of what an automatic compaction replaces
CLEARLY = 2  # multiplier for the loss, in the middle of a train of thought
NEARLY_FULL = 0.7  # of the size at which the window forces a fold
# Estimates, in tokens.
FOLDED_RESULT_TOKENS = 20
FOLDED_CALL_TOKENS = 70
BRIEF_OPENING = 130


@dataclass(frozen=True)
class Policy:
    context: Context
    settings: ContextCompact
    weights: Weights = FITTED

    def decide(self, now: float) -> Move:
        context, setup, keep = self.context, self.context.setup, self.settings.keep_recent_tool_results
        if context.just_restored:
            return "wait"
        if keep != "auto":
            old = selection.all_but(context, keep, self.budget)
            if any(placeholders.folded(item, context) for item in reversed(old)):
                return "fold"
        elif self._must_fold() or self._is_due(now):
            return "summarise" if context.ready_summary else "fold"
        is_past_a_threshold = context.tokens > setup.ceiling or context.conversation_tokens > setup.threshold > 0
        if is_past_a_threshold and self.summary_pays():
            return "summarise"
        return "prepare" if self.summary_is_coming(now) else "wait"

    def summary_is_coming(self, now: float) -> bool:
        """Whether a rewrite is near, and should be a summary. With a number in the settings, that says when."""
        settings, context = self.settings, self.context
        is_auto = settings.threshold_tokens == settings.keep_recent_tool_results == "auto"
        if context.ready_summary or context.setup.free or not is_auto:
            return False
        is_nearly_full = context.tokens > limits(context.setup, settings).fold * NEARLY_FULL
        if not is_nearly_full and not self._rewrite_pays(now, is_seam=True, summarises=True):
            return False
        dropped = [item for item in selection.split(context)[0] if item.kind not in ("working_set", "brief", "user")]
        gone = {item.id for steps in selection.finished_steps(dropped, context) for item in steps[:-1]}
        unfoldable = sum(_tokens_after_fold(item) for item in dropped if item.id not in gone)
        return unfoldable > self.budget.most_unfoldable and self.summary_pays()

    def summary_pays(self) -> bool:
        """Whether a brief would be much smaller than what it replaces. This keeps a low threshold from looping."""
        context, budget = self.context, self.budget
        dropped, _ = selection.split(context)
        size = sum(item.tokens for item in dropped if item.kind != "working_set")
        last = next((event for event in reversed(context.branch) if isinstance(event, Summary)), None)
        since = sum(item.tokens for item in dropped if item.id > last.id and item.kind != "brief") if last else size
        if since < budget.least_gain:
            return False
        summary = min(budget.summary, tokens.count(last.text) if last else size // 4)
        user_tokens = sum(item.tokens + user_messages.TAG_TOKENS for item in dropped if item.kind == "user")
        if brief := context.brief:
            others = brief.tokens - tokens.count(brief.summary)
            expected = summary + min(others + user_tokens, max(others, budget.user_messages + budget.lists * 2))
        else:
            expected = summary + BRIEF_OPENING + min(user_tokens, budget.user_messages) + budget.lists
        return expected < min(size * MOST_LEFT_SHARE, size - budget.least_gain)

    def acts_at(self) -> int:
        """About the size at which the context will be rewritten, if it goes on growing as it has and no seam comes."""
        context, setup = self.context, self.context.setup
        limit = min(setup.ceiling, context.fixed + setup.threshold) if setup.threshold else setup.ceiling
        if self.settings.keep_recent_tool_results != "auto":
            return limit
        limit = min(limit, limits(setup, self.settings).fold)
        if setup.free or not (cached_price := setup.billing.cached):
            return limit
        new = self._new_items()
        foldable = sum(item.tokens - _tokens_after_fold(item) for _, item in new)
        growth = (foldable + 20_000) / (new[-1][0] + 20 if new else 20)  # It starts from a usual 1,000 tokens a step.
        price = self._price(new, cache.surcharge(setup), is_seam=False)
        pays_at = context.tokens - foldable + (2 * growth * price / cached_price) ** 0.5
        too_short_by = self.budget.least_to_compact - context.uncompacted_tokens
        return min(limit, round(max(pays_at, context.tokens + too_short_by)))

    @property
    def budget(self) -> Budget:
        return Budget.of(self.context, self.settings, self.weights)

    def _is_due(self, now: float) -> bool:
        context = self.context
        is_seam = seams.is_at_seam(context) or cache.is_cold(context, now)
        return self._rewrite_pays(now, is_seam, bool(context.ready_summary), seams.continuity(context))

    def _must_fold(self) -> bool:
        context, budget = self.context, self.budget
        if context.tokens <= limits(context.setup, self.settings).fold:
            return False
        old = selection.foldable(context, budget)
        has_grown = any(item.id > context.last_fold for item in context.items.values())
        return has_grown and sum(item.tokens - _tokens_after_fold(item) for item in old) > budget.least_gain

    def _rewrite_pays(self, now: float, is_seam: bool, summarises: bool, continuity: float = 1) -> bool:
        context, prices, budget = self.context, self.context.setup.billing, self.budget
        if context.setup.free or context.uncompacted_tokens < budget.least_to_compact:
            return False  # A short session would end before any rewrite was repaid.
        new = self._new_items()
        freed = [(age, item.tokens - (0 if summarises else _tokens_after_fold(item))) for age, item in new]
        if (total := sum(size for _, size in freed)) < budget.least_gain * 6:
            return False  # Even a free rewrite is made in batches: it takes text from the model.
        if cache.is_cold(context, now):  # All that stays must be written again anyway.
            return total * prices.written >= self._price(new, 0, is_seam, continuity)
        waste = sum(age * size for age, size in freed) * prices.cached
        return waste >= self._price(new, cache.surcharge(context.setup), is_seam, continuity)

    def _price(self, new: list[tuple[int, Item]], surcharge: float, is_seam: bool, continuity: float = 1) -> float:
        """What is already folded stays cached. What follows it is written again, with the working set."""
        rewritten = sum(_tokens_after_fold(item) for _, item in new) + self.budget.working_set * continuity
        loss = self.weights.rewrite_loss * (1 if is_seam else CLEARLY)
        return rewritten * surcharge + loss * continuity * self.context.setup.billing.input

    def _new_items(self) -> list[tuple[int, Item]]:
        """What a fold would take that the last one did not see, the newest first, each with its age in steps."""
        steps, aged = 0, []
        for item in reversed(selection.foldable(self.context, self.budget)):
            if item.state != "folded" and item.kind != "working_set" and item.id > self.context.folded_through:
                aged.append((steps + 1, item))
                steps += item.kind == "reply"
        return aged


def _tokens_after_fold(item: Item) -> int:
    """A guess that is cheap enough to make for every item at every step."""
    if item.kind == "working_set":
        return 0
    if item.state == "folded" or item.kind not in ("reply", "result"):
        return item.tokens
    if isinstance(reply := item.event, Reply):
        said = item.tokens - reply.thought_tokens
        return min(said, FOLDED_CALL_TOKENS * len(reply.calls)) if reply.calls else said
    return min(item.tokens, FOLDED_RESULT_TOKENS)
