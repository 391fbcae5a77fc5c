"""What a command did, as the snapshots show it: the files and the lines that it changed."""

import stat
from collections.abc import Callable

from pleat.safety import git
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, Version
from pleat.transcript.events import Change
from pleat_tools.support import diffs
from pleat_tools.support.text import listed

MOST_FILES = 20  # A command that changes more is a formatter, a checkout or a build, and no edit.
MOST_NAMED = 8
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


def line_on(change: Change, snapshots: Snapshots, diffs_of: dict[str, str], environment: dict[str, str]) -> str:
    """The files that a command changed, but for those that git ignores."""
    names = [name for name in change.paths if not name.endswith("/")]
    ignored = git.ignored(snapshots.root, names, environment) if names else set()

    def described(name: str) -> str:
        if not (diff := diffs_of.get(name)):
            return name
        places = diffs.places_changed(diff)
        return f"{name} {diffs.diff_summary(diff)}{f' in {places} places' * (places > 1)}"

    return listed([described(name) for name in names if name not in ignored], MOST_NAMED)


def _is_small_file(version: Version) -> bool:
    return version == ABSENT or (
        stat.S_ISREG(version.mode) and version.coverage == "kept" and version.size <= LARGEST_FILE
    )
