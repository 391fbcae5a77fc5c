"""Confining commands with the best back end that the system has."""

import functools
from pathlib import Path

from pleat_tools.sandbox import git_folders
from pleat_tools.sandbox.back_end import BackEnd, Limits
from pleat_tools.sandbox.bubblewrap import Bubblewrap
from pleat_tools.sandbox.landlock import Landlock
from pleat_tools.sandbox.seatbelt import Seatbelt
from pleat_tools.support.workspace import Workspace

_CACHES = ("XDG_CACHE_HOME", "GOCACHE", "npm_config_cache", "CCACHE_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR")


@functools.cache
def best_back_end() -> type[BackEnd]:
    return next(kind for kind in (Bubblewrap, Landlock, Seatbelt, BackEnd) if kind.works())


class Sandbox:
    def __init__(
        self, workspace: Workspace, back_end: type[BackEnd], masked_copies: dict[Path, Path] | None = None
    ) -> None:
        self.workspace = workspace
        self.kind = back_end.name
        self.complete = back_end.complete
        self._back_end = back_end(workspace)
        self._masked_copies = masked_copies or {}
        self.git_folders = git_folders.outside(workspace.root)  # Later, a command could point `.git` anywhere.
        for folder in (workspace.tmp, workspace.cache):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def enclose(self, cwd: Path, read_only: list[Path]) -> tuple[list[str], dict[str, str]]:
        """The words to put before a command, and the variables to set for it."""
        space = self.workspace
        if self.kind == "none":
            return [], {}
        control_files = git_folders.control_files(space.root, [*self.git_folders, *self._nested_repositories])
        limits = Limits(
            cwd=cwd,
            writable=[space.root, space.tmp, space.cache, *space.writable, *self.git_folders],
            read_only=[*(path for path in space.protected if path.exists()), *control_files, *read_only],
            hidden=list(space.hidden),
            masked_copies=self._masked_copies,
        )
        variables = {name: str(space.cache / name.lower()) for name in _CACHES}
        variables["TMPDIR"] = "/tmp" if space.private_tmp else str(space.tmp)
        return self._back_end.prefix(limits), variables

    def close(self) -> None:
        self._back_end.close()

    @functools.cached_property
    def _nested_repositories(self) -> list[Path]:
        return git_folders.nested(self.workspace.root)
