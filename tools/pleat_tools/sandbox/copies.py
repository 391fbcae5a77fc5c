"""A copy of the workspace that a command runs in, and that is then thrown away."""

import contextlib
import shutil
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path

from pleat_tools.sandbox import overlays
from pleat_tools.sandbox.namespace import Namespace
from pleat_tools.sandbox.overlays import Overlay
from pleat_tools.support.workspace import Workspace


class Copy:
    """An overlay costs nothing, whatever the workspace holds. Where there can be none, every file is copied."""

    def __init__(self, workspace: Workspace, namespace: Namespace | None, with_keys: Collection[Path]) -> None:
        self._workspace = workspace
        self._with_keys = with_keys
        self._root = workspace.root
        self._place = Path(tempfile.mkdtemp(dir=workspace.scratch, prefix="copy-"))
        self._overlay: Overlay | None = None
        self.folder = self.files = self._place / self._root.name  # as the sandbox names it, and as Pleat does
        with contextlib.suppress(OSError):
            if namespace:
                self._overlay = Overlay(namespace, self._root, self._place)
                self.folder, self.files = self._overlay.view, namespace.from_outside(self._overlay.view)
        # Under the workspace's own name, a virtual environment's absolute paths lead into the copy too.
        self.cwd = self._root if workspace.private_tmp else self.folder

    def fill(self) -> None:
        """It blocks."""
        if not self._overlay:
            shutil.copytree(self._root, self.folder, symlinks=True, ignore=self._left_out)

    def unmount(self) -> None:
        if self._overlay:
            self._overlay.unmount()

    def remove(self) -> None:
        """It blocks."""
        overlays.remove(self._place)

    def _left_out(self, folder: str, names: list[str]) -> list[str]:
        """The sandbox hides files by their real paths, so those are not copied. Nor can a socket or a pipe be."""
        space, kinds = self._workspace, (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)

        def is_wanted(path: Path) -> bool:
            is_guarded = path in self._with_keys or space.is_hidden(path) or space.is_unsearched(space.name(path))
            return path != self._place and not is_guarded and stat.S_IFMT(path.lstat().st_mode) in kinds

        return [name for name in names if not is_wanted(Path(folder, name))]
