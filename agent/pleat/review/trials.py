"""Running a command in a copy of the workspace in which some files are as they once were."""

import asyncio
import contextlib
import os
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pleat.errors import PleatError
from pleat.runtime import Runtime
from pleat.safety.changes.recorder import uninterrupted
from pleat.safety.snapshots.store import ABSENT, Version
from pleat.steps.tool_runner import ToolRunner
from pleat_tools.bash import Bash
from pleat_tools.sandbox import overlays
from pleat_tools.shell.jobs import Shell
from pleat_tools.support.values import Output, ToolError

SECONDS = 3600


@dataclass
class Trials:
    """For commands that the user wrote. Each gets a new shell, which the model has had no hand in."""

    runtime: Runtime
    tools: ToolRunner

    async def in_the_workspace(self, command: str, show: Callable[[str], None]) -> Output:
        return await self._run(command, self.runtime.new_shell(), show)

    async def in_a_copy(self, command: str, versions: dict[str, Version], show: Callable[[str], None]) -> Output:
        copy = self.runtime.sandbox.new_copy()
        try:
            await uninterrupted(copy.fill)
            await uninterrupted(lambda: self._put(versions, copy.files))
            await asyncio.sleep(0)  # An interrupt that was put off takes effect here.
            in_the_copy = command.replace(str(self.runtime.workspace.root), str(copy.cwd))
            return await self._run(in_the_copy, self.runtime.new_shell(copy=copy), show)
        except OSError as error:
            raise PleatError(f"The workspace could not be copied: {error}") from error
        finally:
            copy.unmount()
            await uninterrupted(copy.remove)

    async def _run(self, command: str, shell: Shell, show: Callable[[str], None]) -> Output:
        with contextlib.closing(shell):
            try:
                async with self.tools.for_the_user(shell, show) as env:
                    return await Bash(command=command, timeout=SECONDS, outside=False).run(env)
            except ToolError as error:
                raise PleatError(f"The check cannot run: {error}") from error

    def _put(self, versions: dict[str, Version], top: Path) -> None:
        for name, version in sorted(versions.items()):
            path = top / name
            leads_out = name.startswith("../") or any((top / each).is_symlink() for each in Path(name).parents[:-1])
            if (
                leads_out
                or self.runtime.workspace.is_unsearched(name)
                or version.coverage != "kept"
                or stat.S_ISDIR(version.mode)
            ):
                continue
            # Caches of compiled files go by whole seconds, and must not take this for the file that it replaces.
            written = max(time.time(), path.lstat().st_mtime + 1) if os.path.lexists(path) else time.time()
            with contextlib.suppress(NotADirectoryError):
                overlays.remove(path)
            if version == ABSENT:
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            content = self.runtime.snapshots.read(version)
            if stat.S_ISLNK(version.mode):
                path.symlink_to(os.fsdecode(content))
            else:
                path.write_bytes(content)
                path.chmod(stat.S_IMODE(version.mode))
                os.utime(path, (written, written))
