"""The queue of what the user has asked for. One entry runs at a time, and some may run between a turn's steps."""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pleat.loop import Outcome


@dataclass(eq=False)
class Entry:
    label: str
    run: Callable[[bool], Awaitable[Any]]  # It is told whether a turn is under way.
    between_steps: bool  # It need not wait for the end of a turn.
    holds_back: bool = False  # Nothing that comes after it runs before it.
    typed: bool = True  # If it never runs, its label is handed back to the user.
    result: asyncio.Future[Any] = field(default_factory=asyncio.Future)


class Inbox:
    def __init__(self, on_busy_or_idle: Callable[[], None] = lambda: None) -> None:
        self._on_busy_or_idle = on_busy_or_idle
        self.waiting: deque[Entry] = deque()
        self._running: Entry | None = None
        self._task: asyncio.Task[None] | None = None
        self._arrival: asyncio.Future[None] | None = None

    @property
    def busy(self) -> bool:
        return self._running is not None

    def put(self, entry: Entry) -> asyncio.Future[Any]:
        self.waiting.append(entry)
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)
        if not self.busy:
            self._start_next()
        return entry.result

    async def wait_for(self, entry: Entry) -> Any:
        """Put an entry in, and return its result. If the caller is cancelled, so is the entry."""
        try:
            return await asyncio.shield(self.put(entry))
        except asyncio.CancelledError:
            if entry in self.waiting:
                self.waiting.remove(entry)
            elif entry is self._running and self._task:
                self._task.cancel()
                await asyncio.wait([self._task])
            raise

    async def run_between_steps(self) -> None:
        while entry := next((entry for entry in self._not_held_back() if entry.between_steps), None):
            self.waiting.remove(entry)
            await _run(entry, in_turn=True)

    async def run_commands_until(self, end: asyncio.Future[None], is_done: Callable[[], bool]) -> None:
        """Run the commands that need no end of the turn as they arrive, until `end` or until one makes `is_done` true.

        A message is not among them: it waits for the next step.
        """
        while not (end.done() or is_done()):
            commands = (entry for entry in self._not_held_back() if entry.between_steps and entry.label[:1] == "/")
            if entry := next(commands, None):
                self.waiting.remove(entry)
                await _run(entry, in_turn=True)
            else:
                self._arrival = asyncio.get_running_loop().create_future()
                await asyncio.wait([end, self._arrival], return_when=asyncio.FIRST_COMPLETED)

    def cancel(self) -> list[str]:
        """Interrupt what is running, and drop what waits. Returns the texts that were typed and never sent."""
        dropped = list(self.waiting)
        self.waiting.clear()
        for entry in dropped:
            _settle_as_interrupted(entry)
        if self._task:
            self._task.cancel()
        return [entry.label for entry in dropped if entry.typed]

    async def close(self) -> list[str]:
        """Do as `cancel` does, and wait until what was running has stopped."""
        unsent = self.cancel()
        if self._task:
            await asyncio.wait([self._task])
        return unsent

    def _not_held_back(self) -> Iterator[Entry]:
        return itertools.takewhile(lambda entry: not entry.holds_back, self.waiting)

    def _start_next(self, _: object = None) -> None:
        if self._running:
            _settle_as_interrupted(self._running)  # A task that is cancelled before it starts settles nothing.
        self._running = self.waiting.popleft() if self.waiting else None
        if self._running:
            self._task = asyncio.create_task(_run(self._running, in_turn=False), name="inbox")
            self._task.add_done_callback(self._start_next)
        self._on_busy_or_idle()


async def _run(entry: Entry, in_turn: bool) -> None:
    """Run an entry, and settle its result. It runs even if its caller has stopped waiting."""
    try:
        result = await entry.run(in_turn)
        if not entry.result.done():
            entry.result.set_result(result)
    except Exception as error:
        if not entry.result.done():
            entry.result.set_exception(error)
    finally:
        _settle_as_interrupted(entry)


def _settle_as_interrupted(entry: Entry) -> None:
    if not entry.result.done():
        entry.result.set_result(Outcome("interrupted", "Interrupted."))
