"""Claude Code's settings files."""

import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pleat.config.json_files import read_object
from pleat.errors import UsageError
from pleat_tools.support.workspace import find_repository_root

PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")
MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")


@dataclass
class Remarks:
    """Sentences on the parts of a set-up that are not used."""

    left_out: list[str] = field(default_factory=list)  # Each session starts with these, such as a guard that is off.
    unused: list[str] = field(default_factory=list)  # Only `pleat doctor` has these.

    def add(self, sentence: str, is_a_guard: bool) -> None:
        if is_a_guard:
            self.left_out.append(sentence)
        else:
            self.unused.append(sentence)


@dataclass(frozen=True)
class Source:
    file: Path
    scope: Literal["user", "project", "managed"]
    given: dict[str, Any]

    def table(self, *keys: str) -> dict[str, Any]:
        """Return the object under some keys of this file, or an empty one."""
        return get_table(self.given, *keys)


def get_home() -> Path:
    """Return Claude Code's folder, which is usually ~/.claude."""
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def get_state_file() -> Path:
    """Return the path of .claude.json, which moves with Claude Code's folder."""
    is_moved = get_home() != Path.home() / ".claude"
    return (get_home() if is_moved else Path.home()) / ".claude.json"


def list_users_program_files() -> list[Path]:
    """Return the places where the user names programs that run outside the sandbox.

    Only its folder can guard a file that is absent.
    """
    settings = get_home() / "settings.json"
    return [
        path.resolve()
        for path in (settings if settings.exists() else get_home(), get_state_file(), get_home() / "plugins")
    ]


def list_project_folders(root: Path) -> list[Path]:
    """Return where a project's settings may be: the repository's top and the workspace, but never the home folder."""
    return [
        folder
        for folder in dict.fromkeys((find_repository_root(root) or root, root))
        if folder != Path.home().resolve()
    ]


def read_settings(folders: list[Path], remarks: Remarks) -> list[Source]:
    """Return the settings of the user, the project and the administrator. The one that counts most comes last."""
    places: dict[Literal["user", "project", "managed"], list[Path]] = {
        "user": [get_home() / "settings.json"],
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
    """Return the object in a file that Claude Code writes itself, which may be large, or an empty one."""
    try:
        return get_table(json.loads(file.read_bytes())) if file.exists() else {}
    except (OSError, ValueError) as error:
        remarks.left_out.append(f"{file} is left out, with any hooks and servers that it names: {error}.")
        return {}


def get_table(value: Any, *keys: str) -> dict[str, Any]:
    """Return the object that lies under some keys. It is empty where the file has something of another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """Return a value as a list, since people write one thing where a list is wanted."""
    if isinstance(value, list):
        return value
    return [value] if value else []
