"""Choosing which of many changed files to name. Nothing here decides what is recorded or undone."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from pleat.history import git
from pleat.history.storage.generated import GeneratedFolders, is_an_installers_record
from pleat.history.storage.layout import NOTES, format_name
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import Version
from pleat.history.timeline import FileHistory, Files
from pleat_tools.support.text import plural

MOST_NAMED = 5  # ignored files of one folder; more are counted


@dataclass
class Sorted:
    """Changed files by their kind. Caches and folders are left out."""

    sources: list[str]  # Git tracks them, or would.
    edited: list[str]  # Git ignores them, but a file tool wrote them, or a command changed them one at a time.
    generated: list[str]  # the other ignored files
    notes: list[str]

    def only(self, is_wanted: Callable[[str], bool]) -> "Sorted":
        """Return the same kinds with only the wanted names."""
        kinds = (self.sources, self.edited, self.generated, self.notes)
        return Sorted(*(list(filter(is_wanted, names)) for names in kinds))

    @property
    def ignored_in_short(self) -> list[str]:
        """The edited files by name, and the generated ones by their folder where there are many."""
        return [*map(format_name, self.edited), *count_by_folder(self.generated)]


def count_by_folder(names: list[str]) -> list[str]:
    """Return some names to show. Many in one folder are only counted."""
    by_folder: dict[str, list[str]] = defaultdict(list)
    for name in names:
        by_folder[name.partition("/")[0]].append(name)
    found = []
    for folder, inside in by_folder.items():
        if len(inside) <= MOST_NAMED:
            found += inside
        else:
            found.append(f"{plural(len(inside), 'file')} in {folder}/")
    return list(map(format_name, found))


def sort_files(files: Files, snapshots: Snapshots) -> Sorted:
    """Sort all the files that have a history, whether or not they ended as they began. It blocks."""
    folders = GeneratedFolders(snapshots.layout)
    notes = [name for name in files if name.startswith(NOTES) and not files[name].is_folder]
    names = sorted(name for name in files if not name.startswith(NOTES) and not files[name].is_folder)
    marked = {name for name in names if folders.find(name) or folders.is_in_cache(name)}
    ignored = git.find_ignored(snapshots.root, [name for name in names if name not in marked])
    ignored |= marked - git.find_tracked(snapshots.root, sorted(marked))
    found = Sorted([name for name in names if name not in ignored], [], [], sorted(notes))
    for name in names:
        if name in ignored and not folders.is_in_cache(name):
            is_edited = not is_an_installers_record(name) and _was_edited(files[name], snapshots)
            kind = found.edited if is_edited else found.generated
            kind.append(name)
    return found


def list_ignored_changes(files: Files, snapshots: Snapshots) -> list[str]:
    """Return the changed files that git ignores, other than those of installs, builds and caches. It blocks."""
    kinds, folders = sort_files(files, snapshots), GeneratedFolders(snapshots.layout)
    return [name for name in (*kinds.edited, *kinds.generated) if files[name].has_changed and not folders.find(name)]


def find_edits_of_installs(files: Files, snapshots: Snapshots) -> dict[str, Version]:
    """Return the installed version of each file of an install or a build that has been edited since. It blocks."""
    folders = GeneratedFolders(snapshots.layout)
    installed = (name for name in files if folders.find(name) and not folders.is_in_cache(name))
    return {name: version for name in installed if (version := files[name].find_version_before_edits())}


def _was_edited(history: FileHistory, snapshots: Snapshots) -> bool:
    """Return whether an ignored file was edited, not generated.

    It was if a file tool wrote it, or if small changes altered an existing file that is not known to be binary.
    """
    if any(step.entry and step.entry.is_foreseen and step.entry.actor.kind != "undo" for step in history.steps):
        return True  # A file tool wrote it.
    if not (old := history.find_version_before_edits()):
        return False
    return old.size > 1 << 20 or old.coverage != "kept" or b"\0" not in snapshots.read(old)
