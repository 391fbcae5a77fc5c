"""The gate that every tool call passes: hooks, the rules, the user's answer, and a snapshot to undo it by."""

import asyncio
import contextlib
import json
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from pleat.hooks import Hooks, Verdict
from pleat.safety.authorship import CommandLine
from pleat.safety.changes import ChangeRecorder
from pleat.safety.permissions import NO_RISK, Guard, Risk
from pleat.safety.snapshots.store import SnapshotError
from pleat.transcript.events import Call, Checkpoint
from pleat_tools.support.shell import Shell
from pleat_tools.support.values import Access, Output, Refused
from pleat_tools.support.workspace import within

MOST_MOUNTS = 100  # Past this many uncovered paths, their folders are made read-only in their place.


@dataclass
class Cover:
    """How far an undo would cover what a call is about to do."""

    snapshot: str = ""
    paths: tuple[str, ...] | None = None  # The snapshot is of these alone, or of the whole workspace.
    risk: Risk = NO_RISK
    read_only: list[Path] = field(default_factory=list)  # The sandbox must keep the command from changing these.


class Gate:
    def __init__(self, guard: Guard, changes: ChangeRecorder, hooks: Hooks) -> None:
        self._guard = guard
        self._changes = changes
        self._hooks = hooks
        self._root = changes.snapshots.root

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
        cover = await self._cover(Access("run", command))
        checkpoint = self._changes.open(cover.snapshot, command) if cover.snapshot else None
        try:
            yield
        finally:
            if checkpoint:
                await self._changes.close(checkpoint)

    @contextlib.asynccontextmanager
    async def passage(
        self, call: Call, shell: Shell, places: list[Path], by_user: bool = False, hook_says: str = ""
    ) -> AsyncIterator[Callable[[Access], Awaitable[None]]]:
        """Yields the call's `allow`, and afterwards records what the call changed.

        The paths that it reads or writes are added to `places`. The user's own commands are not checked.
        """
        checkpoints: list[Checkpoint] = []

        async def allow(access: Access) -> None:
            if access.kind in ("read", "write"):
                places.append(Path(access.subject))
            if by_user and access.reason:
                raise Refused(f"{access.reason}, which the sandbox does not allow.")
            is_read_only = self._guard.is_read_only_run(access)
            if is_read_only or self._guard.changes_nothing(access):
                if not by_user or access.kind == "net":  # The user's check runs code that the model wrote.
                    await self._guard.check(call, access, hook_says=hook_says)
                if access.kind == "run":
                    shell.read_only = self._guard.sandbox.writable if is_read_only else []
                return
            if not by_user:
                self._guard.refuse_if_forbidden(call, access)
            cover = await self._cover(access)
            if not by_user and await self._guard.check(call, access, cover.risk, hook_says):
                cover = await self._cover(access)  # The user may have saved files while the question was open.
            shell.read_only = cover.read_only
            if cover.snapshot:
                command = {"run": access.subject, "use": call.arguments}.get(access.kind, "")
                checkpoints.append(self._changes.open(cover.snapshot, command, cover.paths))

        try:
            yield allow
        finally:
            for checkpoint in checkpoints:
                await self._changes.close(checkpoint)

    async def _cover(self, access: Access) -> Cover:
        snapshots = self._changes.snapshots
        paths = None
        if access.kind == "write":
            if not within(Path(access.subject), self._root):
                return Cover()
            name = PurePath(access.subject).relative_to(self._root)
            paths = tuple(map(str, (name, *name.parents[:-1])))
        await self._changes.record_pending()
        try:
            cover = Cover(await asyncio.to_thread(snapshots.take, paths), paths)
        except SnapshotError as error:
            return Cover(risk=Risk(no_snapshots=str(error)))
        if paths:
            version = (await asyncio.to_thread(snapshots.newest, paths[:1]))[paths[0]]
            at_risk = [paths[0]] if version.coverage == "uncovered" else []
        else:
            at_risk, others = self._split_uncovered(access)
            cover.read_only = _as_few_as_possible(others, self._root)
        cover.risk = Risk(uncovered=tuple(at_risk))
        return cover

    def _split_uncovered(self, access: Access) -> tuple[list[str], list[str]]:
        """What a command seems to destroy is asked about. The rest it may read, but the sandbox keeps it whole."""
        uncovered = [name for name in self._changes.snapshots.uncovered if not self._guard.allows_writing(name)]
        if not uncovered or access.kind != "run":
            return [], uncovered
        line = CommandLine(access.subject, self._root)
        at_risk = [name for name in uncovered if line.may_destroy(name)]
        return at_risk, sorted(set(uncovered) - set(at_risk))


def _as_few_as_possible(names: list[str], root: Path) -> list[Path]:
    paths = {PurePath(name) for name in names}
    while len(paths) > MOST_MOUNTS and (depth := max(len(path.parts) for path in paths)) > 1:
        paths = {path.parent if len(path.parts) == depth else path for path in paths}
    return [(root / path).resolve() for path in sorted(paths)]
