"""Getting a reply though the model is down or out of quota: by a fallback, or under a goal by waiting."""

import datetime
from asyncio import sleep
from collections.abc import Callable

from pleat.models.errors import LimitReached, ModelError, NoCredit, Transient, Unfinished
from pleat.transcript.events import Reply
from pleat.transcript.live import Retry
from pleat.turns.agent import Agent

FIRST_PAUSE, LONGEST_PAUSE = 15, 300  # seconds between tries of a server that is down
FIRST_LIMIT_PAUSE, LONGEST_LIMIT_PAUSE = 900, 1800  # and of a limit that names no time
RETRIES_BEFORE_FALLBACK = 2


async def ask_model(agent: Agent, seconds_left: Callable[[], float]) -> Reply:
    """Return the reply to the next step. Raise the cause if no model answers, and waiting would not help."""
    errors: list[ModelError] = []  # of the models that have been tried since the last pause
    pauses = 0
    while True:
        await agent.before_request()
        subjects = {name: tool.about for name, tool in agent.tools.offered().items()}
        try:
            return await agent.model.step(subjects, RETRIES_BEFORE_FALLBACK if agent.models.has_fallback else None)
        except (Transient, LimitReached, NoCredit) as error:
            errors.append(error)
            if not agent.models.fall_back(error):
                waits = {each: _choose_pause(each, pauses) for each in errors if _may_pass(each, agent)}
                if not waits or min(waits.values()) > seconds_left():
                    raise
                soonest = min(waits, key=lambda each: waits[each])
                await _pause(agent, soonest, waits[soonest], is_first=pauses == 0)
                errors, pauses = [], pauses + 1
                agent.models.end_fallback()
        await agent.follow_model_choice()


def _may_pass(error: ModelError, agent: Agent) -> bool:
    """Return whether an error is worth waiting out. Only a goal waits, and never for a server that was never there."""
    if not (agent.parent or agent).context.active_goal or isinstance(error, NoCredit | Unfinished):
        return False
    return isinstance(error, LimitReached) or bool(error.status or agent.context.last_reply)


def _choose_pause(error: ModelError, earlier_pauses: int) -> float:
    """Return the seconds to wait: what the server asked for, or else a time that doubles with each pause."""
    factor = 2 ** min(earlier_pauses, 10)
    if error.wait is not None:
        return max(error.wait, min(factor, 20))
    if isinstance(error, LimitReached):
        return float(min(FIRST_LIMIT_PAUSE * factor, LONGEST_LIMIT_PAUSE))
    return float(min(FIRST_PAUSE * factor, LONGEST_PAUSE))


async def _pause(agent: Agent, error: ModelError, seconds: float, is_first: bool) -> None:
    """Wait with a countdown. The user is notified once of a limit, or of any long wait."""
    session_agent = agent.parent or agent
    is_long = isinstance(error, LimitReached) or seconds > LONGEST_PAUSE
    if is_long and is_first:
        next_try = datetime.datetime.now() + datetime.timedelta(seconds=seconds)
        text = f"The goal is paused, and goes on by itself. The next try is at {next_try:%H:%M}. {error}"
        session_agent.journal.warn(text)
        session_agent.notify("idle_prompt", session_agent.journal.mask(text))
    session_agent.journal.emit(Retry(f"Waiting for the server: {error}", seconds, is_pause=is_long and is_first))
    await sleep(seconds)
