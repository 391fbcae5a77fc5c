"""A copy of the workspace that a command runs in, and that is then thrown away."""

import contextlib
import filecmp
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from pleat_tools.sandbox import overlays
from pleat_tools.sandbox.namespace import Namespace
from pleat_tools.sandbox.overlays import Overlay
from pleat_tools.support.workspace import Workspace


def can_overlay(root: Path, names: Iterable[str]) -> bool:
    """Return whether an overlay could change these files. It cannot if another user or group owns them."""
    places = {root, *(root / place for name in names for place in (Path(name), *Path(name).parents))}
    owners = ((status.st_uid, status.st_gid) for status in map(os.lstat, filter(os.path.lexists, places)))
    return all(owner == (os.geteuid(), os.getegid()) for owner in owners)


class Copy:
    """An overlay costs nothing, whatever the workspace holds. Where there can be none, every file is copied."""

    def __init__(
        self, workspace: Workspace, namespace: Namespace | None, with_keys: Collection[Path], is_isolated: bool
    ) -> None:
        """Make a place for the copy, and mount an overlay there if that is possible.

        A command in a copy that `is_isolated` has no network, and what it writes elsewhere is thrown away too.
        """
        self.is_isolated = is_isolated
        self.own_tmp: Path | None = None  # Its commands see this as /tmp, in place of the session's.
        self._filled_at = 0.0
        self._workspace = workspace
        self._with_keys = with_keys
        self._root = workspace.root
        self._place = Path(tempfile.mkdtemp(dir=workspace.scratch, prefix="copy-"))
        self._overlay: Overlay | None = None
        self.folder = self.files = self._place / self._root.name  # as the sandbox names it, and as Pleat does
        with contextlib.suppress(OSError):
            if namespace:
                self._overlay = Overlay(namespace, self._root, self._place)
                self.folder, self.files = self._overlay.view, namespace.locate_from_outside(self._overlay.view)
        # Under the workspace's own name, a virtual environment's absolute paths lead into the copy too.
        self.cwd = self._root if workspace.private_tmp else self.folder

    def fill(self) -> None:
        """Copy the workspace's files, unless an overlay shows them already. It blocks."""
        if not self._overlay:
            shutil.copytree(self._root, self.folder, symlinks=True, ignore=self._list_left_out)
            self._filled_at = time.time()

    def start_with_empty_tmp(self) -> None:
        """Give its commands a /tmp without what the session's commands have left there."""
        self.own_tmp = Path(tempfile.mkdtemp(dir=self._place, prefix="tmp-"))

    def list_written(self) -> list[str]:
        """Return the files that commands have written in it, other than in hidden folders and caches. It blocks."""
        top = self._overlay.written if self._overlay else self.folder
        found: list[str] = []
        for parent, folders, names in os.walk(top):
            if (self.files / Path(parent).relative_to(top) / "CACHEDIR.TAG").exists():
                folders.clear()
                continue
            folders[:] = [name for name in folders if not name.startswith(".")]
            paths = (Path(parent, name) for name in names)
            found += (str(path.relative_to(top)) for path in paths if path.lstat().st_ctime > self._filled_at)
        return found

    def list_differing(self, names: Iterable[str]) -> set[str]:
        """Return those of some files that may not be as they are in the workspace. It blocks."""
        present = [name for name in names if any(os.path.lexists(top / name) for top in (self._root, self.files))]
        _, unequal, unreadable = filecmp.cmpfiles(self._root, self.files, present, shallow=False)
        return {*unequal, *unreadable}

    def unmount(self) -> None:
        if self._overlay:
            self._overlay.unmount()

    def remove(self) -> None:
        """Delete the copy from the disk. It blocks."""
        overlays.remove(self._place)

    def _list_left_out(self, folder: str, names: list[str]) -> list[str]:
        """Return those of a folder's `names` that are not to be copied.

        The sandbox hides files by their real paths, so those are not copied. Nor can a socket or a pipe be.
        """
        space, kinds = self._workspace, (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)

        def is_wanted(path: Path) -> bool:
            is_guarded = path in self._with_keys or space.is_hidden(path) or space.is_unsearched(space.name(path))
            return path != self._place and not is_guarded and stat.S_IFMT(path.lstat().st_mode) in kinds

        return [name for name in names if not is_wanted(Path(folder, name))]
