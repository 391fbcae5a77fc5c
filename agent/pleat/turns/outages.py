"""Getting a reply though the model is down or out of quota: by a fallback, or under a goal by waiting."""

import asyncio
import datetime
from asyncio import sleep
from collections.abc import Callable

from pleat.models.errors import LimitReached, ModelError, NoCredit, Overflow, Transient, Unfinished
from pleat.transcript.events import Reply
from pleat.transcript.live import Retry
from pleat.turns.agent import Agent

FIRST_PAUSE, LONGEST_PAUSE = 15, 300  # seconds between tries of a server that is down
FIRST_LIMIT_PAUSE, LONGEST_LIMIT_PAUSE = 900, 1800  # and of a limit that names no time
RETRIES_BEFORE_FALLBACK = 2
PAUSED = "The goal is paused, and will continue by itself."


async def ask_model(agent: Agent, seconds_left: Callable[[], float]) -> Reply:
    """Return the reply to the next step. Raise the cause if no model answers, and waiting would not help."""
    errors: list[ModelError] = []  # of the models that have been tried since the first one last was
    has_tried_first = not agent.models.is_on_fallback
    pauses = _Pauses(agent)
    while True:
        await agent.before_request()
        subjects = {name: tool.about for name, tool in agent.tools.offered().items()}
        try:
            return await agent.model.step(subjects, RETRIES_BEFORE_FALLBACK if agent.models.has_fallback else None)
        except ModelError as error:
            if not _is_outage(error, agent):
                raise
            errors.append(error)
        if not agent.models.fall_back(errors[-1]):
            agent.models.end_fallback()
            if has_tried_first:
                await pauses.wait_out(errors, seconds_left())
            errors, has_tried_first = [], True
        await agent.follow_model_choice()


def _is_outage(error: ModelError, agent: Agent) -> bool:
    """Return whether another model should be tried. A fallback that refuses for any reason must not end the work."""
    if agent.models.is_on_fallback:
        return not isinstance(error, Overflow)
    return isinstance(error, Transient | LimitReached | NoCredit)


class _Pauses:
    """The waits of one step for a model to answer again."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._session_agent = agent.parent or agent
        self._count = 0
        self._has_notified = False

    async def wait_out(self, errors: list[ModelError], seconds_left: float) -> None:
        """Wait until the first of some errors may have passed. Raise if none will in time."""
        waits = {error: _choose_pause(error, self._count) for error in errors if _may_pass(error, self._agent)}
        if not waits:
            raise errors[0]
        error = min(waits, key=lambda each: waits[each])
        if waits[error] > seconds_left:
            late = f"The next try would be {_describe_time(waits[error])}, after agent_loop.max_minutes is over."
            raise ModelError(f"{error} {late}") from error
        self._announce(error, waits[error])
        self._count += 1
        await self._sleep_unless_model_changes(waits[error])

    def _announce(self, error: ModelError, seconds: float) -> None:
        """Start a countdown. The user is notified once of a limit, or of any long wait."""
        journal = self._session_agent.journal
        notifies = not self._has_notified and (isinstance(error, LimitReached) or seconds > LONGEST_PAUSE)
        if notifies:
            self._has_notified = True
            text = f"{PAUSED} The next try is {_describe_time(seconds)}. {error}"
            journal.warn(text)
            self._session_agent.notify("idle_prompt", journal.mask(text))
        journal.emit(Retry(f"Waiting for the server: {error}", seconds, is_pause=notifies))

    async def _sleep_unless_model_changes(self, seconds: float) -> None:
        agent, before = self._agent, self._agent.models.wanted
        sleeping = asyncio.ensure_future(sleep(seconds))
        try:
            await agent.inbox.run_commands_until(sleeping, lambda: agent.models.wanted != before)
        finally:
            sleeping.cancel()


def _describe_time(seconds_from_now: float) -> str:
    """Return a moment in words, such as "at 01:10" or "on 5 Jan at 01:10"."""
    moment = datetime.datetime.now() + datetime.timedelta(seconds=seconds_from_now)
    day = f"on {moment.day} {moment:%b} " if seconds_from_now > 12 * 3600 else ""
    return f"{day}at {moment:%H:%M}"


def _may_pass(error: ModelError, agent: Agent) -> bool:
    """Return whether an error is worth waiting out. Only a goal waits, and never for a server that was never there."""
    if not (agent.parent or agent).context.active_goal or isinstance(error, Unfinished):
        return False
    if isinstance(error, Transient):
        return bool(error.status or agent.context.last_reply)
    return isinstance(error, LimitReached)


def _choose_pause(error: ModelError, earlier_pauses: int) -> float:
    """Return the seconds to wait: what the server asked for, or else a time that doubles with each pause."""
    factor = 2 ** min(earlier_pauses, 10)
    if error.wait is not None:
        return max(error.wait, min(factor, 20))
    if isinstance(error, LimitReached):
        return float(min(FIRST_LIMIT_PAUSE * factor, LONGEST_LIMIT_PAUSE))
    return float(min(FIRST_PAUSE * factor, LONGEST_PAUSE))
