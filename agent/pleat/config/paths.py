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
from pleat_tools.support.workspace import find_repository_root

WORKTREE_RECORDS = "worktrees.json"


def get_config_folder() -> Path:
    return platformdirs.user_config_path("pleat").resolve()


def get_data_folder() -> Path:
    return platformdirs.user_data_path("pleat").resolve()


def get_cache_folder() -> Path:
    return platformdirs.user_cache_path("pleat").resolve()


def make_folder_name(path: Path) -> str:
    """Return a unique folder name for a path: its last part, and a hash of the whole."""
    return f"{path.name[:40]}-{hashlib.sha256(bytes(path)).hexdigest()[:12]}"


def get_projects_folder() -> Path:
    return get_data_folder() / "projects"


def ensure_project_folder(root: Path) -> Path:
    """Return the folder for what belongs to one workspace, such as its snapshots. It is made if need be."""
    folder = get_projects_folder() / make_folder_name(root)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def ensure_shared_folder(root: Path) -> Path:
    """Return the folder for the notes and permissions that a workspace shares with its repository's other worktrees."""
    return ensure_project_folder(git_folders.locate_in_main_worktree(root))


def get_scratch_folder(root: Path) -> Path:
    """Return the folder for what a workspace's commands keep for themselves, all of which can be made again."""
    return get_cache_folder() / "scratch" / make_folder_name(root)


def ensure_keepers_folder() -> Path:
    """Return the folder of the sockets by which sessions are attached. It is made if need be."""
    folder = get_data_folder() / "keepers"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def find_worktrees_folder(root: Path) -> Path:
    """Return the folder for Pleat's worktrees of a repository. It lies beside the data folder, which is guarded."""
    top = git_folders.locate_in_main_worktree(find_repository_root(root) or root)
    places = [folder / make_folder_name(top) for folder in _list_worktree_folders()]
    return next((place for place in places if any(place.glob("*/.git"))), places[0])


def find_worktree_record(folder: Path) -> tuple[Path, dict[str, Any]]:
    """Return the top of the worktree of Pleat's that a folder lies in, and its record, even once it is removed.

    Any other folder is returned as it is, with an empty record.
    """
    folders = _list_worktree_folders()
    top = next((place for place in (folder, *folder.parents) if place.parent.parent in folders), None)
    if not top:
        return folder, {}
    records = read_store(top.with_name(WORKTREE_RECORDS))
    return top, records.get(top.name, {})


def name_branch(worktree: str) -> str:
    """Return the name of a worktree's branch."""
    return f"pleat-{worktree}"


def find_when_worktree_was_made(folder: Path) -> float:
    """Return the time at which the worktree that a folder lies in was ready, or 0 outside one."""
    return float(find_worktree_record(folder)[1].get("settled_at", 0))


def map_to_checkout(path: Path) -> Path:
    """Return a worktree's path as it is in the checkout that Pleat made the worktree from. Any other is unchanged."""
    top, record = find_worktree_record(path)
    return Path(record["checkout"]) / path.relative_to(top) if record else path


def _list_worktree_folders() -> list[Path]:
    """Return the folders that may hold worktrees.

    New worktrees go to the first. Some build tools fail on a space, and macOS has one in "Application Support".
    """
    beside_the_data = get_data_folder().with_name("pleat-worktrees")
    in_the_home = Path.home().resolve() / ".pleat-worktrees"
    has_needless_space = " " in str(beside_the_data) and " " not in str(in_the_home)
    return [in_the_home, beside_the_data] if has_needless_space else [beside_the_data]


def list_private() -> list[Path]:
    """Return what holds the user's keys. On macOS the config folder has the data too, which the agent may read."""
    if get_config_folder() != get_data_folder():
        return [get_config_folder()]
    backups = (path for pattern in ("settings*", "credentials*") for path in get_config_folder().glob(pattern))
    return sorted({get_config_folder() / "settings.json", get_config_folder() / "credentials.json", *backups})


def get_held_rules_file(root: Path) -> Path:
    return ensure_project_folder(root) / "held-rules.json"


def read_store(file: Path) -> dict[str, Any]:
    """Return the content of a JSON store.

    Stores hold only what can be asked or looked up again, so a damaged one counts as empty.
    """
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


@contextlib.contextmanager
def edit_store(file: Path) -> Iterator[dict[str, Any]]:
    """Yield a store's content, and then save it. No other session can change it in between."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locks.hold(file.parent):  # The file is replaced, so a lock on it would not hold.
        store = read_store(file)
        yield store
        file.touch(0o600)
        files.save(file, json.dumps(store, indent=1).encode())


def update_store(file: Path, key: str, value: object) -> None:
    with edit_store(file) as store:
        store[key] = value
