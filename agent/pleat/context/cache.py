"""What a provider's cache does with a context. Each provider's rules are in its traits."""

from pleat.context.context import Context, Item, count_unchanged
from pleat.transcript.events import Setup, Usage

LOOK_BACK = 10  # items; a mark finds an entry up to 20 blocks back, and a reply has up to three


def is_cold(context: Context, now: float) -> bool:
    """Return whether the cache's entry for this context has lapsed."""
    return context.last_reply is not None and now - context.cache_used > context.setup.cache_seconds


def find_surcharge(setup: Setup) -> float:
    """Return what a token that is written again costs over one that is read from the cache."""
    prices = setup.billing
    return max(prices.written, prices.input) - prices.cached


def count_warmings_per_lapse(setup: Setup) -> int:
    """Return how many keep-alive requests cost as much as one lapse of the cache."""
    cached_price = setup.billing.cached
    if setup.free or not cached_price:
        return 0
    return int(find_surcharge(setup) / cached_price)


class SimulatedCache:
    """The usage that a provider would report for a run of requests with one system prompt."""

    def __init__(self) -> None:
        self._items: list[Item] = []  # of the last request
        self._sizes = [0]  # the tokens of its first 0, 1, 2… items
        self._entries: dict[int, float] = {}  # when each prefix of it was last used, by its number of items

    def request(self, context: Context, items: list[Item], now: float) -> Usage:
        """Return the usage of a request that holds `items`: the context's, or the first of them."""
        unchanged = count_unchanged(self._items, items)
        self._items = items
        del self._sizes[unchanged + 1 :]
        for item in items[unchanged:]:
            self._sizes.append(self._sizes[-1] + item.tokens)

        alive = [length for length, used in self._entries.items() if now - used <= context.setup.cache_seconds]
        if context.setup.traits.caches_at_marks:
            marks = [0, 1, *(n for n, item in enumerate(items, 1) if item.id in context.marks), len(items)]
            valid = [length for length in alive if length <= unchanged]
            hits = [length for length in valid if any(0 <= mark - length <= LOOK_BACK for mark in marks)]
        else:
            marks, valid = [len(items)], []
            hits = [min(length, unchanged) for length in alive]
        self._entries = {length: self._entries[length] for length in valid} | dict.fromkeys(marks, now)

        size = context.fixed + self._sizes[-1]
        cached = context.fixed + self._sizes[max(hits)] if hits else 0
        return Usage(input=size, cached=cached, written=size - cached)
