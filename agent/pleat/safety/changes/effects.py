"""What a command did, as the snapshots show it: the lines that it changed, and the commits that it made."""

import re
import stat
from collections.abc import Callable

from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, Version
from pleat.transcript.events import Change
from pleat_tools.support import diffs

MOST_FILES = 20  # A command that changes more is a formatter, a checkout or a build, and no edit.
LARGEST_FILE = 1 << 20
LARGEST_DIFF = 16_000


def edits(change: Change, snapshots: Snapshots, is_wanted: Callable[[str], bool]) -> dict[str, str]:
    names = [name for name in change.paths if not name.endswith("/")]
    if not 0 < len(names) <= MOST_FILES:
        return {}
    found = {}
    differences = snapshots.differences(change.before, change.after)
    for name in filter(is_wanted, names):
        versions = differences.get(name, ())
        if versions and all(_is_small_file(version) for version in versions) and versions[1] != ABSENT:
            old, new = map(snapshots.read, versions)
            if b"\0" not in new and 0 < len(diff := diffs.unified_diff(old, new)) <= LARGEST_DIFF:
                found[name] = diff
    return found


def commits(change: Change, snapshots: Snapshots) -> tuple[str, ...]:
    """Git's log of HEAD gains a line for each."""
    logs = [f"{each.folder}logs/HEAD" for each in change.git]
    before, after = (snapshots.versions(snapshot, logs) for snapshot in (change.before, change.after))
    found: list[str] = []
    for name in (name for name in logs if after[name].coverage == "kept"):
        added = snapshots.read(after[name])[before[name].size :].decode(errors="replace")
        found += (f"{id} {subject}" for id, subject in re.findall(r"(?m)^\w+ (\w{7}).*\tcommit[^:]*: (.*)", added))
    return tuple(found)


def _is_small_file(version: Version) -> bool:
    return version == ABSENT or (
        stat.S_ISREG(version.mode) and version.coverage == "kept" and version.size <= LARGEST_FILE
    )
