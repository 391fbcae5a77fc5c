"""Confining commands with the best back end that the system has."""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pleat_tools.sandbox import git_commands, git_folders, overlays, symptoms
from pleat_tools.sandbox.back_ends.back_end import BackEnd, Limits
from pleat_tools.sandbox.back_ends.bubblewrap import Bubblewrap
from pleat_tools.sandbox.back_ends.landlock import Landlock
from pleat_tools.sandbox.back_ends.seatbelt import Seatbelt
from pleat_tools.sandbox.copies import Copy, can_overlay
from pleat_tools.sandbox.home import caches
from pleat_tools.sandbox.home.layer import CLOCK_TICK, HomeLayer
from pleat_tools.sandbox.mounts import merge_paths
from pleat_tools.sandbox.namespace import list_listening_ports
from pleat_tools.sandbox.network.ports import Ports
from pleat_tools.sandbox.network.private_registries import PrivateRegistries
from pleat_tools.sandbox.network.proxy import Proxy
from pleat_tools.sandbox.overlays import Overlay
from pleat_tools.sandbox.stand_in import StandIn
from pleat_tools.shell.jobs import Enclosure, Restrictions, ThrownAway
from pleat_tools.support import programs
from pleat_tools.support.text import listed
from pleat_tools.support.values import Allow
from pleat_tools.support.workspace import Workspace, find_repository_root, is_within

SET_ASIDE = "not-kept"


@functools.cache
def find_best_back_end() -> type[BackEnd]:
    """Return the strongest back end that works on this system."""
    return next(kind for kind in (Bubblewrap, Landlock, Seatbelt, BackEnd) if kind.is_available())


@dataclass
class _Views:
    """What one command sees in place of real folders, and what follows from that."""

    home: Path | None
    folders: dict[Path, Path] = field(default_factory=dict)  # what stands in for each folder
    temporary: dict[Path, Overlay] = field(default_factory=dict)  # the overlays to discard when the command ends
    writable: list[Path] = field(default_factory=list)  # beside the usual paths
    read_only: list[Path] = field(default_factory=list)  # likewise


class Sandbox:
    def __init__(
        self,
        workspace: Workspace,
        back_end: type[BackEnd],
        masked_copies: dict[Path, Path] | None = None,
        scratch_files: Iterable[Path] = (),
        ports_to_lend: Callable[[], Iterable[int]] = tuple,
        on_port: Callable[[int, int], None] = lambda inside, outside: None,
        has_passed_probes: bool = False,
        home: Path | None = None,
        checkout: Path | None = None,
        make_stand_in: Callable[[Path, Path], StandIn] = lambda checkout, worktree: StandIn(checkout, worktree, ()),
    ) -> None:
        """Set up the confinement of a workspace's commands.

        Commands may write to `scratch_files` but not replace them, and may reach the machine's `ports_to_lend`.
        If the workspace is in a worktree, `checkout` is the top of the one that it was made from.
        """
        self.checkout = None if checkout and is_within(checkout, *workspace.writable) else checkout
        self._make_stand_in = make_stand_in
        self._home_folder = (home or Path.home()).resolve()
        self.workspace = workspace
        self.kind = back_end.name
        self.guards_paths = back_end.guards_paths
        self.guards_network = back_end.guards_network
        self.complete = has_passed_probes  # Only then do commands run unasked.
        self._scratch_files = list(scratch_files)
        self.truth = back_end.truth
        self._on_port = on_port
        self._ports_to_lend = ports_to_lend
        self._ports: Ports | None = None
        self._opened = contextlib.ExitStack()
        self._back_end = back_end(workspace)
        self._masked_copies = masked_copies or {}
        self.git_folders = git_folders.list_outside(workspace.root)  # Later, a command could point `.git` anywhere.
        top = find_repository_root(workspace.root)
        self.work_tree = top if self.git_folders and top != workspace.root else None  # if the workspace is a subfolder
        self._known_registries: PrivateRegistries | None = None
        programs.distrust(*self.writable, *filter(None, [self.checkout]))
        self._make_folders()

    @property
    def writable(self) -> list[Path]:
        """The user's folders that commands may change."""
        return [*filter(None, [self.work_tree]), self.workspace.root, *self.workspace.writable, *self.git_folders]

    @property
    def open_ports(self) -> list[int]:
        """The ports of the user's machine that lead to commands' servers."""
        return sorted(self._ports.published.values()) if self._ports else []

    def list_closed_ports(self) -> set[int]:
        """Return the ports of the user's machine that something listens on, and that commands cannot reach."""
        return list_listening_ports() - {*self._ports_to_lend(), *self.open_ports}

    def open_proxy(self, allow: Allow, environment: Mapping[str, str]) -> Proxy | None:
        """Start a proxy for one command, if the back end needs one. Close it with `close_proxy`."""
        if not (server := self._back_end.open_proxy_socket()):
            return None
        proxy = Proxy(server, allow, environment, self._registries.signer)
        if namespace := self._back_end.namespace:
            self._ports = self._ports or Ports(namespace, self._on_port)
            self._ports.lend(self._ports_to_lend())
            self._ports.watch(proxy)
        return proxy

    def close_proxy(self, proxy: Proxy) -> None:
        proxy.close()
        if self._ports:
            self._ports.forget(proxy)

    def reaches_above(self, command: str) -> bool:
        """Return whether a command gets the whole of the repository that the workspace is a subfolder of."""
        return bool(self.work_tree) and git_commands.may_check_out(command)

    def make_copy(self, is_isolated: bool = False, to_change: Iterable[str] = ()) -> Copy:
        """Return a throwaway copy of the workspace, which the caller has yet to `fill`, and may then change."""
        self._make_folders()
        namespace = self._back_end.namespace if can_overlay(self.workspace.root, to_change) else None
        return Copy(self.workspace, namespace, self._masked_copies, is_isolated)

    def enclose(self, command: str, cwd: Path, restrictions: Restrictions, copy: Copy | None = None) -> Enclosure:
        """Return the prefix and the variables that confine one command. Close the result when the command has ended.

        A command that is given a `copy` can write there, and to none of the user's folders.
        """
        if self.kind == "none":
            return Enclosure()
        self._make_folders()
        space, home, registries = self.workspace, self._get_home_layer(), self._registries
        began = time.time() - CLOCK_TICK
        if home:
            home.sync_with_home()
        is_planning = space.root in restrictions.read_only and not copy
        is_isolated = bool(copy and copy.is_isolated)
        writable = [] if copy else self._list_writable(command, restrictions)
        read_only = self._list_read_only(restrictions)
        views = self._mount_views(home, copy, is_planning)
        stand_in, other_code = self._keep_other_code_away(copy)

        limits = Limits(
            cwd=cwd,
            writable=[space.tmp, space.cache, *self._scratch_files, *writable, *views.writable],
            read_only=[*read_only, *views.read_only],
            hidden=[*space.hidden, *other_code],
            unreadable=list(restrictions.unreadable),
            masked_copies=self._masked_copies | registries.copies,
            views=views.folders,
            home=self._home_folder,
            home_view=views.home,
            users_own=self._list_users_own(home) if home and views.home else [],
            open_ports=() if self._back_end.namespace else set(self._ports_to_lend()),
            is_offline=is_isolated,
            stand_in=stand_in,
        )
        variables = self._build_variables(registries, has_layer=bool(home))
        planned: list[str] = []  # what was written in plan mode, noted before the overlays go

        def report_thrown_away() -> ThrownAway:
            if is_planning:
                names = planned or _list_written_names(views.temporary, space.root)
                return ThrownAway([f"Plan mode: what this wrote is thrown away: {listed(names)}"] if names else [])
            if home and not is_isolated:
                return self._set_strays_aside(home, command, began)
            return ThrownAway()

        def close() -> None:
            if is_planning:
                planned.extend(_list_written_names(views.temporary, space.root))
            for overlay in views.temporary.values():
                overlay.discard()
            self._back_end.note_command_ended()

        return Enclosure(self._back_end.build_prefix(limits), variables, report_thrown_away, close)

    def enclose_checkout(self, top: Path) -> Enclosure:
        """Confine a git command of Pleat's own that updates the files of one of the user's checkouts."""
        if self.kind == "none":
            return Enclosure()
        self._make_folders()
        space = self.workspace
        limits = Limits(
            cwd=top,
            writable=[space.tmp, top, *self.git_folders],
            read_only=list(git_folders.list_control_files(top, self.git_folders)),
            hidden=list(space.hidden),
            unreadable=[],
            masked_copies={},
            is_offline=True,
        )
        variables = {"TMPDIR": self._back_end.name_tmp()}
        return Enclosure(self._back_end.build_prefix(limits), variables, ThrownAway, self._back_end.note_command_ended)

    @contextlib.contextmanager
    def open_plain_prefix(self) -> Iterator[list[str]]:
        """Yield the words that confine a command of Pleat's own, with no restrictions but the usual."""
        with contextlib.closing(self.enclose("", self.workspace.root, Restrictions())) as enclosure:
            yield list(enclosure.prefix)

    def close(self) -> None:
        if self._ports:
            self._ports.close()
        self._back_end.close()
        self._opened.close()

    def _get_home_layer(self) -> HomeLayer | None:
        """Return the layer over the home, if there can be one. It is made again if it has been deleted."""
        if self._home and self._home.is_gone:
            del self._home
        return self._home

    def _list_writable(self, command: str, restrictions: Restrictions) -> list[Path]:
        """Return the user's folders that this command may change.

        In a subfolder, git either gets all that it may write, or cannot start: half a checkout reverts others' work.
        """
        withheld: list[Path] = []
        if self.work_tree:
            if not self.reaches_above(command):
                withheld.append(self.work_tree)
            if not git_commands.find_verbs(command):
                withheld += self.git_folders
        usual = [path for path in self.writable if path not in withheld]
        opened_by_user = [path for path in self.workspace.writable if path in withheld]
        return [path for path in usual + opened_by_user if path not in restrictions.read_only]

    def _list_read_only(self, restrictions: Restrictions) -> list[Path]:
        """Return the paths that a command must not change, even inside a writable folder."""
        return [
            *(path for path in self.workspace.protected if path.exists()),
            *git_folders.list_control_files(self.work_tree or self.workspace.root, self._repositories),
            *(path for path in restrictions.read_only if path not in self.writable),
        ]

    def _mount_views(self, home: HomeLayer | None, copy: Copy | None, is_planning: bool) -> _Views:
        """Mount the overlays that one command needs, and return what it sees in place of which folders."""
        space = self.workspace
        views = _Views(home.view if home and not home.is_full else None)
        if copy:
            views.folders[copy.cwd] = copy.folder
            views.writable.append(copy.cwd)
            views.read_only.append(space.root / ".git")
            if copy.is_isolated:
                self._make_temporary(views, [space.tmp, space.cache])
            if copy.own_tmp:
                views.folders[space.tmp] = copy.own_tmp
        elif is_planning:  # A test run must write its caches, and nothing may last.
            self._make_temporary(views, [space.root])
            if space.root in views.temporary:
                views.writable.append(space.root)
                views.read_only.append(space.root / ".git")
            else:
                views.read_only.append(space.root)  # It may lie in a folder that is always open.
        return views

    def _make_temporary(self, views: _Views, folders: list[Path]) -> None:
        """Add overlays to `views`, so that writes to `folders` and to the home last for one command."""
        views.temporary = self._mount_temporary_overlays([*folders, views.home] if views.home else folders)
        for folder in folders:
            if folder in views.temporary:
                views.folders[folder] = views.temporary[folder].view
        views.home = views.temporary[views.home].view if views.home in views.temporary else None

    def _build_variables(self, registries: PrivateRegistries, has_layer: bool) -> dict[str, str]:
        """Return the variables that lead a command to its caches, its registries' settings and its $TMPDIR."""
        variables = caches.build_variables(self.workspace.cache, os.environ, has_layer=has_layer)
        if not self.workspace.private_tmp:
            variables |= registries.variables
        variables["TMPDIR"] = self._back_end.name_tmp()
        return variables

    def _keep_other_code_away(self, copy: Copy | None) -> tuple[StandIn | None, list[Path]]:
        """Return what stands in for a worktree's checkout, or else the paths to hide where there are no mounts."""
        space = self.workspace
        stand_in = self._make_stand_in(self.checkout, self.work_tree or space.root) if self.checkout else None
        if space.private_tmp:
            return stand_in, []  # And a copy is mounted at the workspace's own path.
        others = [stand_in] if stand_in else []
        if copy and not is_within(copy.folder, space.root):
            others.append(self._make_stand_in(space.root, copy.folder))
        return None, [path for each in others for path in each.list_hidden()]

    def _make_folders(self) -> None:
        """Create the temporary folder and the cache if they are missing. The user may clear them at any time."""
        for folder in (self.workspace.tmp, self.workspace.cache):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @functools.cached_property
    def _home(self) -> HomeLayer | None:
        """The layer over the home folder. There is none if the home is writable, or no overlay can be mounted."""
        space, home = self.workspace, self._home_folder
        if not is_within(home, *self.writable) and (namespace := self._back_end.namespace):
            with contextlib.suppress(OSError):
                layer = HomeLayer(namespace, home, space.home_layers)
                self._opened.callback(layer.close)
                space.written_at_home = layer.written
                return layer
        return None

    def _list_users_own(self, layer: HomeLayer) -> list[Path]:
        """Return the paths in the home that stay read-only under its layer.

        The workspace, its neighbours and Pleat's own files may lie in a tool's folder, and are no cache.
        """
        space = self.workspace
        ours = [space.scratch.parent, *space.protected, *self.writable]
        if space.root.parent.name not in (".cache", ".config"):
            ours.append(space.root.parent)
        ours_at_home = [path for path in ours if layer.home in path.parents]
        return merge_paths([*layer.list_users_own(), *ours_at_home], layer.home)

    def _set_strays_aside(self, layer: HomeLayer, command: str, began: float) -> ThrownAway:
        """Move what a command wrote to the user's own part of the home into $TMPDIR, and return a report."""
        names = layer.take_out_strays(command, began, self.workspace.tmp / SET_ASIDE)
        notes = []
        if paths := listed([f"~/{name}" for name in names]):
            notes.append(
                f"{symptoms.READ_ONLY}: {paths} is outside the workspace, and was not kept. "
                f"What was written is in $TMPDIR/{SET_ASIDE}. "
                "The user's setting permissions.writable opens a folder; or run it again with outside=true"
            )
        if layer.is_full:
            notes.append("The sandbox's caches are full, and read-only until the next session starts them afresh")
        caveats = []
        if unseen := listed([f"~/{name}" for name in layer.take_unseen_writes(began)]):
            caveats.append(
                f"{unseen} was written only in the sandbox's copy of the home, which the user's programs never see. "
                "If it is meant for them, run it again with outside=true"
            )
        is_failure = any(name.name in command or not str(name).startswith(".") for name in names)
        return ThrownAway(notes, is_failure, caveats)

    def _mount_temporary_overlays(self, folders: list[Path]) -> dict[Path, Overlay]:
        """Mount an overlay for one command over each folder, and return them by folder.

        A folder that can have none is left out.
        """
        if not (namespace := self._back_end.namespace):
            return {}
        made = {}
        for folder in folders:
            place = Path(tempfile.mkdtemp(dir=self.workspace.scratch, prefix="plan-"))
            try:
                made[folder] = Overlay(namespace, folder, place)
            except OSError:
                overlays.remove(place)
        return made

    @property
    def _registries(self) -> PrivateRegistries:
        """The user's private registries, read again whenever their settings have changed."""
        if not self._known_registries or self._known_registries.is_stale:
            self._known_registries = PrivateRegistries(self.workspace, os.environ)
            if self._known_registries.signer:
                self._opened.callback(self._known_registries.signer.close)
        return self._known_registries

    @functools.cached_property
    def _repositories(self) -> list[Path]:
        """The git folders of the workspace's repository, and of the repositories inside it."""
        tops = filter(None, (self.work_tree, self.workspace.root))
        return [
            *self.git_folders,
            self.workspace.root / ".git",
            *(path for top in tops for path in git_folders.list_nested(top)),
        ]


def _list_written_names(temporary: dict[Path, Overlay], root: Path) -> list[str]:
    """Return the names written at the top of the workspace and of the home. Tools' folders in the home are left out."""
    names = []
    for folder, overlay in temporary.items():
        for path in overlay.written.glob("*"):
            if folder == root:
                names.append(path.name)
            elif not path.name.startswith("."):
                names.append(f"~/{path.name}")
    return sorted(names)
