"""Keeping a secret in a goal's check out of the transcript, which people share."""

import hashlib
import itertools
from dataclasses import dataclass
from pathlib import Path

from pleat_tools.support import files


@dataclass(frozen=True)
class SealedCommands:
    """The commands that hold a secret, each stored under its masked form."""

    folder: Path  # No command may read it.

    def seal(self, masked: str, command: str) -> str:
        """Store a command unless nothing in it is masked. Return the text that stands for it."""
        if masked == command:
            return command
        # Two commands may differ only in their secrets. A comment then tells them apart.
        names = (f"{masked} # {number}" if number > 1 else masked for number in itertools.count(1))
        name = next(name for name in names if self.unseal(name) in (name, command))
        self.folder.mkdir(mode=0o700, exist_ok=True)
        files.save(self._locate(name), command.encode(errors="surrogateescape"))
        return name

    def unseal(self, masked: str) -> str:
        """Return the command that a masked one stands for. Any other command stands for itself."""
        file = self._locate(masked)
        return file.read_bytes().decode(errors="surrogateescape") if file.exists() else masked

    def _locate(self, masked: str) -> Path:
        return self.folder / hashlib.sha256(masked.encode(errors="replace")).hexdigest()
