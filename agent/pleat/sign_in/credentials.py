"""Tokens from signing in. They are kept like keys: in the config folder, which no tool can read, with mode 0600."""

from typing import TYPE_CHECKING, Any

from pleat.config import paths

if TYPE_CHECKING:
    from filelock import BaseFileLock


def read(name: str) -> dict[str, Any]:
    return dict(paths.read_store(paths.config() / "credentials.json").get(name) or {})


def update(name: str, **fields: Any) -> None:
    with locked():
        paths.update_store(paths.config() / "credentials.json", name, read(name) | fields)


def locked() -> "BaseFileLock":
    """Sessions share the file, and a refresh token can be used only once."""
    from filelock import FileLock

    paths.config().mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(paths.config() / "credentials.lock", is_singleton=True)
