"""An overlay shows a folder as it is, and keeps all that is written to it in a layer of its own."""

import contextlib
import os
import re
import shutil
import stat
from pathlib import Path

from pleat_tools.sandbox.namespace import Namespace


class Overlay:
    def __init__(self, namespace: Namespace, over: Path, folder: Path) -> None:
        """Mount an overlay of `over` at `folder`/view, whose writes go to `folder`/written.

        Raises OSError where none can be mounted: before Linux 5.11, or over a folder with a mount in it.
        """
        self._namespace = namespace
        self._folder = folder
        self.written, work, self.view = folder / "written", folder / "work", folder / "view"
        for part in (self.written, work, self.view):
            part.mkdir(mode=0o700, parents=True, exist_ok=True)
        parts = {"lowerdir": over, "upperdir": self.written, "workdir": work}
        options = [name + "=" + re.sub(r"[,:\\]", r"\\\g<0>", str(path)) for name, path in parts.items()]
        namespace.mount_overlay(self.view, ",".join([*options, "userxattr"]))

    def unmount(self) -> None:
        with contextlib.suppress(OSError):
            self._namespace.unmount(self.view)

    def discard(self) -> None:
        """Unmount the overlay, and delete all that was written to it."""
        self.unmount()
        remove(self._folder)


def remove(path: Path) -> None:
    """Delete a file or a whole folder, also one that is read-only, as Go's modules are."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for folder, inner, _ in os.walk(path):
        for each in (Path(folder, name) for name in inner):
            if not each.is_symlink():
                with contextlib.suppress(OSError):
                    each.chmod(stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)


def measure_size(folder: Path) -> int:
    """Return the bytes that a folder takes on the disk. A file with several names counts once."""
    blocks = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                status = Path(parent, name).lstat()
                blocks[status.st_ino] = status.st_blocks
    return sum(blocks.values()) * 512
