"""What is done just before the provider's cache would lapse, while no step is using it."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import auto
from pleat.config.providers.known import PROVIDERS
from pleat.context import cache
from pleat.errors import PleatError
from pleat.transcript.events import Notice
from pleat.turns.requests.model_caller import ModelCaller

LAST_MOMENT = 0.9  # of an entry's life
QUICK_STEP = 0.1  # seconds. Most steps end sooner, and need no watching.
RETURN_CHANCE = 1 / 8  # that a user who has not answered within one life of the cache does so within the next


@dataclass
class CacheKeeper:
    compactor: Compactor
    model: ModelCaller
    is_over_budget: Callable[[], bool]
    is_asking: Callable[[], bool]  # A question waits for the user.
    is_attached: Callable[[], bool] = lambda: False  # The user has a chat in front of them.
    _task: asyncio.Task[None] | asyncio.TimerHandle | None = None

    def watch_step(self) -> None:
        """Keep the cache warm while a step's calls run, since another step will follow."""
        self.stop()
        self._task = asyncio.get_running_loop().call_later(min(QUICK_STEP, self._seconds_left), self._start, False)

    def watch_idle_time(self) -> None:
        """Keep the cache warm while the user may be reading. Then write a summary that is due, while that is cheap."""
        self.stop()
        self._start(is_idle=True)

    def _start(self, is_idle: bool) -> None:
        self._task = asyncio.create_task(self._watch(is_idle))

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _watch(self, is_idle: bool) -> None:
        began, warmings = self.compactor.journal.clock(), 0
        with contextlib.suppress(PleatError):  # The next step will meet the same trouble, and report it.
            while await self._wait_for_last_moment():
                if not self._warming_pays(warmings, began, waits_for_user=is_idle or self.is_asking()):
                    if is_idle:
                        await self._summarise_if_due()
                    return
                await self.model.warm()
                warmings += 1

    def _warming_pays(self, warmings: int, began: float, waits_for_user: bool) -> bool:
        """Return whether to send one more keep-alive request, after `warmings` of them since the time `began`."""
        journal = self.compactor.journal
        setup = journal.context.setup
        per_lapse = cache.count_warmings_per_lapse(setup)
        # A subscription counts each request against its limit, and does not let the answer be kept short.
        if PROVIDERS[setup.provider].is_subscription or warmings >= per_lapse:
            return False
        if not waits_for_user:
            return True
        is_reading = self.is_attached() and journal.clock() - began < self.compactor.settings.keep_warm_minutes * 60
        return is_reading and per_lapse * RETURN_CHANCE >= 1

    async def _summarise_if_due(self) -> None:
        if not self.compactor.policy.summary_is_coming(now=math.inf):
            return
        journal = self.compactor.journal
        before = journal.usage.on_summaries
        await auto.prepare_summary(self.compactor)
        if spent := journal.usage.on_summaries - before:
            journal.record(Notice(text=f"Wrote a summary before the cache expired, for {journal.usage.amount(spent)}."))

    @property
    def _seconds_left(self) -> float:
        context = self.compactor.context
        return context.cache_used + context.setup.cache_seconds * LAST_MOMENT - self.compactor.journal.clock()

    async def _wait_for_last_moment(self) -> bool:
        """Sleep until the entry is about to lapse. Return whether it can still be used: the machine may have slept."""
        journal, context = self.compactor.journal, self.compactor.context
        await asyncio.sleep(self._seconds_left)
        reply = context.last_reply
        if not reply or not reply.usage.cached + reply.usage.written or context.last_rewrite_event_id > reply.id:
            return False
        return not cache.is_cold(context, journal.clock()) and not self.is_over_budget()
