"""Working out how to take back changes to files."""

import contextlib
import os
import stat
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePath

from pleat.safety.changes.recorder import JOURNAL_ENDINGS, database_of, entry_name
from pleat.safety.snapshots import format_1
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, Version
from pleat.safety.undo.preview import CHANGED_SINCE, MAYBE_YOURS, History, Item, Preview
from pleat.transcript.events import Change
from pleat_tools.support.text import plural
from pleat_tools.support.workspace import within

MOST_LISTED = 6  # files; a folder that came or went with more is one item


@dataclass
class FileHistory(History[Version]):
    entry: str = ""  # its name for the user
    since: str = ""  # the snapshot before its first change


def histories(changes: list[Change], snapshots: Snapshots) -> dict[str, FileHistory]:
    found: dict[str, FileHistory] = {}
    for change in changes:
        listed, doubtful = set(change.paths), set(change.doubtful)
        differences = snapshots.differences(change.before, change.after) if listed else {}
        for name, step in differences.items():
            entry = entry_name(name, *step)
            if entry in listed and snapshots.layout.repository_of(entry) != entry:
                history = found.setdefault(name, FileHistory(entry=entry, since=change.before))
                history.add(*step, is_certain=entry not in doubtful)
    return found


def add_to(preview: Preview, changes: list[Change], snapshots: Snapshots, own_jobs: Collection[int]) -> None:
    """`own_jobs` are the process groups that the undo will stop. A file that only they hold open is not in use."""
    found = {name: each for name, each in histories(changes, snapshots).items() if each.first != each.last}
    families: dict[str, list[str]] = defaultdict(list)
    for name in found:
        families[database_of(name)].append(name)
    relatives = [name for database in families for name in _family(database)]
    present = snapshots.versions(snapshots.take(relatives), relatives)
    in_use = _open_files(snapshots.root, own_jobs)
    worktrees = _new_worktrees(found, present, snapshots)
    preview.in_other_worktrees |= set(worktrees)
    must_stay = _new_files_if_one_is_lost(found, present, snapshots) | {
        name for name in found if f"{name}/".startswith(worktrees)
    }

    items = []
    for database, changed in families.items():
        targets = _targets(database, changed, found, snapshots)
        targets = {name: old for name, old in targets.items() if old != present[name] and name not in must_stay}
        entry = entry_name(database) if len(targets) > 1 else found[changed[0]].entry
        versions = [version for name, old in targets.items() for version in (old, present[name])]
        if any(version.coverage == "regenerable" for version in versions):
            preview.regenerable.add(entry)
        elif not all(_can_swap(name, old, present[name], snapshots) for name, old in targets.items()):
            preview.not_kept.add(entry)
        elif all(version == ABSENT or stat.S_ISDIR(version.mode) for version in versions):
            preview.folders |= targets
        else:
            doubts = ("in use" if name in in_use else _doubt(found.get(name), present[name]) for name in targets)
            items.append(_item(entry, targets, present, next(filter(None, doubts), "")))
    # Where a file of the user's now stands in a folder's place, that folder's files cannot return without it.
    in_the_way = tuple(item.name for item in items if item.doubt and item.name.endswith("/"))
    for item in (item for item in items if item.name.startswith(in_the_way)):
        item.doubt = CHANGED_SINCE
    preview.items += sorted(_with_folders_as_one(items, preview.folders, present), key=lambda item: item.name)


def _targets(
    database: str, changed: list[str], found: dict[str, FileHistory], snapshots: Snapshots
) -> dict[str, Version]:
    """A database and its journals go back to one moment, whichever of them the changes touched."""
    since = found[changed[0]].since
    if format_1.is_snapshot(since):
        return {name: found[name].first for name in changed}
    return snapshots.versions(since, _family(database))


def _family(database: str) -> list[str]:
    return [database + ending for ending in ("", *JOURNAL_ENDINGS)]


def _can_swap(name: str, old: Version, now: Version, snapshots: Snapshots) -> bool:
    """What is there now must be kept too, or the undo could not be undone."""
    can_keep = now.coverage == "kept" or (old == ABSENT and snapshots.links.can_hold(snapshots.layout.path(name)))
    return can_keep and snapshots.can_restore(name, old)


def _item(entry: str, targets: dict[str, Version], present: dict[str, Version], doubt: str) -> Item:
    removes = {name: present[name] for name, old in targets.items() if old == ABSENT}
    verb = "remove" if len(removes) == len(targets) else "restore"
    return Item(entry, [(verb, ", ".join(map(entry_name, targets)))], doubt, targets, removes)


def _doubt(history: FileHistory | None, now: Version) -> str:
    if not history:
        return CHANGED_SINCE  # The agent never changed this part of a database.
    if now == ABSENT:  # Bringing it back overwrites nothing. But it may have gone with a commit of the user's.
        return MAYBE_YOURS if history.last == ABSENT and history.steps[-1] not in history.certain else ""
    return history.doubt(now)


def _with_folders_as_one(items: list[Item], folders: dict[str, Version], present: dict[str, Version]) -> list[Item]:
    came_or_went = {name for name, target in folders.items() if ABSENT in (target, present[name])}
    groups: dict[tuple[str, str], list[Item]] = defaultdict(list)
    for item in items:
        parents = map(str, reversed(PurePath(next(iter(item.files))).parents))
        groups[next((parent for parent in parents if parent in came_or_went), ""), item.doubt].append(item)
    listed = []
    for (folder, doubt), group in groups.items():
        if not folder or len(group) <= MOST_LISTED:
            listed += group
            continue
        whole = _item("", {name: old for item in group for name, old in item.files.items()}, present, doubt)
        whole.name = f"{plural(len(whole.files), 'file')} in {entry_name(folder)}/"
        whole.actions = [(whole.actions[0][0], whole.name)]
        listed.append(whole)
    return listed


def _new_worktrees(found: dict[str, FileHistory], present: dict[str, Version], snapshots: Snapshots) -> tuple[str, ...]:
    links = (
        name
        for name in found
        if name.endswith("/.git") and found[name].first == ABSENT and stat.S_ISREG(present[name].mode)
    )
    return tuple(name.removesuffix(".git") for name in links if b"/worktrees/" in snapshots.read(present[name]))


def _new_files_if_one_is_lost(
    found: dict[str, FileHistory], present: dict[str, Version], snapshots: Snapshots
) -> set[str]:
    """A file that cannot come back may live on in a new one, moved or compressed. Then no new file is removed."""
    gone = ((name, history.first) for name, history in found.items() if present[name] == ABSENT)
    is_one_lost = any(old.coverage == "uncovered" and not snapshots.can_restore(name, old) for name, old in gone)
    return {name for name, history in found.items() if history.first == ABSENT and is_one_lost}


def _open_files(root: Path, ignored_groups: Collection[int]) -> set[str]:
    """The files that some process holds open for writing. A database would lose what it writes after an undo."""
    if sys.platform != "linux":
        return open_files_by_lsof(root, ignored_groups)
    names = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for descriptor in () if os.getsid(int(process.name)) in ignored_groups else (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    target = descriptor.readlink()
                    if within(target, root) and descriptor.lstat().st_mode & stat.S_IWUSR:
                        names.add(str(target.relative_to(root)))
    return names


def open_files_by_lsof(root: Path, ignored_groups: Collection[int]) -> set[str]:
    """Each line of its output is one field: a process's group, then each of its files' access and name."""
    listing = subprocess.run(["lsof", "-nPw", "-u", str(os.getuid()), "-F", "gan"], capture_output=True).stdout
    names, fields = set(), {}
    for line in os.fsdecode(listing).splitlines():
        fields[line[:1]] = line[1:]
        is_written = line[:1] == "n" and fields.get("a") in ("w", "u") and int(fields["g"]) not in ignored_groups
        if is_written and within(path := Path(line[1:]), root):
            names.add(str(path.relative_to(root)))
    return names
