"""Every limit and allowance, scaled to the window."""

from dataclasses import dataclass
from typing import Any

from pleat.compaction.weights import FITTED, Weights
from pleat.config.schema import ContextCompact
from pleat.context.context import Context
from pleat.transcript.events import Setup

SMALL_WINDOW = 56_000  # tokens that are used before a threshold of "auto" acts
HEADROOM = 0.17  # A fold leaves this share of the room free, for the steps that follow.


@dataclass(frozen=True)
class Limits:
    """Sizes of a whole request, in the server's tokens."""

    fold: int  # where layer 1 acts whether or not it pays
    summary: int  # where layer 2 acts
    request: int  # the largest that is sent


def find_limits(setup: Setup, settings: ContextCompact) -> Limits:
    """Return the sizes at which the layers act, from the window and the thresholds."""
    shares = settings.thresholds
    request = int(min(setup.window * shares.hard_stop, setup.window - setup.max_output))

    def size(share: float | str, auto: float) -> int:
        if not isinstance(share, str):
            return min(int(setup.window * share), request)
        return request if setup.free else min(max(int(setup.window * auto), SMALL_WINDOW), request)

    summary = size(shares.semantic_compact, auto=0.85)
    fold = size(shares.tool_result_clear, auto=0.55)
    if shares.tool_result_clear == "auto" and setup.prices and setup.prices.long:
        fold = min(fold, int(setup.prices.long_from * 0.9))  # Past that size, every token of a request costs more.
    return Limits(min(fold, summary), summary, request)


def derive_sizes(window: int, max_output: int, settings: ContextCompact, free: bool = False) -> dict[str, Any]:
    """Return the parts of a setup that follow from the window."""
    setup = Setup(model="", window=window, max_output=min(max_output, window // 4), free=free)
    return {
        "window": window,
        "max_output": setup.max_output,
        "free": free,
        "ceiling": find_limits(setup, settings).summary,
        "threshold": 0 if settings.threshold_tokens == "auto" else settings.threshold_tokens,
    }


@dataclass(frozen=True)
class Budget:
    """Sizes in our own tokens, not the server's."""

    room: int  # for the whole conversation
    step: int  # for all of a step's results
    message: int  # for one message of the user's
    pins: int
    user_messages: int  # in a brief, as are the next four
    skills: int
    plan: int
    summary: int
    lists: int  # for each list of a brief's record
    working_set: int
    after_fold: int  # the most conversation that a rewrite leaves
    most_unfoldable: int  # placeholders and answers, past which a summary takes the place of a fold
    least_gain: int  # what a summary must free
    least_to_compact: int  # a smaller conversation is left alone

    @classmethod
    def of(cls, context: Context, settings: ContextCompact, weights: Weights = FITTED) -> "Budget":
        """Return the allowances for a context's next request."""
        setup, sized = context.setup, find_limits(context.setup, settings)
        room = max(int(sized.request / context.scale) - context.fixed, 200)
        brief = int(max(setup.window * 0.3 / context.scale - context.fixed, room * 0.3))
        after_fold = int((sized.fold / context.scale - context.fixed) * (1 - HEADROOM))
        # A low threshold asks for a small context. The user's words and the summary do not give way to it.
        wanted_size = room
        if settings.threshold_tokens != "auto":
            wanted_size = min(room, settings.threshold_tokens)
            after_fold = min(after_fold, int(wanted_size * (1 - HEADROOM)))
        return cls(
            room=room,
            step=min(max(int(room * 0.5), min(room - context.estimate, int(room * 0.75))), 40_000),
            message=int(room * 0.5),
            pins=int(room * 0.4),
            user_messages=int(min(setup.window * 0.3 / context.scale, room * 0.45)),
            skills=min(int(room * 0.2), 25_000),
            plan=min(int(room * 0.12), 6000),
            summary=min(int(brief * 0.3), settings.summary_max_tokens),
            lists=min(int(brief * 0.08), max(wanted_size // 20, 150), 700),
            working_set=int(min(wanted_size * 0.3, weights.working_set)),
            after_fold=after_fold,
            most_unfoldable=int(min(room * 0.2, weights.most_unfoldable)),
            least_gain=min(int(room * 0.2), 1000),
            least_to_compact=min(room, 36_000),
        )
