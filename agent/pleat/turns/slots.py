"""Limiting how many tasks of a repository work at once. The sessions agree by file locks, with no daemon."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from pleat_tools.support import locks

POLL_SECONDS = 0.2


class Slot:
    """One session's claim on one of `count` places. Whoever has waited since the earliest start is served first."""

    def __init__(self, folder: Path, count: int, is_queued: bool = False) -> None:
        self._folder = folder
        self._count = count
        self._ticket = folder / f"ticket-{time.time_ns():020}"
        self._held: contextlib.ExitStack | None = None
        self._one_at_a_time = asyncio.Lock()
        self.is_queued = is_queued

    async def take(self, on_change: Callable[[], None]) -> None:
        """Wait until this session has a place. `on_change` is called as it joins and leaves the queue."""
        async with self._one_at_a_time:
            if not self._held:
                await self._queue(on_change)

    async def _queue(self, on_change: Callable[[], None]) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locks.hold(self._ticket):
            try:
                while not self._try_to_take():
                    self.is_queued = True
                    on_change()
                    await asyncio.sleep(POLL_SECONDS)
            finally:
                self.is_queued = False
                self._ticket.unlink(missing_ok=True)
                on_change()

    def release(self) -> None:
        held, self._held = self._held, None
        if held:
            held.close()

    def _try_to_take(self) -> bool:
        """Take a free place, unless a session that started earlier waits for one. Return whether one was taken."""
        if any(locks.is_held(ticket) for ticket in self._folder.glob("ticket-*") if ticket.name < self._ticket.name):
            return False
        for number in range(self._count):
            with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as stack:
                stack.enter_context(locks.hold_if_free(self._folder / f"place-{number}"))
                self._held = stack.pop_all()
                return True
        return False
