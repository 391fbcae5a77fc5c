"""The gate that every tool call passes: hooks, the rules, the user's answer, and a record to undo it by."""

import asyncio
import contextlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from pleat.config.schema import HookEvent
from pleat.extensions.hooks import Hooks, Verdict
from pleat.history.recorder import Recording
from pleat.safety.permissions.checker import PermissionChecker
from pleat.safety.permissions.denied_files import DeniedFiles
from pleat.safety.pushes.guard import PushGuard
from pleat.safety.recording import Recordings
from pleat.transcript.events import Actor, Call
from pleat_tools.shell.jobs import Restrictions, Shell
from pleat_tools.support.values import Access, Output, Refused


@dataclass
class Passage:
    """One call's way through the gate. What the call has changed is recorded as its `exit_stack` closes."""

    call: Call
    actor: Actor | None  # None for a command in a copy, whose changes are thrown away
    shell: Shell
    by_user: bool = False  # The user wrote the command, so no rule holds it back.
    hook_says: str = ""
    places: list[Path] = field(default_factory=list)  # the paths that it has read or written
    recordings: list[Recording] = field(default_factory=list)
    command: str = ""  # the one that it is running
    hosts: set[str] = field(default_factory=set)  # those that the user has allowed for this call
    exit_stack: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)


class Gate:
    def __init__(
        self,
        permissions: PermissionChecker,
        recordings: Recordings,
        hooks: Hooks,
        denied: DeniedFiles,
        push_guard: PushGuard,
    ) -> None:
        self._push_guard = push_guard
        self._permissions = permissions
        self._recordings = recordings
        self._hooks = hooks
        self._denied = denied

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
        return await self._hooks.run_for_tool(event, call, output)

    async def allow(self, passage: Passage, access: Access) -> None:
        """Raise Refused unless an access may go ahead, and begin the record of what it changes."""
        permissions = self._permissions
        if access.kind == "run":
            passage.command = access.subject
            shell = passage.shell
            shell.guarding = {} if passage.by_user else self._push_guard.guard(access.subject, shell.environment)
        elif access.kind == "net":
            access = replace(access, command=passage.command)
        elif access.kind in ("read", "write"):
            passage.places.append(Path(access.subject))
        if passage.by_user and access.reason:
            raise Refused(f"{access.reason}, which the sandbox does not allow.")
        if not passage.actor and access.unconfined:
            raise Refused("Refused: outside the sandbox, this would not run in your copy.")

        is_read_only = permissions.is_read_only_run(access)
        if not passage.actor or is_read_only or (permissions.changes_nothing(access) and not access.notes):
            if not passage.by_user or access.kind == "net":  # The user's check runs code that the model wrote.
                await permissions.check(passage.call, access, hook_says=passage.hook_says, hosts=passage.hosts)
            await self._restrict(passage.shell, access, permissions.sandbox.writable if is_read_only else [])
        else:
            await self._allow_change(passage, passage.actor, access)

    async def _allow_change(self, passage: Passage, actor: Actor, access: Access) -> None:
        """Raise Refused unless an access that may change files can go ahead, and open its record."""
        call, enter = passage.call, passage.exit_stack.enter_async_context
        if not passage.by_user:
            self._permissions.refuse_if_forbidden(call, access)
        generated = access.kind == "run"
        coverage = await enter(self._recordings.covering(access, generated))
        if not passage.by_user and await self._permissions.check(call, access, coverage.risk, passage.hook_says):
            # The user may have saved files while the question was open.
            coverage = await enter(self._recordings.covering(access, generated))
        await self._restrict(passage.shell, access, coverage.read_only)
        if recording := await enter(self._recordings.recording(coverage, access, actor, call)):
            passage.recordings.append(recording)
            if recording.watch:
                passage.shell.watch = recording.watch

    async def _restrict(self, shell: Shell, access: Access, read_only: list[Path]) -> None:
        """Tell the shell what a sandboxed command may not write, and what it may not read."""
        if access.kind == "run" and not access.unconfined:
            unreadable = await asyncio.to_thread(self._denied.list_paths_to_hide, access.subject)
            shell.restrictions = Restrictions(read_only, unreadable)
