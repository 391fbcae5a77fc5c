"""When to rewrite the context: a pure function of the context, the window, and the rules of the provider's cache.

A token that is left in the context is paid for at every step, at the cached price. A rewrite pays once more for all
that follows its first change, and the model loses some of what it knew. The policy waits until what waiting has
wasted equals that price. For a context that grows steadily, that is the cheapest moment.
"""

import functools
from dataclasses import dataclass
from typing import Literal

from pleat.compaction import pasted, placeholders, seams, selection
from pleat.compaction.brief import user_messages
from pleat.compaction.budget import Budget, Limits, find_limits
from pleat.compaction.weights import FITTED, Weights
from pleat.config.schema import ContextCompact
from pleat.context import cache, tokens
from pleat.context.context import Context, Item
from pleat.transcript.events import Reply, User

Move = Literal["wait", "prepare", "fold", "summarise"]  # To prepare is to have a summary written in the background.

MOST_LEFT_SHARE = 0.7  # of what an automatic compaction replaces
MID_THOUGHT = 2  # multiplier for the loss of a rewrite that is not at a seam
OTHER_WORK = 0.3  # multiplier for the loss at a request about other code
NEARLY_FULL = 0.7  # of the size at which the window forces a fold
MOSTLY = 2 / 3  # Where finished requests hold this share of what a fold would free, the work in progress stays.
# Estimates, in tokens.
FOLDED_RESULT_TOKENS = 20
FOLDED_CALL_TOKENS = 40
BRIEF_OPENING_TOKENS = 130


@dataclass(frozen=True)
class Policy:
    """The decisions for a context as it is now. Make a new one once the context has changed."""

    context: Context
    settings: ContextCompact
    weights: Weights = FITTED

    def decide(self, now: float) -> Move:
        """Return what to do before the next request."""
        context, setup, keep = self.context, self.context.setup, self.settings.keep_recent_tool_results
        if context.just_restored:
            return "wait"
        if keep != "auto":
            old = selection.list_all_but_latest(context, keep, self._budget)
            if any(placeholders.fold_item(item, context) for item in reversed(old)):
                return "fold"
        elif self._window_forces_fold() or self._rewrite_pays(now, seams.is_at_seam(context)):
            return "summarise" if context.ready_summary else "fold"
        is_past_a_threshold = context.tokens > setup.ceiling or context.conversation_tokens > setup.threshold > 0
        if is_past_a_threshold and self.summary_pays():
            return "summarise"
        return "prepare" if self.summary_is_coming(now) else "wait"

    def choose_items_to_fold(self) -> list[Item]:
        """Return what a fold takes: only what came before the request in progress, if that frees enough."""
        context, budget = self.context, self._budget
        foldable = selection.list_foldable(context, budget)
        request_id = selection.find_request_id(context)
        old = [item for item in foldable if item.id < request_id]
        freed = _count_freed(old)
        if freed >= _count_freed(foldable) * MOSTLY and context.estimate - freed <= budget.after_fold:
            return old
        return foldable

    def summary_is_coming(self, now: float) -> bool:
        """Return whether a rewrite is near, and should be a summary. With a number in the settings, that says when."""
        settings, context = self.settings, self.context
        is_auto = settings.threshold_tokens == settings.keep_recent_tool_results == "auto"
        if context.ready_summary or context.setup.free or not is_auto:
            return False
        is_nearly_full = context.tokens > self._limits.fold * NEARLY_FULL
        if not is_nearly_full and not self._rewrite_pays(now, is_seam=True, by_summary=True):
            return False
        return self._count_unfoldable() > self._budget.most_unfoldable and self.summary_pays()

    def summary_pays(self) -> bool:
        """Return whether a brief would be much smaller than what it replaces. So a low threshold cannot loop."""
        context, budget = self.context, self._budget
        dropped, _ = selection.split_for_summary(context)
        size = sum(item.tokens for item in dropped if item.kind != "working_set")
        if last := context.last_summary:
            grown = sum(item.tokens for item in dropped if item.id > last.id and item.kind != "brief")
            summary = min(tokens.count(last.text), budget.summary)
        else:
            grown = size
            summary = min(size // 4, budget.summary)
        if grown < budget.least_gain:
            return False
        expected = summary + self._estimate_brief_without_summary(dropped)
        return expected < min(size * MOST_LEFT_SHARE, size - budget.least_gain)

    @functools.cached_property
    def _limits(self) -> Limits:
        return find_limits(self.context.setup, self.settings)

    @functools.cached_property
    def _budget(self) -> Budget:
        return Budget.of(self.context, self.settings, self.weights)

    def _estimate_brief_without_summary(self, dropped: list[Item]) -> int:
        budget, brief = self._budget, self.context.brief
        messages = [item for item in dropped if item.kind == "user"]
        user_tokens = sum(_estimate_folded_size(item) + user_messages.TAG_TOKENS for item in messages)
        if not brief:
            return BRIEF_OPENING_TOKENS + min(user_tokens, budget.user_messages) + budget.lists
        last_time = brief.tokens - tokens.count(brief.summary)
        most = max(last_time, budget.user_messages + budget.lists * 2)
        return min(last_time + user_tokens, most)

    def _count_unfoldable(self) -> int:
        """Return the tokens of placeholders and answers that a fold would leave, and a summary would not."""
        dropped, _ = selection.split_for_summary(self.context)
        steps = [item for item in dropped if item.kind not in ("working_set", "brief", "user")]
        digested = {item.id for run in selection.group_finished_steps(steps, self.context) for item in run[:-1]}
        return sum(_estimate_folded_size(item) for item in steps if item.id not in digested)

    def _window_forces_fold(self) -> bool:
        context = self.context
        if context.tokens <= self._limits.fold:
            return False
        budget = self._budget
        has_grown = any(item.id > context.last_fold_event_id for item in context.items.values())
        return has_grown and _count_freed(selection.list_foldable(context, budget)) > budget.least_gain

    def _rewrite_pays(self, now: float, is_seam: bool, by_summary: bool = False) -> bool:
        """Return whether keeping the old items has by now cost as much as a rewrite would."""
        context, prices, budget = self.context, self.context.setup.billing, self._budget
        if context.setup.free or context.uncompacted_tokens < budget.least_to_compact:
            return False  # A short session would end before any rewrite was repaid.
        freed = wasted = rewritten = 0
        for age, item in self._list_unfolded_by_age():
            left = _estimate_folded_size(item)
            gain = item.tokens if by_summary or context.ready_summary else item.tokens - left
            freed += gain
            wasted += gain * age
            rewritten += left
        if freed < budget.least_gain * 6:
            return False  # Even a free rewrite is made in batches: it takes text from the model.

        is_cold = cache.is_cold(context, now)
        loss = self.weights.rewrite_loss * prices.input
        if seams.begins_other_work(context) and not by_summary:
            loss *= OTHER_WORK
        else:
            rewritten += budget.working_set
        if is_cold:  # All that stays must be written again anyway.
            return freed * prices.written >= loss
        if not is_seam:
            loss *= MID_THOUGHT
        return wasted * prices.cached >= rewritten * cache.find_surcharge(context.setup) + loss

    def _list_unfolded_by_age(self) -> list[tuple[int, Item]]:
        """Return what a fold would take that the last one did not see, each item with its age in steps."""
        context = self.context
        age, aged = 1, []
        for item in reversed(selection.list_foldable(context, self._budget)):
            if item.state != "folded" and item.id > context.last_folded_item_id:
                aged.append((age, item))
                if item.kind == "reply":
                    age += 1
        return aged


def _count_freed(items: list[Item]) -> int:
    return sum(item.tokens - _estimate_folded_size(item) for item in items)


def _estimate_folded_size(item: Item) -> int:
    """Return about how many tokens a fold would leave of an item. It is cheap enough to call at every step."""
    if item.kind == "working_set":
        return 0
    if item.state == "folded":
        return item.tokens
    if item.kind == "result":
        return min(item.tokens, FOLDED_RESULT_TOKENS)
    event = item.event
    if isinstance(event, Reply):
        said = item.tokens - event.thought_tokens
        return min(said, FOLDED_CALL_TOKENS * (len(event.calls) + 1)) if event.calls else said
    if isinstance(event, User) and (folded := pasted.fold(event)).removed:
        return min(item.tokens, tokens.rough(folded.text) + tokens.rough(folded.attached))
    return item.tokens
