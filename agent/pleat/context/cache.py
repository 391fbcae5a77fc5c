"""What a provider's cache does with a context. `providers/traits.py` has each provider's rules."""

from pleat.context.context import Context, Item
from pleat.transcript.events import Setup, Usage

LOOK_BACK = 10  # items; a mark finds an entry up to 20 blocks back, and a reply has up to three


def is_cold(context: Context, now: float) -> bool:
    return context.last_reply is not None and now - context.cache_used > context.setup.cache_seconds


def surcharge(setup: Setup) -> float:
    """What a token that is written again costs over one that is read from the cache."""
    prices = setup.billing
    return max(prices.written, prices.input) - prices.cached


def warmings_that_pay(setup: Setup) -> int:
    """Keeping an entry alive stops once it has cost what the lapse would."""
    cached = setup.billing.cached
    return int(surcharge(setup) / cached) if cached and not setup.free else 0


class SimulatedCache:
    """The usage that a provider would report for a run of requests."""

    def __init__(self) -> None:
        self._entries: dict[int, float] = {}  # each prefix, with the time at which it was last used

    def request(self, context: Context, items: list[Item], now: float) -> Usage:
        """`items` are the context's, or the first of them."""
        keys, sizes = [hash(context.setup.system)], [context.fixed]
        for item in items:
            keys.append(hash((keys[-1], item.id, item.tokens, item.id in context.void_reasoning)))
            sizes.append(sizes[-1] + item.tokens)
        if context.setup.traits.caches_at_marks:
            marks = [0, 1, *(n for n, item in enumerate(items, 1) if item.id in context.marks), len(items)]
            looked_at = {n for mark in marks for n in range(max(mark - LOOK_BACK, 0), mark + 1)}
        else:
            marks = list(looked_at := set(range(len(keys))))
        oldest = now - context.setup.cache_seconds
        cached = max((sizes[n] for n in looked_at if self._entries.get(keys[n], oldest - 1) >= oldest), default=0)
        self._entries |= {keys[n]: now for n in marks}
        return Usage(input=sizes[-1], cached=cached, written=sizes[-1] - cached)
