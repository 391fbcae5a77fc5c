"""The gate that every tool call passes: hooks, the rules, the user's answer, and a snapshot to undo it by."""

import asyncio
import contextlib
import json
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from pleat.config.schema import HookEvent
from pleat.extensions.hooks import Hooks, Verdict
from pleat.journal import Journal
from pleat.safety.changes.recorder import ChangeRecorder
from pleat.safety.coverage import Coverage, CoverageCheck
from pleat.safety.permissions.checker import PermissionChecker
from pleat.safety.permissions.denied_files import DeniedFiles
from pleat.transcript.events import Call, Checkpoint, Notice
from pleat_tools.shell.jobs import Restrictions, Shell
from pleat_tools.support.values import Access, Output, Refused


class Gate:
    def __init__(
        self,
        permissions: PermissionChecker,
        changes: ChangeRecorder,
        hooks: Hooks,
        denied: DeniedFiles,
        journal: Journal,
    ) -> None:
        self._permissions = permissions
        self._changes = changes
        self._hooks = hooks
        self._denied = denied
        self._journal = journal
        self._coverage_check = CoverageCheck(changes.snapshots, permissions)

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
        """Run the hooks for a call that has succeeded, or those for one that has failed."""
        event: HookEvent = "PostToolUse" if output.ok else "PostToolUseFailure"
        if not (commands := self._hooks.commands(event, call)):
            return Verdict()
        async with self.recording(" ; ".join([*commands, shlex.join(["touch", *output.diffs])])):
            return await self._hooks.run_for_tool(event, call, output)

    @contextlib.asynccontextmanager
    async def recording(self, command: str) -> AsyncIterator[None]:
        """Record what a hook changes, so that it is undone with its turn."""
        coverage = await self._coverage_of(Access("run", command, unconfined=True))
        checkpoint = self._open(coverage, command)
        try:
            yield
        finally:
            await self._close(checkpoint, coverage)

    @contextlib.asynccontextmanager
    async def checking(
        self, call: Call, shell: Shell, places: list[Path], by_user: bool = False, hook_says: str = ""
    ) -> AsyncIterator[Callable[[Access], Awaitable[None]]]:
        """Yields the call's `allow`, and afterwards records what the call changed.

        The paths that it reads or writes are added to `places`. The user's own commands are not checked.
        """
        coverages: list[Coverage] = []
        checkpoints: list[tuple[Checkpoint | None, Coverage]] = []

        command_run, hosts = "", set[str]()

        async def allow(access: Access) -> None:
            nonlocal command_run
            command_run = access.subject if access.kind == "run" else command_run
            access = replace(access, command=command_run) if access.kind == "net" else access
            if access.kind in ("read", "write"):
                places.append(Path(access.subject))
            if by_user and access.reason:
                raise Refused(f"{access.reason}, which the sandbox does not allow.")
            is_read_only = self._permissions.is_read_only_run(access)
            if is_read_only or self._permissions.changes_nothing(access):
                if not by_user or access.kind == "net":  # The user's check runs code that the model wrote.
                    await self._permissions.check(call, access, hook_says=hook_says, hosts=hosts)
                await self._restrict(shell, access, self._permissions.sandbox.writable if is_read_only else [])
                return
            if not by_user:
                self._permissions.refuse_if_forbidden(call, access)
            coverages.append(await self._coverage_of(access))
            if not by_user and await self._permissions.check(call, access, coverages[-1].risk, hook_says):
                # The user may have saved files while the question was open.
                coverages.append(await self._coverage_of(access))
            await self._restrict(shell, access, coverages[-1].read_only)
            command = {"run": access.subject, "use": call.arguments}.get(access.kind, "")
            checkpoints.append((self._open(coverages[-1], command), coverages[-1]))

        try:
            yield allow
        finally:
            for checkpoint, coverage in checkpoints:
                await self._close(checkpoint, coverage)
            for coverage in coverages:
                self._coverage_check.release(coverage)

    async def _coverage_of(self, access: Access) -> Coverage:
        await self._changes.record_pending()
        return await asyncio.to_thread(self._coverage_check.of, access)

    async def _restrict(self, shell: Shell, access: Access, read_only: list[Path]) -> None:
        if access.kind == "run" and not access.unconfined:
            unreadable = await asyncio.to_thread(self._denied.to_hide_from, access.subject)
            shell.restrictions = Restrictions(read_only, unreadable)

    def _open(self, coverage: Coverage, command: str) -> Checkpoint | None:
        checkpoint = Checkpoint(
            snapshot=coverage.snapshot, command=command, cwd=coverage.cwd, paths=coverage.paths, above=coverage.above
        )
        return self._changes.open(checkpoint) if coverage.snapshot else None

    async def _close(self, checkpoint: Checkpoint | None, coverage: Coverage) -> None:
        if checkpoint:
            await self._changes.close(checkpoint)
        if notice := self._coverage_check.release(coverage):
            self._journal.record(Notice(text=notice))
