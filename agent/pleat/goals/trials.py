"""Running a command in a copy of the workspace in which some files are as they once were."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pleat.errors import PleatError
from pleat.history.recorder import uninterrupted
from pleat.history.storage.restoring import restore
from pleat.history.storage.versions import Version
from pleat.runtime import Runtime
from pleat.steps.tool_runner import ToolRunner
from pleat.transcript.events import Actor
from pleat_tools.bash import Bash
from pleat_tools.shell.jobs import Shell
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Output, ToolError

SECONDS = 3600


@dataclass
class Trials:
    """For commands that the user wrote. Each gets a new shell, which the model has had no hand in."""

    runtime: Runtime
    tools: ToolRunner

    async def in_the_workspace(
        self, command: str, show: Callable[[str], None], kind: Literal["check", "setup"] = "check"
    ) -> Output:
        return await self._run(command, self.runtime.new_shell(), show, Actor(kind=kind, title=one_line(command, 200)))

    async def in_a_copy(self, command: str, versions: dict[str, Version], show: Callable[[str], None]) -> Output:
        copy = self.runtime.sandbox.new_copy()
        try:
            await uninterrupted(copy.fill)
            await uninterrupted(lambda: self._put(versions, copy.files))
            await asyncio.sleep(0)  # An interrupt that was put off takes effect here.
            in_the_copy = command.replace(str(self.runtime.workspace.root), str(copy.cwd))
            return await self._run(in_the_copy, self.runtime.new_shell(copy=copy), show, None)
        except OSError as error:
            raise PleatError(f"The workspace could not be copied: {error}") from error
        finally:
            copy.unmount()
            await uninterrupted(copy.remove)

    async def _run(self, command: str, shell: Shell, show: Callable[[str], None], actor: Actor | None) -> Output:
        try:
            async with self.tools.for_the_user(shell, show, actor) as env:
                with contextlib.closing(shell):  # What it leaves in the background ends before its record does.
                    return await Bash(command=command, timeout=SECONDS, outside=False).run(env)
        except ToolError as error:
            raise PleatError(f"The check cannot run: {error}") from error

    def _put(self, versions: dict[str, Version], copy: Path) -> None:
        is_hidden = self.runtime.workspace.is_unsearched
        inside = (name for name in versions if not name.startswith(("../", "/")) and not is_hidden(name))
        groups = [{name: versions[name]} for name in inside if versions[name].coverage == "kept"]
        for name, reason in restore(groups, self.runtime.snapshots, 0, copy).items():
            raise OSError(f"{name}: {reason}")
