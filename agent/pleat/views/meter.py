"""What fills the context, by kind."""

from dataclasses import dataclass

from pleat.context.context import Context, Item
from pleat.context.tokens import short
from pleat.transcript.events import Reply

KINDS = ("system", "brief", "chat", "reasoning", "tools", "files")
_KIND_OF = {
    "brief": "brief",
    "pin": "brief",
    "user": "chat",
    "reply": "chat",
    "reminder": "chat",
    "result": "tools",
    "working_set": "files",
}


@dataclass(frozen=True)
class Meter:
    kinds: dict[str, int]  # in the server's tokens
    tokens: int
    capacity: int

    @classmethod
    def of(cls, context: Context, streaming: dict[str, int] | None = None) -> "Meter":
        """Return the meter of a context. `streaming` has the tokens, by kind, of a reply that is still arriving."""
        streaming = streaming or {}
        sizes = dict.fromkeys(KINDS, 0) | {"system": context.fixed}
        for item in context.items.values():
            reasoning = _count_reasoning_tokens(item)
            sizes["reasoning"] += reasoning
            kind = "tools" if item.message.calls else _KIND_OF[item.kind]
            sizes[kind] += item.tokens - reasoning
        scale = context.tokens / max(sum(sizes.values()), 1)
        kinds = {kind: round(size * scale) + streaming.get(kind, 0) for kind, size in sizes.items()}
        return cls(kinds, context.tokens + sum(streaming.values()), context.setup.capacity)

    def describe(self) -> str:
        """Return how full the context is, such as "31k of 109k"."""
        return f"{short(self.tokens)} of {short(self.capacity)}"


def _count_reasoning_tokens(item: Item) -> int:
    return item.event.thought_tokens if item.message.reasoning and isinstance(item.event, Reply) else 0


def draw_sparkline(values: list[int], width: int, top: int = 0) -> str:
    """Return values as at most `width` bars, such as "▁▃█". `top` is the value of a full bar, or else the largest is.

    Each bar shows the largest value of its stretch, so that no peak is lost.
    """
    count = min(width, len(values))
    peaks = [max(values[n * len(values) // count : (n + 1) * len(values) // count]) for n in range(count)]
    top = top or max([*peaks, 1])
    return "".join("▁▂▃▄▅▆▇█"[min(peak * 8 // top, 7)] for peak in peaks)
