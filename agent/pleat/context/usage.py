"""What a session has spent, and what it would have spent had it never compacted."""

from dataclasses import dataclass, field
from typing import Literal

from pleat.context import cache, tokens
from pleat.context.context import Context
from pleat.transcript.events import Event, Reply, Result, Spend, Summary, Usage

Mark = Literal["", "fold", "compaction"]


@dataclass(frozen=True, slots=True)
class StepUsage:
    """One request of the main loop. Costs are running totals, in dollars or else in input tokens."""

    id: int
    usage: Usage
    mark: Mark
    spent: float
    uncompacted: float


@dataclass
class UsageTotals:
    steps: list[StepUsage] = field(default_factory=list)
    input: int = 0
    cached: int = 0
    output: int = 0
    cost: float | None = None  # None until a price is known
    spent: float = 0
    saved: float = 0  # net of summaries, of the cache lost to rewrites, and of look-ups
    on_summaries: float = 0
    on_warming: float = 0
    on_critic: float = 0
    read: int = 0  # tokens that tools returned
    read_again: int = 0  # of those, the ones that had been shown before and had left the context
    priced: bool = False  # whether `spent` and `saved` are dollars
    _mark: Mark = ""
    _uncompacted_input: float = 0
    _step_results: list[Result] = field(default_factory=list)
    _step_would_cost: float = 0  # With no compaction, the latest step would have cost this beside its new input.

    def apply(self, event: Event, context: Context) -> None:
        """Count an event. `context` is as it stood just before that."""
        if event.type == "compaction" or (event.type == "fold" and not self._mark):
            self._mark = "compaction" if event.type == "compaction" else "fold"
        if event.type == "result" and isinstance(event, Result):
            self.read += event.tokens
            self.read_again += event.again
            self._step_results.append(event)
        if isinstance(event, Reply | Summary | Spend):
            self._count_request(event, context)

    def _count_request(self, event: Reply | Summary | Spend, context: Context) -> None:
        usage, prices = event.usage, context.setup.billing
        if self.priced != (context.setup.prices is not None):  # The unit changes, so the comparison starts again.
            self.priced = not self.priced
            self.spent = self.saved = self.on_summaries = self.on_warming = self.on_critic = self._step_would_cost = 0
        bill = usage.cost if self.priced and usage.cost is not None else prices.of(usage)
        self.spent += bill
        if isinstance(event, Spend) and event.warms:
            self.on_warming += bill
        elif isinstance(event, Spend) and event.by_critic:
            self.on_critic += bill
        elif isinstance(event, Summary):
            self.on_summaries += bill
            self.saved -= bill
        elif isinstance(event, Reply):
            if self._step_results and all(result.is_look_up for result in self._step_results):
                self.saved -= self._step_would_cost  # With no compaction, that step would never have been made.
            uncompacted = self._without_compaction(event, context)
            self.saved += prices.of(uncompacted) - prices.of(usage)
            carried = uncompacted.cached or uncompacted.input
            self._step_would_cost = prices.of(Usage(input=carried, cached=uncompacted.cached, output=usage.output))
            self._step_results = []
            self.steps.append(StepUsage(event.id, usage, self._mark, self.spent, self.spent + self.saved))
            self._mark = ""
        self.input += usage.input
        self.cached += usage.cached
        self.output += usage.output
        if usage.cost is not None:
            self.cost = (self.cost or 0) + usage.cost

    def _without_compaction(self, reply: Reply, context: Context) -> Usage:
        """Return the usage that a step would have had, if nothing had ever been compacted."""
        usage = reply.usage
        removed = round((context.uncompacted_tokens - context.estimate) * context.scale)
        earlier, self._uncompacted_input = self._uncompacted_input, usage.input + removed
        if not removed:
            return usage
        # The long context would have been cached whenever the short one was, and across our own rewrites too.
        alive = not cache.is_cold(context, context.branch[-1].time)
        warm = usage.cached > 0 if not self._mark else self.cached > 0 and alive
        cached = round(min(earlier, self._uncompacted_input)) if warm else 0
        written = round(self._uncompacted_input) - cached if usage.written else 0
        return Usage(input=round(self._uncompacted_input), cached=cached, written=written, output=usage.output)

    def amount(self, value: float) -> str:
        """Return a cost as text: in dollars, or with no known price in input tokens."""
        if not self.priced:
            return f"{tokens.short(value)} tokens"
        return f"-${-value:,.2f}" if value < 0 else f"${value:,.2f}"

    def describe_cost(self) -> str:
        """Return the cost and the saving, such as "$1.20 · saved $0.45". A part that is not known is left out."""
        parts = [] if self.cost is None else [f"${self.cost:,.2f}"]
        if abs(self.saved) >= (0.005 if self.priced else 1):
            amount = self.amount(abs(self.saved)).removesuffix(" tokens")
            parts.append(f"saved {amount}" if self.saved > 0 else f"{amount} extra")
        return " · ".join(parts)

    def describe(self) -> str:
        """Return the session's tokens, cost and saving in a line."""
        if not self.input:
            return ""
        parts = filter(
            None, [f"{tokens.short(self.input)} in", f"{tokens.short(self.output)} out", self.describe_cost()]
        )
        return " · ".join(parts)
