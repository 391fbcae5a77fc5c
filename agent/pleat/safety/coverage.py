"""How the changes of a call will be recorded, and what an undo could not cover.

An observed command needs nothing beforehand. Any other needs a snapshot, and what that has no room for is read-only
in the sandbox. Where it cannot be, a hard link keeps it through a removal, and the question warns of it.
"""

import itertools
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from pleat.history.storage.generated import GeneratedFolders
from pleat.history.storage.links import MOST_LINKS, find_linked_files
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.store import SnapshotError
from pleat.history.storage.versions import Version, read_status
from pleat.safety.permissions.checker import NO_RISK, PermissionChecker, Risk
from pleat.transcript.events import Checkpoint
from pleat_tools.sandbox.mounts import merge_paths
from pleat_tools.support.values import Access
from pleat_tools.support.workspace import is_within


@dataclass
class Coverage:
    checkpoint: Checkpoint | None = None  # None if nothing can be recorded
    risk: Risk = NO_RISK
    read_only: list[Path] = field(default_factory=list)
    linked: dict[str, Version] = field(default_factory=dict)


class CoverageCheck:
    """The methods block, so call them in a thread."""

    def __init__(self, snapshots: Snapshots, permissions: PermissionChecker) -> None:
        self._snapshots = snapshots
        self._layout = snapshots.layout
        self._permissions = permissions

    def prepare(self, access: Access, is_observed: bool, generated: bool) -> Coverage:
        """Take the snapshot and make the links that an access needs. `generated` takes in installs and caches."""
        try:
            if is_observed:
                return Coverage(Checkpoint(snapshot=self._snapshots.create_moment(), observed=True))
            if access.notes:
                return Coverage(Checkpoint(snapshot=self._snapshots.take(access.notes), paths=access.notes))
            if access.kind == "write":
                return self._prepare_write(Path(access.subject))
            return self._prepare_whole(access, generated)
        except SnapshotError as error:
            return Coverage(risk=NO_RISK if access.notes else Risk(no_snapshots=str(error)))

    def release(self, coverage: Coverage) -> str:
        """Drop the links that were not needed. Returns a sentence on the others, which keep the disk full."""
        links = self._snapshots.links
        linked = coverage.linked
        coverage.linked = {}
        held = [name for name, version in linked.items() if links.release(name, version, self._layout.path(name))]
        return links.describe_cost(held) if held else ""

    def _prepare_write(self, path: Path) -> Coverage:
        """Take a snapshot of one file, its hard links and its folders. Nothing is recorded outside the workspace."""
        if not is_within(path, self._layout.root):
            return Coverage()
        name = PurePath(path).relative_to(self._layout.root)
        paths = tuple(map(str, (name, *name.parents[:-1])))
        if (status := read_status(str(path))) and status.st_nlink > 1 and path.is_file():
            paths += tuple(each for each in find_linked_files(self._layout).get(status.st_ino, ()) if each not in paths)
        snapshot = self._snapshots.take(paths)
        is_uncovered = self._snapshots.read_versions(snapshot, paths)[paths[0]].coverage == "uncovered"
        risk = Risk(destroyed=paths[:1]) if is_uncovered else NO_RISK
        return Coverage(Checkpoint(snapshot=snapshot, paths=paths), risk)

    def _prepare_whole(self, access: Access, generated: bool) -> Coverage:
        """Take a snapshot of the whole workspace, and guard or link the files that it has no room for."""
        sandbox, layout = self._permissions.sandbox, self._layout
        above = access.kind == "run" and sandbox.reaches_above(access.subject)
        snapshot = self._snapshots.take_whole(above, generated)
        coverage = Coverage(Checkpoint(snapshot=snapshot, above=above, generated=generated))
        # A build must be free to replace its outputs, however large.
        folders, versions = GeneratedFolders(layout), self._snapshots.uncovered
        uncovered = self._permissions.list_not_allowed_to_write(
            name for name in versions if not folders.find(f"{name}/.")
        )

        can_guard = access.kind == "run" and sandbox.guards_paths and not access.unconfined
        # Git never writes into a large file of its own, and must be free to replace one.
        guarded = {name for name in uncovered if can_guard and not layout.find_repository(name)}
        coverage.read_only = merge_paths(map(layout.path, guarded), layout.root)

        exposed = sorted(name for name in uncovered if name not in guarded)
        for name in itertools.islice(exposed, MOST_LINKS):
            if self._snapshots.links.add(name, versions[name], layout.path(name)):
                coverage.linked[name] = versions[name]
        coverage.risk = Risk(exposed=tuple(name for name in exposed if not layout.find_repository(name)))
        return coverage
