"""Working out how to take back changes to files."""

import os
import stat
from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePath

from pleat.history.storage.generated import GeneratedFolders
from pleat.history.storage.layout import format_name, list_database_files, strip_journal_ending
from pleat.history.storage.snapshots import Snapshots, read_time
from pleat.history.storage.versions import ABSENT, Version, read_status
from pleat.history.timeline import Entry, FileHistory, Files
from pleat.history.undo.open_files import list_open_files
from pleat.history.undo.preview import CHANGED_SINCE, MAYBE_YOURS, Item, Preview
from pleat_tools.support.text import plural

MOST_LISTED = 6  # files; a folder that came or went with more is one item


def add_to_preview(preview: Preview, files: Files, snapshots: Snapshots, own_jobs: Collection[int]) -> None:
    """Add to a preview the items that take some files back to their first versions.

    `own_jobs` are the process groups that the undo will stop. A file that only they hold open is not in use.
    """
    lost_edits = {name: since for name, history in files.items() if (since := _find_lost_edit(history))}
    preview.with_users_edits |= set(map(format_name, lost_edits))
    found = {name: history for name, history in (files | lost_edits).items() if history.has_changed}
    families: dict[str, list[str]] = defaultdict(list)
    for name in found:
        families[strip_journal_ending(name)].append(name)
    wanted = {database: _find_targets(database, changed, found, snapshots) for database, changed in families.items()}
    present = snapshots.read_present(name for targets in wanted.values() for name in targets)
    in_use = list_open_files(snapshots.root, own_jobs)
    worktrees = _list_new_worktrees(found, present, snapshots)
    preview.in_other_worktrees |= set(worktrees)
    must_stay = {name for name in found if f"{name}/".startswith(worktrees)}
    may_be_the_copy = _list_possible_copies(found, present, snapshots)

    items = []
    for database, changed in families.items():
        targets = {name: old for name, old in wanted[database].items() if not old.matches(present[name])}
        targets = {name: old for name, old in targets.items() if name not in must_stay}
        history = found[changed[0]]
        entry = format_name(database) if len(targets) > 1 else format_name(changed[0], history.first, history.last)
        versions = [version for name, old in targets.items() for version in (old, present[name])]
        if any(version.coverage == "regenerable" for version in (history.first, history.last)):
            preview.regenerable.add(entry)
        elif not all(_can_swap(name, old, present[name], snapshots) for name, old in targets.items()):
            preview.not_kept.add(entry)
        elif all(version == ABSENT or version.is_folder for version in versions):
            preview.folders |= targets
        else:
            with_data = (name for name in targets if name == database or not name.endswith("-shm"))
            doubts = ["in use" if name in in_use else _find_doubt(found.get(name), present[name]) for name in with_data]
            if not may_be_the_copy.isdisjoint(targets):
                doubts.append("may hold the only copy")
            items.append(_build_item(entry, targets, present, next(filter(None, doubts), "")))
    # Where a file of the user's now stands in a folder's place, that folder's files cannot return without it.
    in_the_way = tuple(item.name for item in items if item.doubt and item.name.endswith("/"))
    for item in items:
        if item.name.startswith(in_the_way):
            item.doubt = CHANGED_SINCE
    items = _join_generated(items, preview, present, GeneratedFolders(snapshots.layout))
    preview.items += sorted(_join_new_folders(items, preview.folders, present), key=lambda item: item.name)


def _find_lost_edit(history: FileHistory) -> FileHistory | None:
    """Return a file's history since the user's last edit, if later changes have removed, renamed or reset the file.

    Going back any further would leave that edit nowhere.
    """
    edits = [index for index, step in enumerate(history.steps) if not step.entry]
    if not edits or (history.last != ABSENT and history.has_changed):
        return None
    since = FileHistory(history.steps[edits[-1]].version, history.steps[edits[-1] + 1 :])
    return since if since.first.is_file and since.has_changed else None


def _find_targets(database: str, changed: list[str], found: Files, snapshots: Snapshots) -> dict[str, Version]:
    """Return what a file is to become. A database and its journals go back to one moment, whichever were changed."""
    targets = {name: found[name].first for name in changed}
    entries = [first for name in changed if (first := found[name].steps[0].entry)]
    entry = min(entries, key=lambda entry: entry.id)
    edits = entry.edits
    has_journal = any(os.path.lexists(snapshots.layout.locate(name)) for name in list_database_files(database)[1:])
    if changed == [database] and not has_journal and found[database].first == ABSENT:
        return targets
    for name in list_database_files(database):
        if (version := edits.read_before(name)) is not None:
            targets[name] = version
        elif edits.observed and name != database and _is_newer(name, entry, snapshots):
            targets[name] = ABSENT  # The observer would have saved it, had it been there.
    return targets


def _is_newer(name: str, entry: Entry, snapshots: Snapshots) -> bool:
    """Return whether a file is gone, or was last written after an entry's change began."""
    status = read_status(snapshots.layout.locate(name))
    return not status or status.st_mtime_ns // 1000 > read_time(entry.change.before)


def _can_swap(name: str, old: Version, now: Version, snapshots: Snapshots) -> bool:
    """Return whether a file can go back to `old`. What is there now must be kept too, or there could be no redo."""
    can_keep = now.coverage == "kept" or (old == ABSENT and snapshots.links.can_hold(snapshots.layout.path(name)))
    return can_keep and snapshots.can_restore(name, old)


def _build_item(entry: str, targets: dict[str, Version], present: dict[str, Version], doubt: str) -> Item:
    """Return the item named `entry` that gives each path its target. It is a removal if all of them are to go."""
    removes = {name: present[name] for name, old in targets.items() if old == ABSENT}
    verb = "remove" if len(removes) == len(targets) else "restore"
    return Item(entry, [(verb, ", ".join(map(format_name, targets)))], doubt, targets, removes)


def _find_doubt(history: FileHistory | None, now: Version) -> str:
    """Return why a file may hold somebody else's work, or an empty text."""
    if not history:
        return CHANGED_SINCE  # The agent never changed this part of a database.
    if now == ABSENT:  # Bringing it back overwrites nothing. But it may have gone with a commit of the user's.
        return MAYBE_YOURS if history.last == ABSENT and not history.steps[-1].is_certain else ""
    if not history.last.matches(now) or any(step.entry is None for step in history.steps):
        return CHANGED_SINCE
    return "" if all(step.is_certain for step in history.steps) else MAYBE_YOURS


def _join_generated(
    items: list[Item], preview: Preview, present: dict[str, Version], folders: GeneratedFolders
) -> list[Item]:
    """Make one item of each install, because half of one is of no use. Caches move out of the list, to the preview."""
    groups: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        groups[folders.find(next(iter(item.files)))].append(item)
    joined = groups.pop("", [])
    for folder, group in groups.items():
        whole = _join_items(group, folder, present)
        if folders.is_in_cache(f"{folder}/any"):
            if not whole.doubt:
                preview.caches.append(whole.files)
        elif len(group) > MOST_LISTED:
            joined.append(whole)
        else:
            joined += group
    return joined


def _join_new_folders(items: list[Item], folders: dict[str, Version], present: dict[str, Version]) -> list[Item]:
    """Make one item of each folder that came or went with many files."""
    came_or_went = {name for name, target in folders.items() if ABSENT in (target, present[name])}
    groups: dict[tuple[str, str], list[Item]] = defaultdict(list)
    for item in items:
        parents = map(str, reversed(PurePath(next(iter(item.files))).parents))
        outermost = next((parent for parent in parents if parent in came_or_went), "")
        groups[outermost, item.doubt].append(item)
    joined = []
    for (folder, _), group in groups.items():
        if folder and len(group) > MOST_LISTED:
            joined.append(_join_items(group, folder, present))
        else:
            joined += group
    return joined


def _join_items(items: list[Item], folder: str, present: dict[str, Version]) -> Item:
    """Return one item that stands for several in a folder, with a name such as "build/ (12 files)"."""
    doubt = next((item.doubt for item in items if item.doubt), "")
    whole = _build_item("", {name: old for item in items for name, old in item.files.items()}, present, doubt)
    whole.folder = f"{format_name(folder)}/"
    whole.name = f"{whole.folder} ({plural(len(whole.files), 'file')})"
    whole.actions = [(whole.actions[0][0], whole.name)]
    return whole


def _list_new_worktrees(found: Files, present: dict[str, Version], snapshots: Snapshots) -> tuple[str, ...]:
    """Return the folders that have become git worktrees, each with a slash at its end."""
    folders = []
    for name, history in found.items():
        is_new_link = name.endswith("/.git") and history.first == ABSENT and stat.S_ISREG(present[name].mode)
        if is_new_link and b"/worktrees/" in snapshots.read(present[name]):
            folders.append(name.removesuffix(".git"))
    return tuple(folders)


def _list_possible_copies(found: Files, present: dict[str, Version], snapshots: Snapshots) -> set[str]:
    """Return all the new files if a deleted one cannot come back. It may live on in one, moved or compressed."""
    gone = ((name, history.first) for name, history in found.items() if present[name] == ABSENT)
    is_one_lost = any(old.coverage == "uncovered" and not snapshots.can_restore(name, old) for name, old in gone)
    if not is_one_lost:
        return set()
    return {name for name, history in found.items() if history.first == ABSENT}
