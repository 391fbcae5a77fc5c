"""Snapshots that version 0.1 stored: trees in a git repository of their own. They are read into the present store."""

import os
import re
import shutil
import stat
import time
from pathlib import Path

from pleat.config import paths
from pleat.history.git import Git, GitError
from pleat.history.storage.store import KEEP_DAYS, SnapshotError, Store
from pleat.history.storage.versions import ABSENT, Differences, Version


def is_snapshot(id: str) -> bool:
    """Return whether a snapshot's id is of format 1, where it names a git tree."""
    return bool(re.fullmatch(r"[0-9a-f]{40}", id))


def find_differences(folder: Path, root: Path, store: Store, before: str, after: str) -> Differences:
    """Return the paths that differ between two old snapshots, and copy their content into the store."""
    repository = folder / "snapshots"
    git = Git(folder, {"GIT_DIR": str(repository)})
    private = set(paths.read_store(repository / "private.json").get("names", ()))

    def import_version(name: str, git_mode: str, blob: str) -> Version:
        """Copy a blob into the store, and return its version."""
        mode = int(git_mode, 8)
        if not mode:
            return ABSENT
        # Git kept only the executable bit. The other bits are those of the file as it is now, if there is one.
        present = (root / name).lstat().st_mode if os.path.lexists(root / name) else 0
        if stat.S_IFMT(present) == stat.S_IFMT(mode) and (stat.S_ISLNK(mode) or present & 0o100 == mode & 0o100):
            mode = present
        elif name in private:
            mode &= ~0o077
        return store.add_bytes(mode, git("cat-file", "blob", blob))

    try:
        fields = [os.fsdecode(field) for field in git("diff-tree", "-r", "-z", before, after).split(b"\0")[:-1]]
        found = {}
        for row, name in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = row.removeprefix(":").split()
            found[name] = (import_version(name, old_mode, old_blob), import_version(name, new_mode, new_blob))
    except GitError as error:
        raise SnapshotError(f"Snapshots of that turn are gone. Pleat keeps them for {KEEP_DAYS} days.") from error
    return found


def prune(folder: Path) -> None:
    """Remove the repository once its newest snapshot is past its age."""
    index = folder / "snapshots/index"
    if index.exists() and index.stat().st_mtime < time.time() - KEEP_DAYS * 86400:
        shutil.rmtree(index.parent, ignore_errors=True)
