"""The one place that runs git, through GitPython."""

import io
import os
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Any

from pleat.errors import PleatError
from pleat_tools.support.workspace import repository_root


class GitError(PleatError):
    pass


class Git:
    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self._folder = folder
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
        output, errors = process.proc.communicate(given)
        if process.proc.returncode:
            raise GitError(f"git {arguments[0]}: {errors.decode(errors='replace').strip()[-300:]}")
        return bytes(output)

    def text(self, *arguments: str) -> str:
        return self(*arguments).decode(errors="replace").rstrip("\n")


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


def ignored(folder: Path, names: list[str], environment: dict[str, str]) -> set[str]:
    """Those of some paths that git ignores."""
    try:
        found = Git(folder, environment)("check-ignore", "-z", "--stdin", given=b"\0".join(map(os.fsencode, names)))
    except GitError:  # Git also fails when it ignores none of them.
        return set()
    return set(map(os.fsdecode, found.split(b"\0")[:-1]))


def tracked(folder: Path, names: list[str], environment: dict[str, str]) -> set[str]:
    """Those of some paths that are in git's index."""
    if not names or not repository_root(folder):
        return set()
    try:
        found = Git(folder, environment)("--literal-pathspecs", "ls-files", "-z", "--", *names)
    except GitError:
        return set()
    return set(map(os.fsdecode, found.split(b"\0")[:-1]))


def staged(index: bytes) -> dict[tuple[str, int], bytes]:
    """The blob for each path and mode of an index file. It is empty for one that GitPython cannot read."""
    try:
        from git.index.fun import read_cache

        entries = read_cache(io.BytesIO(index))[1].values()
    except (ImportError, AssertionError, ValueError, struct.error):
        return {}
    return {(str(entry.path), entry.mode): entry.binsha for entry in entries}
