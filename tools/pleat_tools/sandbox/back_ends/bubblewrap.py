"""bubblewrap: commands get a view of the files, a /tmp and a network of their own."""

import functools
import os
import socket
import sys
from pathlib import Path

from pleat_tools.sandbox.back_ends.back_end import BackEnd, Limits, try_command
from pleat_tools.sandbox.namespace import Namespace
from pleat_tools.sandbox.stand_in import StandIn
from pleat_tools.support import programs
from pleat_tools.support.workspace import TMP, Workspace, is_within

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
    def is_available(cls) -> bool:
        return try_command(*_build_bwrap(), "--unshare-net", *_FRESH, "true")

    def build_prefix(self, limits: Limits) -> list[str]:
        """Return bubblewrap's command line. The order matters, as a later mount covers an earlier one."""
        space = self._workspace
        words = [*self._launcher, *_FRESH, *_mount_fresh_proc()]
        words += ["--bind", str(limits.views.get(space.tmp, space.tmp)), str(TMP)]
        if limits.is_offline:
            words.append("--unshare-net")
        uncovered = _find_needed_in_tmp(limits, space.root)
        for folder in sorted(uncovered):
            words += _bind_read_only(folder)
        if limits.home_view:
            words += ["--bind", str(limits.home_view), str(limits.home)]
            for path in limits.users_own:
                words += _bind_read_only(path)
        if limits.stand_in:
            words += _rebuild_checkout(limits.stand_in)
        words += _bind_writable(limits, space.root)
        if limits.stand_in:
            words += ["--remount-ro", str(limits.stand_in.checkout)]
        words += self._cover_hidden(limits, uncovered)
        words += self._cover_unreadable(limits, uncovered)
        cwd = limits.cwd if _is_visible(limits.cwd, limits, uncovered) else space.root
        return [*words, "--chdir", str(cwd), "--"]

    @property
    def namespace(self) -> Namespace | None:
        return self._namespace if self._launcher[0].endswith("nsenter") else None

    def open_proxy_socket(self) -> socket.socket | None:
        return self.namespace.open_socket() if self.namespace else None

    def close(self) -> None:
        if self._namespace:
            self._namespace.close()

    def _cover_hidden(self, limits: Limits, uncovered: set[Path]) -> list[str]:
        """Return the options that cover hidden paths, the machine's sockets, and files that have a masked copy."""
        covers = dict.fromkeys(limits.hidden, Path("/dev/null"))
        sockets = [path for path in _list_sockets() if _is_visible(path, limits, uncovered)]
        for path in sockets:
            # Bubblewrap gives up if a socket goes before it is covered, so the session's own namespace covers them.
            if not (self.namespace and self.namespace.cover_socket(path)):
                covers[path] = Path("/dev/null")
        covers |= limits.masked_copies

        words = []
        for path, cover in covers.items():
            if not _is_visible(path, limits, uncovered):
                continue
            seen = self._locate_as_seen(path, limits)
            if seen.exists() and not is_within(path.parent, *limits.hidden):
                words += _mount_empty_folder(path) if seen.is_dir() else ["--ro-bind", str(cover), str(path)]
        return words

    def _cover_unreadable(self, limits: Limits, uncovered: set[Path]) -> list[str]:
        """Return the options that make each unreadable path fail to open."""
        words = []
        for path in limits.unreadable:
            if not _is_visible(path, limits, uncovered):
                continue
            seen = self._locate_as_seen(path, limits)
            if seen.exists() and not is_within(path, *limits.hidden):
                locked = self._make_locked("folder" if seen.is_dir() else "file")
                words += ["--ro-bind", str(locked), str(path)]
        return words

    def _locate_as_seen(self, path: Path, limits: Limits) -> Path:
        """Return where Pleat can look at what a command would find at a path.

        While a job runs, the overlay may still show a file that has left the real home.
        """
        if not self.namespace or not limits.home_view:
            return path
        if not is_within(path, limits.home) or path.exists() or is_within(path, *limits.users_own, *limits.writable):
            return path
        return self.namespace.locate_from_outside(limits.home_view / path.relative_to(limits.home))

    def _make_locked(self, kind: str) -> Path:
        """Return a "file" or a "folder" that nobody may open, to mount over another."""
        path = self._workspace.scratch / f"locked-{kind}"
        if path.exists():
            return path
        if kind == "folder":
            path.mkdir(0, exist_ok=True)
        else:
            path.touch(0)
        return path

    @functools.cached_property
    def _launcher(self) -> list[str]:
        """The words that start bubblewrap.

        Commands join the session's network and mounts. Where nsenter cannot do that, each gets an empty one.
        """
        self._namespace = Namespace([*_build_bwrap(), *_MAY_MOUNT, "--unshare-net", "--dev-bind", "/", "/"])
        enter = [programs.locate("nsenter"), "--preserve-credentials", "-U", "-n", "-m", "-t", self._namespace.pid]
        return (
            [*enter, *_build_bwrap()]
            if try_command(*enter, *_build_bwrap(), *_FRESH, "true")
            else [*_build_bwrap(), "--unshare-net"]
        )


def _build_bwrap() -> list[str]:
    return [programs.locate("bwrap"), *_UNPRIVILEGED]


@functools.cache
def _mount_fresh_proc() -> list[str]:
    """Return the options that mount a new /proc, or none where that fails.

    Many containers forbid a new /proc. Then commands see that other processes exist, and no more of them.
    """
    words = ["--proc", "/proc"]
    return words if try_command(*_build_bwrap(), *_FRESH, *words, "true") else []


def _find_needed_in_tmp(limits: Limits, root: Path) -> set[Path]:
    """Return the entries of the real /tmp that hold something which the work needs. The private /tmp covers them."""
    needed = [root, *limits.writable, Path.home(), limits.home, Path(sys.prefix), *map(Path, os.get_exec_path())]
    if limits.stand_in:
        needed.append(limits.stand_in.checkout)
    return {TMP / path.relative_to(TMP).parts[0] for path in needed if TMP in path.parents}


def _is_visible(path: Path, limits: Limits, uncovered: set[Path]) -> bool:
    """Return whether a command sees the real path. `uncovered` is what it sees of the real /tmp."""
    stand_in = limits.stand_in
    if stand_in and is_within(path, stand_in.checkout) and not is_within(path, *limits.writable):
        return is_within(path, *(stand_in.checkout / name for name in stand_in.kept))
    return not is_within(path, TMP, Path("/dev")) or is_within(path, *uncovered)


def _bind_writable(limits: Limits, root: Path) -> list[str]:
    """Return the options that open the writable folders, and guard the read-only paths inside them."""
    words = []
    for folder in limits.writable:
        words += ["--bind-try", str(limits.views.get(folder, folder)), str(folder)]
    dot_git = root / ".git"
    if root in limits.writable and dot_git.is_dir() and not dot_git.is_symlink():
        words += ["--bind", str(dot_git), str(dot_git)]  # A mount point cannot be renamed out of the way.
        if not (dot_git / "hooks").exists():
            words += _mount_empty_folder(dot_git / "hooks")
    for path in limits.read_only:
        if is_within(path, *limits.writable):
            words += _bind_read_only(path)
    return words


def _bind_read_only(path: Path) -> list[str]:
    return ["--ro-bind-try", str(path), str(path)]


def _rebuild_checkout(stand_in: StandIn) -> list[str]:
    """Return the options that replace a checkout by links into its worktree, but for what is kept."""
    words = ["--tmpfs", str(stand_in.checkout)]
    for action, name in stand_in.plan():
        place = stand_in.checkout / name
        if action == "link":
            words += ["--symlink", str(stand_in.worktree / name), str(place)]
        elif place.is_symlink():
            words += ["--symlink", str(place.readlink()), str(place)]
        else:
            words += _bind_read_only(place)
    return words


def _mount_empty_folder(path: Path) -> list[str]:
    return ["--tmpfs", str(path), "--remount-ro", str(path)]


def _list_sockets() -> set[Path]:
    """Return the Unix sockets of this machine's services. A read-only mount does not stop a connection to one."""
    rows = (row.split(maxsplit=7) for row in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n"))
    names = {row[7] for row in rows if len(row) == 8 and row[7].startswith("/")}
    return {Path(name).resolve() for name in names if os.path.exists(name)}  # noqa: PTH110 (never raises)
