"""Where a tool's own folder has no layer over it, a variable moves it to a folder that commands can write to."""

import contextlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from pleat_tools.support.workspace import is_within

# Each variable, with the folder of the home in which its tool writes by default.
_MOVED = {
    **dict.fromkeys(("XDG_CACHE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR", "POETRY_CACHE_DIR", "GOCACHE"), ".cache"),
    **dict.fromkeys(("YARN_CACHE_FOLDER", "CCACHE_DIR"), ".cache"),
    **dict.fromkeys(("XDG_STATE_HOME", "npm_config_store_dir", "pnpm_config_store_dir"), ".local"),
    **dict.fromkeys(("GOPATH", "GOMODCACHE"), "go"),
    "npm_config_cache": ".npm",
    "YARN_GLOBAL_FOLDER": ".yarn",
    "CARGO_HOME": ".cargo",
    "GRADLE_USER_HOME": ".gradle",
}
# In these folders of the home, tools keep what they can fetch again.
FOLDERS = {*_MOVED.values(), ".m2", ".local/state", ".local/share/pnpm"}
# These are installs that lie in the cache folder. They stay where they are, though they cannot be added to.
_INSTALLED = {"POETRY_VIRTUALENVS_PATH": "pypoetry/virtualenvs", "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright"}
_SETTINGS = {"CARGO_HOME": "config.toml", "GRADLE_USER_HOME": "gradle.properties"}


def build_variables(cache: Path, environment: Mapping[str, str], has_layer: bool) -> dict[str, str]:
    """Return the variables that move into `cache` each tool's folder that the home's layer does not cover."""
    home = Path.home().resolve()

    def is_layered(folder: Path) -> bool:
        """Return whether the layer covers a folder.

        A variable or a link of the user's may lead out of the tools' folders, as to another disk.
        """
        real = os.path.realpath(folder)
        return has_layer and (real.startswith(f"{home}/.") or is_within(Path(real), home / "go"))

    folders = {name: Path(environment.get(name) or home / usual) for name, usual in _MOVED.items()}
    moved = {name: str(cache / name.lower()) for name, folder in folders.items() if not is_layered(folder)}
    if "pnpm_config_store_dir" not in {*moved, *environment} and not _has_pnpm_store_setting(home, environment):
        # The home is another mount here, so pnpm would start a second store, and then refuse the user's installs.
        data = environment.get("XDG_DATA_HOME") or home / ".local/share"
        pnpm_home = environment.get("PNPM_HOME") or f"{data}/pnpm"
        moved["pnpm_config_store_dir"] = f"{pnpm_home}/store"
    for name, file in _SETTINGS.items():
        if name in moved:
            _link_settings(Path(moved[name], file), folders[name] / file)
    if "XDG_CACHE_HOME" in moved:
        usual_cache = "Library/Caches" if sys.platform == "darwin" else ".cache"
        real = Path(environment.get("XDG_CACHE_HOME") or home / usual_cache)
        installed = {name: real / part for name, part in _INSTALLED.items() if name not in environment}
        moved |= {name: str(path) for name, path in installed.items() if path.is_dir()}
    if not is_layered(home / ".m2"):
        moved["MAVEN_OPTS"] = f"{environment.get('MAVEN_OPTS', '')} -Dmaven.repo.local={cache / 'maven'}".strip()
    return moved


def _has_pnpm_store_setting(home: Path, environment: Mapping[str, str]) -> bool:
    """Return whether the user has set the place of pnpm's store."""
    folder = Path(environment.get("XDG_CONFIG_HOME") or home / ".config", "pnpm")
    files = (file for file in (folder / "config.yaml", folder / "rc") if file.is_file())
    return "npm_config_store_dir" in environment or any(re.search(rb"store(Dir|-dir)", f.read_bytes()) for f in files)


def _link_settings(link: Path, settings: Path) -> None:
    """Link to a tool's settings from its moved folder, if they exist.

    Some tools keep their downloads beside their settings.
    """
    with contextlib.suppress(OSError):
        if settings.exists() and not os.path.lexists(link) and not link.parent.is_symlink():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(settings)
