"""Running ripgrep for the two search tools."""

import asyncio
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pleat_tools.support import programs
from pleat_tools.support.globs import matches
from pleat_tools.support.text import clean, one_line, plural
from pleat_tools.support.values import Output, ToolError
from pleat_tools.support.workspace import Workspace, is_within

SECONDS = 60
MOST_LINES = 20_000  # matching lines, at which the search stops


@dataclass
class Found:
    lines: list[str] = field(default_factory=list)
    complete: bool = False
    remarks: list[str] = field(default_factory=list)

    def build_listing(self, limit: int, noun: str) -> Output:
        """Return the first `limit` lines as a tool's output, with the remarks. `noun` says what a line is."""
        summary = f"{'' if self.complete else 'over '}{plural(len(self.lines), noun)}"
        remarks = list(self.remarks)
        if len(self.lines) > limit or not self.complete:
            remarks.append(f"The search was cut: {min(limit, len(self.lines))} of {summary} are shown. Narrow it.")
        shown = self.lines[:limit]
        if self.complete and not shown:
            shown = ["Nothing found."]
            remarks.append("Ignored files and links were skipped. Name one in path to search it.")
        return Output(text="\n".join([*shown, *(f"[{remark}]" for remark in remarks)]), summary=summary)


def find_program() -> str | None:
    return programs.find("rg") or shutil.which("rg", path=sysconfig.get_path("scripts"))


def list_files_named(folder: Path, globs: list[str], seconds: float, *options: str) -> list[Path]:
    """Return the files under a folder that fit some patterns, ignored ones too.

    It blocks for at most `seconds`, and then returns what it has found.
    """
    arguments = ["--files", "--no-ignore", "--hidden", *options, *(f"--glob={glob}" for glob in globs)]
    return [folder / name for name in _list_files(folder, arguments, seconds)]


def list_files_matching(folder: Path, pattern: str, seconds: float) -> list[str]:
    """Return the names of the files, other than ignored ones, that hold a pattern. It blocks for at most `seconds`."""
    names = _list_files(folder, ["--files-with-matches", "--", pattern, "."], seconds)
    return [name.removeprefix("./") for name in names]


def _list_files(folder: Path, arguments: list[str], seconds: float) -> list[str]:
    if not (rg := find_program()):
        return []
    command = [rg, "--no-config", "--null", "--line-buffered", *arguments]
    try:
        listing = subprocess.run(command, cwd=folder, capture_output=True, timeout=seconds).stdout
    except subprocess.TimeoutExpired as timeout:
        listing = timeout.stdout or b""
    return [os.fsdecode(name) for name in listing.split(b"\0")[:-1]]


def build_name_filter(pattern: str, workspace: Workspace) -> Callable[[str], bool]:
    """Return a test of whether a file's name fits a pattern. Ripgrep's own --glob would override the ignore files."""
    pattern = pattern.removeprefix(f"{workspace.root}/")
    if pattern.startswith(("/", "~", "../")):
        raise ToolError("A pattern is matched against names under path. Give the folder in path, and the rest here.")
    if "," in pattern and "{" not in pattern:
        pattern = f"{{{pattern}}}"
    if pattern.endswith("/"):
        pattern += "**"
    if pattern.startswith("./"):
        return lambda name: matches(f"/{name}", pattern[1:])
    return lambda name: matches(name, pattern)


def _build_skip_options(workspace: Workspace, folder: Path) -> list[str]:
    """Return the options that keep a search from `folder` out of .git and the hidden paths."""
    options = ["--glob=!.git"]
    for secret in workspace.hidden:
        if is_within(secret, folder):
            escaped = re.sub(r"([\[\]*?{}\\])", r"\\\1", str(secret.relative_to(folder)))
            options.append(f"--glob=!/{escaped}")
    return options


async def search(
    workspace: Workspace, environment: dict[str, str], path: Path, options: list[str], keep: Callable[[str], str | None]
) -> Found:
    """Run ripgrep on a path, and return its lines as `keep` rewrites them. `keep` drops a line by returning None."""
    if not (rg := find_program()):
        raise ToolError("ripgrep is not installed.")
    if not path.is_dir() and not path.is_file():
        raise ToolError(f"{workspace.name(path)} is not a file or a folder.")
    if is_within(path, workspace.root):
        folder = workspace.root
    elif path.is_dir():
        folder = path
    else:
        folder = path.parent
    skipped = _build_skip_options(workspace, folder)
    process = await asyncio.create_subprocess_exec(
        *(rg, "--no-config", "--hidden", "--no-require-git", "--no-ignore-messages", "--sort=path", *options, *skipped),
        *("--", f"./{path.relative_to(folder)}".removesuffix("/.")),
        cwd=folder,
        env=environment,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    assert process.stdout
    assert process.stderr
    reading_errors = asyncio.ensure_future(process.stderr.read())
    prefix = "" if folder == workspace.root else f"{folder}/"
    found = Found()
    unfinished = b""
    try:
        async with asyncio.timeout(SECONDS):
            while len(found.lines) < MOST_LINES and not found.complete:
                block = await process.stdout.read(1 << 16)
                found.complete = not block
                whole, _, unfinished = (unfinished + block).rpartition(b"\n")
                lines = (prefix + line.removeprefix("./") for line in clean(whole).split("\n") if line)
                found.lines += filter(None, map(keep, lines))
    except TimeoutError:
        pass
    finally:
        if not found.complete and process.returncode is None:
            process.kill()
        await process.stdout.read()
        await process.wait()
        errors = clean(await reading_errors).strip()
    if "(os error" in errors:
        found.remarks.append(f"Some paths could not be read: {one_line(errors, 200)}")
    elif errors and not found.lines:
        raise ToolError(errors)
    return found
