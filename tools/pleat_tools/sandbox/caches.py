"""Where a tool's own folder has no layer over it, a variable moves it to a folder that commands can write to."""

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from pleat_tools.support.workspace import within

_MOVED = (
    "XDG_CACHE_HOME", "XDG_STATE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR", "POETRY_CACHE_DIR", "npm_config_cache",
    "npm_config_store_dir", "pnpm_config_store_dir", "YARN_CACHE_FOLDER", "YARN_GLOBAL_FOLDER", "GOPATH", "GOCACHE",
    "GOMODCACHE", "CARGO_HOME", "GRADLE_USER_HOME", "CCACHE_DIR",
)  # fmt: skip
# These are installs that lie in the cache folder. They stay where they are, though they cannot be added to.
_INSTALLED = {"POETRY_VIRTUALENVS_PATH": "pypoetry/virtualenvs", "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright"}
_SETTINGS = {"CARGO_HOME": (".cargo", "config.toml"), "GRADLE_USER_HOME": (".gradle", "gradle.properties")}


def variables(cache: Path, environment: Mapping[str, str], has_layer: bool) -> dict[str, str]:
    home = Path.home()

    def is_layered(name: str) -> bool:
        """A variable of the user's may lead out of the tools' folders, as in many containers."""
        path = Path(environment.get(name) or home / ".cache")
        return has_layer and (str(path).startswith(f"{home}/.") or within(path, home / "go"))

    moved = {name: str(cache / name.lower()) for name in _MOVED if not is_layered(name)}
    for name, (usual, file) in _SETTINGS.items():
        if name in moved:
            _link(Path(moved[name], file), Path(environment.get(name) or home / usual, file))
    if "XDG_CACHE_HOME" in moved:
        real = Path(
            environment.get("XDG_CACHE_HOME") or home / ("Library/Caches" if sys.platform == "darwin" else ".cache")
        )
        installed = {name: real / part for name, part in _INSTALLED.items() if name not in environment}
        moved |= {name: str(path) for name, path in installed.items() if path.is_dir()}
    if not has_layer:
        moved["MAVEN_OPTS"] = f"{environment.get('MAVEN_OPTS', '')} -Dmaven.repo.local={cache / 'maven'}".strip()
    return moved


def _link(link: Path, settings: Path) -> None:
    """Some tools keep their downloads beside their settings."""
    with contextlib.suppress(OSError):
        if settings.exists() and not os.path.lexists(link) and not link.parent.is_symlink():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(settings)
