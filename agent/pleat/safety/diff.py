"""What a session has changed, file by file."""

import stat
from dataclasses import dataclass

from pleat.safety import git
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, Version
from pleat.safety.undo.files import histories
from pleat.transcript.events import Change
from pleat_tools.support import diffs

LARGEST = 2 << 20  # bytes; a larger file's lines are not compared


@dataclass(frozen=True)
class FileDiff:
    name: str
    text: str  # a unified diff with its two heading lines

    @property
    def added(self) -> int:
        return sum(row.startswith("+") for row in self.text.split("\n")[2:])

    @property
    def removed(self) -> int:
        return sum(row.startswith("-") for row in self.text.split("\n")[2:])


def diffs_since(changes: list[Change], snapshots: Snapshots, environment: dict[str, str]) -> list[FileDiff]:
    """From before the first change of each file to the file as it is now. What git ignores is only named."""
    found = histories(changes, snapshots)
    found = {name: history for name, history in found.items() if not history.entry.endswith("/")}
    present = snapshots.versions(snapshots.take(found), found)
    ignored = git.ignored(snapshots.root, list(found), environment)
    diffs = []
    for name, history in sorted(found.items(), key=lambda pair: (pair[0] in ignored, pair[0])):
        old, new = history.first, present[name]
        if old == new:
            continue
        before = "/dev/null" if old == ABSENT else f"a/{history.entry}"
        after = "/dev/null" if new == ABSENT else f"b/{history.entry}"
        body = "Git ignores this file." if name in ignored else _body(old, new, snapshots)
        diffs.append(FileDiff(history.entry, f"--- {before}\n+++ {after}\n{body}"))
    return diffs


def _body(old: Version, new: Version, snapshots: Snapshots) -> str:
    if any(version.coverage != "kept" or version.size > LARGEST for version in (old, new)):
        return f"It went from {old.size:,} to {new.size:,} bytes."
    before, after = snapshots.read(old), snapshots.read(new)
    if b"\0" in before + after:
        return f"This binary file went from {old.size:,} to {new.size:,} bytes."
    if before != after:
        return diffs.unified_diff(before, after) or "Only its line ends changed."
    if ABSENT in (old, new):
        return "It is empty."
    return f"Its mode went from {stat.filemode(old.mode)} to {stat.filemode(new.mode)}."
