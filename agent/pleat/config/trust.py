"""Which of a project's files the user has trusted. A change of the file asks again."""

from pathlib import Path

from pleat.config import paths
from pleat.errors import UsageError
from pleat_tools.support import files


class Untrusted(UsageError):
    def __init__(self, file: Path) -> None:
        super().__init__(f"{file} could send your key or your code anywhere. Read it, then run `pleat trust`.")
        self.file = file


def grant(file: Path) -> None:
    """Record that the user trusts a file with the content that it has now."""
    paths.update_store(paths.get_data_folder() / "trusted.json", str(file), files.digest(file.read_bytes()))


def is_trusted(file: Path) -> bool:
    """Return whether the user has trusted a file as it is now. A worktree's copy of a trusted file counts too."""
    known = paths.read_store(paths.get_data_folder() / "trusted.json")
    return files.digest(file.read_bytes()) in (known.get(str(file)), known.get(str(paths.map_to_checkout(file))))
