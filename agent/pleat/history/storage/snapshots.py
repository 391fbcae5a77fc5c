"""Snapshots of a workspace: its files, ignored ones too, its git folders, and the refs of each."""

import contextlib
import functools
import json
import os
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pleat.history import git
from pleat.history.git_refs import Refs
from pleat.history.storage import format_1, scan
from pleat.history.storage.generated import GeneratedFolders
from pleat.history.storage.layout import NOTES, Layout, build_refs_name, parse_refs_name
from pleat.history.storage.links import Links
from pleat.history.storage.saved_refs import save_refs
from pleat.history.storage.store import SnapshotError, Store, Write
from pleat.history.storage.versions import (
    ABSENT,
    Differences,
    Version,
    compute_signature,
    describe_without_content,
    is_behind_link,
    read_status,
)
from pleat_tools.support.workspace import is_within

KEPT_BYTES = 2 << 30  # the room of one snapshot or one command; a file may take up to half of what is left
RESERVE = 0.25  # more room, as a share of that, for what git tracks, git's own files, and the work of this session
_BATCH_SECONDS = 0.02  # for which a snapshot holds the store at a time
_SETTLED_NS = 2_000_000_000  # A file that changed more recently could change again with no change of its times.


class _Candidate(NamedTuple):
    """A path to look at, and the size up to which its content is stored."""

    name: str
    largest: float


def read_time(moment: str) -> int:
    """Return the time of a snapshot or a record, in microseconds. Format 1 kept none."""
    return int(moment.partition(":")[2] or 0)


class Snapshots:
    """Paths are named as `Layout` does. The methods block, so call them in a thread."""

    def __init__(self, layout: Layout, folder: Path) -> None:
        """Prepare to snapshot a workspace. `folder` is where the store lives."""
        self.layout = layout
        self.root = layout.root
        self.folder = folder
        self.began = time.time()
        self.links = Links(folder / "removed")
        self.uncovered: dict[str, Version] = {}  # what the last whole snapshot had no room for
        self._store = Store(folder)
        self._scanner = scan.Scanner(layout)
        self._refs_read: set[str] = set()
        self._holds_home = is_within(Path.home().resolve(), self.root)
        self._newest: dict[str, tuple[Version, int]] = {}  # each path's latest version and signature
        self._newest_moment = 0
        self._newest_lock = threading.Lock()

    def create_moment(self) -> str:
        """Return a new id. It raises SnapshotError if the store cannot be used."""
        with self.opened() as store:
            return store.create_moment()

    def take(self, names: Iterable[str]) -> str:
        """Snapshot some paths, and return the snapshot's id."""
        return self._add(self._share_room(set(names), KEPT_BYTES), _skip_pause, reuses_uncovered=False)

    def take_whole(self, above: bool = False, generated: bool = True, pause: Callable[[], None] | None = None) -> str:
        """Snapshot the workspace, and return the snapshot's id.

        `above` takes in the rest of the repository that the workspace is a subfolder of, and `generated` takes in
        installs and caches. `pause` is called between small steps, and may wait.
        """
        self.create_moment()  # Without a store, there is no point in a scan.
        listing = self._scanner.scan(above, generated, pause or _skip_pause)
        known = self._read_newest()
        changed = {name for name, signature in listing.signatures.items() if known.get(name, _NONE)[1] != signature}
        not_looked_at = (NOTES, *sorted(listing.skipped, key=len))
        for name in known.keys() - listing.signatures.keys():
            is_out_of_reach = name.startswith(not_looked_at) or (self.layout.is_above(name) and not above)
            if not is_out_of_reach and not parse_refs_name(name):
                changed.add(name)
        changed |= listing.not_entered
        skipped = {folder.rstrip("/") for folder in listing.skipped}
        changed -= skipped

        repositories = {self.layout.find_repository(name) for name in changed}
        for folder in self.layout.find_git_folders([*known, *changed]):
            if self.layout.find_repository(folder) in repositories or folder not in self._refs_read:
                self._refs_read.add(folder)
                changed.add(build_refs_name(folder))

        used = sum(version.size for name, (version, _) in known.items() if name not in changed and _is_kept(version))
        self._add(self._share_room(changed, KEPT_BYTES - used), pause or _skip_pause, reuses_uncovered=True)
        marks = {name: (Version(listing.signatures[name], coverage="regenerable"), 0) for name in skipped}
        self._read_newest()  # The long read comes before the lock.
        with self.opened() as store:
            # Meanwhile, another snapshot may have marked a folder as skipped that this one has entered.
            newest = self._read_newest()
            for name, (version, _) in newest.items():
                if version.coverage == "regenerable" and name in listing.signatures and name not in skipped:
                    marks[name] = self._read_path(name, 0, store, reuses_uncovered=True)
            snapshot = store.add_snapshot(marks)
        self.uncovered = {
            name: version
            for name, (version, _) in newest.items()
            if version.coverage == "uncovered" and name in listing.signatures
        }
        self.prune()
        return snapshot

    def read_present(self, names: Iterable[str]) -> dict[str, Version]:
        """Save some paths as they are now, and return their versions."""
        wanted = list(names)
        return self.read_versions(self.take(wanted), wanted)

    def is_unchanged(self, name: str, version: Version) -> bool:
        """Return whether a file still has the size and the time of a version. It reads no content."""
        status = read_status(self.layout.locate(name))
        if not status:
            return version == ABSENT
        return version.mtime is not None and describe_without_content(status).matches(version)

    def find_differences(self, before: str, after: str) -> Differences:
        """Return the paths that differ between two snapshots, each with its version in both."""
        with self.opened() as store:
            if format_1.is_snapshot(before):
                return format_1.find_differences(self.folder, self.root, store, before, after)
            found = store.compare(before, after)
        # What lay in a folder that was not entered before only looks new. An undo must not delete it.
        unseen = tuple(f"{name}/" for name, (old, _) in found.items() if old.is_folder and not _is_kept(old))
        return {name: pair for name, pair in found.items() if pair[0] != ABSENT or not name.startswith(unseen)}

    def read_versions(self, snapshot: str, names: Iterable[str]) -> dict[str, Version]:
        """Return what some paths were in a snapshot."""
        with self.opened() as store:
            return store.read_versions(snapshot, names)

    def read_writes(self, record: str) -> list[Write]:
        with self.opened() as store:
            return store.read_writes(record)

    def parse_refs(self, version: Version) -> Refs | None:
        """Return the refs that a version of `build_refs_name` holds, or None if there was no repository."""
        return None if version == ABSENT else dict(json.loads(self.read(version)))

    def read(self, version: Version) -> bytes:
        """Return a version's content."""
        with self.opened() as store:
            return b"".join(store.read_chunks(version))

    def read_past_contents(self, path: Path) -> list[bytes]:
        """Return what the snapshots have seen a small file hold."""
        name = self.layout.name(path)
        return self._store.read_past_contents(name) if name else []

    def keep(self, mode: int, content: bytes) -> Version:
        """Store a version that no snapshot holds, to compare with or to restore."""
        with self.opened() as store:
            return store.add_bytes(mode, content)

    def can_restore(self, name: str, version: Version) -> bool:
        """Return whether a version's content is still there, in the store or by a hard link."""
        return _is_kept(version) or bool(self.links.find(name, version))

    def prune(self) -> None:
        """Drop the stored versions and the links that are past their age or the store's limit."""
        generated = GeneratedFolders(self.layout)
        with self.opened() as store:
            store.prune(lambda name: bool(generated.find(name)))
        with contextlib.suppress(OSError):  # Another session may be at it too.
            format_1.prune(self.folder)
            self.links.prune()

    @contextlib.contextmanager
    def opened(self) -> Iterator[Store]:
        """Hold the store's lock and a transaction, and yield the store. Raise SnapshotError if it cannot be used."""
        if self._holds_home:
            raise SnapshotError("The workspace holds the whole home folder, so no snapshots are taken.")
        with self._store.opened():
            yield self._store

    def close(self) -> None:
        self._store.close()

    def _read_newest(self) -> dict[str, tuple[Version, int]]:
        """Catch up with the snapshots that any session has taken, and return a copy of the newest."""
        with self._newest_lock:
            for moment, name, version, signature in self._store.read_history(self._newest_moment):
                self._newest_moment = moment
                if version == ABSENT:
                    self._newest.pop(name, None)
                else:
                    self._newest[name] = (version, signature)
            return dict(self._newest)

    def _share_room(self, names: set[str], room: float) -> list[_Candidate]:
        """Decide how much of the room each path gets. Git's come first, then small files, and installs last."""
        statuses = {name: read_status(self.layout.locate(name)) for name in names}
        sizes = {name: status.st_size if status else 0 for name, status in statuses.items()}
        if sum(sizes.values()) <= room / 2:
            return [_Candidate(name, room / 2) for name in sorted(names)]

        generated = GeneratedFolders(self.layout)
        tracked_paths = map(self.layout.path, git.find_tracked(self.root, [self.layout.top or "."]))
        of_git = {*map(self.layout.name, tracked_paths), *filter(self.layout.find_repository, names)}
        candidates = []
        for name in sorted(names, key=lambda name: (name not in of_git, bool(generated.find(name)), sizes[name])):
            status = statuses[name]
            is_new_work = status is not None and status.st_mtime > self.began and not generated.find(name)
            reserve = RESERVE * KEPT_BYTES if name in of_git or is_new_work else 0
            largest = max(min(room + reserve, KEPT_BYTES) / 2, 0)
            candidates.append(_Candidate(name, largest))
            if sizes[name] <= largest:
                room -= sizes[name]
        return candidates

    def _add(self, candidates: list[_Candidate], pause: Callable[[], None], reuses_uncovered: bool) -> str:
        """Store the paths in batches, so that a command which writes meanwhile never waits long for the store."""
        leads_elsewhere = functools.cache(lambda folder: is_behind_link(f"{folder}/any"))
        waiting = deque(candidates)
        while True:
            found: dict[str, tuple[Version, int]] = {}
            with self.opened() as store:
                deadline = time.monotonic() + _BATCH_SECONDS
                while waiting and time.monotonic() < deadline:
                    name, largest = waiting.popleft()
                    if folder := parse_refs_name(name):
                        found[name] = (save_refs(self.layout.path(folder), store), 0)
                    elif leads_elsewhere(os.path.dirname(self.layout.locate(name))):
                        found[name] = _NONE
                    else:
                        found[name] = self._read_path(name, largest, store, reuses_uncovered)
                snapshot = store.add_snapshot(found)
            with self._newest_lock:  # A new signature of an old version adds no row that `_read_newest` would see.
                self._newest |= {name: each for name, each in found.items() if name in self._newest}
            if not waiting:
                return snapshot
            time.sleep(0.0005)  # This lets whoever waits for the lock have it.
            pause()

    def _read_path(self, name: str, largest: float, store: Store, reuses_uncovered: bool) -> tuple[Version, int]:
        """Return a path's version, and the signature by which it can later be taken for unchanged (or 0)."""
        path = self.layout.locate(name)
        if not (status := read_status(path)):
            return _NONE
        signature = compute_signature(status)
        if stat.S_ISDIR(status.st_mode):
            if reuses_uncovered and (name in self._scanner.too_large or not os.access(path, os.R_OK | os.X_OK)):
                return Version(status.st_mode, coverage="uncovered"), 0
            return Version(status.st_mode), signature
        known, known_signature = store.read_latest(name)
        if signature == known_signature and known.mtime is not None and (reuses_uncovered or _is_kept(known)):
            return known, signature
        version = describe_without_content(status)
        if status.st_size <= largest or stat.S_ISLNK(status.st_mode):
            with contextlib.suppress(OSError):
                version = store.add_path(path, status, known)
        return version, signature if time.time_ns() - status.st_ctime_ns > _SETTLED_NS else 0


_NONE = (ABSENT, 0)


def _is_kept(version: Version) -> bool:
    return version.coverage == "kept"


def _skip_pause() -> None:
    """Do nothing, for a snapshot that never gives way."""
