"""Opening the record of a call or a hook by the best method that there is for it."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable

from pleat.context.journal import Journal
from pleat.history.recorder import ChangeRecorder, Recording
from pleat.masking.secrets import mask_random_words
from pleat.safety.coverage import Coverage, CoverageCheck
from pleat.safety.permissions.checker import PermissionChecker
from pleat.transcript.events import Actor, Call, Notice
from pleat_tools.support.values import Access


class Recordings:
    def __init__(
        self, changes: ChangeRecorder, permissions: PermissionChecker, journal: Journal, can_observe: Callable[[], bool]
    ) -> None:
        """`can_observe` says whether writes are seen in this sandbox. It blocks the first time."""
        self.changes = changes
        self._permissions = permissions
        self._journal = journal
        self._can_observe = can_observe
        self._coverage_check = CoverageCheck(changes.snapshots, permissions)

    async def is_observed(self, access: Access) -> bool:
        """Return whether an access is a command whose writes the sandbox can see as they happen."""
        return access.kind == "run" and not access.unconfined and await asyncio.to_thread(self._can_observe)

    @contextlib.asynccontextmanager
    async def covering(self, access: Access, generated: bool) -> AsyncIterator[Coverage]:
        """Prepare for an access to be recorded. `generated` says whether it may well change installs and caches."""
        with self.changes.background.give_way():
            await self.changes.record_pending()
            is_observed = await self.is_observed(access)
            if generated and not is_observed and not access.unconfined:
                self.changes.background.takes_generated = True
            coverage = await asyncio.to_thread(self._coverage_check.prepare, access, is_observed, generated)
            try:
                yield coverage
            finally:
                if notice := self._coverage_check.release(coverage):
                    self._journal.record(Notice(text=notice))

    @contextlib.asynccontextmanager
    async def recording(
        self, coverage: Coverage, access: Access, actor: Actor, call: Call
    ) -> AsyncIterator[Recording | None]:
        """Record what changes inside the block. `call` is the one that a question about a large file belongs to."""
        if not coverage.checkpoint:
            yield None
            return
        root = self.changes.snapshots.root
        cwd = os.path.relpath(root / access.cwd, root)
        command = ""
        if access.kind == "run" and actor.kind == "user":  # It may write a new secret, which only its file will tell.
            command = mask_random_words(access.subject)
        elif access.kind == "run":
            command = access.subject
        elif access.kind == "use" and not access.notes:
            command = call.arguments
        details = {
            "command": command,
            "cwd": "" if cwd == "." else cwd,
            "actor": actor.model_copy(update={"request": self.changes.request_id}),
        }
        may_destroy = functools.partial(self._permissions.check_destruction, call, access.subject)
        async with self.changes.recording(coverage.checkpoint.model_copy(update=details), may_destroy) as recording:
            yield recording
