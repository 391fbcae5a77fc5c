"""Making a recording's steps as large as its own usage says that they were.

A real context has three things that no recording shows: the other agent's prompt, hidden reasoning, and a tokenizer
that spends more than our estimate. All three are measured from how the billed input grew from step to step.
"""

import itertools
from dataclasses import dataclass

from pleat.replay.importers.recording import Recording
from pleat.transcript.events import Event, Reply, Result, User

LARGEST_PROMPT = 30_000  # tokens; a session that starts larger has begun with history that its file lacks
SCALES = (1.0, 2.0)  # outside these, a recording is too short or too odd to be measured


@dataclass(frozen=True)
class Calibrated:
    events: list[Event]  # Their replies carry the hidden reasoning. All sizes are in our own tokens.
    scale: float  # the provider's tokens for one of ours
    prompt: int  # the other agent's, in the provider's tokens
    history: int  # what the first request held beyond that, and the file lacks


def calibrate(recording: Recording) -> Calibrated:
    """Measure a recording's prompt, hidden reasoning and tokenizer from its billed usage."""
    usages = {id: charges[-1].usage for id, charges in recording.charges.items()}
    sized = [event for event in recording.events if isinstance(event, User | Reply | Result)]
    visible: dict[int, int] = {}  # the tokens that the recording shows before each event
    total = 0
    for event in sized:
        visible[event.id] = total
        total += event.tokens
    replies = [event for event in sized if isinstance(event, Reply) and event.id in usages]

    hidden: dict[int, int] = {}
    real_growth = visible_growth = 0
    for reply, following in itertools.pairwise(replies):
        grown = usages[following.id].input - usages[reply.id].input
        shown = visible[following.id] - visible[reply.id]
        if grown > 0:  # Otherwise the other agent has compacted, or has dropped its reasoning.
            hidden[reply.id] = max(min(usages[reply.id].output - reply.tokens, grown - shown), 0)
            real_growth += grown - hidden[reply.id]
            visible_growth += shown
    scale = min(max(real_growth / (visible_growth or 1), SCALES[0]), SCALES[1])

    def add_hidden_reasoning(reply: Reply) -> Reply:
        more = round(hidden.get(reply.id, 0) / scale)
        return reply.model_copy(update={"tokens": reply.tokens + more, "thought_tokens": reply.thought_tokens + more})

    first = usages[replies[0].id].input - visible[replies[0].id] * scale
    prompt = min(max(first, 0), LARGEST_PROMPT, *(usage.input for usage in usages.values()))
    events = [add_hidden_reasoning(event) if isinstance(event, Reply) else event for event in recording.events]
    return Calibrated(events, scale, round(prompt), round(max(first - prompt, 0)))
