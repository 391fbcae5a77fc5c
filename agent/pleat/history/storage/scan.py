"""Listing a workspace for a snapshot, without reading any file."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import PurePath

from pleat.history.storage.generated import GeneratedFolders, classify_folder
from pleat.history.storage.layout import Layout
from pleat.history.storage.store import SnapshotError
from pleat.history.storage.versions import compute_signature

MOST_PATHS = 500_000


@dataclass
class Listing:
    signatures: dict[str, int] = field(default_factory=dict)
    not_entered: set[str] = field(default_factory=set)  # folders that are too large, or cannot be read
    skipped: set[str] = field(default_factory=set)  # installs and caches that were not asked for


class Scanner:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._excluded = {os.path.relpath(path, layout.root) for path in layout.excluded}
        if layout.top and layout.outer_repository:  # A walk from the top meets these two again.
            self._excluded.add(layout.outer_repository.rstrip("/"))
            self._excluded.add(layout.top + os.path.relpath(layout.root, layout.path(layout.top)))
        self.too_large: set[str] = set()  # folders with too many files to list at every step

    def scan(self, above: bool, generated: bool, pause: Callable[[], None]) -> Listing:
        """List the workspace, and the work tree `above` it. Installs and caches are entered only with `generated`."""
        tops = {"", self._layout.outer_repository or "", self._layout.top if above else ""}
        while True:
            listing = self._walk(tops, generated, pause)
            if len(listing.signatures) <= MOST_PATHS:
                return listing
            names = [name for name in listing.signatures if not self._layout.find_repository(name)]
            in_generated = list(filter(GeneratedFolders(self._layout).find, names))
            self.too_large.add(_find_fullest_folder(in_generated if len(in_generated) > len(names) / 10 else names))

    def _walk(self, tops: set[str], generated: bool, pause: Callable[[], None]) -> Listing:
        """List all that lies under some folders, but stop once that is over MOST_PATHS paths."""
        listing = Listing()
        waiting = list(tops)
        while waiting and len(listing.signatures) <= MOST_PATHS:
            pause()
            prefix = waiting.pop()
            try:
                entries = list(os.scandir(f"{self._layout.root}/{prefix}"))
            except OSError:
                listing.not_entered.add(prefix.rstrip("/"))
                continue
            if not generated and prefix not in tops and classify_folder([entry.name for entry in entries]):
                listing.skipped.add(prefix)
                continue
            for entry in entries:
                name = prefix + entry.name
                if name in self._excluded:
                    continue
                try:
                    listing.signatures[name] = compute_signature(entry.stat(follow_symlinks=False))
                except OSError:
                    continue  # It went away while we looked.
                if name in self.too_large:
                    listing.not_entered.add(name)
                elif entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{name}/")
        listing.not_entered.discard("")
        return listing


def _find_fullest_folder(names: Iterable[str]) -> str:
    """Return the deepest folder that holds nearly as many of the paths as any does."""
    counts: Counter[PurePath] = Counter()
    for parent, count in Counter(name.rpartition("/")[0] for name in names).items():
        for folder in (PurePath(parent), *PurePath(parent).parents):
            counts[folder] += count if folder.name not in ("", "..") else 0
    most = max(counts.values(), default=0)
    if most <= MOST_PATHS // 1000:
        raise SnapshotError(f"The workspace holds over {MOST_PATHS:,} files.")
    full = [folder for folder, count in counts.items() if count > most * 0.8]
    return str(max(full, key=lambda folder: len(folder.parts)))
