"""Claude Code's settings files."""

import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pleat.config.json_files import read_object
from pleat.errors import UsageError
from pleat_tools.support.workspace import repository_root

PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")
MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")


@dataclass
class Remarks:
    """Sentences on the parts of a set-up that are not used."""

    left_out: list[str] = field(default_factory=list)  # Each session starts with these, such as a guard that is off.
    unused: list[str] = field(default_factory=list)  # Only `pleat doctor` has these.

    def add(self, sentence: str, is_a_guard: bool) -> None:
        (self.left_out if is_a_guard else self.unused).append(sentence)


@dataclass(frozen=True)
class Source:
    file: Path
    scope: Literal["user", "project", "managed"]
    given: dict[str, Any]

    def table(self, *keys: str) -> dict[str, Any]:
        return table(self.given, *keys)


def home() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def state_file() -> Path:
    is_moved = home() != Path.home() / ".claude"
    return (home() if is_moved else Path.home()) / ".claude.json"


def users_programs() -> list[Path]:
    """Where the user names programs that run outside the sandbox. Only its folder can guard a file that is absent."""
    settings = home() / "settings.json"
    return [path.resolve() for path in (settings if settings.exists() else home(), state_file(), home() / "plugins")]


def project_folders(root: Path) -> list[Path]:
    return [
        folder for folder in dict.fromkeys((repository_root(root) or root, root)) if folder != Path.home().resolve()
    ]


def read(folders: list[Path], remarks: Remarks) -> list[Source]:
    """The one that counts most comes last."""
    places: dict[Literal["user", "project", "managed"], list[Path]] = {
        "user": [home() / "settings.json"],
        "project": [folder / name for folder in folders for name in PROJECT_FILES],
        "managed": [MANAGED / "managed-settings.json", *sorted(MANAGED.glob("managed-settings.d/[!.]*.json"))],
    }
    found = []
    for scope, files in places.items():
        for file in filter(os.path.lexists, files):
            try:
                found.append(Source(file, scope, read_object(file)))
            except UsageError as error:
                remarks.left_out.append(f"Any deny rules and hooks in this file do not hold: {error}")
    return found


def read_if_there(file: Path, remarks: Remarks) -> dict[str, Any]:
    """For the files that Claude Code writes itself. They may be large."""
    try:
        return table(json.loads(file.read_bytes())) if file.exists() else {}
    except (OSError, ValueError) as error:
        remarks.left_out.append(f"{file} is left out, with any hooks and servers that it names: {error}.")
        return {}


def table(value: Any, *keys: str) -> dict[str, Any]:
    """What lies under some keys. It is empty where the file has something of another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    """People write one thing where a list is wanted."""
    return value if isinstance(value, list) else [value] if value else []
