"""What other compaction settings would have cost and kept. The real policies run; only the model is missing."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pleat import loop
from pleat.compaction import budget, selection, truncate
from pleat.compaction.compactor import Compactor
from pleat.config.schema import ContextCompact
from pleat.context import tokens
from pleat.context.context import Context, Item
from pleat.context.meter import sparkline
from pleat.journal import Journal
from pleat.transcript.events import RELATIVE_PRICES, Event, Reply, Result, Setup, Summary, Usage, User

SUMMARY_TOKENS = 1500  # of each stand-in summary
PROMPT_TOKENS = 1500  # where the recording has no prompt of its own
EVERYTHING = 10**9


@dataclass
class Score:
    cost: float = 0  # in input tokens
    sizes: list[int] = field(default_factory=list)
    summaries: int = 0
    edits: int = 0  # whose old text had been seen
    in_view: int = 0


def presets(own: ContextCompact) -> dict[str, ContextCompact | None]:
    def keeping(results: int | str) -> ContextCompact:
        return own.model_copy(update={"keep_recent_tool_results": results, "threshold_tokens": "auto"})

    return {"never": None, "keep 3": keeping(3), "summary alone": keeping(EVERYTHING), "auto": keeping("auto")}


class Run:
    """One session under one setting. With none, nothing is ever compacted and there is no window."""

    def __init__(self, settings: ContextCompact | None, window: int, score: Score) -> None:
        self.journal, self.score, self._acts = Journal(), score, settings is not None
        self.context, self._settings = self.journal.context, settings or ContextCompact()
        self.compactor = Compactor(self.journal, self._settings, self._summarise, read=lambda path: None)
        self._window = window if settings else EVERYTHING
        self._cached: list[Item] = []
        self._history: set[str] = set()
        self._now = 0.0
        self.journal.clock = lambda: self._now

    async def play(self, events: list[Event]) -> None:
        recorded = next((event for event in reversed(events) if isinstance(event, Setup)), Setup(model="simulated"))
        sizes = budget.sizes(self._window, 4096, self._settings)
        prompt = {} if recorded.system else {"system_tokens": PROMPT_TOKENS}
        self.journal.record(recorded.model_copy(update={**sizes, **prompt}))
        for event in Context.of(events).branch:
            self._now = event.time
            if isinstance(event, Reply):
                await self._step(event)
            elif isinstance(event, Result):
                calls = len(self.context.last_reply.calls) if self.context.last_reply else 1
                share = self.compactor.budget.step // max(calls, 1)
                too_big = event.tokens > share
                self.journal.record(
                    truncate.result(self.journal.next_id, event.call_id, event.output, share) if too_big else event
                )
                self._history |= _lines(event.output.text)
            elif isinstance(event, User):
                self.journal.record(truncate.user(self.journal.next_id, event, self.compactor.budget.message))
            elif event.type in ("todo", "change"):
                self.journal.record(event)

    async def _step(self, reply: Reply) -> None:
        if self._acts:
            await loop.compact_if_due(self.compactor)
        items = list(self.context.items.values())
        self.score.sizes.append(self._bill(items))
        self._cached = items
        for given in (call.parsed() or {} for call in reply.calls):
            wanted = _lines(str(given.get("old_text", "")))
            if _mostly(wanted, self._history):
                self.score.edits += 1
                self.score.in_view += _mostly(wanted, {line for item in items for line in _shown(item)})
            self._history |= _lines(str(given.get("new_text") or given.get("content") or ""))
        self.journal.record(reply.model_copy(update={"usage": Usage(estimated=True)}))

    async def _summarise(self, question: Summary) -> Reply:
        length = min(SUMMARY_TOKENS, question.max_output)
        if question.before is not None:
            self._bill(selection.split(self.context)[0])
        self.score.cost += self._weigh(Usage(input=tokens.count(question.prompt), output=length))
        self.score.summaries += 1
        return Reply(text="done" + " and" * (length - 1))

    def _bill(self, items: list[Item]) -> int:
        """A request is cached as far as it is the same as the last, unless the cache has expired."""
        last, size = self.context.last_reply, self.context.fixed + sum(item.tokens for item in items)
        cached = 0
        if last and self._now - last.time <= self.context.setup.cache_seconds:
            cached = self.context.fixed
            for item, earlier in zip(items, self._cached, strict=False):
                if item is not earlier:
                    break
                cached += item.tokens
        self.score.cost += self._weigh(Usage(input=size, cached=cached, written=size - cached))
        return size

    def _weigh(self, usage: Usage) -> float:
        prices = self.context.setup.prices
        return prices.of(usage) * 1e6 / prices.input if prices and prices.input else RELATIVE_PRICES.of(usage)


def _lines(text: str) -> set[str]:
    return {line for line in map(str.strip, text.split("\n")) if len(line) >= 12}


def _shown(item: Item) -> set[str]:
    arguments = (value for call in item.message.calls for value in (call.parsed() or {}).values())
    return _lines("\n".join([item.message.text, *map(str, arguments)]))


def _mostly(wanted: set[str], present: set[str]) -> bool:
    return bool(wanted) and len(wanted & present) >= 0.9 * len(wanted)


async def compare(
    sessions: list[list[Event]], settings: dict[str, ContextCompact | None], window: int
) -> dict[str, Score]:
    scores = {name: Score() for name in settings}
    for events in sessions:
        for name, setting in settings.items():
            await Run(setting, window, scores[name]).play(events)
    return scores


def table(scores: dict[str, Score]) -> Iterator[str]:
    never, width = scores["never"], max(map(len, scores))
    yield f"{'':{width}}  {'cost':>5} {'billed':>7} {'peak':>6} {'summaries':>9} {'edits in view':>13}  context by step"
    for name, score in scores.items():
        view = f"{score.in_view / score.edits:.1%} of {score.edits}" if score.edits else "no edits"
        billed, peak = tokens.short(score.cost), tokens.short(max(score.sizes, default=0))
        figures = f"{score.cost / (never.cost or 1):5.2f} {billed:>7} {peak:>6}"
        plot = sparkline(score.sizes, 18, max(never.sizes, default=0))
        yield f"{name:{width}}  {figures} {score.summaries:>9} {view:>13}  {plot}"
