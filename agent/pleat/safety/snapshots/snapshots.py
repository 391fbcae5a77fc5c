"""Snapshots of a workspace: its files, ignored ones too, its git folders, and the refs of each."""

import contextlib
import fcntl
import functools
import io
import json
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pleat.safety import git
from pleat.safety.git_refs import GitRefs, Refs
from pleat.safety.snapshots import format_1, restoring, scan
from pleat.safety.snapshots.layout import Layout, git_folder_of_refs, refs_name
from pleat.safety.snapshots.links import Links
from pleat.safety.snapshots.store import ABSENT, Differences, SnapshotError, Store, Version
from pleat_tools.support.workspace import within

KEPT_BYTES = 2 << 30  # the room of one snapshot; a file may take up to half of what is left
RESERVE = 0.25  # more room, as a share of that, for what git tracks, git's own files, and the work of this session
_BATCH = 500  # paths that the first snapshot stores at a time
_SETTLED_NS = 2_000_000_000  # A file that changed more recently could change again with no change of its times.

_Found = dict[str, tuple[Version, int]]  # each path's version and signature


class Snapshots:
    """Paths are named relative to the root. The methods block, so call them in a thread."""

    def __init__(self, layout: Layout, folder: Path, excluded: Iterable[Path] = ()) -> None:
        """`folder` is where the store lives."""
        self.layout = layout
        self.root = layout.root
        self.began = time.time()
        self.links = Links(folder / "removed")
        self.uncovered: dict[str, Version] = {}  # what the last whole snapshot had no room for
        self._folder = folder
        self._scanner = scan.Scanner(layout, filter(None, map(layout.name, excluded)))
        self._store: Store | None = None
        self._holder: int | None = None  # the thread that has the store open
        self._closed = False
        self._checked_for_tracked: set[str] = set()
        self._refs_read: set[str] = set()

    def take(self, names: Iterable[str] | None = None, above: bool = False) -> str:
        """Snapshot the workspace, or only some paths, and return the snapshot's id.

        `above` takes in the rest of the repository that the workspace is a subfolder of.
        """
        with self._opened() as store:
            snapshot = self._add(store, self._changed(store, above) if names is None else set(names))
            if names is None:
                uncovered = ((name, each) for name, each in store.versions.items() if each.coverage == "uncovered")
                self.uncovered = {name: each for name, each in uncovered if above or not self.layout.is_above(name)}
                store.prune()
            return snapshot

    def warm_up(self) -> None:
        """Take the first snapshot in batches, so that a call which changes one file need not wait for all of it."""
        with contextlib.suppress(SnapshotError, OSError):  # The first change meets the same error, and reports it.
            with self._opened() as store:
                known = dict(store.signatures)
            signatures, _ = self._scanner.scan()
            changed = (name for name, signature in signatures.items() if known.get(name) != signature)
            ordered = [name for name, _, _ in self._by_claim(self._statuses(changed), room=KEPT_BYTES // 2)]
            for start in range(0, len(ordered), _BATCH):
                self.take(ordered[start : start + _BATCH])
                time.sleep(0.001)  # This lets whoever waits for the lock have it.
            format_1.prune(self._folder)
            self.links.prune()

    def differences(self, before: str, after: str) -> Differences:
        with self._opened() as store:
            if format_1.is_snapshot(before):
                return format_1.differences(self._folder, self.root, store, before, after)
            found = store.differences(before, after)
        # What lay in a folder that was not entered before only looks new. An undo must not delete it.
        unseen = tuple(f"{name}/" for name, (old, _) in found.items() if old.coverage != "kept")
        return {name: pair for name, pair in found.items() if pair[0] != ABSENT or not name.startswith(unseen)}

    def versions(self, snapshot: str, names: Iterable[str]) -> dict[str, Version]:
        with self._opened() as store:
            return store.versions_in(snapshot, names)

    def time_of(self, snapshot: str) -> float:
        return 0 if format_1.is_snapshot(snapshot) else int(snapshot.partition(":")[2]) / 1e6

    def names(self) -> list[str]:
        """The paths of the newest snapshot."""
        with self._opened() as store:
            return list(store.versions)

    def git_folders(self) -> set[str]:
        """Those of the newest snapshot."""
        with self._opened() as store:
            return self.layout.git_folders(store.versions)

    def refs(self, snapshot: str, git_folder: str) -> Refs | None:
        """None if there was no repository."""
        (version,) = self.versions(snapshot, [refs_name(git_folder)]).values()
        return None if version == ABSENT else dict(json.loads(self.read(version)))

    def read(self, version: Version) -> bytes:
        with self._opened() as store:
            return b"".join(store.chunks(version))

    def keep(self, mode: int, content: bytes) -> Version:
        """Store a version that no snapshot holds, to compare with or to restore."""
        with self._opened() as store:
            return Version(mode, *store.add_content(io.BytesIO(content)))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep the store open for this thread, through thousands of small reads."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(SnapshotError):  # Whatever needs the store meets the same error.
                stack.enter_context(self._opened())
            yield

    def can_restore(self, name: str, version: Version) -> bool:
        return version.coverage == "kept" or bool(self.links.find(name, version))

    def restore(self, groups: list[dict[str, Version]], began: float) -> dict[str, str]:
        """Put paths back, each group as a whole. Returns those that could not be, each with the reason."""
        names = {self.layout.path(name): name for group in groups for name in group}
        targets = [{self.layout.path(name): version for name, version in group.items()} for group in groups]
        with self._opened() as store:

            def source(path: Path, version: Version) -> Iterable[bytes] | Path:
                link = self.links.find(names[path], version) if version.coverage == "uncovered" else None
                return link or store.chunks(version)

            for path, name in names.items():
                now = store.versions.get(name, ABSENT)
                if now.coverage == "uncovered" and not self.links.add(name, now, path):
                    return {name: "there is no room to keep it for /redo"}
            failures = restoring.restore(targets, source, began)
        for group in groups:
            for name in (name for name, version in group.items() if version.coverage == "uncovered"):
                self.links.release(name, group[name], self.layout.path(name))
        return {names[path]: reason for path, reason in failures.items()}

    def close(self) -> None:
        self._closed = True
        if self._store:
            with self._locked():
                self._store.close()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Threads and sessions share one store."""
        with (self._folder / "snapshots.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Store]:
        if self._store and self._holder == threading.get_ident():
            yield self._store
            return
        if within(Path.home().resolve(), self.root):
            raise SnapshotError("The workspace holds the whole home folder, so no snapshots are taken.")
        file = self._folder / "snapshots.db"
        try:
            with self._locked():
                self._stop_if_closed()
                self._store = self._store or Store(file)
                with self._store.transaction():
                    self._holder = threading.get_ident()
                    try:
                        yield self._store
                    finally:
                        self._holder = None
        except (OSError, sqlite3.Error) as error:
            raise SnapshotError(f"The snapshots in {file} cannot be used: {error}.") from error

    def _stop_if_closed(self) -> None:
        if self._closed:
            raise SnapshotError("The session has ended.")

    def _changed(self, store: Store, above: bool) -> set[str]:
        """The paths that may differ from the newest snapshot."""
        signatures, not_entered = self._scanner.scan(above)
        known = store.signatures
        changed = {name for name, signature in signatures.items() if known.get(name) != signature}
        if new_folders := not_entered - self._scanner.too_large - self._checked_for_tracked:
            # What git tracks is somebody's work, even in a folder that a tool has marked as its own.
            self._checked_for_tracked |= new_folders
            changed |= self._tracked(sorted(new_folders)[:2000])
        unseen = (name for name in known.keys() - signatures.keys() if not git_folder_of_refs(name))
        return changed | not_entered | {name for name in unseen if above or not self.layout.is_above(name)}

    def _tracked(self, folders: list[str]) -> set[str]:
        paths = (self.layout.path(name) for name in git.tracked(self.root, folders))
        return set(filter(None, map(self.layout.name, paths)))

    def _add(self, store: Store, names: set[str]) -> str:
        statuses = self._statuses(name for name in names if not git_folder_of_refs(name))
        found: _Found = {name: (ABSENT, 0) for name in names - statuses.keys() if not git_folder_of_refs(name)}
        unchanged = (version for name, version in store.versions.items() if name not in names)
        room = KEPT_BYTES - sum(version.size for version in unchanged if version.coverage == "kept")
        for name, status, has_claim in self._by_claim(statuses, room):
            self._stop_if_closed()
            signature, is_folder = scan.signature(status), stat.S_ISDIR(status.st_mode)
            if is_folder:
                version = self._folder_version(name, status)
            elif signature == store.signatures.get(name):
                version = store.versions[name]
            else:
                largest = min(room + has_claim * RESERVE * KEPT_BYTES, KEPT_BYTES) / 2
                version = self._file_version(name, status, store, fits=status.st_size <= max(largest, 0))
            room -= version.size if version.coverage == "kept" else 0
            if is_folder:
                can_be_trusted = version.coverage == "kept"
            else:
                can_be_trusted = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
            found[name] = (version, signature if can_be_trusted else 0)
        return store.add_snapshot(found | self._refs_versions(store, names))

    def _by_claim(self, statuses: dict[str, os.stat_result], room: int) -> list[tuple[str, os.stat_result, bool]]:
        """The paths in the order in which they get room, and whether each may use the reserve."""
        is_tight = sum(status.st_size for status in statuses.values()) > room / 2
        tracked = self._tracked([self.layout.top or "."]) if is_tight else set()

        def has_claim(name: str) -> bool:
            return name in tracked or bool(self.layout.repository_of(name))

        ordered = sorted(statuses.items(), key=lambda pair: (not has_claim(pair[0]), pair[1].st_size))
        return [(name, status, has_claim(name) or status.st_mtime > self.began) for name, status in ordered]

    def _refs_versions(self, store: Store, names: set[str]) -> _Found:
        """Git is asked for the refs only of the repositories in which a path may have changed."""
        layout = self.layout
        changed = {layout.repository_of(name) for name in names}
        found: _Found = {}
        for folder in layout.git_folders([*store.versions, *names]):
            if layout.repository_of(folder) in changed or folder not in self._refs_read:
                self._refs_read.add(folder)
                refs = GitRefs(layout.path(folder)).read()
                content = refs and store.add_content(io.BytesIO(json.dumps(refs).encode()))
                found[refs_name(folder)] = (Version(stat.S_IFREG, *content) if content else ABSENT, 0)
        return found

    def _statuses(self, names: Iterable[str]) -> dict[str, os.stat_result]:
        leads_elsewhere = functools.cache(restoring.leads_elsewhere)
        return {name: status for name in names if (status := self._status(name, leads_elsewhere))}

    def _status(self, name: str, leads_elsewhere: Callable[[str], bool]) -> os.stat_result | None:
        """None where there is nothing, or something that holds no data, such as a socket."""
        path = os.path.normpath(f"{self.root}/{name}")
        try:
            status = os.lstat(path)
        except OSError:
            return None
        holds_data = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        return status if holds_data and not leads_elsewhere(path.rpartition("/")[0] or "/") else None

    def _folder_version(self, name: str, status: os.stat_result) -> Version:
        path = f"{self.root}/{name}"
        if name in self._scanner.too_large or not os.access(path, os.R_OK | os.X_OK):
            return Version(status.st_mode, coverage="uncovered")
        with contextlib.suppress(OSError):
            if scan.is_regenerable(os.listdir(path)):  # noqa: PTH208 (it is quicker)
                return Version(status.st_mode, coverage="regenerable")
        return Version(status.st_mode)

    def _file_version(self, name: str, status: os.stat_result, store: Store, fits: bool) -> Version:
        path = self.root / name
        with contextlib.suppress(OSError):
            if stat.S_ISLNK(status.st_mode):
                return Version(status.st_mode, *store.add_content(io.BytesIO(bytes(path.readlink()))))
            if fits:
                with path.open("rb") as file:
                    return Version(status.st_mode, *store.add_content(file, store.versions.get(name, ABSENT)))
        return Version(status.st_mode, status.st_size, b"%d" % status.st_mtime_ns, "uncovered")
