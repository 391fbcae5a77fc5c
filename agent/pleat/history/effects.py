"""What a call did, for its result: the files and the lines that it changed. It blocks."""

from collections.abc import Callable
from dataclasses import dataclass

from pleat.history.showing import count_by_folder, sort_files
from pleat.history.storage.generated import GeneratedFolders
from pleat.history.storage.layout import format_name
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import MOST_EDITED, Entry, FileHistory, Timeline
from pleat_tools.support import diffs
from pleat_tools.support.text import listed

MOST_NAMED = 8
LARGEST_FILE = 1 << 20
LARGEST_DIFF = 16_000


@dataclass(frozen=True)
class Effects:
    diffs: dict[str, str]  # of a few small files, by name
    changed: str = ""  # such as "a.py +1 −1, b.png"
    deleted: str = ""


def find_effects(entries: list[Entry], timeline: Timeline, may_show: Callable[[str], bool]) -> Effects:
    """Return the files that some entries changed or deleted, with the diffs of a few small ones.

    Of what git ignores, only edits are named. A file's lines are compared only if `may_show` says so.
    """
    is_large = sum(len(entry.change.paths) for entry in entries) > MOST_EDITED
    folders = GeneratedFolders(timeline.snapshots.layout)
    traced = timeline.trace_files(entries, lambda name: not (is_large and folders.find(name)))
    files = {name: history for name, history in traced.items() if history.has_changed}
    kinds = sort_files(files, timeline.snapshots)
    names = [*kinds.sources, *kinds.edited]
    found = {}
    if len(names) <= MOST_EDITED:
        wanted = {name: files[name] for name in names if may_show(name)}
        timeline.read_results(wanted)
        for name, history in wanted.items():
            if diff := _build_diff(history, timeline.snapshots):
                found[name] = diff
    changed = [_describe(name, found.get(name, "")) for name in names if files[name].last != ABSENT]
    gone = [name for name in (*names, *kinds.generated) if files[name].last == ABSENT]
    deleted = count_by_folder(gone) if len(gone) > MOST_NAMED else list(map(format_name, gone))
    if gone:  # A file that has only moved must not seem lost.
        changed += count_by_folder([name for name in kinds.generated if files[name].first == ABSENT])
    shown = {format_name(name): diff for name, diff in found.items()}
    return Effects(shown, listed(changed, MOST_NAMED), listed(deleted, MOST_NAMED))


def _build_diff(history: FileHistory, snapshots: Snapshots) -> str:
    """Return the diff from a file's first version to its last. It is empty for a deleted, binary or large file."""
    if history.last == ABSENT or not _is_small_file(history.first) or not _is_small_file(history.last):
        return ""
    old, new = snapshots.read(history.first), snapshots.read(history.last)
    diff = "" if b"\0" in new else diffs.unified_diff(old, new)
    return diff if len(diff) <= LARGEST_DIFF else ""


def _describe(name: str, diff: str) -> str:
    """Return a file's name with the size of its diff, such as "a.py +3 −1 in 2 places"."""
    if not diff:
        return format_name(name)
    description = f"{format_name(name)} {diffs.summarize_diff(diff)}"
    places = diffs.count_changed_places(diff)
    if places > 1:
        description += f" in {places} places"
    return description


def _is_small_file(version: Version) -> bool:
    """Return whether a version can be diffed: it is a small file whose content is stored, or is absent."""
    return version == ABSENT or (version.is_file and version.coverage == "kept" and version.size <= LARGEST_FILE)
