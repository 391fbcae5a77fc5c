"""Which of a checkout's files the commands of a worktree, or of a copy, may still see."""

import os
import time
from pathlib import Path

from pleat.config import paths
from pleat.history.git import Git, GitError
from pleat.history.storage.generated import Kind, classify_folder
from pleat_tools.sandbox import git_folders
from pleat_tools.sandbox.stand_in import StandIn
from pleat_tools.support.workspace import find_repository_root, is_within

MOST_KEPT = 100  # Each is a mount, which adds to the start of every command.
FRESH_SECONDS = 30


def find_checkout(root: Path) -> Path | None:
    """Return the top of the checkout that a workspace's worktree was made from, if it is in one."""
    top = find_repository_root(root) or root
    checkout = paths.map_to_checkout(top)
    if checkout == top:
        checkout = git_folders.locate_in_main_worktree(top)
    is_apart = not is_within(top, checkout) and not is_within(checkout, top)
    return checkout if is_apart and (checkout / ".git").exists() else None


class StandIns:
    def __init__(self) -> None:
        self._known: dict[Path, tuple[float, list[tuple[str, Kind | None]]]] = {}

    def make(self, checkout: Path, worktree: Path) -> StandIn:
        """Return the stand-in that shows a worktree at its checkout's path, with the files that stay in view.

        Installs stay. So does any other ignored file that the worktree lacks, such as a compiled extension.
        """
        untracked = self._list_untracked(checkout)
        kept = [name for name, kind in untracked if kind == "install" or not os.path.lexists(worktree / name)]
        return StandIn(checkout, worktree, [".git", *kept[:MOST_KEPT]])

    def _list_untracked(self, checkout: Path) -> list[tuple[str, Kind | None]]:
        """Return the installs, and then what else the project ignores, the nearest first. Caches are left out."""
        listed_at, found = self._known.get(checkout, (0.0, []))
        if time.time() - listed_at < FRESH_SECONDS and checkout.stat().st_mtime < listed_at:
            return found
        listed_at = time.time()
        try:
            found = _scan_untracked(checkout)
        except GitError:
            found = []
        self._known[checkout] = (listed_at, found)
        return found


def _scan_untracked(checkout: Path) -> list[tuple[str, Kind | None]]:
    """Ask git for a checkout's installs and the other paths that the project ignores, each with its kind."""
    ignored = _list_others(checkout, "--exclude-standard", "--ignored")
    names = ignored | _list_others(checkout, "--exclude-standard")
    kinds = {name: _classify(checkout / name) for name in names}
    installs = sorted(name for name in names if kinds[name] == "install")
    # Git also lists a folder that holds nothing but ignored ones, such as `backend` for `backend/.venv`.
    parents = {str(parent) for name in names for parent in Path(name).parents}
    # What only the user's own rules ignore is their private code, which no build of a fresh clone would make.
    built = ignored & _list_others(checkout, "--ignored", "--exclude-per-directory=.gitignore")
    others = (name for name in built - parents if not kinds[name])
    nearest = sorted(others, key=lambda name: (name.count("/"), name))
    return [(name, kinds[name]) for name in (*installs, *nearest)]


def _list_others(checkout: Path, *options: str) -> set[str]:
    """Return what `git ls-files --others` lists with some options. A wholly untracked folder is one name."""
    names = Git(checkout).names("ls-files", "-z", "--others", "--directory", *options)
    return {name.rstrip("/") for name in names}


def _classify(path: Path) -> Kind | None:
    """Return the kind of generated folder that a path is, or None for any other path."""
    try:
        return classify_folder([entry.name for entry in path.iterdir()])
    except OSError:
        return None
