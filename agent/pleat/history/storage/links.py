"""Hard links: the workspace's own, and those that keep a removed file where the store has no room for a copy."""

import hashlib
import os
import time
from pathlib import Path

from pleat.history.storage.layout import Layout
from pleat.history.storage.store import KEEP_DAYS
from pleat.history.storage.versions import Version, read_status
from pleat_tools.support.text import listed

MOST_LINKS = 5000  # that are made before a command whose writes are not observed


class Links:
    """A link costs nothing while the file is in its place, but it does not keep a file that is overwritten."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, name: str, version: Version, path: Path) -> bool:
        """Keep a file by a hard link. Return False where none can be made, as to a folder or across file systems."""
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            if not self.find(name, version):
                os.link(path, self._locate_link(name, version))
        except OSError:
            return False
        return True

    def can_hold(self, path: Path) -> bool:
        """Return whether a path can be linked: it is a file on the store's file system."""
        return path.is_file() and path.stat().st_dev == self.folder.parent.stat().st_dev

    def find(self, name: str, version: Version) -> Path | None:
        """Return the link to a version, unless there is none or it has been written to since."""
        place = self._locate_link(name, version)
        if not place.exists():
            return None
        status = place.stat()
        is_unchanged = (status.st_size, b"%d" % status.st_mtime_ns) == (version.size, version.content)
        return place if is_unchanged else None

    def release(self, name: str, version: Version, path: Path) -> bool:
        """Drop a link whose file is still in its place. Returns whether the link is now all that holds the file."""
        place = self._locate_link(name, version)
        if place.exists() and path.exists() and path.samefile(place):
            place.unlink()
        return place.exists() and place.stat().st_nlink == 1

    def describe_cost(self, names: list[str]) -> str:
        """Return a sentence on some removed files that their links keep on the disk."""
        return f"For /undo, {listed(names, 3)} will take up room in {self.folder} for {KEEP_DAYS} days."

    def prune(self) -> None:
        """Remove the links that are past their age. A file's status last changed when its other name was removed."""
        for link in self.folder.glob("*"):
            if link.stat().st_ctime < time.time() - KEEP_DAYS * 86400:
                link.unlink()

    def _locate_link(self, name: str, version: Version) -> Path:
        """Return where the link to a version of a file belongs."""
        key = hashlib.sha256(os.fsencode(name) + version.content).hexdigest()[:12]
        return self.folder / f"{key}-{Path(name).name[-50:]}"


def find_linked_files(layout: Layout) -> dict[int, list[str]]:
    """Return the names of the workspace's files that have more than one, by inode. A write changes all of them."""
    found: dict[int, list[str]] = {}
    for folder, subfolders, files in os.walk(layout.root):
        subfolders[:] = [each for each in subfolders if each != ".git" and layout.name(f"{folder}/{each}")]
        for path in (f"{folder}/{file}" for file in files):
            if (status := read_status(path)) and status.st_nlink > 1 and (name := layout.name(path)):
                found.setdefault(status.st_ino, []).append(name)
    return found
