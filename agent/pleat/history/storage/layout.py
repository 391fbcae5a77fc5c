"""How the record names paths, and which of them are git's. A name is relative to the workspace."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pleat.history.storage.versions import Version

NOTES = "/memories/"  # Memory notes are named as the model knows them.
JOURNAL_ENDINGS = ("-wal", "-shm", "-journal", ".wal")  # of SQLite and DuckDB
_REFS = "HEAD/refs"  # HEAD is a file, so no real path has this name.
_SUBMODULE = re.compile(r"(modules/(?:(?!logs/|refs/|worktrees/)[^/]+/)+)?")


def format_name(name: str, *versions: Version) -> str:
    """Return how a change lists a path: as valid text, and with a slash at the end of a folder."""
    if versions and all(version.is_folder or not version.mode for version in versions):
        name += "/"
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def build_refs_name(git_folder: str) -> str:
    """Return the name under which the refs of a git folder are kept, as if they were one file."""
    return git_folder + _REFS


def parse_refs_name(name: str) -> str | None:
    """Return the git folder whose refs are kept under a name, or None for the name of an ordinary path."""
    return name.removesuffix(_REFS) if name.endswith(f"/{_REFS}") else None


def strip_journal_ending(name: str) -> str:
    """Return the database that a journal belongs to. Any other path is returned as it is."""
    if not name.endswith(JOURNAL_ENDINGS):
        return name
    for ending in JOURNAL_ENDINGS:
        if name.endswith(ending) and not f"/{name}".endswith(f"/{ending}"):
            return name.removesuffix(ending)
    return name


def list_database_files(database: str) -> list[str]:
    """Return a database's name, followed by each name that a journal of it may have."""
    return [database + ending for ending in ("", *JOURNAL_ENDINGS)]


class Layout:
    def __init__(
        self,
        root: Path,
        git_folders: Sequence[Path] = (),
        work_tree: Path | None = None,
        excluded: Sequence[Path] = (),
        notes: Path | None = None,
    ) -> None:
        """Lay out the workspace at `root`.

        `git_folders` lie outside the root: the repository, and then this worktree's own folder in it.

        `work_tree` is the top of the repository, if the root is a subfolder. `excluded` paths are never recorded.
        """
        self.root = root
        self.work_tree = work_tree
        self.outer_git_folders = [path for path in git_folders if not path.is_relative_to(root)]
        self.excluded = list(excluded)
        self._notes = notes
        self._root_prefix = f"{root}/"
        outside = [f"{os.path.relpath(path, root)}/" for path in self.outer_git_folders]
        self.outer_repository = outside[0] if outside else None
        self._own_git_folder = outside[-1] if outside else None
        self.top = f"{os.path.relpath(work_tree, root)}/" if work_tree else ""
        self._prefixes = {f"{root}/": ""}  # the folders that are recorded, each with the start of its names
        if self.outer_repository:
            self._prefixes[f"{self.outer_git_folders[0]}/"] = self.outer_repository
        if work_tree:
            self._prefixes[f"{work_tree}/"] = self.top
        self._excluded_prefixes = tuple(f"{path}/" for path in excluded if not root.is_relative_to(path))

    def locate(self, name: str) -> str:
        """Return the absolute path for a name."""
        if self._notes and name.startswith(NOTES):
            return f"{self._notes}/{name.removeprefix(NOTES)}"
        path = self._root_prefix + name
        return os.path.normpath(path) if name[:1] in "./" or name.endswith("/") else path

    def path(self, name: str) -> Path:
        """Return the absolute path for a name, as a Path."""
        return Path(self.locate(name))

    def name(self, path: Path | str) -> str | None:
        """Return the name for an absolute path, or None if it is not recorded."""
        text = str(path)
        if f"{text}/".startswith(self._excluded_prefixes):
            return None
        for folder, start in self._prefixes.items():
            if text.startswith(folder):
                return start + text.removeprefix(folder)
        return None

    def is_above(self, name: str) -> bool:
        """Return whether a path is in the repository's work tree, but outside the workspace."""
        return name.startswith("../") and not f"{name}/".startswith(self.outer_repository or "/")

    def find_repository(self, name: str) -> str | None:
        """Return the repository that a path lies in, such as ".git/" or "vendor/lib/.git/"."""
        if self.outer_repository and f"{name}/".startswith(self.outer_repository):
            return self.outer_repository
        above, found, _ = f"/{name}".partition("/.git/")
        return f"{above}/.git/"[1:] if found else None

    def find_git_folders(self, names: Iterable[str]) -> set[str]:
        """Return the folders of those names that are a repository's or a submodule's HEAD, not another worktree's."""
        found = set()
        for folder in (name.removesuffix("HEAD") for name in names if name.endswith("/HEAD")):
            own = self._get_own_folder(self.find_repository(folder))
            if own and folder.startswith(own) and _SUBMODULE.fullmatch(folder.removeprefix(own)):
                found.add(folder)
        return found

    def find_git_folder(self, name: str) -> str | None:
        """Return the git folder whose refs may change by a write to a path, if the path is git's."""
        if not (own := self._get_own_folder(self.find_repository(name))):
            return None
        folder = name
        while folder.startswith(f"{own}modules/"):
            folder = folder.rpartition("/")[0]
            head = f"{folder}/HEAD"
            if self.find_git_folders([head]) and (name == head or os.path.isfile(self.locate(head))):
                return f"{folder}/"
        return own

    def find_whole_folder(self, git_folder: str) -> str:
        """Return all that a git folder cannot do without. For a linked worktree's, that is the repository."""
        if git_folder == self._own_git_folder and self.outer_repository:
            return self.outer_repository
        return git_folder

    def find_work_tree(self, git_folder: str) -> str:
        """Return the start of the names of a git folder's files."""
        if self.find_repository(git_folder) == self.outer_repository:
            return self.top + git_folder.partition("/modules/")[2]
        return git_folder.replace(".git/modules/", "").removesuffix(".git/")

    def _get_own_folder(self, repository: str | None) -> str | None:
        """Return the git folder that this workspace uses in a repository. A linked worktree has its own."""
        return self._own_git_folder if repository == self.outer_repository else repository
