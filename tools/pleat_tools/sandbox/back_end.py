"""What every way of confining a command has in common. This base confines nothing."""

import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pleat_tools.sandbox.network.namespace import Namespace
from pleat_tools.support.workspace import Workspace


@dataclass(frozen=True)
class Limits:
    """What one command may touch. Whatever is not named here can be read, but not changed."""

    cwd: Path
    writable: list[Path]
    read_only: list[Path]  # inside writable folders
    hidden: list[Path]  # They look empty.
    unreadable: list[Path]  # Reading them fails, so that no program takes them for empty.
    masked_copies: dict[Path, Path]  # The command sees each copy in place of a file that has a key in it.


class BackEnd:
    name: ClassVar[str] = "none"
    complete: ClassVar[bool] = False  # It guards the network as well as the files, so commands may run unasked.
    truth: ClassVar[str] = ""  # The model is told this of what holds.

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @classmethod
    def works(cls) -> bool:
        return True

    def prefix(self, limits: Limits) -> list[str]:
        """The words to put before a command."""
        return []

    @property
    def network(self) -> Namespace | None:
        """The network of the commands' own, if they have one that Pleat can reach into."""
        return None

    def proxy_socket(self) -> socket.socket | None:
        """A socket on which commands could reach a proxy. There is none where they need no proxy."""
        return None

    def close(self) -> None:
        """End whatever the back end has kept running."""


def succeeds(*command: str) -> bool:
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0
