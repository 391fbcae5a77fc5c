"""Counting the lines that a session has added and removed, for the lists of sessions."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from pleat.config import paths
from pleat.errors import PleatError
from pleat.history.review.builder import ReviewBuilder
from pleat.transcript.events import Change, Event, Goal, Rewind
from pleat.transcript.live import LiveEvent, Question, TurnEnded
from pleat.turns.agent import Agent

LEAST_PAUSE = 10  # seconds between counts while the work goes on


class DiffCounter:
    def __init__(self, agent: Agent, on_count: Callable[[int, int], None]) -> None:
        self._agent = agent
        self._on_count = on_count
        self._task: asyncio.Task[None] | None = None
        self._is_task = bool(paths.find_worktree_record(agent.runtime.workspace.root)[1])
        self._next_count = 0.0
        self._is_stale = False  # Files have changed since the last count began.

    def follow(self, event: Event | LiveEvent) -> None:
        """Count again when the work comes to rest, and in a worktree now and then, in case the process is killed."""
        if isinstance(event, Rewind) or (isinstance(event, Change) and event.paths):
            self._is_stale = True
        is_due = self._is_task and time.monotonic() > self._next_count
        if is_due or isinstance(event, TurnEnded | Goal | Question | Rewind):
            self._refresh()

    def _refresh(self) -> None:
        if self._is_stale and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self._count())

    async def finish(self) -> None:
        """Return once the count is up to date."""
        if self._task:
            await self._task
        if self._is_stale:
            await self._count()

    async def _count(self) -> None:
        """Count until no file has changed meanwhile, or once if the work goes on."""
        runtime = self._agent.runtime
        self._is_stale, began = False, time.monotonic()
        builder = ReviewBuilder(self._agent.changes.timeline, runtime.workspace, runtime.secrets)
        with contextlib.suppress(PleatError, OSError):  # The list can do without.
            changes = await asyncio.to_thread(builder.find_changes, builder.parse_scope(""))
            hunks = [located.hunk for located in changes.hunks]
            self._on_count(sum(len(hunk.added) for hunk in hunks), sum(len(hunk.removed) for hunk in hunks))
        self._next_count = began + LEAST_PAUSE + (time.monotonic() - began) * 50
        if self._is_stale and not self._agent.inbox.busy:
            await self._count()
