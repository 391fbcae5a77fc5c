"""What is done just before the provider's cache would lapse, while no step is using it."""

import asyncio
import contextlib
import math
from collections.abc import Callable

from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import auto
from pleat.context import cache
from pleat.errors import PleatError
from pleat.steps.model_caller import ModelCaller
from pleat.transcript.events import Notice

LAST_MOMENT = 0.9  # of an entry's life


class CacheKeeper:
    def __init__(self, compactor: Compactor, model: ModelCaller, must_hold_off: Callable[[], bool]) -> None:
        """Nothing is spent while `must_hold_off`."""
        self._compactor = compactor
        self._journal = compactor.journal
        self._model = model
        self._must_hold_off = must_hold_off
        self._task: asyncio.Task[None] | None = None

    def while_working(self) -> None:
        """A command or a subagent will end, and a step will follow. So the cache is kept warm for it."""
        self.stop()
        self._task = asyncio.create_task(self._keep_warm())

    def while_idle(self) -> None:
        """The user may never return. All that is spent is a summary which was due anyway, while that is cheap."""
        self.stop()
        self._task = asyncio.create_task(self._summarise())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _keep_warm(self) -> None:
        with contextlib.suppress(PleatError):  # The next step will meet the same trouble, and report it.
            for _ in range(cache.warmings_that_pay(self._journal.context.setup)):
                if not await self._last_moment():
                    return
                await self._model.warm()

    async def _summarise(self) -> None:
        journal = self._journal
        if not await self._last_moment() or not self._compactor.policy.summary_is_coming(now=math.inf):
            return
        before = journal.usage.on_summaries
        await auto.prepare(self._compactor)
        if spent := journal.usage.on_summaries - before:
            text = f"Wrote a summary before the cache lapsed, for {journal.usage.amount(spent)}."
            with contextlib.suppress(PleatError):
                journal.record(Notice(text=text))

    async def _last_moment(self) -> bool:
        """Wait for it. Returns whether there is still an entry to use: the machine may have slept meanwhile."""
        journal, context = self._journal, self._journal.context
        await asyncio.sleep(context.cache_used + context.setup.cache_seconds * LAST_MOMENT - journal.clock())
        reply = context.last_reply
        is_cached = reply is not None and reply.usage.cached + reply.usage.written > 0 and context.rewritten < reply.id
        return is_cached and not cache.is_cold(context, journal.clock()) and not self._must_hold_off()
