"""Counting the lines that a session has added and removed, for the lists of sessions."""

import asyncio
import contextlib
from collections.abc import Callable

from pleat.errors import PleatError
from pleat.history.review.builder import ReviewBuilder
from pleat.transcript.events import Change, Event, Goal, Rewind
from pleat.transcript.live import LiveEvent, Question, TurnEnded
from pleat.turns.agent import Agent


class DiffCounter:
    def __init__(self, agent: Agent, on_count: Callable[[int, int], None]) -> None:
        self._agent = agent
        self._on_count = on_count
        self._task: asyncio.Task[None] | None = None
        self._is_stale = False  # Files have changed since the last count began.

    def follow(self, event: Event | LiveEvent) -> None:
        """Count again when the work comes to rest. To count after each step would cost too much."""
        if isinstance(event, Rewind) or (isinstance(event, Change) and event.paths):
            self._is_stale = True
        if isinstance(event, TurnEnded | Goal | Question | Rewind):
            self._refresh()

    def _refresh(self) -> None:
        if self._is_stale and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self._count_while_stale())

    async def finish(self) -> None:
        """Return once the count is up to date."""
        self._refresh()
        if self._task:
            await self._task

    async def _count_while_stale(self) -> None:
        runtime = self._agent.runtime
        while self._is_stale:
            self._is_stale = False
            builder = ReviewBuilder(self._agent.changes.timeline, runtime.workspace, runtime.secrets)
            with contextlib.suppress(PleatError, OSError):  # The list can do without.
                changes = await asyncio.to_thread(builder.find_changes, builder.parse_scope(""))
                hunks = [located.hunk for located in changes.hunks]
                self._on_count(sum(len(hunk.added) for hunk in hunks), sum(len(hunk.removed) for hunk in hunks))
