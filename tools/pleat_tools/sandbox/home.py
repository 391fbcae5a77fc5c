"""The home folder as commands see it. Tools find their caches where they always are, and can write there.

What they write goes to a layer that belongs to the project, and the real home never changes. A tool's folder is one
whose name starts with a dot. Everything else is the user's own, and is read-only.
"""

import contextlib
import fcntl
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pleat_tools.sandbox import overlays
from pleat_tools.sandbox.namespace import Namespace
from pleat_tools.sandbox.overlays import Overlay
from pleat_tools.support.workspace import within

CAP = 20 << 30  # bytes of one layer
_START_UP = re.compile(r"\.?(oh-my-|.*[-_.])?((ba|z|fi|k|c|tc|xon|nu)sh|shell|profile|dotfiles|zprezto).*|\.git")


class HomeLayer:
    def __init__(self, namespace: Namespace, home: Path, layers: Path) -> None:
        """`layers` is the folder of the project's layers. Raises OSError where there can be none."""
        self.home = home
        self._namespace = namespace
        self._folder, self._lock = _free_layer(layers)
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

    @property
    def is_full(self) -> bool:
        return self._size > CAP

    def users_own(self) -> list[Path]:
        """What stays read-only: documents, projects, settings, and what a shell reads as it starts."""
        found: list[Path] = []
        for entry in _entries(self.home):
            if entry.is_symlink():  # as ~/.bashrc is, where the dotfiles are kept in a repository
                target = Path(os.path.realpath(entry))
                found += [target] if not entry.is_dir() and within(target, self.home) and target.exists() else []
            elif not _is_for_tools(entry):
                found.append(entry)
            elif entry.name in (".config", "go"):
                inner = (each for each in _entries(entry) if not each.is_symlink())
                found += (each for each in inner if entry.name != "go" or each.name not in ("pkg", "bin"))
        return found

    def after_a_command(self) -> list[str]:
        """Take out what is no tool's, and return its names. No mount could guard a file that did not yet exist."""
        self._measure()
        view, names = self._namespace.from_outside(self.view), []
        for entry in _entries(self.written):
            real = self.home / entry.name
            if real.is_symlink():
                is_stray = not entry.is_symlink() or entry.readlink() != real.readlink()
            else:
                is_stray = not real.exists() and not _is_for_tools(entry) and not entry.is_char_device()
            if is_stray:
                names.append(entry.name)
                with contextlib.suppress(OSError):
                    overlays.remove(view / entry.name)
                    if real.is_symlink():
                        (view / entry.name).symlink_to(real.readlink())
        return names

    def close(self) -> None:
        self._lock.close()

    def _measure(self) -> None:
        """The layer cannot have grown by more than the disk has filled. Only past the cap are its files counted."""
        before, self._free = self._free, shutil.disk_usage(self._folder).free
        if self._free < before:
            self._size += before - self._free
            if self.is_full:
                self._size = overlays.size_of(self.written)
            with contextlib.suppress(OSError):
                self._size_file.write_text(str(self._size))


def throw_away(layers: Path) -> bool:
    """Returns False if a session is using one of the layers, which then stays."""
    folders = [folder for folder in _entries(layers) if folder.is_dir()]
    for folder in folders:
        if lock := _locked(folder):
            with lock:
                overlays.remove(folder)
    return not any(folder.exists() for folder in folders)


def _is_for_tools(entry: Path) -> bool:
    """Go is the one tool that keeps its cache under a name with no dot."""
    has_a_tools_name = entry.name == "go" or (entry.name.startswith(".") and not _START_UP.fullmatch(entry.name))
    return has_a_tools_name and entry.is_dir() and not entry.is_symlink()


def _entries(folder: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError):
        yield from folder.iterdir()


def _free_layer(layers: Path) -> tuple[Path, IO[bytes]]:
    """Two mounts of one layer may damage it, so a second session in the project gets the next."""
    folders = (layers / str(number) for number in itertools.count(1))
    return next((folder, lock) for folder in folders if (lock := _locked(folder)))


def _locked(folder: Path) -> IO[bytes] | None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = folder.with_suffix(".lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
