"""A layer's entries that hide something in the real folder: a changed copy, or the mark of a deletion."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

DEPTH = 4  # Settings and programs lie no deeper. What does is a cache, and may be vast.
_OPAQUE = "user.overlay.opaque"  # marks a folder that was deleted and made again


class Shadow(NamedTuple):
    name: Path
    own: os.stat_result
    real: os.stat_result


def shadows(layer: Path, real: Path, folder: Path = Path()) -> Iterator[Shadow]:
    names: set[str] = set()
    with contextlib.suppress(OSError):
        names = set(os.listdir(layer / folder)) & set(os.listdir(real / folder))  # noqa: PTH208 (it is quicker)
    for name in (folder / each for each in names - {".cache"}):
        with contextlib.suppress(OSError):
            found = Shadow(name, (layer / name).lstat(), (real / name).lstat())
            if not stat.S_ISDIR(found.own.st_mode) or _OPAQUE in os.listxattr(layer / name):
                yield found
            elif len(name.parts) < DEPTH:
                yield from shadows(layer, real, name)


def lift(path: Path) -> None:
    """Let the real one show again."""
    with contextlib.suppress(OSError):
        os.removexattr(path, _OPAQUE) if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()
