"""Choosing which of many changed files to name. Nothing here decides what is recorded or undone."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from pleat.history import git
from pleat.history.storage.generated import GeneratedFolders
from pleat.history.storage.layout import NOTES, display_name
from pleat.history.storage.snapshots import Snapshots
from pleat.history.timeline import FileHistory, Files
from pleat_tools.support.text import plural

MOST_NAMED = 5  # ignored files of one folder; more are counted
MOST_EDITED = 20  # A change of more files than this is an install or a build, and no edit.


@dataclass
class Sorted:
    """Changed files by their kind. Caches and folders are left out."""

    sources: list[str]  # Git tracks them, or would.
    edited: list[str]  # Git ignores them, but they were there before, and were changed one at a time.
    generated: list[str]  # the other ignored files
    notes: list[str]

    def only(self, is_wanted: Callable[[str], bool]) -> "Sorted":
        kinds = (self.sources, self.edited, self.generated, self.notes)
        return Sorted(*(list(filter(is_wanted, names)) for names in kinds))

    @property
    def ignored_in_short(self) -> list[str]:
        """The edited files by name, and the generated ones by their folder where there are many."""
        by_folder: dict[str, list[str]] = defaultdict(list)
        for name in self.generated:
            by_folder[name.partition("/")[0]].append(name)
        found = list(self.edited)
        for folder, names in by_folder.items():
            found += names if len(names) <= MOST_NAMED else [f"{plural(len(names), 'file')} in {folder}/"]
        return list(map(display_name, found))


def sort_files(files: Files, snapshots: Snapshots) -> Sorted:
    """Sort all the files that have a history, whether or not they ended as they began. It blocks."""
    folders = GeneratedFolders(snapshots.layout)
    notes = [name for name in files if name.startswith(NOTES) and not files[name].is_folder]
    names = sorted(name for name in files if not name.startswith(NOTES) and not files[name].is_folder)
    marked = {name for name in names if folders.find(name) or folders.is_in_cache(name)}
    ignored = git.ignored(snapshots.root, [name for name in names if name not in marked])
    ignored |= marked - git.tracked(snapshots.root, sorted(marked))
    found = Sorted([name for name in names if name not in ignored], [], [], sorted(notes))
    for name in names:
        if name in ignored and not folders.is_in_cache(name):
            kind = found.edited if _was_edited(files[name], snapshots) else found.generated
            kind.append(name)
    return found


def _was_edited(history: FileHistory, snapshots: Snapshots) -> bool:
    versions = [history.first, *(step.version for step in history.steps)]
    for old, step in zip(versions, history.steps, strict=False):
        is_small_change = step.entry is not None and len(step.entry.change.paths) <= MOST_EDITED
        if is_small_change and old.is_file and (old.size > 1 << 20 or old.coverage != "kept"):
            return True
        if is_small_change and old.is_file and b"\0" not in snapshots.read(old):
            return True
    return False
