"""The files that a `read` rule denies: hidden from commands, and withheld from what git prints of its own copies."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pleat.config import paths
from pleat.history import git
from pleat.history.git import Git, GitError
from pleat.safety.permissions import rules
from pleat.safety.permissions.rules import Rules
from pleat_tools.sandbox import git_commands
from pleat_tools.sandbox.mounts import as_few_as_needed
from pleat_tools.support import ripgrep
from pleat_tools.support.workspace import Workspace, repository_root, within

WITHHELD = "[redacted BY_A_READ_RULE]"
MOST_COMMITS = 300
MOST_WORDS = 2000  # that are looked for in the other files
SEARCH_SECONDS = 5

_WORD = re.compile(r"[^\W_]+")
_PLAIN_DIFF = (
    "--patch",
    "--unified=0",
    "--no-color",
    "--no-textconv",
    "--no-ext-diff",
    "--no-renames",
    "--ignore-submodules",
)
_DIFF_START = re.compile(r'diff --(?:git|cc) "?(?:\w/)?(.+?)"?(?: "?\w/(.+?)"?)?$')


class DeniedFiles:
    """The methods block."""

    def __init__(self, workspace: Workspace, deny: Rules) -> None:
        self._workspace = workspace
        self._deny = deny
        self._patterns = [os.path.expanduser(each).rstrip("/") for each in rules.arguments_of(deny, "read")]  # noqa: PTH111
        self._top = repository_root(workspace.root) or workspace.root
        self._tracked: set[str] = set()  # named from the top of the repository
        self._words: set[str] = set()
        self._state = b""  # The history is read again only when this has changed.

    def to_hide_from(self, command: str) -> list[Path]:
        """Git must see the files that it tracks as they are, or it would commit or stash their absence."""
        if not self._patterns:
            return []
        found = {path for pattern in self._patterns for path in self._matches(pattern) if self._is_denied(path)}
        self._learn_words()
        if not git_commands.verbs(command):
            return as_few_as_needed(map(self._outermost, found), self._workspace.root)
        return as_few_as_needed(found - {self._top / name for name in self._tracked}, self._workspace.root)

    def withhold(self, command: str, output: str) -> str:
        """A command's output without what git may have shown it of the denied files, however that was cut up.

        A line goes if it is mostly made of their words, and one of those is in no other tracked file.
        """
        if not self._tracked or not re.search(r"\bgit\b", command):
            return output
        lines = output.split("\n")
        suspects = {n: known for n, line in enumerate(lines) if (known := self._known_words(line))}
        others = ["--", ".", *(f":(exclude,literal){name}" for name in sorted(self._tracked)[:MOST_WORDS])]
        words = sorted(set().union(*suspects.values()), key=len)[:MOST_WORDS]
        common = git.held_by(self._top, set(words), others)
        hidden = {n for n, known in suspects.items() if known - common} | set(self._named_by_git(lines))
        return "\n".join(WITHHELD if n in hidden else line for n, line in enumerate(lines) if not {n - 1, n} <= hidden)

    def _known_words(self, line: str) -> set[str]:
        words = _WORD.findall(line)
        known = [word for word in words if word in self._words]
        return set(known) if sum(map(len, known)) * 2 >= sum(map(len, words)) else set()

    def _named_by_git(self, lines: list[str]) -> Iterator[int]:
        """The lines of a denied file's diff, and those that `git grep` prints after its name."""
        in_denied_diff = False
        for n, line in enumerate(lines):
            if start := _DIFF_START.match(line):
                in_denied_diff = not self._tracked.isdisjoint(start.groups())
            elif in_denied_diff and re.match(r"[-+ @]", line):
                yield n
            elif line.startswith("commit "):
                in_denied_diff = False
            elif ":" in line and any(self._is_tracked(name) for name in line.split(":", 2)[:-1]):
                yield n

    def _is_tracked(self, name: str) -> bool:
        return name in self._tracked or os.path.relpath(self._workspace.root / name, self._top) in self._tracked

    def _learn_words(self) -> None:
        """From the index, from the files as they are, and from the history of every branch and stash."""
        run = Git(self._top)
        with contextlib.suppress(GitError, OSError):
            ends = (each.removeprefix("./").removesuffix("/**") for each in self._patterns)
            globs = [
                os.path.relpath(end, self._top) if within(Path(end), self._top) else f"**/{end.lstrip('/')}"
                for end in ends
            ]
            pathspecs = [f":(glob){glob}{inside}" for glob in globs for inside in ("", "/**")]
            state = run("for-each-ref") + run("ls-files", "--stage", "--", *pathspecs)
            history = b""
            if state != self._state:
                self._state = state
                log = ("log", "--all", "--reflog", f"--max-count={MOST_COMMITS}", "--format=")
                names = run("ls-files", "-z", "--", *pathspecs) + run(*log, "-z", "--name-only", "--", *pathspecs)
                self._tracked |= set(map(os.fsdecode, names.split(b"\0"))) - {""}
                history = run(*log, *_PLAIN_DIFF, "--", *pathspecs) + run(
                    "diff", "--cached", *_PLAIN_DIFF, "--", *pathspecs
                )
            changed = history + run("diff", *_PLAIN_DIFF, "--", *pathspecs) if self._tracked else b""
            rows = (row for row in changed.decode(errors="replace").split("\n") if re.match(r"[-+](?!--|\+\+)", row))
            self._words |= {word for row in rows for word in _WORD.findall(row)}

    def _is_denied(self, path: Path) -> bool:
        return rules.names_path(self._deny, "read", path, self._workspace)

    def _outermost(self, file: Path) -> Path:
        """The highest folder whose whole content is denied, so that one mount hides it."""
        folders = (folder for folder in reversed(file.parents) if not within(self._workspace.root, folder))
        return next((folder for folder in folders if self._is_denied(folder / "any" / "file")), file)

    def _matches(self, pattern: str) -> list[Path]:
        """A pattern that is not absolute names files anywhere. It is looked for where commands work."""
        fixed = re.match(r"(/[^/*?\[{]+(?=/|$))*", pattern)
        if fixed and fixed[0]:
            folders, glob = [Path(fixed[0])], pattern[fixed.end() :] or "/**"
        else:
            copies = (paths.in_checkout(self._top), paths.worktrees(self._top))
            folders = list({self._top, *copies, *self._workspace.writable})
            glob = f"**/{pattern.removeprefix('./').lstrip('/')}"
        found = [folder for folder in folders if folder.is_file()]
        for folder in (folder for folder in folders if folder.is_dir()):
            found += ripgrep.files_named(
                folder, [glob, f"{glob}/**", "!.git/"], SEARCH_SECONDS, "--glob-case-insensitive"
            )
        return [path.resolve() for path in found]
