"""Putting paths back so that a failure, such as a full disk, never leaves less than there was."""

import contextlib
import functools
import os
import secrets
import shutil
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from pleat.history import git
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import ABSENT, CLOCK_TICK, Version, is_behind_link, read_status, unlock_temporarily
from pleat_tools.support.workspace import is_within

DRAFTS = ".pleat-drafts"
Group = dict[str, Version]  # what some paths are to become, all of them or none


def restore(groups: list[Group], snapshots: Snapshots, began: float, copy: Path | None = None) -> dict[str, str]:
    """Put paths back, in the workspace or in a `copy` of it. Returns those that failed, each with the reason.

    Every file is first written under another name. Only then are the drafts swapped in. After a failure nothing else
    is removed, because a new file, such as a.csv.gz, may be all that is left of an old one.
    `began` is the time of the versions that are to return.
    """
    targets = {name: version for group in groups for name, version in group.items()}
    ignored = git.find_ignored(snapshots.root, [name for name, version in targets.items() if version.is_file])
    restorer = _Restorer(snapshots, copy, ignored, began)
    with snapshots.opened():
        if not copy and (name := _link_what_has_no_room(targets, snapshots)):
            return {name: "there is no room to keep it for /redo"}
        restorer.run(groups)
    for name, version in targets.items():
        if version.coverage == "uncovered":
            snapshots.links.release(name, version, snapshots.layout.path(name))
    return restorer.failures


def _link_what_has_no_room(names: Iterable[str], snapshots: Snapshots) -> str | None:
    """Hard-link the files that were too large to save, so that a restore does not lose them.

    Return the first that cannot be linked, or None.
    """
    with snapshots.opened() as store:
        for name in names:
            now, _ = store.read_latest(name)
            if now.coverage == "uncovered" and not snapshots.links.add(name, now, snapshots.layout.path(name)):
                return name
    return None


class _Restorer:
    def __init__(self, snapshots: Snapshots, copy: Path | None, ignored: set[str], began: float) -> None:
        self.failures: dict[str, str] = {}
        self._snapshots = snapshots
        self._copy = copy
        self._ignored = ignored
        self._began = began
        self._drafts: dict[str, Path] = {}
        self._draft_folders: set[Path] = set()

    def run(self, groups: list[Group]) -> None:
        """Write each group's drafts, swap in the groups that are complete, and remove the drafts that are left."""
        above = {parent for group in groups for name in group for parent in self._locate(name).parents}
        for folder in filter(_is_folder, (parent / DRAFTS for parent in above)):
            _remove_drafts(folder)  # A restore that was killed has left them.
        try:
            ready = [group for group in groups if self._write_drafts(group)]
            self._swap_in(ready)
        finally:
            for folder in self._draft_folders:
                _remove_drafts(folder)

    def _swap_in(self, groups: list[Group]) -> None:
        """Move the drafts into place, and remove the paths that are to be absent."""
        targets = {name: version for group in groups for name, version in group.items()}
        removals = sorted((name for name, version in targets.items() if version == ABSENT), reverse=True)
        # A folder's content must go first, for a file to return in its place.
        in_the_way = [path for path in map(self._locate, self._drafts) if _is_folder(path)]
        first = [name for name in removals if is_within(self._locate(name), *in_the_way)] if in_the_way else []
        restored = sorted(name for name, version in targets.items() if version != ABSENT)
        in_place = self._find_linked_all_along({name: targets[name] for name in self._drafts})
        for name in (*first, *restored):
            self._attempt(name, functools.partial(self._put, name, targets[name], name in in_place))

        # What goes with a restored file must go even after a failure, such as its journal.
        with_files = {name for group in groups if not self._drafts.keys().isdisjoint(group) for name in group}
        has_failed = bool(self.failures)
        for name in removals:
            if name in with_files or not has_failed:
                self._attempt(name, functools.partial(self._put, name, ABSENT))

    def _attempt(self, name: str, action: Callable[[], None]) -> bool:
        """Run an action on a path, and note a failure. Return whether the path has had no failure so far."""
        try:
            action()
        except OSError as error:
            self.failures[name] = error.strerror or str(error)
        return name not in self.failures

    def _write_drafts(self, group: Group) -> bool:
        """Write a draft of each file of a group, and return whether all succeeded. If not, remove them again."""
        files = [name for name, version in group.items() if version != ABSENT and not version.is_folder]
        if all(self._attempt(name, functools.partial(self._write_draft, name, group[name])) for name in files):
            return True
        for name in self._drafts.keys() & files:
            with contextlib.suppress(OSError):
                self._drafts.pop(name).unlink()  # The next group may need the room.
        return False

    def _write_draft(self, name: str, version: Version) -> None:
        """Write a version under a temporary name, in the nearest real folder above its path."""
        path = self._locate(name)
        folder = next(each for each in path.parents if _is_folder(each) and not self._is_behind_link(each))
        with _make_writable(folder):
            self._drafts[name] = draft = self._ensure_draft_folder(folder) / secrets.token_hex(8)
            if version.coverage == "uncovered":
                draft.hardlink_to(self._snapshots.links.find(name, version) or "")
            elif stat.S_ISLNK(version.mode):
                draft.symlink_to(os.fsdecode(self._snapshots.read(version)))
                return
            else:
                self._fill(draft, name, version)
            draft.chmod(stat.S_IMODE(version.mode))

    def _ensure_draft_folder(self, parent: Path) -> Path:
        """Return a folder for drafts that git ignores. A draft may be of a secret file, and a crash may leave it."""
        folder = parent / DRAFTS
        if folder not in self._draft_folders:
            folder.mkdir(0o700)
            self._draft_folders.add(folder)
            (folder / ".gitignore").write_text("*\n")
        return folder

    def _fill(self, draft: Path, name: str, version: Version) -> None:
        """Write a version's content, and give it the time that makes build tools do the right thing.

        A build's output gets its own old time, so that a stale one is stale again. A source gets a new time, so that
        whatever was built from the version that it replaces is built again.
        """
        is_output = name in self._ignored
        draft.touch(0o600)
        with draft.open("wb") as file, self._snapshots.opened() as store:
            for chunk in store.read_chunks(version):
                file.write(chunk)
                is_output = is_output or b"\0" in chunk
        written, replaced = time.time_ns(), read_status(str(self._locate(name)))
        if is_output and version.mtime is not None:
            written = version.mtime
        elif replaced and (replaced.st_size, replaced.st_mtime_ns // 10**9) == (version.size, written // 10**9):
            written += 10**9 - written % 10**9  # Python's cache of compiled files goes by the size and whole seconds.
        os.utime(draft, ns=(written, written))

    def _put(self, name: str, version: Version, in_place: bool = False) -> None:
        """Make a path what a version says: absent, a folder, or its draft."""
        path = self._locate(name)
        if self._is_behind_link(path.parent):
            if version == ABSENT:
                return  # What was here went with its folder.
            raise OSError("its folder is now a link")
        with _make_writable(next(filter(_is_folder, path.parents))):
            if version == ABSENT:
                _remove(path)
            elif version.is_folder:
                _put_folder(path, version)
            else:
                _put_file(path, self._drafts[name], in_place)

    def _locate(self, name: str) -> Path:
        return self._copy / name if self._copy else self._snapshots.layout.path(name)

    def _is_behind_link(self, folder: Path) -> bool:
        """Return whether a folder, or one above it, is a link.

        A folder that has become a link may lead anywhere. A copy is itself reached by a link.
        """
        if not self._copy:
            return is_behind_link(f"{folder}/any") if folder.name else False
        return any(each.is_symlink() for each in (folder, *folder.parents) if self._copy in each.parents)

    def _find_linked_all_along(self, files: Group) -> set[str]:
        """Return the files with other names that must go back with them, which a swap would part them from.

        One that has not been written to got its content by being linked. Git's objects are linked into other clones.
        """
        by_inode: dict[int, list[str]] = defaultdict(list)
        for name, version in files.items():
            status = read_status(str(self._locate(name)))
            if self._copy or not status or not version.is_file or version.coverage != "kept" or ".git/" in name:
                continue
            was_written = status.st_mtime > self._began - CLOCK_TICK
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1 and was_written:
                by_inode[status.st_ino].append(name)
        linked: set[str] = set()
        for names in by_inode.values():
            versions = {files[name] for name in names}
            if len(versions) == 1:
                linked.update(names)
        return linked


def _make_writable(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Return a context in which the owner has full access to a folder."""
    access = os.R_OK | os.W_OK | os.X_OK
    return contextlib.nullcontext() if os.access(folder, access) else unlock_temporarily(str(folder), access)


def _is_folder(path: Path) -> bool:
    status = read_status(str(path))
    return status is not None and stat.S_ISDIR(status.st_mode)


def _put_file(path: Path, draft: Path, in_place: bool) -> None:
    """Put a draft at a path. `in_place` copies it into the existing file, which keeps that file's hard links."""
    if _is_folder(path):
        path.rmdir()
    path.parent.mkdir(parents=True, exist_ok=True)
    with _make_writable(draft.parent.parent):
        if in_place:
            shutil.copy2(draft, path)
        else:
            draft.replace(path)


def _remove_drafts(folder: Path) -> None:
    with contextlib.suppress(OSError), _make_writable(folder.parent):
        shutil.rmtree(folder)


def _put_folder(path: Path, version: Version) -> None:
    if not _is_folder(path):
        path.unlink(missing_ok=True)
        path.mkdir(parents=True)
    path.chmod(stat.S_IMODE(version.mode))


def _remove(path: Path) -> None:
    """Remove what is at a path, if anything. A folder goes only if it is empty."""
    if not _is_folder(path):
        if os.path.lexists(path):
            path.unlink()
        return
    with _make_writable(path):
        is_empty = not any(path.iterdir())
    if is_empty:
        path.rmdir()
