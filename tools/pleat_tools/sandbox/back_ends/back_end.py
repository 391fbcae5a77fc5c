"""What every way of confining a command has in common. This base confines nothing."""

import socket
import subprocess
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pleat_tools.sandbox.namespace import Namespace
from pleat_tools.sandbox.stand_in import StandIn
from pleat_tools.support import programs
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
    views: dict[Path, Path] = field(default_factory=dict)  # overlays that stand in for writable folders
    home: Path = field(default_factory=Path.home)
    home_view: Path | None = None  # the overlay that stands in for the home folder
    users_own: list[Path] = field(default_factory=list)  # what stays read-only in that
    open_ports: Collection[int] = ()  # of the user's machine
    is_offline: bool = False  # It reaches no proxy, and no other command's server.
    stand_in: StandIn | None = None  # for the checkout of a worktree


class BackEnd:
    name: ClassVar[str] = "none"
    program: ClassVar[str] = ""
    guards_paths: ClassVar[bool] = False  # A path in a writable folder can be made read-only.
    guards_network: ClassVar[bool] = False
    truth: ClassVar[str] = ""  # The model is told this of what holds.

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @classmethod
    def is_available(cls) -> bool:
        """Return whether this back end can run on this system."""
        return True

    def build_prefix(self, limits: Limits) -> list[str]:
        """Return the words to put before a command, so that it runs within `limits`."""
        return []

    @property
    def namespace(self) -> Namespace | None:
        """The network and the mounts of the commands' own, if they have such that Pleat can reach into."""
        return None

    def name_tmp(self) -> str:
        """Return the name by which commands know their temporary folder."""
        return "/tmp" if self._workspace.private_tmp else str(self._workspace.tmp)

    def open_proxy_socket(self) -> socket.socket | None:
        """Return a new socket on which commands could reach a proxy, or None where they need no proxy."""
        return None

    def note_command_ended(self) -> None:
        """Note that a command which was given a prefix has ended, with all that it started."""

    def close(self) -> None:
        """End whatever the back end has kept running."""


def try_command(*command: str) -> bool:
    """Run a command, and return whether its program exists and exits with 0."""
    program = programs.find(command[0])
    return program is not None and subprocess.run([program, *command[1:]], capture_output=True).returncode == 0
