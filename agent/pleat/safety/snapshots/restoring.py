"""Putting paths back so that a failure, such as a full disk, never leaves less than there was."""

import contextlib
import os
import secrets
import shutil
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from pleat.safety.git_trace import CLOCK_TICK
from pleat.safety.snapshots.store import ABSENT, Version
from pleat_tools.support.workspace import within

Targets = dict[Path, Version]
Source = Callable[[Path, Version], Iterable[bytes] | Path]  # A version's content, or a hard link that holds it.


def restore(groups: list[Targets], source: Source, began: float) -> dict[Path, str]:
    """A group goes back whole or not at all. Returns the paths that failed, each with the reason.

    Every file is first written under another name. Only then are the drafts swapped in. After a failure nothing else
    is removed, because a new file, such as a.csv.gz, may be all that is left of an old one.
    `began` is the time of the versions that are to return.
    """
    failures: dict[Path, str] = {}
    drafts: dict[Path, Path] = {}
    try:
        ready = [group for group in groups if _write_drafts(group, source, drafts, failures)]
        targets = {path: version for group in ready for path, version in group.items()}
        # What goes with a restored file must go, such as its journal. So must a folder's content, for a file to return.
        with_files = {path for group in ready if drafts.keys() & group.keys() for path in group}
        folders_in_the_way = [path for path in drafts if path.is_dir() and not path.is_symlink()]
        removals = sorted((path for path, version in targets.items() if version == ABSENT), reverse=True)
        first = [path for path in removals if within(path, *folders_in_the_way)]
        restored = sorted(path for path, version in targets.items() if version != ABSENT)
        in_place = _linked_all_along({path: targets[path] for path in drafts}, began)
        for path in (*first, *restored):
            _attempt(path, failures, lambda path: _put(path, targets[path], drafts.get(path), path in in_place))
        has_failed = bool(failures)
        for path in (path for path in removals if path in with_files or not has_failed):
            _attempt(path, failures, lambda path: _put(path, ABSENT))
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
    return failures


def leads_elsewhere(folder: str) -> bool:
    """A folder that has become a link may lead anywhere."""
    return os.path.realpath(folder) != folder


def _attempt(path: Path, failures: dict[Path, str], action: Callable[[Path], None]) -> bool:
    try:
        action(path)
    except OSError as error:
        failures[path] = error.strerror or str(error)
    return path not in failures


def _write_drafts(group: Targets, source: Source, drafts: dict[Path, Path], failures: dict[Path, str]) -> bool:
    def write(path: Path) -> None:
        folder = next(parent for parent in path.parents if parent.is_dir() and not leads_elsewhere(str(parent)))
        drafts[path] = draft = folder / f".pleat-{secrets.token_hex(4)}.tmp"
        content = source(path, group[path])
        if isinstance(content, Path):
            draft.hardlink_to(content)
        elif stat.S_ISLNK(group[path].mode):
            draft.symlink_to(os.fsdecode(b"".join(content)))
        else:
            draft.touch(0o600)
            with draft.open("wb") as file:
                file.writelines(content)
            draft.chmod(stat.S_IMODE(group[path].mode))

    files = [path for path, version in group.items() if version != ABSENT and not stat.S_ISDIR(version.mode)]
    if all(_attempt(path, failures, write) for path in files):
        return True
    for path in drafts.keys() & files:
        drafts.pop(path).unlink(missing_ok=True)  # The next group may need the room.
    return False


def _put(path: Path, version: Version, draft: Path | None = None, in_place: bool = False) -> None:
    if leads_elsewhere(str(path.parent)):
        if version == ABSENT:
            return  # What was here went with its folder.
        raise OSError("its folder is now a link")
    is_folder = path.is_dir() and not path.is_symlink()
    if draft:
        if is_folder:
            path.rmdir()
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(draft, path) if in_place else draft.replace(path)
    elif version != ABSENT:
        if not is_folder:
            path.unlink(missing_ok=True)
            path.mkdir(parents=True)
        path.chmod(stat.S_IMODE(version.mode))
    elif not is_folder:
        if os.path.lexists(path):
            path.unlink()
    elif not any(path.iterdir()):
        path.rmdir()


def _linked_all_along(files: Targets, began: float) -> set[Path]:
    """The files with other names that must go back with them, which a swap would part them from.

    One that has not been written to got its content by being linked. Git's objects are linked into other clones.
    """
    by_inode: dict[int, list[Path]] = defaultdict(list)
    for path in (path for path in files if stat.S_ISREG(files[path].mode) and ".git" not in path.parts):
        with contextlib.suppress(OSError):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1 and status.st_mtime > began - CLOCK_TICK:
                by_inode[status.st_ino].append(path)
    return {path for paths in by_inode.values() if len({files[path] for path in paths}) == 1 for path in paths}
