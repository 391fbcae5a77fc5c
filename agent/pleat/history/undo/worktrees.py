"""Bringing back git's record of a worktree, with its HEAD and its index, along with that worktree's files."""

import os

from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import Entry, Timeline
from pleat.history.undo.preview import Preview


def add_to_preview(preview: Preview, first: Entry, timeline: Timeline) -> None:
    """Add git's files on a removed worktree to the item that restores its .git file."""
    snapshots = timeline.snapshots
    for item in preview.items:
        links = [(name, old) for name, old in item.files.items() if name.endswith("/.git") and old.is_file]
        for name, link in links:
            target = os.fsdecode(snapshots.read(link)).removeprefix("gitdir:").strip()
            folder = (snapshots.layout.path(name).parent / target).resolve()
            if folder.parent.name == "worktrees" and not folder.exists() and (record := snapshots.layout.name(folder)):
                item.files |= _find_first_versions(record, first, timeline)


def _find_first_versions(folder: str, first: Entry, timeline: Timeline) -> dict[str, Version]:
    """Return a deleted folder and all that was in it, as they were before an entry."""
    found: dict[str, Version] = {}
    for differences in timeline.list_differences_since(first):
        found = {name: old for name, (old, _) in differences.items() if f"{name}/".startswith(f"{folder}/")} | found
    return {name: old for name, old in found.items() if old != ABSENT and timeline.snapshots.can_restore(name, old)}
