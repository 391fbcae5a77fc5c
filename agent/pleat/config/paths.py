"""Where Pleat keeps things, and the small JSON stores in those places."""

import hashlib
import json
from pathlib import Path
from typing import Any

import platformdirs

from pleat_tools.support import files


def config() -> Path:
    return platformdirs.user_config_path("pleat").resolve()


def data() -> Path:
    return platformdirs.user_data_path("pleat").resolve()


def cache() -> Path:
    return platformdirs.user_cache_path("pleat").resolve()


def key_of(path: Path) -> str:
    """A name for a path's own folder in one of the places above."""
    return f"{path.name[:40]}-{hashlib.sha256(bytes(path)).hexdigest()[:12]}"


def project(root: Path) -> Path:
    """Memory, snapshots and remembered answers of one workspace."""
    folder = data() / "projects" / key_of(root)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def read_store(file: Path) -> dict[str, Any]:
    """Stores hold only what can be asked or looked up again, so a damaged one counts as empty."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def update_store(file: Path, key: str, value: object) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.touch(0o600)
    files.save(file, json.dumps({**read_store(file), key: value}, indent=1).encode())
