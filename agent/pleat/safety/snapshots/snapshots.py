"""Snapshots of a workspace: its files, ignored ones too, and git's own state, which is only more files."""

import contextlib
import fcntl
import functools
import io
import os
import secrets
import shutil
import sqlite3
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath

from pleat.safety import git
from pleat.safety.snapshots import format_1, scan
from pleat.safety.snapshots.store import ABSENT, Differences, SnapshotError, Store, Version, digests_of
from pleat_tools.support.workspace import within

KEPT_BYTES = 2 << 30  # One snapshot keeps this much at most. A file may take up to half of what is left of it.
_BATCH = 500  # The first snapshot stores this many paths at a time.
_SETTLED_NS = 2_000_000_000  # A file that changed more recently could change again with no change of its times.
_BUILD_OUTPUT = {"build", "dist", "target", "out"}


class Snapshots:
    """Paths are named relative to the root. The methods block, so call them in a thread."""

    def __init__(self, root: Path, folder: Path, git_folders: Iterable[Path] = (), excluded: Iterable[Path] = ()):
        """`folder` is where the store lives. `git_folders` are the workspace's repositories that lie outside it."""
        self.root = root
        self._folder = folder
        outside = {path for path in git_folders if not within(path, root)}
        self._outside = [os.path.relpath(path, root) for path in outside if not within(path.parent, *outside)]
        inside = [str(path.relative_to(root)) for path in excluded if within(path, root)]
        self._scanner = scan.Scanner(root, self._outside, inside)
        self._store: Store | None = None
        self._closed = False
        self._checked_for_tracked: set[str] = set()
        self.uncovered: list[str] = []  # These could not be kept by the last whole snapshot, nor can they be rebuilt.

    def take(self, names: Iterable[str] | None = None) -> str:
        """Snapshot the whole workspace, or only some paths, and return the snapshot's id."""
        with self._opened() as store:
            snapshot = self._add(store, self._changed(store) if names is None else set(names))
            if names is None:
                self.uncovered = [name for name, version in store.versions.items() if _needs_guarding(name, version)]
                store.prune()
            return snapshot

    def warm_up(self) -> None:
        """Take the first snapshot in batches, so that a call which changes one file need not wait for all of it."""
        with contextlib.suppress(SnapshotError):  # The first change meets the same error, and reports it.
            with self._opened() as store:
                known = dict(store.signatures)
            signatures, _ = self._scanner.scan()
            changed = [name for name, signature in signatures.items() if known.get(name) != signature]
            for start in range(0, len(changed), _BATCH):
                self.take(changed[start : start + _BATCH])
                time.sleep(0.001)  # This lets whoever waits for the lock have it.
            format_1.prune(self._folder)

    def differences(self, before: str, after: str) -> Differences:
        with self._opened() as store:
            if format_1.is_snapshot(before):
                return format_1.differences(self._folder, self.root, store, before, after)
            found = store.differences(before, after)
        # What lay in a folder that was not entered before only looks new. An undo must not delete it.
        unseen = tuple(f"{name}/" for name, (old, _) in found.items() if old.coverage != "kept")
        return {name: pair for name, pair in found.items() if pair[0] != ABSENT or not name.startswith(unseen)}

    def newest(self, names: Iterable[str]) -> dict[str, Version]:
        with self._opened() as store:
            return {name: store.versions.get(name, ABSENT) for name in names}

    def read(self, version: Version) -> bytes:
        with self._opened() as store:
            return b"".join(map(store.chunk, digests_of(version.content)))

    def repository_of(self, name: str) -> str | None:
        """The git folder that a path lies in, such as ".git/" or "vendor/lib/.git/"."""
        for folder in self._outside:
            if name.startswith(f"{folder}/"):
                return f"{folder}/"
        above, found, _ = f"/{name}".partition("/.git/")
        return f"{above}/.git/"[1:] if found else None

    def restore(self, targets: dict[str, Version]) -> dict[str, str]:
        """Put paths back. Returns those that could not be, each with the reason."""
        removals = sorted((name for name, version in targets.items() if version == ABSENT), reverse=True)
        others = sorted(name for name, version in targets.items() if version != ABSENT)
        failures = {}
        with self._opened() as store:
            for name in (*removals, *others):
                try:
                    _put(Path(os.path.normpath(self.root / name)), targets[name], store)
                except OSError as error:
                    failures[name] = error.strerror or str(error)
        return failures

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
        if within(Path.home().resolve(), self.root):
            raise SnapshotError("The workspace holds the whole home folder, so no snapshots are taken.")
        file = self._folder / "snapshots.db"
        try:
            with self._locked():
                self._stop_if_closed()
                self._store = self._store or Store(file)
                with self._store.transaction():
                    yield self._store
        except (OSError, sqlite3.Error) as error:
            raise SnapshotError(f"The snapshots in {file} cannot be used: {error}.") from error

    def _stop_if_closed(self) -> None:
        if self._closed:
            raise SnapshotError("The session has ended.")

    def _changed(self, store: Store) -> set[str]:
        """The paths that may differ from the newest snapshot."""
        signatures, not_entered = self._scanner.scan()
        known = store.signatures
        changed = {name for name, signature in signatures.items() if known.get(name) != signature}
        if new_folders := not_entered - self._scanner.too_large - self._checked_for_tracked:
            # What git tracks is somebody's work, even in a folder named node_modules.
            self._checked_for_tracked |= new_folders
            changed |= git.tracked(self.root, sorted(new_folders)[:2000], {"PATH": os.environ["PATH"]})
        return changed | not_entered | (known.keys() - signatures.keys())

    def _add(self, store: Store, names: set[str]) -> str:
        leads_elsewhere = functools.cache(_leads_elsewhere)
        statuses = {name: self._status(name, leads_elsewhere) for name in names}
        unchanged = (version for name, version in store.versions.items() if name not in statuses)
        room = KEPT_BYTES - sum(version.size for version in unchanged if version.coverage == "kept")
        found = {name: (ABSENT, 0) for name, status in statuses.items() if not status}
        present = [(name, status) for name, status in statuses.items() if status]
        for name, status in sorted(present, key=lambda pair: pair[1].st_size):
            self._stop_if_closed()
            signature = scan.signature(status)
            is_folder = stat.S_ISDIR(status.st_mode)
            if is_folder:
                version = self._folder_version(name, status)
            elif signature == store.signatures.get(name):
                version = store.versions[name]
            else:
                version = self._file_version(name, status, store, fits=status.st_size <= room / 2)
            room -= version.size if version.coverage == "kept" else 0
            if is_folder:
                can_be_trusted = version.coverage == "kept"
            else:
                can_be_trusted = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
            found[name] = (version, signature if can_be_trusted else 0)
        return store.add_snapshot(found)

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
        if scan.is_regenerable(path):
            return Version(status.st_mode, 0, folder_identity(status), "regenerable")
        if name in self._scanner.too_large or not os.access(path, os.R_OK | os.X_OK):
            return Version(status.st_mode, coverage="uncovered")
        return Version(status.st_mode)

    def _file_version(self, name: str, status: os.stat_result, store: Store, fits: bool) -> Version:
        path = self.root / name
        with contextlib.suppress(OSError):
            if stat.S_ISLNK(status.st_mode):
                return Version(status.st_mode, *store.add_content(io.BytesIO(bytes(path.readlink()))))
            if fits:
                with path.open("rb") as file:
                    return Version(status.st_mode, *store.add_content(file))
        return Version(status.st_mode, status.st_size, str(status.st_mtime_ns).encode(), "uncovered")


def folder_identity(status: os.stat_result) -> bytes:
    """This stays the same when a folder is renamed."""
    return str(status.st_ino).encode()


def _needs_guarding(name: str, version: Version) -> bool:
    return version.coverage == "uncovered" and not _BUILD_OUTPUT.intersection(PurePath(name).parts)


def _leads_elsewhere(folder: str) -> bool:
    """A folder that has become a link may lead anywhere."""
    return os.path.realpath(folder) != folder


def _put(path: Path, version: Version, store: Store) -> None:
    if _leads_elsewhere(str(path.parent)):
        raise OSError("its folder is now a link")
    is_folder = path.is_dir() and not path.is_symlink()
    if version == ABSENT:
        if not is_folder:
            path.unlink(missing_ok=True)
        elif not any(path.iterdir()):
            path.rmdir()
    elif stat.S_ISDIR(version.mode):
        if not is_folder:
            path.unlink(missing_ok=True)
            path.mkdir(parents=True)
        path.chmod(stat.S_IMODE(version.mode))
    else:
        if is_folder:
            path.rmdir()
        path.parent.mkdir(parents=True, exist_ok=True)
        _write(path, version, map(store.chunk, digests_of(version.content)))


def _has_twins(path: Path) -> bool:
    """Git's objects are often hard links into another clone, which must never be written through."""
    return path.stat().st_nlink > 1 and ".git" not in path.parts


def _write(path: Path, version: Version, chunks: Iterable[bytes]) -> None:
    """Write beside the path, then swap that in, so that a crash leaves the old file or the new."""
    draft = path.with_name(f".pleat-{secrets.token_hex(4)}.tmp")
    try:
        if stat.S_ISLNK(version.mode):
            draft.symlink_to(os.fsdecode(b"".join(chunks)))
        else:
            draft.touch(0o600)
            with draft.open("wb") as file:
                file.writelines(chunks)
            draft.chmod(stat.S_IMODE(version.mode))
        if not draft.is_symlink() and not path.is_symlink() and path.exists() and _has_twins(path):
            shutil.copyfile(draft, path)  # A swap would part the file from its hard links.
            path.chmod(stat.S_IMODE(version.mode))
        else:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
