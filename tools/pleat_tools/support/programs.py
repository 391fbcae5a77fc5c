"""Finding the programs that Pleat itself runs, outside the sandbox. None may be one that a command has written."""

import os
import shutil
from pathlib import Path

_writable: set[Path] = set()


def distrust(*folders: Path) -> None:
    """Take no program from these any more, as commands can write there."""
    _writable.update(folders)


def build_search_path() -> str:
    """Return the user's PATH without a project's folders. An earlier session may have written to any install."""
    trusted = [folder for folder in os.get_exec_path() if not is_project_folder(Path(folder))]
    return os.pathsep.join(trusted) or os.defpath


def find(name: str) -> str | None:
    """Return a program's path from the trusted folders of the PATH, or None."""
    return shutil.which(name, path=build_search_path())


def locate(name: str) -> str:
    """Return a program's path. If there is none, running the result fails as for any missing program."""
    return find(name) or f"/usr/bin/{name}"


def is_project_folder(folder: Path) -> bool:
    """Return whether a folder of the PATH may hold a project's programs, or ones that a command wrote."""
    if not folder.is_absolute() or "node_modules" in folder.parts or os.path.lexists(folder.parent / "pyvenv.cfg"):
        return True
    real = Path(os.path.realpath(folder))
    return not _writable.isdisjoint([folder, *folder.parents, real, *real.parents])
