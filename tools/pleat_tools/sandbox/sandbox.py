"""Confining commands with the best back end that the system has."""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from pleat_tools.sandbox import git_commands, git_folders, overlays, symptoms
from pleat_tools.sandbox.back_ends.back_end import BackEnd, Limits
from pleat_tools.sandbox.back_ends.bubblewrap import Bubblewrap
from pleat_tools.sandbox.back_ends.landlock import Landlock
from pleat_tools.sandbox.back_ends.seatbelt import Seatbelt
from pleat_tools.sandbox.copies import Copy
from pleat_tools.sandbox.home import caches
from pleat_tools.sandbox.home.layer import CLOCK_TICK, HomeLayer
from pleat_tools.sandbox.mounts import as_few_as_needed
from pleat_tools.sandbox.namespace import listening_ports
from pleat_tools.sandbox.network.ports import Ports
from pleat_tools.sandbox.network.private_registries import PrivateRegistries
from pleat_tools.sandbox.network.proxy import Proxy
from pleat_tools.sandbox.overlays import Overlay
from pleat_tools.sandbox.stand_in import StandIn
from pleat_tools.shell.jobs import Enclosure, Restrictions, ThrownAway
from pleat_tools.support import programs
from pleat_tools.support.text import listed
from pleat_tools.support.values import Allow
from pleat_tools.support.workspace import Workspace, repository_root, within

SET_ASIDE = "not-kept"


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
        has_passed_probes: bool = False,
        home: Path | None = None,
        checkout: Path | None = None,
        make_stand_in: Callable[[Path, Path], StandIn] = lambda checkout, worktree: StandIn(checkout, worktree, ()),
    ) -> None:
        """Commands may write to `scratch_files` but not replace them, and may reach the machine's `ports_to_lend`.

        If the workspace is in a worktree, `checkout` is the top of the one that it was made from.
        """
        self.checkout = None if checkout and within(checkout, *workspace.writable) else checkout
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
        self.git_folders = git_folders.outside(workspace.root)  # Later, a command could point `.git` anywhere.
        top = repository_root(workspace.root)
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

    def closed_ports(self) -> set[int]:
        """Those of the user's machine that something listens on, and that commands cannot reach."""
        return listening_ports() - {*self._ports_to_lend(), *self.open_ports}

    def open_proxy(self, allow: Allow, environment: Mapping[str, str]) -> Proxy | None:
        """The way out for one command, if the back end needs one. Close it with `close_proxy`."""
        if not (server := self._back_end.proxy_socket()):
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
        """Whether a command gets the whole of the repository that the workspace is a subfolder of."""
        return bool(self.work_tree) and git_commands.may_check_out(command)

    def new_copy(self, is_isolated: bool = False) -> Copy:
        self._make_folders()
        return Copy(self.workspace, self._back_end.namespace, self._masked_copies, is_isolated)

    def enclose(self, command: str, cwd: Path, restrictions: Restrictions, copy: Copy | None = None) -> Enclosure:
        """A command that is given a `copy` can write there, and to none of the user's folders."""
        if self.kind == "none":
            return Enclosure()
        self._make_folders()
        if self._home and self._home.is_gone:
            del self._home
        space, home, registries, began = self.workspace, self._home, self._registries, time.time() - CLOCK_TICK
        if home:
            home.before_a_command()
        # In a subfolder, git either gets all that it may write, or cannot start: half a checkout reverts others' work.
        withheld = [] if self.reaches_above(command) else [self.work_tree]
        withheld += self.git_folders if self.work_tree and not git_commands.verbs(command) else []
        writable = [path for path in self.writable if path not in (*withheld, *restrictions.read_only)]
        writable += (path for path in space.writable if path in withheld and path not in restrictions.read_only)
        read_only = [
            *(path for path in space.protected if path.exists()),
            *git_folders.control_files(self.work_tree or space.root, self._repositories),
            *(path for path in restrictions.read_only if path not in self.writable),
        ]

        # In plan mode a test run must write its caches, and nothing may last.
        is_planning = space.root in restrictions.read_only and not copy
        home_view = home.view if home and not home.is_full else None
        passing = self._passing_overlays([space.root, *filter(None, [home_view])]) if is_planning else {}
        views = {space.root: passing[space.root].view} if space.root in passing else {}
        if copy:
            writable, views = [], {copy.cwd: copy.folder}
        writable += views
        read_only += [space.root / ".git"] if views else []
        if is_planning:
            read_only += [space.root] * (space.root not in passing)  # It may lie in a folder that is always open.
        is_isolated = bool(copy and copy.is_isolated)
        if is_isolated:
            passing = self._passing_overlays([space.tmp, space.cache, *filter(None, [home_view])])
            views |= {folder: passing[folder].view for folder in (space.tmp, space.cache) if folder in passing}
        if is_planning or is_isolated:
            home_view = passing[home_view].view if home_view in passing else None
        stand_in, other_code = self._keep_other_code_away(copy)

        limits = Limits(
            cwd=cwd,
            writable=[space.tmp, space.cache, *self._scratch_files, *writable],
            read_only=read_only,
            hidden=[*space.hidden, *other_code],
            unreadable=list(restrictions.unreadable),
            masked_copies=self._masked_copies | registries.copies,
            views=views,
            home=self._home_folder,
            home_view=home_view,
            users_own=self._users_own(home) if home and home_view else [],
            open_ports=() if self._back_end.namespace else set(self._ports_to_lend()),
            is_offline=is_isolated,
            stand_in=stand_in,
        )
        variables = caches.variables(space.cache, os.environ, has_layer=bool(home))
        variables |= {} if space.private_tmp else registries.variables
        variables["TMPDIR"] = self._back_end.name_tmp()
        planned: list[str] = []

        def thrown_away() -> ThrownAway:
            if is_planning:
                names = planned or _written_in(passing, space.root)
                return ThrownAway([f"Plan mode: what this wrote is thrown away: {listed(names)}"] if names else [])
            return self._strays_in(home, command, began) if home and not is_isolated else ThrownAway()

        def close() -> None:
            planned.extend(_written_in(passing, space.root) if is_planning else ())
            for overlay in passing.values():
                overlay.discard()
            self._back_end.command_ended()

        return Enclosure(self._back_end.prefix(limits), variables, thrown_away, close)

    def enclose_checkout(self, top: Path) -> Enclosure:
        """Confine a git command of Pleat's own that updates the files of one of the user's checkouts."""
        if self.kind == "none":
            return Enclosure()
        self._make_folders()
        space = self.workspace
        limits = Limits(
            cwd=top,
            writable=[space.tmp, top, *self.git_folders],
            read_only=list(git_folders.control_files(top, self.git_folders)),
            hidden=list(space.hidden),
            unreadable=[],
            masked_copies={},
            is_offline=True,
        )
        variables = {"TMPDIR": self._back_end.name_tmp()}
        return Enclosure(self._back_end.prefix(limits), variables, ThrownAway, self._back_end.command_ended)

    @contextlib.contextmanager
    def plain_prefix(self) -> Iterator[list[str]]:
        """Yield the words that confine a command of Pleat's own, with no restrictions but the usual."""
        with contextlib.closing(self.enclose("", self.workspace.root, Restrictions())) as enclosure:
            yield list(enclosure.prefix)

    def close(self) -> None:
        if self._ports:
            self._ports.close()
        self._back_end.close()
        self._opened.close()

    def _keep_other_code_away(self, copy: Copy | None) -> tuple[StandIn | None, list[Path]]:
        """Return what stands in for a worktree's checkout, or else the paths to hide where there are no mounts."""
        space = self.workspace
        stand_in = self._make_stand_in(self.checkout, self.work_tree or space.root) if self.checkout else None
        if space.private_tmp:
            return stand_in, []  # And a copy is mounted at the workspace's own path.
        others = [stand_in] if stand_in else []
        if copy and not within(copy.folder, space.root):
            others.append(self._make_stand_in(space.root, copy.folder))
        return None, [path for each in others for path in each.list_hidden()]

    def _make_folders(self) -> None:
        """Before every command, as the user may clear their caches at any time."""
        for folder in (self.workspace.tmp, self.workspace.cache):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @functools.cached_property
    def _home(self) -> HomeLayer | None:
        space, home = self.workspace, self._home_folder
        if not within(home, *self.writable) and (namespace := self._back_end.namespace):
            with contextlib.suppress(OSError):
                layer = HomeLayer(namespace, home, space.home_layers)
                self._opened.callback(layer.close)
                space.written_at_home = layer.written
                return layer
        return None

    def _users_own(self, layer: HomeLayer) -> list[Path]:
        """The workspace, its neighbours and Pleat's own files may lie in a tool's folder, and are no cache."""
        space = self.workspace
        ours = [space.scratch.parent, *space.protected, *self.writable]
        ours += [space.root.parent] * (space.root.parent.name not in (".cache", ".config"))
        return as_few_as_needed(
            [*layer.users_own(), *(path for path in ours if layer.home in path.parents)], layer.home
        )

    def _strays_in(self, layer: HomeLayer, command: str, began: float) -> ThrownAway:
        names = layer.after_a_command(command, began, self.workspace.tmp / SET_ASIDE)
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

    def _passing_overlays(self, folders: list[Path]) -> dict[Path, Overlay]:
        """They last for one command. A folder that can have none stays read-only."""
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
        if not self._known_registries or self._known_registries.is_stale:
            self._known_registries = PrivateRegistries(self.workspace, os.environ)
            if self._known_registries.signer:
                self._opened.callback(self._known_registries.signer.close)
        return self._known_registries

    @functools.cached_property
    def _repositories(self) -> list[Path]:
        tops = filter(None, (self.work_tree, self.workspace.root))
        return [
            *self.git_folders,
            self.workspace.root / ".git",
            *(path for top in tops for path in git_folders.nested(top)),
        ]


def _written_in(passing: dict[Path, Overlay], root: Path) -> list[str]:
    """At the top of the workspace and of the home. Tools' folders in the home go without saying."""
    names = ((over, path.name) for over, overlay in passing.items() for path in overlay.written.glob("*"))
    return sorted(name if over == root else f"~/{name}" for over, name in names if over == root or name[0] != ".")
