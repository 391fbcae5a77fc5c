"""The agent's loop, with the three layers of compaction in it.

A turn is all that follows from one message of the user's. A step is one request to the model, and the tool calls
that its reply makes.
"""

from dataclasses import dataclass
from typing import Protocol

from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import auto, manual, micro, overflow, repeats
from pleat.models.errors import Overflow
from pleat.transcript.events import Reply
from pleat.transcript.live import Status

OVERFLOW_TRIES = 8


@dataclass(frozen=True)
class Outcome:
    """How a turn ended."""

    status: Status
    text: str  # the answer, or the reason why there is none


class AgentProtocol(Protocol):
    """What the loop drives. `turns/turn.py` has the real one."""

    compactor: Compactor

    @property
    def has_concluded(self) -> bool:
        """Whether a call has ended the turn, as the critic's verdict does."""

    async def before_step(self) -> None:
        """Take in what the user has sent meanwhile, and add any reminders."""

    def reason_to_stop(self) -> str:
        """Return which limit has been reached, or an empty string."""

    async def ask_model(self) -> Reply: ...

    def learn_window(self, refusal: Overflow) -> None: ...

    async def run_tools(self, reply: Reply) -> None: ...

    async def finish(self, reply: Reply) -> Outcome | None:
        """Return how an answer ends the turn, or None if the turn goes on, as for an approved plan."""


async def run_turn(agent: AgentProtocol) -> Outcome:
    """Ask the model and run its calls, step after step, until it answers or a limit is reached."""
    while True:
        await agent.before_step()
        if reason := agent.reason_to_stop():
            return Outcome("limit", reason)
        await compact_if_due(agent.compactor)
        reply = await ask_within_window(agent)
        if reply.calls:
            await agent.run_tools(reply)
            if agent.has_concluded:
                return Outcome("done", reply.text)
            await manual.compact_if_requested(agent.compactor)  # Layer 3: the model has called the compact tool.
        elif outcome := await agent.finish(reply):
            return outcome


async def compact_if_due(compactor: Compactor) -> None:
    """Weigh the layers, and apply those that are due. This runs before every request, in a simulation too."""
    now = compactor.journal.clock()
    move = compactor.policy.decide(now)
    if move == "fold":
        await micro.fold(compactor)  # Layer 1: old results become placeholders.
        move = compactor.policy.decide(now)
    if move == "summarise":
        await auto.compact(compactor)  # Layer 2: a summary replaces the conversation.
    elif move == "prepare":
        auto.prepare_summary(compactor)  # Its summary is written in the background, so that no step waits for it.
    await overflow.make_fit(compactor)
    repeats.abridge(compactor)


async def ask_within_window(agent: AgentProtocol) -> Reply:
    """Ask the model. If its window is smaller than was believed, make the context fit that and ask again."""
    for _ in range(OVERFLOW_TRIES):
        try:
            return await agent.ask_model()
        except Overflow as refusal:
            agent.learn_window(refusal)
            await overflow.make_fit(agent.compactor)
    return await agent.ask_model()
