"""bubblewrap: commands get a view of the files, a /tmp and a network of their own."""

import functools
import os
import socket
import sys
from pathlib import Path

from pleat_tools.sandbox.back_ends.back_end import BackEnd, Limits, succeeds
from pleat_tools.sandbox.namespace import Namespace
from pleat_tools.sandbox.stand_in import StandIn
from pleat_tools.support import programs
from pleat_tools.support.workspace import TMP, Workspace, within

_UNPRIVILEGED = ["--die-with-parent", "--unshare-user", "--cap-drop", "ALL"]
_FRESH = ["--unshare-pid", "--unshare-ipc", "--ro-bind", "/", "/", "--dev", "/dev"]
_MAY_MOUNT = ["--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_DAC_OVERRIDE"]  # in its own namespace alone


class Bubblewrap(BackEnd):
    name = "bubblewrap"
    program = "bwrap"
    guards_paths = guards_network = True
    truth = (
        "They write only there, to $TMPDIR and to tools' caches, which the user does not see. "
        "HTTP(S) works; the user is asked about each new host."
    )

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        workspace.private_tmp = True
        self._namespace: Namespace | None = None

    @classmethod
    def works(cls) -> bool:
        return succeeds(*_bwrap(), "--unshare-net", *_FRESH, "true")

    def prefix(self, limits: Limits) -> list[str]:
        space = self._workspace
        words = [
            *self._launcher,
            *_FRESH,
            *_fresh_proc(),
            "--bind",
            str(limits.views.get(space.tmp, space.tmp)),
            str(TMP),
        ]
        if limits.is_offline:
            words.append("--unshare-net")

        # What the work needs may itself lie under /tmp, which has just been covered.
        needed = [
            space.root,
            *limits.writable,
            Path.home(),
            limits.home,
            Path(sys.prefix),
            *([limits.stand_in.checkout] if limits.stand_in else []),
            *map(Path, os.get_exec_path()),
        ]
        uncovered = {TMP / path.relative_to(TMP).parts[0] for path in needed if TMP in path.parents}
        for folder in sorted(uncovered):
            words += ["--ro-bind-try", str(folder), str(folder)]
        if limits.home_view:
            words += ["--bind", str(limits.home_view), str(limits.home)]
            words += (word for path in limits.users_own for word in ("--ro-bind-try", str(path), str(path)))
        stand_in = limits.stand_in
        if stand_in:
            words += _rebuild_checkout(stand_in)
        for folder in limits.writable:
            words += ["--bind-try", str(limits.views.get(folder, folder)), str(folder)]
        dot_git = space.root / ".git"
        if space.root in limits.writable and dot_git.is_dir() and not dot_git.is_symlink():
            words += ["--bind", str(dot_git), str(dot_git)]  # A mount point cannot be renamed out of the way.
            if not (hooks := dot_git / "hooks").exists():
                words += _empty_folder(hooks)
        for path in limits.read_only:
            if within(path, *limits.writable):
                words += ["--ro-bind-try", str(path), str(path)]

        if stand_in:
            words += ["--remount-ro", str(stand_in.checkout)]

        def is_visible(path: Path) -> bool:
            if stand_in and within(path, stand_in.checkout) and not within(path, *limits.writable):
                return within(path, *(stand_in.checkout / name for name in stand_in.kept))
            return not within(path, TMP, Path("/dev")) or within(path, *uncovered)

        def as_seen(path: Path) -> Path:
            """While a job runs, the overlay may still show a file that has left the real home."""
            if self.namespace and limits.home_view and within(path, limits.home) and not path.exists():
                is_covered = within(path, *limits.users_own, *limits.writable)
                return (
                    path
                    if is_covered
                    else self.namespace.from_outside(limits.home_view / path.relative_to(limits.home))
                )
            return path

        # Bubblewrap gives up if a socket goes before it is covered, so the session's own namespace covers them.
        sockets = [path for path in _sockets() if is_visible(path)]
        uncovered_sockets = [path for path in sockets if not (self.namespace and self.namespace.cover_socket(path))]
        covers = dict.fromkeys([*limits.hidden, *uncovered_sockets], Path("/dev/null")) | limits.masked_copies
        for path, cover in covers.items():
            if is_visible(path) and (seen := as_seen(path)).exists() and not within(path.parent, *limits.hidden):
                words += _empty_folder(path) if seen.is_dir() else ["--ro-bind", str(cover), str(path)]
        for path in limits.unreadable:
            if is_visible(path) and (seen := as_seen(path)).exists() and not within(path, *limits.hidden):
                words += ["--ro-bind", str(self._locked("folder" if seen.is_dir() else "file")), str(path)]
        return [*words, "--chdir", str(limits.cwd if is_visible(limits.cwd) else space.root), "--"]

    @property
    def namespace(self) -> Namespace | None:
        return self._namespace if self._launcher[0].endswith("nsenter") else None

    def proxy_socket(self) -> socket.socket | None:
        return self.namespace.new_socket() if self.namespace else None

    def close(self) -> None:
        if self._namespace:
            self._namespace.close()

    def _locked(self, kind: str) -> Path:
        """A file or a folder that nobody may open, to mount over another."""
        path = self._workspace.scratch / f"locked-{kind}"
        if not path.exists():
            path.mkdir(0, exist_ok=True) if kind == "folder" else path.touch(0)
        return path

    @functools.cached_property
    def _launcher(self) -> list[str]:
        """Commands join the session's network and mounts. Where nsenter cannot do that, each gets an empty one."""
        self._namespace = Namespace([*_bwrap(), *_MAY_MOUNT, "--unshare-net", "--dev-bind", "/", "/"])
        enter = [programs.locate("nsenter"), "--preserve-credentials", "-U", "-n", "-m", "-t", self._namespace.pid]
        return [*enter, *_bwrap()] if succeeds(*enter, *_bwrap(), *_FRESH, "true") else [*_bwrap(), "--unshare-net"]


def _bwrap() -> list[str]:
    return [programs.locate("bwrap"), *_UNPRIVILEGED]


@functools.cache
def _fresh_proc() -> list[str]:
    """Many containers forbid a new /proc. Then commands see that other processes exist, and no more of them."""
    words = ["--proc", "/proc"]
    return words if succeeds(*_bwrap(), *_FRESH, *words, "true") else []


def _rebuild_checkout(stand_in: StandIn) -> list[str]:
    words = ["--tmpfs", str(stand_in.checkout)]
    for action, name in stand_in.plan():
        place = stand_in.checkout / name
        if action == "link":
            words += ["--symlink", str(stand_in.worktree / name), str(place)]
        elif place.is_symlink():
            words += ["--symlink", str(place.readlink()), str(place)]
        else:
            words += ["--ro-bind-try", str(place), str(place)]
    return words


def _empty_folder(path: Path) -> list[str]:
    return ["--tmpfs", str(path), "--remount-ro", str(path)]


def _sockets() -> set[Path]:
    """Where this machine's services listen. A read-only mount does not stop a connection to a socket."""
    rows = (row.split(maxsplit=7) for row in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n"))
    names = {row[7] for row in rows if len(row) == 8 and row[7].startswith("/")}
    return {Path(name).resolve() for name in names if os.path.exists(name)}  # noqa: PTH110 (never raises)
