"""Running a check, in the workspace or in a copy of it in which some files are as they once were."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from pleat.config.schema import AgentLoop
from pleat.errors import PleatError
from pleat.goals.sealing import SealedCommands
from pleat.history.recorder import run_uninterrupted
from pleat.history.review.check_runs import unmask_failure
from pleat.history.storage.restoring import restore
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import Version
from pleat.masking.secrets import Secrets
from pleat.transcript.events import Actor
from pleat_tools.bash import Bash
from pleat_tools.sandbox.copies import Copy
from pleat_tools.sandbox.sandbox import Sandbox
from pleat_tools.shell.jobs import Shell
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Output, ToolError
from pleat_tools.support.workspace import Workspace
from pleat_tools.tool import Env

SECONDS = 3600
CANNOT_START = ("exit 126", "exit 127")  # The shell's own: a command that never started shows nothing.


class OpenEnv(Protocol):
    def __call__(
        self, shell: Shell, show: Callable[[str], None], actor: Actor | None, by_user: bool
    ) -> contextlib.AbstractAsyncContextManager[Env]:
        """Open the place where a command runs behind the gate. Its changes are recorded as the `actor`'s."""


def _show_nothing(text: str) -> None:
    pass


@dataclass
class Trials:
    """Each command gets a new shell, which the model has had no hand in."""

    sandbox: Sandbox
    snapshots: Snapshots
    secrets: Secrets
    settings: AgentLoop
    agents_shell: Shell
    new_shell: Callable[..., Shell]  # It takes the `copy` that the shell is to work in, if any.
    open_env: OpenEnv
    sealed: SealedCommands

    @property
    def workspace(self) -> Workspace:
        return self.sandbox.workspace

    @property
    def can_isolate(self) -> bool:
        """Whether a command can be kept from the network and from the user's ports."""
        return self.sandbox.complete

    def can_put(self, name: str) -> bool:
        """Return whether a copy can have another version of a file. It has none that a rule denies."""
        return not name.startswith(("../", "/")) and not self.workspace.is_unsearched(name)

    async def run_in_the_workspace(
        self,
        command: str,
        show: Callable[[str], None],
        kind: Literal["check", "setup", "hook"] = "check",
        title: str = "",
    ) -> Output:
        """Run a command in the workspace itself, and record what it changes."""
        actor = Actor(kind=kind, title=title or one_line(command, 200))
        return await self._run(self._unseal(command), self.new_shell(), show, actor)

    async def run_in_a_copy(
        self,
        command: str,
        versions: dict[str, Version],
        show: Callable[[str], None] = _show_nothing,
        isolated: bool = False,
        seconds: float = SECONDS,
        as_the_agent: bool = False,
        with_empty_tmp: bool = False,
    ) -> Output:
        """Run a command in a new copy that has these `versions` of files, and return its output.

        An `isolated` run has no network, and nothing that it writes lasts. `as_the_agent` passes on its variables.
        """
        async with self.copy(versions, isolated) as copy:
            if with_empty_tmp:
                copy.start_with_empty_tmp()
            shell = self.new_shell(copy=copy)
            if as_the_agent:
                shell.exported = dict(self.agents_shell.exported)
            return await self._run(self._point_at(copy, self._unseal(command)), shell, show, None, seconds)

    async def run_for_the_critic(self, command: str, copy: Copy, seconds: float) -> Output:
        """Run a command of the critic's in its copy. Raise ToolError if the user's rules refuse it, as for any call."""
        shell = self.new_shell(copy=copy)
        shell.exposes_statuses = True
        async with self.open_env(shell, _show_nothing, None, by_user=False) as env:
            with contextlib.closing(shell):
                call = Bash(command=self._point_at(copy, command), timeout=seconds, outside=False)
                return unmask_failure(await call.run(env))

    async def run_in(self, copy: Copy, command: str, show: Callable[[str], None]) -> Output:
        """Run a command in a copy that is already there, and return its output."""
        return await self._run(self._point_at(copy, self._unseal(command)), self.new_shell(copy=copy), show, None)

    @contextlib.asynccontextmanager
    async def copy(self, versions: dict[str, Version] | None = None, isolated: bool = False) -> AsyncIterator[Copy]:
        """Yield a throwaway copy of the workspace that has these `versions` of files."""
        copy = self.sandbox.make_copy(isolated, versions or ())
        try:
            try:
                await run_uninterrupted(copy.fill)
                await run_uninterrupted(lambda: self._put(versions or {}, copy.files))
            except OSError as error:
                raise PleatError(f"The workspace could not be copied: {error}") from error
            await asyncio.sleep(0)  # An interrupt that was put off takes effect here.
            yield copy
        finally:
            copy.unmount()
            await run_uninterrupted(copy.remove)

    async def reset(self, copy: Copy, names: Iterable[str]) -> None:
        """Try to make some files of a copy what they are in the workspace. No command may be running in it."""

        def put_back() -> None:
            space = self.workspace
            shown = (name for name in names if self.can_put(name) and not space.may_hold_secrets(space.root / name))
            self._put(self.snapshots.read_present(copy.list_differing(shown)), copy.files)

        with contextlib.suppress(OSError):  # A command may have put a folder in a file's place.
            await run_uninterrupted(put_back)

    async def _run(
        self, command: str, shell: Shell, show: Callable[[str], None], actor: Actor | None, seconds: float = SECONDS
    ) -> Output:
        is_a_check = not actor or actor.kind == "check"
        shell.exposes_statuses = is_a_check
        try:
            async with self.open_env(shell, show, actor, by_user=True) as env:
                with contextlib.closing(shell):  # What it leaves in the background ends before its record does.
                    output = await Bash(command=command, timeout=seconds, outside=False).run(env)
                    return unmask_failure(output) if is_a_check else output
        except ToolError as error:
            raise PleatError(f"The check cannot run: {error}") from error

    def _unseal(self, masked: str) -> str:
        """Return the command that a goal's check stands for, and learn its secrets. They may be new here."""
        command = self.sealed.unseal(masked)
        if command != masked:
            self.secrets.add_text(command)
        return command

    def _point_at(self, copy: Copy, command: str) -> str:
        """Return a command with the workspace's path replaced by the copy's."""
        return command.replace(str(self.workspace.root), str(copy.cwd))

    def _put(self, versions: dict[str, Version], copy: Path) -> None:
        """Write versions of files into a copy's folder."""
        groups = [{name: each} for name, each in versions.items() if each.coverage == "kept" and self.can_put(name)]
        if groups and (failures := restore(groups, self.snapshots, 0, copy)):
            name, reason = next(iter(failures.items()))
            raise OSError(f"{name}: {reason}")
