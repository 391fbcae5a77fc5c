"""The home folder as commands see it. Tools find their caches where they always are, and can write there.

What they write goes to a layer that belongs to the project, and the real home never changes. A tool's folder is one
whose name starts with a dot. Everything else is the user's own, and is read-only.
"""

import contextlib
import fcntl
import itertools
import math
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pleat_tools.sandbox import overlays
from pleat_tools.sandbox.home import caches
from pleat_tools.sandbox.home.shadows import SHALLOW, find_shadows, lift_shadow
from pleat_tools.sandbox.namespace import Namespace
from pleat_tools.sandbox.overlays import Overlay

CAP = 20 << 30  # bytes of one layer
MOST_MOUNTED = 100  # entries at the top of the home. Each mount adds to the start of every command.
CLOCK_TICK = 0.02  # seconds by which a file's times may lag
QUICK_SECONDS = 0.03  # A look through the whole layer that takes longer is not made before every command,
REST_FACTOR = 20  # but only after this many times as long.
MOST_LOOKED_AT = 500  # entries of one folder, for a new file
_OF_GO = ("pkg", "bin")
_START_UP = re.compile(r"\.?(oh-my-|.*[-_.])?((ba|z|fi|k|c|tc|xon|nu)sh|shell|profile|dotfiles|zprezto).*|\.git")


class HomeLayer:
    def __init__(self, namespace: Namespace, home: Path, layers: Path) -> None:
        """Lock one of the project's layers, and mount it over the home.

        `layers` is the folder of the project's layers. Raises OSError where there can be none.
        """
        self.home = home
        self._namespace = namespace
        self._folder, self._lock = _claim_layer(layers)
        self._size_file = self._folder / "size"
        try:
            self._size = int(self._size_file.read_text() or 0) if self._size_file.exists() else 0
            if self._size > CAP:
                overlays.remove(self._folder / "written")
                self._size = 0
            self._overlay = Overlay(namespace, home, self._folder)
        except OSError:
            self._lock.close()
            raise
        self.view, self.written = self._overlay.view, self._overlay.written
        self._free = shutil.disk_usage(self._folder).free
        self._listed_at = 0
        self._listing: tuple[list[Path], list[Path]] = ([], [])
        self._next_thorough_look = 0.0
        self._told: set[Path] = set()

    @property
    def is_full(self) -> bool:
        return self._size > CAP

    @property
    def is_gone(self) -> bool:
        """Whether the layer has been deleted, as when the user has cleared their caches."""
        return not self.written.is_dir()

    def list_users_own(self) -> list[Path]:
        """Return what stays read-only: documents, projects, settings, and what a shell reads as it starts."""
        tools_folders, found = self._sort_entries()
        for entry in tools_folders:
            if entry.name == ".config":
                found += _list_entries(entry)
            elif entry.name == "go":
                found += (each for each in _list_entries(entry) if each.name not in _OF_GO)
            elif entry.name != ".cache":
                found += (git.parent for git in entry.glob("*/.git"))
        # Where dotfiles are kept in a repository, these are links into it. A link can be no mount.
        links = [path for path in found if path.is_symlink()]
        targets = (Path(os.path.realpath(link)) for link in links if not _has_a_tools_name(link) or not link.is_dir())
        inside = [path for path in targets if self.home in path.parents and path.exists()]
        return [*(path for path in found if path not in links), *inside]

    def _sort_entries(self) -> tuple[list[Path], list[Path]]:
        """Return the tools' folders, and as many of the user's own entries as may be mounted.

        A write to any other goes to the layer, and `take_out_strays` takes it out again.
        """
        changed_at = self.home.stat().st_mtime_ns
        if changed_at != self._listed_at or time.time_ns() - changed_at < CLOCK_TICK * 1e9:
            entries = list(_list_entries(self.home))
            tools_folders = set(filter(_is_for_tools, entries))
            own = sorted(set(entries) - tools_folders, key=lambda path: (path.name[0] != ".", not path.is_dir(), path))
            self._listed_at, self._listing = changed_at, (sorted(tools_folders), own[:MOST_MOUNTED])
        return list(self._listing[0]), list(self._listing[1])

    def sync_with_home(self) -> None:
        """Make the layer show the home as it is now. What the user has changed wins over the layer's copy."""
        began = time.monotonic()
        is_thorough = began >= self._next_thorough_look
        for shadow in list(find_shadows(self.written, self.home, math.inf if is_thorough else SHALLOW)):
            if shadow.real.st_ctime_ns > shadow.own.st_ctime_ns:
                lift_shadow(self.written / shadow.name)
        if is_thorough:
            seconds = time.monotonic() - began
            self._next_thorough_look = began + seconds * REST_FACTOR if seconds > QUICK_SECONDS else 0
        with contextlib.suppress(OSError):
            self._namespace.refresh(self.view)

    def take_unseen_writes(self, began: float) -> list[Path]:
        """Return the folders, other than caches, that have been written to since a time. Each is returned once."""
        found = []
        for top in _list_entries(self.written):
            if top.name in (".local", ".config"):
                folders = [
                    *(each for each in _list_entries(top) if each.name != "share"),
                    *_list_entries(top / "share"),
                ]
            else:
                folders = [top / "bin"] if top.name in caches.FOLDERS else [top]
            for folder in folders:
                name = folder.relative_to(self.written)
                if name not in self._told and str(name) not in caches.FOLDERS and _has_a_file_since(folder, began):
                    found.append(name)
        self._told.update(found)
        return sorted(found)

    def take_out_strays(self, command: str, began: float, set_aside: Path) -> list[Path]:
        """Take out what is no tool's, and return its names. It is moved to `set_aside`: it may be the only copy.

        No mount could guard a file that did not yet exist. And a tool finds its own files without being told, so one
        of the user's that the command names was changed on purpose.
        """
        self._update_size()
        words = set(re.findall(r"[\w.@+-]+", command))
        changed = (each for each in find_shadows(self.written, self.home) if each.own.st_ctime >= began)
        names = [each.name for each in changed if stat.S_ISREG(each.own.st_mode) and each.name.name in words]
        for entry in [*_list_entries(self.written), *_list_entries(self.written / "go")]:
            name = entry.relative_to(self.written)
            if self._is_stray(name) and name not in names:
                names.append(name)
        for name in names:
            with contextlib.suppress(OSError):
                self._set_aside(self.written / name, set_aside)
        if names:
            with contextlib.suppress(OSError):
                self._namespace.refresh(self.view)
        return names

    def _is_stray(self, name: Path) -> bool:
        """Return whether an entry at the top of the layer, or of its go folder, belongs to no tool."""
        entry, real = self.written / name, self.home / name
        if real.is_symlink():
            return not entry.is_symlink() or entry.readlink() != real.readlink()
        is_in_go = len(name.parts) > 1
        if is_in_go:
            return name.name not in _OF_GO
        return not _is_for_tools(entry) and not _is_for_tools(real)

    def _set_aside(self, entry: Path, folder: Path) -> None:
        """Move an entry out of the layer and into `folder`."""
        if entry.is_char_device():  # the mark of a deletion
            entry.unlink()
        elif not folder.is_symlink():  # Commands can write beside it.
            folder.mkdir(exist_ok=True)
            overlays.remove(folder / entry.name)
            entry.rename(folder / entry.name)

    def close(self) -> None:
        self._lock.close()

    def _update_size(self) -> None:
        """Update the estimate of the layer's size.

        The layer cannot have grown by more than the disk has filled. Only past the cap are its files counted.
        """
        before, self._free = self._free, shutil.disk_usage(self._folder).free
        if self._free < before:
            self._size += before - self._free
            if self.is_full:
                self._size = overlays.measure_size(self.written)
            with contextlib.suppress(OSError):
                self._size_file.write_text(str(self._size))


def throw_away(layers: Path) -> bool:
    """Delete a project's layers, and return whether all have gone. One that a session is using stays."""
    folders = [folder for folder in _list_entries(layers) if folder.is_dir()]
    for folder in folders:
        if lock := _try_lock(folder):
            with lock:
                overlays.remove(folder)
    return not any(folder.exists() for folder in folders)


def _has_a_file_since(folder: Path, began: float) -> bool:
    """Return whether a file has changed since a time, among the first MOST_LOOKED_AT in a folder."""
    for path in itertools.islice(itertools.chain([folder], folder.rglob("*")), MOST_LOOKED_AT):
        with contextlib.suppress(OSError):
            if (status := path.lstat()).st_ctime >= began and not stat.S_ISDIR(status.st_mode):
                return True
    return False


def _is_for_tools(entry: Path) -> bool:
    return _has_a_tools_name(entry) and entry.is_dir() and not entry.is_symlink()


def _has_a_tools_name(entry: Path) -> bool:
    """Return whether an entry of the home is named like a tool's folder.

    Go is the one tool that keeps its cache under a name with no dot.
    """
    return entry.name == "go" or (entry.name.startswith(".") and not _START_UP.fullmatch(entry.name))


def _list_entries(folder: Path) -> Iterator[Path]:
    """Yield what is in a folder, or nothing if it cannot be read."""
    with contextlib.suppress(OSError):
        yield from folder.iterdir()


def _claim_layer(layers: Path) -> tuple[Path, IO[bytes]]:
    """Return the folder of the first layer that is not in use, and the lock now held on it.

    Two mounts of one layer may damage it, so a second session in the project gets the next.
    """
    folders = (layers / str(number) for number in itertools.count(1))
    return next((folder, lock) for folder in folders if (lock := _try_lock(folder)))


def _try_lock(folder: Path) -> IO[bytes] | None:
    """Create a layer's folder and lock it. Return the open lock file, or None if the lock is taken."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = folder.with_suffix(".lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
