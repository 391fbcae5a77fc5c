"""Commands that only look, and only inside the workspace. When in doubt, a command is not one."""

import re
from pathlib import Path

from pleat_tools.shell import syntax
from pleat_tools.shell.syntax import UNKNOWN, Words
from pleat_tools.support.workspace import Workspace, is_within

# Each program, with the arguments that would make it write, run something, or read beyond what it names.
_PROGRAMS = {
    **dict.fromkeys(("cat", "head", "tail", "nl", "pwd", "echo", "true", "cd", "cut", "tr", "stat", "which"), r"(?!)"),
    "ls": r"-\w*L.*|--der.*",
    "wc": r"--f.*",
    "grep": r"-\w*[Rf].*|--(der|file|exclude-f).*",
    "rg": r"-\w*[Lzf].*|--(pre|follow|search-zip|file=|hostname-bin|ignore-file).*",
    "find": r"-(exec|ok|delete|fprint|fls|files0|follow|L|H).*",
    "git": r"--(ou|ext|textc|no-index|cont|show-sig|ignore-revs).*|-[OS].+",
}
_GIT = ("status", "diff", "log", "show", "blame", "ls-files", "rev-parse")


def is_read_only(command: str, workspace: Workspace, cwd: Path) -> bool:
    """Return whether a whole command line is sure to do nothing but read inside the workspace."""
    parsed = syntax.parse(command)
    places = {cwd}  # a `cd` may fail, or be in a subshell, so later parts must be safe from everywhere
    for words in parsed.parts:
        if not all(is_read_only_part(words, workspace, place) for place in places):
            return False
        if words[0] == "cd":
            places |= {workspace.resolve(str(place / words[-1])) for place in places}
    return parsed.plain


def is_read_only_part(words: Words, workspace: Workspace, cwd: Path) -> bool:
    """Return whether one simple command, run in `cwd`, is sure to do nothing but read inside the workspace."""
    program, *rest = words
    if UNKNOWN in words or not is_within(cwd, workspace.root):
        return False
    if program == "sed":
        if len(rest) < 2 or rest[0] != "-n" or not re.fullmatch(r"([\d,$]+p;? ?)+", rest[1]):
            return False
        return not any(word.startswith("-") for word in rest[2:]) and _stays_inside(rest[2:], workspace, cwd)
    if program not in _PROGRAMS or any(re.fullmatch(_PROGRAMS[program], word, re.S) for word in rest):
        return False
    if program == "git" and (not rest or rest[0] not in _GIT):
        return False
    if program == "cd" and rest in ([], ["-"]):
        return False
    secrets_near = workspace.unsearched or any(is_within(secret, workspace.root) for secret in workspace.hidden)
    if program in ("grep", "rg") and secrets_near:
        return False
    names = [word for before, word in zip(words, rest, strict=False) if before not in ("-name", "-iname", "-path")]
    return program == "echo" or _stays_inside(names, workspace, cwd)


def _stays_inside(names: list[str], workspace: Workspace, cwd: Path) -> bool:
    """Return whether each name is a plain path inside the workspace, and none is hidden."""
    for name in names:
        if re.search(r"[*?\[{]|^~", name) or len(name) > 250:  # the shell would expand it into who knows what
            return False
        path = workspace.resolve(str(cwd / name))
        if not is_within(path, workspace.root) or workspace.is_hidden(path):
            return False
    return True
