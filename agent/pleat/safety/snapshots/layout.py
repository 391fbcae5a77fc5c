"""Which of a snapshot's paths are git's, and which lie above the workspace. Names are relative to the workspace."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pleat_tools.support.workspace import within

_REFS = "HEAD/refs"  # HEAD is a file, so no real path has this name.
_SUBMODULE = re.compile(r"(modules/(?:(?!logs/|refs/|worktrees/)[^/]+/)+)?")


def refs_name(git_folder: str) -> str:
    """A snapshot keeps the refs of each git folder as if they were a file of this name."""
    return git_folder + _REFS


def git_folder_of_refs(name: str) -> str | None:
    return name.removesuffix(_REFS) if name.endswith(f"/{_REFS}") else None


class Layout:
    def __init__(self, root: Path, git_folders: Sequence[Path] = (), work_tree: Path | None = None) -> None:
        """`git_folders` lie outside the root: the repository, and then this worktree's own folder in it.

        `work_tree` is the top of the repository, if the root is a subfolder.
        """
        self.root = root
        self._work_tree = work_tree
        outside = [f"{os.path.relpath(path, root)}/" for path in git_folders if not within(path, root)]
        self.outer_repository = outside[0] if outside else None
        self._own_git_folder = outside[-1] if outside else None
        self.top = f"{os.path.relpath(work_tree, root)}/" if work_tree else ""

    def path(self, name: str) -> Path:
        return Path(os.path.normpath(self.root / name))

    def name(self, path: Path) -> str | None:
        """None for a path that no snapshot sees."""
        if within(path, self.root):
            return str(path.relative_to(self.root))
        if self._work_tree and within(path, self._work_tree):
            return f"{self.top}{path.relative_to(self._work_tree)}"
        return None

    def is_above(self, name: str) -> bool:
        """Whether a path is in the repository's work tree, but outside the workspace."""
        return name.startswith("../") and not f"{name}/".startswith(self.outer_repository or "/")

    def repository_of(self, name: str) -> str | None:
        """The repository that a path lies in, such as ".git/" or "vendor/lib/.git/"."""
        if self.outer_repository and f"{name}/".startswith(self.outer_repository):
            return self.outer_repository
        above, found, _ = f"/{name}".partition("/.git/")
        return f"{above}/.git/"[1:] if found else None

    def git_folders(self, names: Iterable[str]) -> set[str]:
        """The folders that hold a HEAD of this workspace: a repository's or a submodule's, not another worktree's."""
        found = set()
        for folder in (name.removesuffix("HEAD") for name in names if name.endswith("/HEAD")):
            repository = self.repository_of(folder)
            own = self._own_git_folder if repository == self.outer_repository else repository
            if own and folder.startswith(own) and _SUBMODULE.fullmatch(folder.removeprefix(own)):
                found.add(folder)
        return found

    def whole_of(self, git_folder: str) -> str:
        """All that a git folder cannot do without. For a linked worktree's, that is the repository."""
        return (git_folder == self._own_git_folder and self.outer_repository) or git_folder
