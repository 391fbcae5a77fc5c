"""Every limit and allowance, scaled to the window."""

from dataclasses import dataclass
from typing import Any

from pleat.compaction.weights import FITTED, Weights
from pleat.config.schema import ContextCompact
from pleat.context.context import Context
from pleat.transcript.events import Setup

SMALL_WINDOW = 56_000  # Up to this many tokens are used before a threshold that the user has not set acts.
HEADROOM = 0.17  # A fold leaves this share of the room free, for the steps that follow.


@dataclass(frozen=True)
class Limits:
    """These are sizes of a whole request, in the server's tokens."""

    fold: int  # Past this, layer 1 acts whether or not it pays.
    summary: int  # Past this, layer 2 acts.
    request: int  # Nothing larger is sent.


def limits(setup: Setup, settings: ContextCompact) -> Limits:
    shares = settings.thresholds
    request = int(min(setup.window * shares.hard_stop, setup.window - setup.max_output))

    def threshold(name: str) -> int:
        size = int(setup.window * getattr(shares, name))
        if name not in shares.model_fields_set:
            size = request if setup.free else max(size, SMALL_WINDOW)
        return min(size, request)

    summary = threshold("semantic_compact")
    return Limits(min(threshold("tool_result_clear"), summary), summary, request)


def sizes(window: int, max_output: int, settings: ContextCompact, free: bool = False) -> dict[str, Any]:
    """The parts of a setup that follow from the window."""
    setup = Setup(model="", window=window, max_output=min(max_output, window // 4), free=free)
    return {
        "window": window,
        "max_output": setup.max_output,
        "free": free,
        "ceiling": limits(setup, settings).summary,
        "threshold": 0 if settings.threshold_tokens == "auto" else settings.threshold_tokens,
    }


@dataclass(frozen=True)
class Budget:
    """These are in our own tokens, not the server's."""

    room: int  # The whole conversation may take this.
    step: int  # All of a step's results may take this.
    message: int  # One message of the user's may take this.
    pins: int
    user_messages: int  # This and the next four are parts of a brief.
    skills: int
    plan: int
    summary: int
    lists: int  # Each list of a brief's record may take this.
    working_set: int
    after_fold: int  # A fold or a compaction leaves no more conversation than this.
    most_unfoldable: int  # Past this much of placeholders and chat, a summary takes the place of a fold.
    least_gain: int  # A summary must free this much.
    least_to_compact: int  # A conversation that is smaller than this is left alone.

    @classmethod
    def of(cls, context: Context, settings: ContextCompact, weights: Weights = FITTED) -> "Budget":
        setup, sized = context.setup, limits(context.setup, settings)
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
