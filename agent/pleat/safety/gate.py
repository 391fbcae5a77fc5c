"""The gate that every tool call passes: hooks, the rules, the user's answer, and a snapshot to undo it by."""

import asyncio
import contextlib
import json
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from pleat.hooks import Hooks, Verdict
from pleat.journal import Journal
from pleat.safety.changes import ChangeRecorder
from pleat.safety.coverage import Cover, Coverage
from pleat.safety.denied_files import DeniedFiles
from pleat.safety.permissions import Guard
from pleat.transcript.events import Call, Checkpoint, Notice
from pleat_tools.support.shell import Restrictions, Shell
from pleat_tools.support.values import Access, Output, Refused


class Gate:
    def __init__(
        self, guard: Guard, changes: ChangeRecorder, hooks: Hooks, denied: DeniedFiles, journal: Journal
    ) -> None:
        self._guard = guard
        self._changes = changes
        self._hooks = hooks
        self._denied = denied
        self._journal = journal
        self._coverage = Coverage(changes.snapshots, guard)

    async def before(self, call: Call) -> tuple[Call, Verdict]:
        """Run the PreToolUse hooks. They may refuse the call, or change its arguments."""
        verdict = await self._hooks.run_for_tool("PreToolUse", call)
        if verdict.reasons or self._hooks.stop_reason:
            raise Refused(f"Refused by the user's hook: {verdict.reason or self._hooks.stop_reason}")
        if verdict.updated_input:
            arguments = json.dumps((call.parsed() or {}) | verdict.updated_input, ensure_ascii=False)
            call = call.model_copy(update={"arguments": arguments})
        return call, verdict

    async def after(self, call: Call, output: Output) -> Verdict:
        """Run the PostToolUse hooks."""
        if not (commands := self._hooks.commands("PostToolUse", call.name)):
            return Verdict()
        async with self.recording(" ; ".join([*commands, shlex.join(["touch", *output.diffs])])):
            return await self._hooks.run_for_tool("PostToolUse", call, output)

    @contextlib.asynccontextmanager
    async def recording(self, command: str) -> AsyncIterator[None]:
        """Record what a hook changes, so that it is undone with its turn."""
        cover = await self._cover(Access("run", command, unconfined=True))
        checkpoint = self._open(cover, command)
        try:
            yield
        finally:
            await self._close(checkpoint, cover)

    @contextlib.asynccontextmanager
    async def passage(
        self, call: Call, shell: Shell, places: list[Path], by_user: bool = False, hook_says: str = ""
    ) -> AsyncIterator[Callable[[Access], Awaitable[None]]]:
        """Yields the call's `allow`, and afterwards records what the call changed.

        The paths that it reads or writes are added to `places`. The user's own commands are not checked.
        """
        covers: list[Cover] = []
        checkpoints: list[tuple[Checkpoint | None, Cover]] = []

        async def allow(access: Access) -> None:
            if access.kind in ("read", "write"):
                places.append(Path(access.subject))
            if by_user and access.reason:
                raise Refused(f"{access.reason}, which the sandbox does not allow.")
            is_read_only = self._guard.is_read_only_run(access)
            if is_read_only or self._guard.changes_nothing(access):
                if not by_user or access.kind == "net":  # The user's check runs code that the model wrote.
                    await self._guard.check(call, access, hook_says=hook_says)
                await self._restrict(shell, access, self._guard.sandbox.writable if is_read_only else [])
                return
            if not by_user:
                self._guard.refuse_if_forbidden(call, access)
            covers.append(await self._cover(access))
            if not by_user and await self._guard.check(call, access, covers[-1].risk, hook_says):
                covers.append(await self._cover(access))  # The user may have saved files while the question was open.
            await self._restrict(shell, access, covers[-1].read_only)
            command = {"run": access.subject, "use": call.arguments}.get(access.kind, "")
            checkpoints.append((self._open(covers[-1], command), covers[-1]))

        try:
            yield allow
        finally:
            for checkpoint, cover in checkpoints:
                await self._close(checkpoint, cover)
            for cover in covers:
                self._coverage.release(cover)

    async def _cover(self, access: Access) -> Cover:
        await self._changes.record_pending()
        return await asyncio.to_thread(self._coverage.of, access)

    async def _restrict(self, shell: Shell, access: Access, read_only: list[Path]) -> None:
        if access.kind == "run" and not access.unconfined:
            unreadable = await asyncio.to_thread(self._denied.to_hide_from, access.subject)
            shell.restrictions = Restrictions(read_only, unreadable)

    def _open(self, cover: Cover, command: str) -> Checkpoint | None:
        checkpoint = Checkpoint(
            snapshot=cover.snapshot, command=command, cwd=cover.cwd, paths=cover.paths, above=cover.above
        )
        return self._changes.open(checkpoint) if cover.snapshot else None

    async def _close(self, checkpoint: Checkpoint | None, cover: Cover) -> None:
        if checkpoint:
            await self._changes.close(checkpoint)
        if notice := self._coverage.release(cover):
            self._journal.record(Notice(text=notice))
