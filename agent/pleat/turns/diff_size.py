"""Counting the lines that a session has added and removed, for the lists of sessions."""

import asyncio
import contextlib
from collections.abc import Callable

from pleat.errors import PleatError
from pleat.history.review.builder import ReviewBuilder
from pleat.transcript.events import Change, Event, Rewind
from pleat.transcript.live import LiveEvent
from pleat.turns.agent import Agent


class DiffCounter:
    """It reads the files as they are, so it counts while the session is idle, and the next input waits for it."""

    def __init__(self, get_agent: Callable[[], Agent], on_count: Callable[[int, int], None]) -> None:
        self._get_agent = get_agent
        self._on_count = on_count
        self._task: asyncio.Task[None] | None = None
        self._is_stale = False  # Files have changed since the last count began.

    def follow(self, event: Event | LiveEvent) -> None:
        if isinstance(event, Rewind) or (isinstance(event, Change) and event.paths):
            self._is_stale = True

    def start(self) -> None:
        """Count in the background, if files have changed."""
        if self._is_stale and (not self._task or self._task.done()):
            self._is_stale = False
            self._task = asyncio.create_task(self._count())

    async def wait(self) -> None:
        if self._task and not self._task.done():
            await asyncio.wait([self._task])

    async def finish(self) -> None:
        """Return once the count is up to date."""
        await self.wait()
        self.start()
        await self.wait()

    async def _count(self) -> None:
        agent = self._get_agent()
        builder = ReviewBuilder(agent.changes.timeline, agent.runtime.workspace, agent.runtime.secrets)
        with contextlib.suppress(PleatError, OSError):  # The list can do without.
            changes = await asyncio.to_thread(builder.find_changes, builder.parse_scope(""))
            hunks = [located.hunk for located in changes.hunks]
            self._on_count(sum(len(hunk.added) for hunk in hunks), sum(len(hunk.removed) for hunk in hunks))
