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
from pleat_tools.sandbox.mounts import merge_paths
from pleat_tools.support import ripgrep
from pleat_tools.support.workspace import Workspace, find_repository_root, is_within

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
        self._patterns = [os.path.expanduser(each).rstrip("/") for each in rules.list_arguments(deny, "read")]  # noqa: PTH111
        self._top = find_repository_root(workspace.root) or workspace.root
        self._tracked: set[str] = set()  # named from the top of the repository
        self._words: set[str] = set()
        self._state = b""  # The history is read again only when this has changed.

    def list_paths_to_hide(self, command: str) -> list[Path]:
        """Return the denied files and folders that the sandbox must hide from a command.

        Git must see the files that it tracks as they are, or it would commit or stash their absence.
        """
        if not self._patterns:
            return []
        found = {
            path for pattern in self._patterns for path in self._find_matching_files(pattern) if self._is_denied(path)
        }
        self._learn_words()
        if not git_commands.find_verbs(command):
            return merge_paths(map(self._find_outermost_denied, found), self._workspace.root)
        return merge_paths(found - {self._top / name for name in self._tracked}, self._workspace.root)

    def withhold(self, command: str, output: str) -> str:
        """Return a command's output without what git may have shown of the denied files, however that was cut up.

        A line goes if it is mostly made of their words, and one of those is in no other tracked file.
        """
        if not self._tracked or not re.search(r"\bgit\b", command):
            return output
        lines = output.split("\n")
        suspects = {n: known for n, line in enumerate(lines) if (known := self._find_denied_words(line))}
        others = ["--", ".", *(f":(exclude,literal){name}" for name in sorted(self._tracked)[:MOST_WORDS])]
        words = sorted(set().union(*suspects.values()), key=len)[:MOST_WORDS]
        common = git.find_texts_in_tracked_files(self._top, set(words), others)
        hidden = {n for n, known in suspects.items() if known - common} | set(self._find_denied_lines(lines))
        shown = []
        for n, line in enumerate(lines):
            if n not in hidden:
                shown.append(line)
            elif n - 1 not in hidden:  # One mark stands for a run of lines.
                shown.append(WITHHELD)
        return "\n".join(shown)

    def _find_denied_words(self, line: str) -> set[str]:
        """Return the denied files' words in a line, if they make up at least half of its letters and digits."""
        words = _WORD.findall(line)
        known = [word for word in words if word in self._words]
        return set(known) if sum(map(len, known)) * 2 >= sum(map(len, words)) else set()

    def _find_denied_lines(self, lines: list[str]) -> Iterator[int]:
        """Yield the index of each line of a denied file's diff, or that `git grep` prints after its name."""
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
        """Return whether a name, from the workspace or the repository's top, is a denied file that git knows."""
        return name in self._tracked or os.path.relpath(self._workspace.root / name, self._top) in self._tracked

    def _learn_words(self) -> None:
        """Learn the denied files' words from the index, the working tree and the history of every branch and stash."""
        run = Git(self._top)
        with contextlib.suppress(GitError, OSError):
            pathspecs = self._list_pathspecs()
            state = run("for-each-ref") + run("ls-files", "--stage", "--", *pathspecs)
            history = b""
            if state != self._state:
                self._state = state
                log = ("log", "--all", "--reflog", f"--max-count={MOST_COMMITS}", "--format=")
                names = run("ls-files", "-z", "--", *pathspecs) + run(*log, "-z", "--name-only", "--", *pathspecs)
                self._tracked |= set(map(os.fsdecode, names.split(b"\0"))) - {""}
                history = run(*log, *_PLAIN_DIFF, "--", *pathspecs)
                history += run("diff", "--cached", *_PLAIN_DIFF, "--", *pathspecs)
            if not self._tracked:
                return
            changed = history + run("diff", *_PLAIN_DIFF, "--", *pathspecs)
            rows = (row for row in changed.decode(errors="replace").split("\n") if re.match(r"[-+](?!--|\+\+)", row))
            self._words |= {word for row in rows for word in _WORD.findall(row)}

    def _list_pathspecs(self) -> list[str]:
        """Return the denied patterns as git's pathspecs, each for a file and for all under a folder."""
        pathspecs = []
        for pattern in self._patterns:
            end = pattern.removeprefix("./").removesuffix("/**")
            glob = os.path.relpath(end, self._top) if is_within(Path(end), self._top) else f"**/{end.lstrip('/')}"
            pathspecs += [f":(glob){glob}", f":(glob){glob}/**"]
        return pathspecs

    def _is_denied(self, path: Path) -> bool:
        return rules.names_path(self._deny, "read", path, self._workspace)

    def _find_outermost_denied(self, file: Path) -> Path:
        """Return the highest wholly denied folder above a file, so that one mount hides it, or else the file."""
        folders = (folder for folder in reversed(file.parents) if not is_within(self._workspace.root, folder))
        return next((folder for folder in folders if self._is_denied(folder / "any" / "file")), file)

    def _find_matching_files(self, pattern: str) -> list[Path]:
        """Return the files that fit a pattern.

        A pattern that is not absolute names files anywhere. It is looked for where commands work.
        """
        fixed = re.match(r"(/[^/*?\[{]+(?=/|$))*", pattern)
        if fixed and fixed[0]:
            folders, glob = [Path(fixed[0])], pattern[fixed.end() :] or "/**"
        else:
            copies = (paths.map_to_checkout(self._top), paths.find_worktrees_folder(self._top))
            folders = list({self._top, *copies, *self._workspace.writable})
            glob = f"**/{pattern.removeprefix('./').lstrip('/')}"
        found = [folder for folder in folders if folder.is_file()]
        for folder in (folder for folder in folders if folder.is_dir()):
            found += ripgrep.list_files_named(
                folder, [glob, f"{glob}/**", "!.git/"], SEARCH_SECONDS, "--glob-case-insensitive"
            )
        return [path.resolve() for path in found]
