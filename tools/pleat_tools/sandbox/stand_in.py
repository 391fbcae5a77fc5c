"""Keeping a checkout's code from the commands of its worktree, while its installed dependencies stay in reach.

An editable install points into the checkout. Without this, a worktree's tests would run the checkout's code.
"""

import contextlib
import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Step = tuple[Literal["link", "keep"], str]  # what is to be done at a path, which is named from the top


@dataclass(frozen=True)
class StandIn:
    checkout: Path
    worktree: Path
    kept: Sequence[str]  # what stays of the checkout: its installs, its other ignored files, and .git

    def plan(self) -> list[Step]:
        """Return how to rebuild the checkout out of links into the worktree.

        Links, unlike mounts, still lead to a file after it has been replaced.
        """
        parents = {str(parent) for name in self.kept for parent in Path(name).parents[:-1]}
        return list(self._plan_folder("", set(self.kept), parents))

    def list_hidden(self) -> list[Path]:
        """Return the checkout's paths that must be unreadable, where a sandbox has no mounts."""
        paths = (self.checkout / name for action, name in self.plan() if action == "link")
        return [path for path in paths if os.path.lexists(path)]

    def _plan_folder(self, folder: str, kept: set[str], parents: set[str]) -> Iterator[Step]:
        """Yield a step for each entry of a folder. `parents` are the folders that hold something `kept`."""
        for entry in sorted(_list_names(self.checkout / folder) | _list_names(self.worktree / folder)):
            name = posixpath.join(folder, entry)
            if name in kept:
                yield "keep", name
            elif name in parents and not (self.worktree / name).is_symlink():
                yield from self._plan_folder(name, kept, parents)
            else:
                yield "link", name


def _list_names(folder: Path) -> set[str]:
    """Return the names in a folder, or none if it cannot be read."""
    with contextlib.suppress(OSError):
        return {entry.name for entry in folder.iterdir()}
    return set()
