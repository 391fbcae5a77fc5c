"""Listing a workspace for a snapshot, without reading any file."""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from pleat.safety.snapshots.layout import Layout
from pleat.safety.snapshots.store import SnapshotError

MOST_PATHS = 150_000
# With these files, a tool marks a folder as one that it can make again: any cache, npm, pnpm, Yarn, and conda.
_MARKS = {"CACHEDIR.TAG", ".package-lock.json", ".modules.yaml", ".yarn-state.yml", ".yarn-integrity", "conda-meta"}
_OF_A_VIRTUAL_ENVIRONMENT = {"pyvenv.cfg", "bin", "etc", "include", "lib", "lib64", "man", "share", ".gitignore"}


def signature(status: os.stat_result) -> int:
    """While this stays the same, the file has not changed. A folder's times are left out: its entries are listed."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode
    return hash((status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


def is_regenerable(entries: list[str]) -> bool:
    """By what a folder holds. Its name says nothing: `out` may hold a week of training."""
    if "pyvenv.cfg" in entries and _OF_A_VIRTUAL_ENVIRONMENT.issuperset(entries):
        return True
    return not _MARKS.isdisjoint(entries) or (bool(entries) and all(name.endswith(".pyc") for name in entries))


class Scanner:
    def __init__(self, layout: Layout, excluded: Iterable[str]) -> None:
        self._layout = layout
        self._excluded = set(excluded)
        if layout.top and layout.outer_repository:  # A walk from the top meets these two again.
            self._excluded.add(layout.outer_repository.rstrip("/"))
            self._excluded.add(layout.top + os.path.relpath(layout.root, layout.path(layout.top)))
        self.too_large: set[str] = set()  # folders with too many files to list at every step

    def scan(self, above: bool = False) -> tuple[dict[str, int], set[str]]:
        """The signature of each path, and the folders that were not entered."""
        tops = {"", self._layout.outer_repository or "", self._layout.top if above else ""}
        while True:
            signatures, not_entered = self._walk(tops)
            if len(signatures) <= MOST_PATHS:
                return signatures, not_entered
            self.too_large.add(_fullest_folder(name for name in signatures if not self._layout.repository_of(name)))

    def _walk(self, tops: set[str]) -> tuple[dict[str, int], set[str]]:
        signatures: dict[str, int] = {}
        not_entered: set[str] = set()
        waiting = list(tops)
        while waiting and len(signatures) <= MOST_PATHS:
            prefix = waiting.pop()
            try:
                entries = list(os.scandir(f"{self._layout.root}/{prefix}"))
            except OSError:
                not_entered.add(prefix.rstrip("/"))
                continue
            if prefix not in tops and is_regenerable([entry.name for entry in entries]):
                not_entered.add(prefix.rstrip("/"))
                continue
            for entry in entries:
                name = prefix + entry.name
                if name in self._excluded:
                    continue
                try:
                    signatures[name] = signature(entry.stat(follow_symlinks=False))
                except OSError:
                    continue  # It went away while we looked.
                if name in self.too_large:
                    not_entered.add(name)
                elif entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{name}/")
        return signatures, not_entered - {""}


def _fullest_folder(names: Iterable[str]) -> str:
    """The deepest folder that holds nearly as many of the paths as any does."""
    counts: Counter[PurePath] = Counter()
    for parent, count in Counter(name.rpartition("/")[0] for name in names).items():
        for folder in (PurePath(parent), *PurePath(parent).parents):
            counts[folder] += count if folder.name not in ("", "..") else 0
    most = max(counts.values(), default=0)
    if most <= MOST_PATHS // 1000:
        raise SnapshotError(f"The workspace holds over {MOST_PATHS:,} files.")
    full = [folder for folder, count in counts.items() if count > most * 0.8]
    return str(max(full, key=lambda folder: len(folder.parts)))
