"""Keeping the number of a command's mounts down, because each one adds to the time that it takes to start."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pleat_tools.support.workspace import is_within

MOST_MOUNTS = 200


def merge_paths(paths: Iterable[Path], root: Path) -> list[Path]:
    """Return paths that cover all of `paths`, with none inside another, and at most MOST_MOUNTS if possible.

    Where there are too many paths, the folders that hold most of them stand in for them. The root never does.
    """
    found = set(paths)
    while len(found) > MOST_MOUNTS:
        counts = Counter(path.parent for path in found)
        fullest = [(folder, count) for folder, count in counts.most_common() if not is_within(root, folder)]
        if not fullest:
            break
        folders = {folder for folder, count in fullest if count * 2 >= fullest[0][1]}
        found = folders | {path for path in found if path.parent not in folders}
    return sorted(path for path in found if found.isdisjoint(path.parents))
