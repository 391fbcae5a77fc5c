"""Confining commands with what the system has: bubblewrap, else Landlock, or sandbox-exec on macOS."""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pleat_tools.sandbox import landlock_launcher
from pleat_tools.support.workspace import TMP, Workspace, repository_root, within

Kind = Literal["bubblewrap", "landlock", "sandbox-exec", "none"]

# What git runs or trusts, outside any sandbox, the next time that the user calls it.
_GIT_CONTROL = ("hooks", "config", "config.worktree", "commondir", "modules/*/hooks", "modules/*/config")
_CACHES = ("XDG_CACHE_HOME", "GOCACHE", "npm_config_cache", "CCACHE_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR")
_BWRAP = ["bwrap", "--die-with-parent", "--unshare-user", "--cap-drop", "ALL"]
_FRESH = ["--unshare-pid", "--unshare-ipc", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]


def _works(*command: str) -> bool:
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


@functools.cache
def best_kind() -> Kind:
    if sys.platform == "darwin":
        return "sandbox-exec" if _works("sandbox-exec", "-p", "(version 1)(allow default)", "true") else "none"
    if _works(*_BWRAP, "--unshare-net", *_FRESH, "true"):
        return "bubblewrap"
    return "landlock" if landlock_launcher.version() >= 3 else "none"


class Sandbox:
    def __init__(self, workspace: Workspace, kind: Kind, masked_copies: dict[Path, Path] | None = None) -> None:
        """`masked_copies` names the files that commands see in place of those that have a key in them."""
        self.workspace, self.kind, self._masked_copies = workspace, kind, masked_copies or {}
        self._keeper: subprocess.Popen[bytes] | None = None
        # Fixed now: later, a command could point the `.git` file anywhere.
        self.git_folders = _git_folders(workspace.root)
        workspace.private_tmp = kind == "bubblewrap"
        for folder in (workspace.tmp, workspace.cache):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @property
    def complete(self) -> bool:
        """Only bubblewrap can give commands a network of their own, as well as guard files."""
        return self.kind == "bubblewrap"

    def enclose(self, cwd: Path, read_only: list[Path]) -> tuple[list[str], dict[str, str]]:
        """The words to put before a command, and the variables to set for it."""
        space = self.workspace
        if self.kind == "none":
            return [], {}
        writable = [space.root, space.tmp, space.cache, *space.writable, *self.git_folders]
        variables = {name: str(space.cache / name.lower()) for name in _CACHES}
        variables["TMPDIR"] = "/tmp" if space.private_tmp else str(space.tmp)
        if self.kind == "bubblewrap":
            return self._bubblewrap(writable, read_only, cwd), variables
        hidden = [*space.hidden, *self._masked_copies]
        if self.kind == "landlock":
            rules = json.dumps([list(map(str, writable)), list(map(str, hidden))])
            return [sys.executable, "-IS", landlock_launcher.__file__, rules], variables
        return ["sandbox-exec", "-p", seatbelt_profile(writable, [*self._read_only(), *read_only], hidden)], variables

    def close(self) -> None:
        if self._keeper:
            self._keeper.communicate()

    def _read_only(self) -> Iterator[Path]:
        yield from (path for path in self.workspace.protected if path.exists())
        if (dot_git := self.workspace.root / ".git").is_file():
            yield dot_git
        for folder in {*self.git_folders, *self._nested, dot_git}:
            for pattern in _GIT_CONTROL:
                yield from (path.resolve() for path in folder.glob(pattern))

    def _bubblewrap(self, writable: list[Path], read_only: list[Path], cwd: Path) -> list[str]:
        space = self.workspace
        words = [*self._network, *_FRESH, "--bind", str(space.tmp), str(TMP)]
        # What the work needs may itself lie under /tmp, which has just been covered.
        needed = [*writable, Path.home(), Path(sys.prefix), *map(Path, os.get_exec_path())]
        uncovered = {TMP / path.relative_to(TMP).parts[0] for path in needed if TMP in path.parents}
        for folder in sorted(uncovered):
            words += ["--ro-bind-try", str(folder), str(folder)]
        for folder in writable:
            words += ["--bind-try", str(folder), str(folder)]
        if (dot_git := space.root / ".git").is_dir() and not dot_git.is_symlink():
            words += ["--bind", str(dot_git), str(dot_git)]  # a mount point cannot be renamed out of the way
            if not (hooks := dot_git / "hooks").exists():
                words += ["--tmpfs", str(hooks), "--remount-ro", str(hooks)]
        for path in (*self._read_only(), *read_only):
            if within(path, *writable):
                words += ["--ro-bind-try", str(path), str(path)]
        covers = dict.fromkeys([*space.hidden, *_sockets()], Path("/dev/null")) | self._masked_copies
        for path, cover in covers.items():
            visible = not within(path, TMP, Path("/dev")) or within(path, *uncovered)
            if visible and path.exists() and not within(path.parent, *space.hidden):
                empty = ["--tmpfs", str(path), "--remount-ro", str(path)]
                words += empty if path.is_dir() else ["--ro-bind", str(cover), str(path)]
        return [*words, "--chdir", str(cwd if not within(cwd, TMP) or within(cwd, *uncovered) else space.root), "--"]

    @functools.cached_property
    def _nested(self) -> list[Path]:
        """Repositories inside the workspace, as deep as it is quick to look."""
        root = self.workspace.root
        return [path for pattern in ("*/.git", "*/*/.git") for path in root.glob(pattern) if path.is_dir()]

    @functools.cached_property
    def _network(self) -> list[str]:
        """One empty network for the whole session, so that a command can reach an earlier one's server."""
        keep = [*_BWRAP, "--unshare-net", "--dev-bind", "/", "/", "sh", "-c", "echo $$; read _"]
        self._keeper = subprocess.Popen(
            keep,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": os.environ["PATH"]},
            start_new_session=True,
        )
        assert self._keeper.stdout
        enter = ["nsenter", "--preserve-credentials", "-U", "-n", "-t", self._keeper.stdout.readline().decode().strip()]
        return [*enter, *_BWRAP] if _works(*enter, *_BWRAP, *_FRESH, "true") else [*_BWRAP, "--unshare-net"]


def _sockets() -> set[Path]:
    """Where this machine's services listen. A read-only mount does not stop a connection to a socket."""
    rows = (row.split(maxsplit=7) for row in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n"))
    names = {row[7] for row in rows if len(row) == 8 and row[7].startswith("/")}
    return {Path(name).resolve() for name in names if os.path.exists(name)}  # noqa: PTH110 (never raises)


def _git_folders(root: Path) -> list[Path]:
    """In a subfolder or a linked worktree the history lies outside, and `git commit` must write there."""
    top = repository_root(root) or root
    if top != root and within(Path.home().resolve(), top):
        return []  # a repository of the whole home folder is not this project's
    if top != root and (top / ".git").is_dir():
        return [(top / ".git").resolve()]
    root = top
    try:
        folder = (root / (root / ".git").read_text().removeprefix("gitdir:").strip()).resolve()
        points_back = (folder / (folder / "gitdir").read_text().strip()).resolve() == root / ".git"
    except (OSError, ValueError):
        return []
    return [folder.parent.parent, folder] if points_back and folder.parent.name == "worktrees" else []


def seatbelt_profile(writable: list[Path], read_only: list[Path], hidden: list[Path]) -> str:
    """For macOS. Of two rules that match, the later wins."""

    def rule(action: str, paths: list[Path]) -> str:
        filters = " ".join(f"(subpath {json.dumps(str(path), ensure_ascii=False)})" for path in paths)
        return f"({action} {filters})" if paths else ""

    return "\n".join(
        [
            "(version 1) (allow default) (deny file-write*) (deny network*)",
            '(allow network-bind network-inbound (local ip "localhost:*"))',
            '(allow network-outbound (remote ip "localhost:*"))',
            rule("allow file-write*", [*writable, Path("/dev")]),
            rule("deny file-write*", read_only),
            rule("deny file-read* file-write*", hidden),
        ]
    )
