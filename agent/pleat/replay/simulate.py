"""What other compaction settings would have cost and kept. The real policies run; only the model is missing."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pleat import loop
from pleat.compaction import budget, truncate
from pleat.compaction.compactor import Compactor
from pleat.compaction.results import ResultRecorder
from pleat.compaction.weights import FITTED, Weights
from pleat.config.providers import traits
from pleat.config.schema import ContextCompact
from pleat.context import lines, tokens
from pleat.context.cache import SimulatedCache
from pleat.context.context import Context, Item, count_unchanged
from pleat.context.journal import Journal
from pleat.replay.look_ups import Needs
from pleat.replay.recorded_disk import RecordedDisk
from pleat.transcript.events import Call, Event, Prices, Reply, Result, Setup, Summary, Usage, User, relative_prices
from pleat.transcript.text import format_event_text
from pleat.views.meter import draw_sparkline
from pleat_tools.support.values import Output

SUMMARY_TOKENS = 1500  # assumed
LOOK_UP_TOKENS = 150  # assumed output
PROMPT_TOKENS = 1500  # for the system prompt and the tools, where a recording has none
IMPORTED_WINDOW = 128_000  # Another agent's recording does not say what its window was.
EVERYTHING = 10**9

LEGEND = """
cost       the bill as a share of never compacting; look-ups and summaries are included
billed     that bill in input tokens, with cached tokens and output weighed by their prices
peak       the largest request
look-ups   extra steps to fetch again what a reply needed, for each hundred recorded steps
in view    the share of edits whose old text needed no look-up
A recorded model cannot react to what is missing, so none of this measures task success."""


@dataclass
class Requests:
    """Those that one recorded step has led to. Its own is the last, and has no output."""

    usages: list[Usage] = field(default_factory=list)
    has_look_up: bool = False


@dataclass
class Score:
    cost: float = 0  # in input tokens
    requests: dict[int, Requests] = field(default_factory=dict)  # by the id of the recorded reply
    sizes: list[int] = field(default_factory=list)
    summaries: int = 0
    rewrites: int = 0
    look_ups: int = 0
    edits: int = 0  # those whose old text had been seen
    in_view: int = 0

    @property
    def look_up_rate(self) -> float:
        return self.look_ups / max(len(self.sizes) - self.look_ups, 1)


def find_window(events: list[Event]) -> int:
    """Return the window of a recording's latest setup, or an assumed one for an import."""
    setups = [event for event in events if isinstance(event, Setup) and event.system]
    return setups[-1].window if setups else IMPORTED_WINDOW


def build_presets(own: ContextCompact) -> dict[str, ContextCompact | None]:
    """Return the settings to compare, by name. Each varies the user's `own`, and None never compacts."""

    def keeping(results: int | str) -> ContextCompact:
        return own.model_copy(update={"keep_recent_tool_results": results, "threshold_tokens": "auto"})

    return {"never": None, "keep 3": keeping(3), "summary alone": keeping(EVERYTHING), "auto": keeping("auto")}


class Run:
    """One session under one setting. With none, nothing is ever compacted and there is no window."""

    def __init__(self, settings: ContextCompact | None, window: int, score: Score, weights: Weights = FITTED) -> None:
        self.journal = Journal()
        self.context = self.journal.context
        self.score = score
        self._compacts = settings is not None
        self._settings = settings or ContextCompact()
        self._window = window if settings else EVERYTHING
        self._disk = RecordedDisk()
        self._needs = Needs(self._disk)
        self.compactor = Compactor(self.journal, self._settings, self._summarise, self._disk, weights)
        self._results = ResultRecorder(self.compactor)
        self._cache = SimulatedCache()
        self._requests = Requests()
        self._items_in_view: list[Item] = []
        self._texts_in_view: list[str] = []  # one for each of those
        self._now = 0.0
        self.journal.clock = lambda: self._now

    async def play(self, events: list[Event], model: str = "", prices: Prices | None = None) -> None:
        """Play a recording's events, and add what they cost to the score.

        It goes by the cache and the prices of the recorded model, unless another `model` is named.
        """
        recorded = next((event for event in reversed(events) if isinstance(event, Setup)), Setup(model="simulated"))
        sizes = budget.derive_sizes(
            self._window, recorded.max_output if recorded.system else 4096, self._settings, recorded.free
        )
        prompt = {} if recorded.system else {"system_tokens": PROMPT_TOKENS}
        known = traits.find_traits(recorded.provider, model or recorded.model)
        billing = {
            "recorded_traits": known,
            "cache_seconds": known.cache_seconds,
            "prices": prices if model else recorded.prices,
        }
        self.journal.record(recorded.model_copy(update={**sizes, **prompt, **billing}))
        branch = Context.of(events).branch
        results = _group_results(branch)
        for event in branch:
            self._now = event.time
            if isinstance(event, Reply):
                await self._play_step(event, results[event.id])
            elif isinstance(event, User):
                self.journal.record(truncate.fit_message(self.journal.next_id, event, self.compactor.budget.message))
                self._needs.note(format_event_text(event))
            elif event.type in ("todo", "change"):
                self.journal.record(event)
        self.score.edits += self._needs.edits
        self.score.in_view += self._needs.edits_in_view

    async def _play_step(self, reply: Reply, results: list[Result]) -> None:
        """Play one recorded step, after a step of look-ups if something that it needs has left the context."""
        if results and all(result.is_look_up for result in results):
            return  # The recorded compaction caused this step. The simulated one causes its own.
        self._requests = self.score.requests[reply.id] = Requests()
        outputs = {result.call_id: result.output for result in results}
        step = [(call, outputs[call.id]) for call in reply.calls if call.id in outputs]
        await self._simulate_request()
        if fetched := self._needs.look_ups(step, self._render_text_in_view if self._compacts else None):
            calls = [
                Call(id=f"look-up-{self.journal.next_id}-{n}", name="look_up", arguments="{}")
                for n in range(len(fetched))
            ]
            self._record(truncate.measure_reply(Reply(calls=tuple(calls))), list(zip(calls, fetched, strict=True)))
            self.score.look_ups += 1
            self._requests.has_look_up = True
            self._pay(Usage(output=LOOK_UP_TOKENS))
            await self._simulate_request()
        self._record(reply, step)
        self._needs.note(reply.reasoning + reply.text)
        for call, output in step:
            self._disk.apply(call, output)
            self._needs.note(call.text(), is_source=not output.command)
            self._needs.note(output.text, is_source=True)

    async def _simulate_request(self) -> None:
        """Compact if that is due, and pay for a request with the whole context."""
        rewritten = self.context.last_rewrite_event_id
        if self._compacts:
            await loop.compact_if_due(self.compactor)
        if self.compactor.preparing:
            await self.compactor.preparing
        if rewritten != self.context.last_rewrite_event_id:
            self.score.rewrites += 1
        self.score.sizes.append(self._bill(list(self.context.items.values())))

    def _record(self, reply: Reply, step: list[tuple[Call, Output]]) -> None:
        """Add a reply and its calls' results to the simulated context."""
        self.journal.record(reply.model_copy(update={"usage": Usage(estimated=True)}))
        self._results.begin_step()
        for n, (call, output) in enumerate(step, 1):
            if output.command:
                output = output.model_copy(update={"file": None})  # The recorded disk does not have such lines.
            self._results.record(call.id, output, [later for _, later in step[n:]])

    def _render_text_in_view(self) -> str:
        """Return the text of the next request, the newest first, since that is where a search most often ends."""
        items = list(self.context.items.values())
        unchanged = count_unchanged(self._items_in_view, items)
        self._texts_in_view[unchanged:] = (
            item.message.reasoning + lines.extract_text(item.message) for item in items[unchanged:]
        )
        self._items_in_view = items
        return "\n".join(reversed(self._texts_in_view))

    async def _summarise(self, question: Summary) -> Reply:
        """Pay for a summary, and return filler of the assumed length in its place."""
        length = min(SUMMARY_TOKENS, question.max_output)
        if question.before is not None:
            self._bill(list(itertools.takewhile(lambda item: item.id != question.before, self.context.items.values())))
        asked = tokens.count(question.prompt)
        self._pay(Usage(input=asked, written=asked, output=length))
        self.score.summaries += 1
        text = "done" + " and" * (length - 1)
        self.journal.record(question.model_copy(update={"text": text}))
        return Reply(text=text)

    def _bill(self, items: list[Item]) -> int:
        """Pay for a request with some items, and return its size in tokens."""
        usage = self._cache.request(self.context, items, self._now)
        self._pay(usage)
        return usage.input

    def _pay(self, usage: Usage) -> None:
        """Add a usage to the present step's requests, and its cost in input tokens to the score."""
        self._requests.usages.append(usage)
        prices = self.context.setup.billing
        self.score.cost += prices.of(usage) * 1e6 / prices.input if prices.input else relative_prices().of(usage)


def _group_results(branch: list[Event]) -> dict[int, list[Result]]:
    """Return the results of each reply, by the reply's id."""
    grouped: dict[int, list[Result]] = {}
    latest: list[Result] = []
    for event in branch:
        if isinstance(event, Reply):
            latest = grouped[event.id] = []
        elif isinstance(event, Result):
            latest.append(event)
    return grouped


async def compare(
    sessions: Iterable[list[Event]], settings: dict[str, ContextCompact | None], window: int | None, model: str = ""
) -> dict[str, Score]:
    """Play each session under each of some settings, and return each setting's total score."""
    scores = {name: Score() for name in settings}
    for events in sessions:
        for name, setting in settings.items():
            await Run(setting, window or find_window(events), scores[name]).play(events, model)
    return scores


def render_table(scores: dict[str, Score]) -> Iterator[str]:
    """Yield the lines of a table of scores. Costs are shares of the score named "never"."""
    never, width = scores["never"], max(map(len, scores))
    yield f"{'':{width}}   cost  billed   peak summaries look-ups  in view  context by step"
    for name, score in scores.items():
        view = f"{score.in_view / score.edits:.1%}" if score.edits else "-"
        billed, peak = tokens.short(score.cost), tokens.short(max(score.sizes, default=0))
        figures = f"{score.cost / (never.cost or 1):5.2f} {billed:>7} {peak:>6} {score.summaries:>9}"
        plot = draw_sparkline(score.sizes, 15, max(never.sizes, default=0))
        yield f"{name:{width}}  {figures} {score.look_up_rate:>8.1%} {view:>8}  {plot}"
