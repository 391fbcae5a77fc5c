"""Where Pleat keeps things, and the small JSON stores in those places."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from pleat_tools.sandbox import git_folders
from pleat_tools.support import files, locks
from pleat_tools.support.workspace import repository_root

WORKTREE_RECORDS = "worktrees.json"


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
    """What belongs to one workspace, such as its snapshots."""
    folder = data() / "projects" / key_of(root)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def shared(root: Path) -> Path:
    """What a workspace shares with the same folder in its repository's other worktrees: notes and permissions."""
    return project(git_folders.in_main_worktree(root))


def scratch(root: Path) -> Path:
    """What a workspace's commands keep for themselves, all of which can be made again."""
    return cache() / "scratch" / key_of(root)


def keepers() -> Path:
    """The sockets by which sessions are attached."""
    folder = data() / "keepers"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def worktrees(root: Path) -> Path:
    """Those that Pleat has made of a workspace's repository. They lie beside the data folder, which is guarded."""
    top = git_folders.in_main_worktree(repository_root(root) or root)
    places = [folder / key_of(top) for folder in _list_worktree_folders()]
    return next((place for place in places if any(place.glob("*/.git"))), places[0])


def worktree_record(folder: Path) -> tuple[Path, dict[str, Any]]:
    """The top of the worktree of Pleat's that a folder lies in, and its record, even once it has been removed."""
    folders = _list_worktree_folders()
    top = next((place for place in (folder, *folder.parents) if place.parent.parent in folders), None)
    return (top, read_store(top.with_name(WORKTREE_RECORDS)).get(top.name, {})) if top else (folder, {})


def in_checkout(path: Path) -> Path:
    """For a path in a worktree of Pleat's, the same one in the checkout that it came from. Any other is itself."""
    top, record = worktree_record(path)
    return Path(record["checkout"]) / path.relative_to(top) if record else path


def _list_worktree_folders() -> list[Path]:
    """New worktrees go to the first. Some build tools fail on a space, and macOS has one in "Application Support"."""
    beside_the_data = data().with_name("pleat-worktrees")
    in_the_home = Path.home().resolve() / ".pleat-worktrees"
    has_needless_space = " " in str(beside_the_data) and " " not in str(in_the_home)
    return [in_the_home, beside_the_data] if has_needless_space else [beside_the_data]


def list_private() -> list[Path]:
    """Return what holds the user's keys. On macOS the config folder has the data too, which the agent may read."""
    if config() != data():
        return [config()]
    backups = (path for pattern in ("settings*", "credentials*") for path in config().glob(pattern))
    return sorted({config() / "settings.json", config() / "credentials.json", *backups})


def held_rules(root: Path) -> Path:
    return project(root) / "held-rules.json"


def read_store(file: Path) -> dict[str, Any]:
    """Stores hold only what can be asked or looked up again, so a damaged one counts as empty."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


@contextlib.contextmanager
def editing_store(file: Path) -> Iterator[dict[str, Any]]:
    """Yields a store's content, and then saves it. No other session can change it in between."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locks.hold(file.parent):  # The file is replaced, so a lock on it would not hold.
        yield (store := read_store(file))
        file.touch(0o600)
        files.save(file, json.dumps(store, indent=1).encode())


def update_store(file: Path, key: str, value: object) -> None:
    with editing_store(file) as store:
        store[key] = value
