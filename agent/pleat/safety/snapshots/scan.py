"""Listing a workspace for a snapshot, without reading any file."""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePath

from pleat.safety.snapshots.store import SnapshotError

MOST_PATHS = 150_000
# A package manager or a tool makes these again. So does any tool that marks its folder with a CACHEDIR.TAG file.
_REGENERABLE = {
    "node_modules", ".venv", "site-packages", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache",
    ".tox", ".nox", ".next", ".nuxt", ".turbo", ".parcel-cache", ".svelte-kit",
}  # fmt: skip


def signature(status: os.stat_result) -> int:
    """While this stays the same, the file has not changed. A folder's times are left out: its entries are listed."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode
    return hash((status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


def is_regenerable(folder: str) -> bool:
    return folder.rpartition("/")[2] in _REGENERABLE or os.access(f"{folder}/CACHEDIR.TAG", os.F_OK)


class Scanner:
    def __init__(self, root: Path, also: Iterable[str], excluded: Iterable[str]) -> None:
        """`also` names folders outside the root, and `excluded` paths inside it. Both are relative to the root."""
        self._root = root
        self._tops = ["", *(f"{name}/" for name in also)]
        self._excluded = set(excluded)
        self.too_large: set[str] = set()  # These folders hold too many files to be listed at every step.

    def scan(self) -> tuple[dict[str, int], set[str]]:
        """The signature of each path, and the folders that were not entered."""
        while True:
            signatures, not_entered = self._walk()
            if len(signatures) <= MOST_PATHS:
                return signatures, not_entered
            self.too_large.add(_fullest_folder(signatures))

    def _walk(self) -> tuple[dict[str, int], set[str]]:
        signatures: dict[str, int] = {}
        not_entered: set[str] = set()
        waiting = list(self._tops)
        while waiting and len(signatures) <= MOST_PATHS:
            prefix = waiting.pop()
            try:
                entries = list(os.scandir(f"{self._root}/{prefix}"))
            except OSError:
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
                if not entry.is_dir(follow_symlinks=False):
                    continue
                if name in self.too_large or is_regenerable(entry.path):
                    not_entered.add(name)
                else:
                    waiting.append(f"{name}/")
        return signatures, not_entered - {""}


def _fullest_folder(names: Iterable[str]) -> str:
    """The deepest folder that holds nearly as many of the paths as any does."""
    counts: Counter[PurePath] = Counter()
    for parent, count in Counter(name.rpartition("/")[0] for name in names).items():
        for folder in (PurePath(parent), *PurePath(parent).parents):
            counts[folder] += count if folder.name not in ("", "..") else 0
    most = max(counts.values())
    if most < MOST_PATHS // 1000:
        raise SnapshotError(f"The workspace holds over {MOST_PATHS:,} files.")
    full = [folder for folder, count in counts.items() if count > most * 0.8]
    return str(max(full, key=lambda folder: len(folder.parts)))
