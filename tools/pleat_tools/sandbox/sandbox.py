"""Confining commands with the best back end that the system has."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pleat_tools.sandbox import git_commands, git_folders
from pleat_tools.sandbox.back_end import BackEnd, Limits
from pleat_tools.sandbox.bubblewrap import Bubblewrap
from pleat_tools.sandbox.landlock import Landlock
from pleat_tools.sandbox.network.ports import Ports
from pleat_tools.sandbox.network.proxy import Proxy
from pleat_tools.sandbox.seatbelt import Seatbelt
from pleat_tools.shell.jobs import Restrictions
from pleat_tools.support.values import Allow
from pleat_tools.support.workspace import Workspace, repository_root

_CACHES = (
    "XDG_CACHE_HOME", "GOCACHE", "GOMODCACHE", "npm_config_cache", "YARN_CACHE_FOLDER", "CCACHE_DIR", "UV_CACHE_DIR",
    "PIP_CACHE_DIR", "CARGO_HOME",
)  # fmt: skip


@functools.cache
def best_back_end() -> type[BackEnd]:
    return next(kind for kind in (Bubblewrap, Landlock, Seatbelt, BackEnd) if kind.works())


class Sandbox:
    def __init__(
        self,
        workspace: Workspace,
        back_end: type[BackEnd],
        masked_copies: dict[Path, Path] | None = None,
        scratch_files: Iterable[Path] = (),
        ports_to_lend: Callable[[], Iterable[int]] = tuple,
        on_port: Callable[[int, int], None] = lambda inside, outside: None,
    ) -> None:
        """Commands may write to `scratch_files` but not replace them, and may reach the machine's `ports_to_lend`."""
        self.workspace = workspace
        self.kind = back_end.name
        self.complete = back_end.complete
        self.guards_paths = back_end in (Bubblewrap, Seatbelt)  # A path in a writable folder can be made read-only.
        self._scratch_files = list(scratch_files)
        self.truth = back_end.truth
        self._on_port = on_port
        self._ports_to_lend = ports_to_lend
        self._ports: Ports | None = None
        self._back_end = back_end(workspace)
        self._masked_copies = masked_copies or {}
        self.git_folders = git_folders.outside(workspace.root)  # Later, a command could point `.git` anywhere.
        top = repository_root(workspace.root)
        self.work_tree = top if self.git_folders and top != workspace.root else None  # if the workspace is a subfolder
        for folder in (workspace.tmp, workspace.cache):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _link_cargo_settings(workspace.cache / "cargo_home")

    @property
    def writable(self) -> list[Path]:
        """The user's folders that commands may change."""
        return [*filter(None, [self.work_tree]), self.workspace.root, *self.workspace.writable, *self.git_folders]

    @property
    def open_ports(self) -> list[int]:
        """The ports of the user's machine that lead to commands' servers."""
        return sorted(self._ports.published.values()) if self._ports else []

    def open_proxy(self, allow: Allow, environment: Mapping[str, str]) -> Proxy | None:
        """The way out for one command, if the back end needs one. Close it with `close_proxy`."""
        if not (server := self._back_end.proxy_socket()):
            return None
        proxy = Proxy(server, allow, environment)
        if network := self._back_end.network:
            self._ports = self._ports or Ports(network, self._on_port)
            self._ports.lend(self._ports_to_lend())
            self._ports.watch(proxy)
        return proxy

    def close_proxy(self, proxy: Proxy) -> None:
        proxy.close()
        if self._ports:
            self._ports.forget(proxy)

    def reaches_above(self, command: str) -> bool:
        """Whether a command gets the whole of the repository that the workspace is a subfolder of."""
        return bool(self.work_tree) and git_commands.may_check_out(command)

    def enclose(self, command: str, cwd: Path, restrictions: Restrictions) -> tuple[list[str], dict[str, str]]:
        """The words to put before a command, and the variables to set for it."""
        space = self.workspace
        if self.kind == "none":
            return [], {}
        # In a subfolder, git either gets all that it may write, or cannot start: half a checkout reverts others' work.
        withheld = [] if self.reaches_above(command) else [self.work_tree]
        withheld += self.git_folders if self.work_tree and not git_commands.verbs(command) else []
        writable = [path for path in self.writable if path not in (*withheld, *restrictions.read_only)]
        writable += (path for path in space.writable if path in withheld and path not in restrictions.read_only)
        control_files = git_folders.control_files(self.work_tree or space.root, self._repositories)
        limits = Limits(
            cwd=cwd,
            writable=[space.tmp, space.cache, *self._scratch_files, *writable],
            read_only=[
                *(path for path in space.protected if path.exists()),
                *control_files,
                *(path for path in restrictions.read_only if path not in self.writable),
            ],
            hidden=list(space.hidden),
            unreadable=list(restrictions.unreadable),
            masked_copies=self._masked_copies,
        )
        variables = {name: str(space.cache / name.lower()) for name in _CACHES}
        variables["TMPDIR"] = "/tmp" if space.private_tmp else str(space.tmp)
        return self._back_end.prefix(limits), variables

    def close(self) -> None:
        if self._ports:
            self._ports.close()
        self._back_end.close()

    @functools.cached_property
    def _repositories(self) -> list[Path]:
        tops = filter(None, (self.work_tree, self.workspace.root))
        return [
            *self.git_folders,
            self.workspace.root / ".git",
            *(path for top in tops for path in git_folders.nested(top)),
        ]


def _link_cargo_settings(cargo_home: Path) -> None:
    """Cargo keeps its downloads beside its settings, so the sandbox's own home for it links to the user's settings."""
    settings = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo") / "config.toml"
    with contextlib.suppress(OSError):
        if settings.exists():
            cargo_home.mkdir(exist_ok=True)
            (cargo_home / settings.name).symlink_to(settings)
