"""Tokens from signing in. They are kept like keys: in the config folder, which no tool can read, with mode 0600."""

from contextlib import AbstractContextManager
from typing import Any

from pleat.config import paths
from pleat_tools.support import locks


def read(name: str) -> dict[str, Any]:
    return dict(paths.read_store(paths.get_config_folder() / "credentials.json").get(name) or {})


def update(name: str, **fields: Any) -> None:
    with locked():
        paths.update_store(paths.get_config_folder() / "credentials.json", name, read(name) | fields)


def locked() -> AbstractContextManager[None]:
    """Return the lock on the tokens. Sessions share the file, and a refresh token can be used only once."""
    paths.get_config_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return locks.hold(paths.get_config_folder() / "credentials.lock")
