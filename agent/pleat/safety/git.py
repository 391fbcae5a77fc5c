"""The one place that runs git, through GitPython."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from pleat.errors import PleatError
from pleat_tools.workspace import repository_root


class GitError(PleatError):
    pass


class Git:
    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self._folder, self._running = folder, set[Any]()
        self._environment = {**environment, "GIT_OPTIONAL_LOCKS": "0"}

    def __call__(self, *arguments: str, given: bytes = b"") -> bytes:
        if not shutil.which("git"):
            raise GitError("git is not installed")
        import git  # slow to import, and fails to when there is no git

        run: Any = git.Git(self._folder).execute
        # GitPython can only add to Pleat's own environment, which holds the keys.
        without = [f"-u{name}" for name in os.environ if name not in self._environment]
        command = ["env", *without, "git", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false", *arguments]
        process = run(command, as_process=True, istream=subprocess.PIPE, env=self._environment)
        self._running.add(process)
        try:
            output, errors = process.proc.communicate(given)
        finally:
            self._running.discard(process)
        if process.proc.returncode:
            raise GitError(f"git {arguments[0]}: {errors.decode(errors='replace').strip()[-300:]}")
        return bytes(output)

    def text(self, *arguments: str) -> str:
        return self(*arguments).decode(errors="replace").rstrip("\n")

    def stop(self) -> None:
        for process in list(self._running):
            process.proc.kill()


def status(folder: Path, environment: dict[str, str]) -> str:
    """The branch and the first few changed files, or nothing where git cannot say."""
    if not repository_root(folder):
        return ""
    try:
        lines = Git(folder, environment).text("status", "--short", "--branch", "--ignore-submodules", ".").split("\n")
    except GitError:
        return ""
    return "\n".join([line[:120] for line in lines[:9]] + [f"… and {len(lines) - 9} more"] * (len(lines) > 9))


def branch(folder: Path) -> str:
    """Read from HEAD, because the screen asks often."""
    try:
        head = ((repository_root(folder) or folder) / ".git/HEAD").read_text(errors="replace").strip()
    except OSError:
        return ""
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:7]
