"""Folders that a tool has marked as an install or a cache. That decides what is shown and kept first, and no more."""

import os
from collections.abc import Collection
from typing import Literal

from pleat.history.storage.layout import Layout

Kind = Literal["install", "cache"]
# npm, pnpm, Yarn and conda leave these in what they have installed.
_INSTALL_MARKS = {".package-lock.json", ".modules.yaml", ".yarn-state.yml", ".yarn-integrity", "conda-meta"}
_OF_A_VIRTUAL_ENVIRONMENT = {
    "pyvenv.cfg", "bin", "etc", "include", "lib", "lib64", "man", "share", ".gitignore", ".lock", "CACHEDIR.TAG"
}  # fmt: skip


def is_an_installers_record(name: str) -> bool:
    """Return whether a file is one that a package manager rewrites at each install."""
    return name.rpartition("/")[2] in _INSTALL_MARKS


def classify_folder(entries: Collection[str]) -> Kind | None:
    """Judge a folder by what it holds. Its name says nothing: `out` may hold a week of training."""
    is_virtual_environment = "pyvenv.cfg" in entries and _OF_A_VIRTUAL_ENVIRONMENT.issuperset(entries)
    if is_virtual_environment or not _INSTALL_MARKS.isdisjoint(entries):
        return "install"
    if "CACHEDIR.TAG" in entries or (entries and all(name.endswith(".pyc") for name in entries)):
        return "cache"
    return None


class GeneratedFolders:
    """It lists each folder once, so make a new one when the files may have changed."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._known: dict[str, tuple[str, Kind | None]] = {}

    def find(self, name: str) -> str:
        """Return the outermost install or cache that a path lies in, or an empty text."""
        return self._look_up(name.rstrip("/").rpartition("/")[0])[0]

    def is_in_cache(self, name: str) -> bool:
        return name.endswith(".pyc") or self._look_up(name.rstrip("/").rpartition("/")[0])[1] == "cache"

    def _look_up(self, folder: str) -> tuple[str, Kind | None]:
        """Return the outermost install or cache at or above a folder, and its kind. With none, return ("", None)."""
        if not folder or folder.endswith(".."):
            return "", None
        if folder not in self._known:
            found = self._look_up(folder.rpartition("/")[0])
            if not found[0] and (kind := classify_folder(self._list_entries(folder))):
                found = (folder, kind)
            self._known[folder] = found
        return self._known[folder]

    def _list_entries(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._layout.locate(folder))
        except OSError:
            return []
