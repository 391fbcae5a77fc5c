"""A layer's entries that hide something in the real folder: a changed copy, or the mark of a deletion."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SHALLOW = 4  # Settings and programs lie no deeper. Packages do, and there may be very many.
_OPAQUE = "user.overlay.opaque"  # marks a folder that was deleted and made again


class Shadow(NamedTuple):
    name: Path
    own: os.stat_result
    real: os.stat_result


def find_shadows(layer: Path, real: Path, depth: float = SHALLOW, folder: Path = Path()) -> Iterator[Shadow]:
    """Yield the entries of a layer that hide something in the `real` folder, down to `depth`.

    Only folders that both sides have are entered.
    """
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = os.listdir(layer / folder)  # noqa: PTH208 (it is quicker)
    for name in (folder / each for each in names if each != ".cache"):
        with contextlib.suppress(OSError):
            real_status = (real / name).lstat()
            found = Shadow(name, (layer / name).lstat(), real_status)
            if not stat.S_ISDIR(found.own.st_mode) or _OPAQUE in os.listxattr(layer / name):
                yield found
            elif len(name.parts) < depth:
                yield from find_shadows(layer, real, depth, name)


def lift_shadow(path: Path) -> None:
    """Remove a layer's file, or the mark that makes its folder opaque, so that the real one shows again."""
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(path.lstat().st_mode):
            os.removexattr(path, _OPAQUE)
        else:
            path.unlink()
