"""The agent's loop."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pleat.models.errors import Overflow
from pleat.transcript.events import Reply

if TYPE_CHECKING:
    from pleat.runtime.agent import Agent

OVERFLOW_TRIES = 8


@dataclass(frozen=True)
class Outcome:
    status: Literal["done", "limit", "failed", "interrupted"]
    text: str  # the answer, or why there is none


async def run_turn(agent: "Agent") -> Outcome:
    compactor = agent.compactor
    for _ in range(agent.max_iterations):
        await agent.before_step()  # whatever the user has typed meanwhile steers this step
        if reason := agent.reason_to_stop():
            return Outcome("limit", reason)

        compactor.micro_compact()  # layer 1: fold old results, before every call and before counting
        if compactor.over_threshold():
            await compactor.compact("auto")  # layer 2: summarise, and rebuild the context as two messages

        reply = await call_model(agent)
        if not reply.calls:
            return Outcome("done", reply.text)

        await agent.tools.run(reply)  # the compact tool only raises a flag
        if (focus := agent.take_compaction_request()) is not None:
            await compactor.compact("tool", focus)  # layer 3, once every result is in; /compact is the same call
    return Outcome("limit", f"Stopped after {agent.max_iterations} steps (agent_loop.max_iterations).")


async def call_model(agent: "Agent") -> Reply:
    """On an overflow: learn the window, compact, and try again."""
    for _ in range(OVERFLOW_TRIES):
        await agent.compactor.make_fit()
        try:
            return await agent.model.step()
        except Overflow as overflow:
            agent.model.learn_window(overflow)
    return await agent.model.step()
