"""Where a hook runs. What the agent or a pull has written never runs outside the sandbox unasked.

A hook runs outside only while the files that it runs are as they were when it was approved. The user's own hooks
are approved as they are first seen. Any other runs in the sandbox, and is asked about if it needs more.
"""

import asyncio
import contextlib
import functools
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from pleat.config import paths
from pleat.config.schema import Hook, HookEvent
from pleat.extensions import claude_names
from pleat.extensions.hooks import BLOCKS, Ending
from pleat.safety import hook_files
from pleat.safety.permissions import claude_rules, rules
from pleat.safety.permissions.checker import PermissionChecker
from pleat.safety.permissions.denied_files import DeniedFiles
from pleat.safety.recording import Recordings
from pleat.transcript.events import Actor, Call
from pleat.transcript.live import Question
from pleat_tools.bash import Bash
from pleat_tools.sandbox import symptoms
from pleat_tools.shell import syntax
from pleat_tools.shell.jobs import Preamble, Process, Restrictions, WriteWatch, build_export_script
from pleat_tools.support import programs
from pleat_tools.support.text import OUTPUT_CAP, clean, listed, one_line
from pleat_tools.support.values import Access, Refused

LONGEST_EXPORTS = 20_000  # bytes
# Hooks of these events are there to change files, as a formatter does, so they are worth two snapshots.
_CHANGE_FILES = ("PostToolUse", "PostToolUseFailure", "Stop")
_NO_CALL = Call(id="", name=Bash.tool_name, arguments="")


@dataclass(frozen=True)
class _Run:
    hook: Hook
    event: HookEvent
    given: bytes  # its standard input
    variables: dict[str, str]


class HookRunner:
    def __init__(
        self,
        permissions: PermissionChecker,
        recordings: Recordings,
        denied: DeniedFiles,
        environment: dict[str, str],
        of_project: frozenset[str],
        preamble: Preamble,
    ) -> None:
        """`of_project` has the commands of the hooks that came with the project."""
        self._permissions = permissions
        self._sandbox = permissions.sandbox
        self._root = permissions.sandbox.workspace.root
        self._recordings = recordings
        self._denied = denied
        self._environment = environment | dict.fromkeys(("CLAUDE_PROJECT_DIR", "PLEAT_PROJECT_DIR"), str(self._root))
        self._of_project = of_project
        self._preamble = preamble
        self._store = paths.ensure_project_folder(self._root) / "hooks.json"
        self._hindered: set[Hook] = set()  # The sandbox has been in their way.
        self._last_seen: dict[Hook, str] = {}
        self._declined: set[tuple[Hook, str]] = set()

    def register(self, hooks: Iterable[Hook]) -> None:
        """Approve the user's own hooks the first time that they are seen.

        With no sandbox, the user's trust in a project's settings has to stand for its hooks as they then were.
        """
        known = paths.read_store(self._store)
        for hook in hooks:
            if hook.command not in known and (hook.command not in self._of_project or self._sandbox.kind == "none"):
                paths.update_store(self._store, hook.command, self._compute_fingerprint(hook))

    def matches_condition(self, condition: str, call: Call) -> bool:
        """Return whether a call might be what one of Claude Code's rules names."""
        given, workspace = call.parsed() or {}, self._sandbox.workspace
        named = tuple(claude_rules.translate_rule(condition))
        if rules.names_tool(named, call.name):
            return True
        is_unknown = named == (condition,) or ")|" in condition
        if is_unknown and any(f"{name}(" in condition for name in claude_names.TOOLS.get(call.name, ())):
            return True  # Pleat cannot judge this condition, and a guard had better run once too often.
        if call.name == Bash.tool_name:
            parts = syntax.parse(str(given.get("command", ""))).parts
            return any(
                rules.might_be(words, prefix) for prefix in rules.list_arguments(named, "bash") for words in parts
            )
        if isinstance(url := given.get("url"), str):
            return any(fnmatchcase(urlsplit(url).hostname or "", host) for host in rules.list_arguments(named, "net"))
        kind = {"read_file": "read", "grep": "read", "write_file": "write", "edit_file": "write"}.get(call.name)
        return bool(kind and rules.names_path(named, kind, workspace.resolve(str(given.get("path", "."))), workspace))

    def has_changed(self, hook: Hook) -> bool:
        """Return whether what a hook runs has changed since the last call of this method."""
        earlier = self._last_seen.get(hook)
        self._last_seen[hook] = self._compute_fingerprint(hook)
        return earlier not in (None, self._last_seen[hook])

    def has_question(self, hook: Hook) -> bool:
        """Return whether a hook needs to leave the sandbox, and the user has neither approved nor declined that."""
        wants_out = hook.outside or hook in self._hindered or self._sandbox.kind == "none"
        return wants_out and not self._is_approved(hook) and self._make_declined_key(hook) not in self._declined

    async def ask_if_needed(self, hook: Hook) -> None:
        """Ask whether a hook may run outside, if that is open."""
        if not self.has_question(hook):
            return
        files, fingerprint = hook_files.list_files_run_by(hook.command, self._root), self._compute_fingerprint(hook)
        has_changed = hook.command in paths.read_store(self._store)
        why = "runs something that has changed" if has_changed else "needs more than the sandbox gives"
        title = f"The hook `{one_line(hook.command, 60)}` {why}. Run it with no sandbox, until what it runs changes?"
        runs = f"\n# runs {listed([os.path.relpath(file, self._root) for file in files])}" if files else ""
        answer = await self._permissions.ask_in_turn(Question(title, hook.command + runs, "bash"))
        if answer.yes:
            paths.update_store(self._store, hook.command, fingerprint)
        else:
            self._declined.add(self._make_declined_key(hook))

    async def run(self, hook: Hook, event: HookEvent, given: bytes, may_ask: bool) -> Ending:
        """Run a hook with `given` as its input, and return how it ended.

        A SessionStart hook gets a file, and what it writes there runs before each later command.
        """
        if event != "SessionStart":
            return await self._run_where_allowed(_Run(hook, event, given, {}), may_ask)
        folder = self._sandbox.workspace.cache
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, prefix="exports-") as file:
            ending = await self._run_where_allowed(_Run(hook, event, given, {"CLAUDE_ENV_FILE": file.name}), may_ask)
            self._preamble.scripts[hook.command] = os.fsdecode(file.read(LONGEST_EXPORTS)).replace("\0", "")
        return ending

    async def _run_where_allowed(self, run: _Run, may_ask: bool) -> Ending:
        """Run a hook outside the sandbox if it is approved, and otherwise inside.

        If the sandbox hinders it and the user then approves it, it runs again outside.
        """
        hook = run.hook
        if may_ask:
            await self.ask_if_needed(hook)
        if await asyncio.to_thread(self._is_approved, hook):
            return await self._execute(run, [])
        if self._sandbox.kind == "none":
            raise OSError("what it runs has changed, and it has not been approved again")
        ending = await self._run_in_sandbox(run, may_ask)
        if was_hindered := self._was_hindered(hook, ending):
            self._hindered.add(hook)
            if may_ask and self.has_question(hook):
                await self.ask_if_needed(hook)
                if self._is_approved(hook):
                    return await self._execute(run, [])
        return ending._replace(was_confined=True, was_hindered=was_hindered)

    def _was_hindered(self, hook: Hook, ending: Ending) -> bool:
        """Return whether the sandbox seems to have been in a hook's way.

        A guard that blocks may well say "Permission denied" itself, and a linter's failure is no hindrance.
        """
        if symptoms.READ_ONLY in ending.complaint:
            return True
        has_failed = ending.status not in (0, BLOCKS)
        is_users_own = hook.command not in self._of_project  # It was written to run outside.
        return has_failed and (
            is_users_own or symptoms.is_blocked(ending.complaint) or symptoms.is_cut_off(ending.complaint)
        )

    def _is_approved(self, hook: Hook) -> bool:
        """Return whether what a hook runs is still as it was when it was approved."""
        approved = paths.read_store(self._store).get(hook.command)
        return bool(approved) and approved == self._compute_fingerprint(hook)

    def _make_declined_key(self, hook: Hook) -> tuple[Hook, str]:
        """Return the key under which the user's no to a hook is remembered.

        A no holds for the session. With no sandbox it stops the hook, so it holds only until the next change.
        """
        if self._sandbox.kind == "none":
            return hook, self._compute_fingerprint(hook)
        return hook, ""

    def _compute_fingerprint(self, hook: Hook) -> str:
        return hook_files.compute_fingerprint(hook.command, self._root)

    async def _run_in_sandbox(self, run: _Run, may_ask: bool) -> Ending:
        """Run a hook in the sandbox, with the denied files hidden and its connections checked against the rules."""
        hook, call = run.hook, _NO_CALL

        async def allow(access: Access) -> None:
            if not may_ask and self._permissions.would_ask(call, access):
                self._hindered.add(hook)
                raise Refused("Refused: nobody can be asked about a new host now.")
            await self._permissions.check(call, replace(access, command=hook.command))

        unreadable = await asyncio.to_thread(self._denied.list_paths_to_hide, hook.command)
        proxy = self._sandbox.open_proxy(allow, self._environment)
        enclosure = self._sandbox.enclose(hook.command, self._root, Restrictions(unreadable=unreadable))
        try:
            variables = {**run.variables, **enclosure.variables, **(proxy.variables if proxy else {})}
            ending = await self._execute(replace(run, variables=variables), list(enclosure.prefix))
            if (thrown_away := enclosure.thrown_away()).notes:  # That is a hindrance, as a refused write would be.
                ending = ending._replace(complaint=f"{ending.complaint}\n{' '.join(thrown_away.notes)}".strip())
            return ending
        finally:
            enclosure.close()
            if proxy:
                self._sandbox.close_proxy(proxy)

    async def _execute(self, run: _Run, prefix: list[str]) -> Ending:
        """Start a hook behind `prefix`, which is the sandbox's command or empty, and wait for its end.

        Its streams are files, so that a daemon which it starts holds nothing up.
        """
        hook = run.hook
        exports = build_export_script(self._preamble.variables) if hook.command in self._of_project else ""
        script = f'eval "$PLEAT_EXPORTS"; {hook.command}' if exports else hook.command
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            stdin.write(run.given)
            stdin.seek(0)
            start: Callable[[], Any] = functools.partial(
                subprocess.Popen,
                [*prefix, programs.locate("bash"), "-c", script],
                cwd=self._root,
                env={**self._environment, **dict(hook.variables), **run.variables, "PLEAT_EXPORTS": exports},
                stdin=stdin,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
            async with self._record_changes(run, is_confined=bool(prefix)) as watch:
                status = await _wait_for(watch.spawn(start) if watch else start(), hook.timeout)
            printed, complaint = (clean(os.pread(file.fileno(), OUTPUT_CAP, 0)).strip() for file in (out, errors))
        return Ending(status, printed, complaint)

    @contextlib.asynccontextmanager
    async def _record_changes(self, run: _Run, is_confined: bool) -> AsyncIterator[WriteWatch | None]:
        """Record what a hook changes, so that it is undone with its turn."""
        access = Access("run", run.hook.command, unconfined=not is_confined)
        is_worth_snapshots = run.event in _CHANGE_FILES and not run.hook.in_background
        if not is_worth_snapshots and not await self._recordings.is_observed(access):
            yield None
            return
        actor = Actor(kind="hook", title=f"hook {one_line(run.hook.command, 200)}")
        async with (
            self._recordings.covering(access, generated=False) as coverage,
            self._recordings.recording(coverage, access, actor, _NO_CALL) as recording,
        ):
            watch = recording.watch if recording else None
            with contextlib.closing(watch) if watch else contextlib.nullcontext():
                yield watch


async def _wait_for(process: Process, seconds: float) -> int:
    """Return a process's exit status. If it does not end in time, or the wait is cancelled, its group is killed."""
    waited = Future[int]()
    ended = asyncio.wrap_future(waited)
    waited.set_running_or_notify_cancel()
    threading.Thread(target=lambda: waited.set_result(process.wait()), daemon=True).start()
    try:
        return await asyncio.wait_for(ended, seconds)
    except TimeoutError:
        raise OSError(f"it did not end within {seconds:g} s") from None
    finally:
        if not waited.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            waited.result()
