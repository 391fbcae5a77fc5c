"""Every reserve and allowance, scaled to the window. All are in our own tokens, not the server's."""

from dataclasses import dataclass
from typing import Any

from pleat.config.schema import ContextCompact
from pleat.context.context import Context


def request_limit(window: int, max_output: int, hard_stop: float) -> int:
    """The most that a request may be, in the server's tokens."""
    return int(min(window * hard_stop, window - max_output))


def sizes(window: int, max_output: int, settings: ContextCompact) -> dict[str, Any]:
    """The parts of a setup that follow from the window."""
    max_output, shares = min(max_output, window // 4), settings.thresholds
    ceiling = min(request_limit(window, max_output, shares.hard_stop), int(window * shares.semantic_compact))
    threshold = 0 if settings.threshold_tokens == "auto" else settings.threshold_tokens
    return {"window": window, "max_output": max_output, "ceiling": ceiling, "threshold": threshold}


@dataclass(frozen=True)
class Budget:
    room: int  # for the whole conversation
    step: int  # for all of a step's results
    message: int  # for one message of the user's
    pins: int  # for all of them together
    brief: int
    user_messages: int  # These three come on top of the brief's budget.
    skills: int
    plan: int
    summary: int
    lists: int  # of the brief, for each of: identifiers, files and commands, recent turns
    working_set: int
    recent: int  # for the latest steps, which a fold leaves whole
    residue: int  # of folded steps and chat, past which a summary pays
    least_gain: int  # that is worth a summary
    floor: int  # a conversation below this is left alone

    @classmethod
    def of(cls, context: Context, settings: ContextCompact) -> "Budget":
        setup = context.setup
        limit = request_limit(setup.window, setup.max_output, settings.thresholds.hard_stop)
        room = max(int(limit / context.scale) - context.fixed, 200)
        brief = int(max(setup.window * 0.3 / context.scale - context.fixed, room * 0.3))
        # A low threshold asks for a small context. The user's words and the summary do not give way to it.
        wanted_size = room if settings.threshold_tokens == "auto" else min(room, settings.threshold_tokens)
        return cls(
            room=room,
            step=min(int(room * 0.4), 40_000),
            message=int(room * 0.5),
            pins=int(room * 0.4),
            brief=brief,
            user_messages=int(min(setup.window * 0.3 / context.scale, room * 0.45)),
            skills=min(int(room * 0.2), 25_000),
            plan=min(int(room * 0.12), 6000),
            summary=min(int(brief * 0.3), settings.summary_max_tokens),
            lists=min(int(brief * 0.08), max(wanted_size // 20, 150), 700),
            working_set=min(
                int(wanted_size * 0.28), int(setup.window * settings.thresholds.tool_result_clear * 0.47), 33_000
            ),
            recent=min(int(wanted_size * 0.1), 3000),
            residue=min(int(room * 0.25), 8000),
            least_gain=min(int(room * 0.2), 1000),
            floor=min(int(room * 0.5), 36_000),
        )
