"""How much of what a call is about to do an undo would cover, and how the rest is kept safe.

What a snapshot has no room for is read-only in the sandbox. Where it cannot be, a hard link keeps it through a
removal. Where that may not be enough, the user is asked.
"""

import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from pleat.safety.changes.authorship import CommandLine
from pleat.safety.permissions.checker import NO_RISK, PermissionChecker, Risk
from pleat.safety.snapshots.links import MOST_LINKS
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import KEEP_DAYS, SnapshotError, Version
from pleat_tools.sandbox.mounts import as_few_as_needed
from pleat_tools.support.text import listed
from pleat_tools.support.values import Access
from pleat_tools.support.workspace import within


@dataclass
class Coverage:
    snapshot: str = ""
    paths: tuple[str, ...] | None = None  # The snapshot is of these alone, or else of the whole workspace.
    above: bool = False  # It takes in the rest of the repository.
    cwd: str = ""
    risk: Risk = NO_RISK
    read_only: list[Path] = field(default_factory=list)
    linked: dict[str, Version] = field(default_factory=dict)


class CoverageCheck:
    """The methods block, so call them in a thread."""

    def __init__(self, snapshots: Snapshots, permissions: PermissionChecker) -> None:
        self._snapshots = snapshots
        self._layout = snapshots.layout
        self._permissions = permissions

    def of(self, access: Access) -> Coverage:
        """Takes the snapshot, and makes the links."""
        try:
            return self._of_write(Path(access.subject)) if access.kind == "write" else self._of_command(access)
        except SnapshotError as error:
            return Coverage(risk=Risk(no_snapshots=str(error)))

    def release(self, coverage: Coverage) -> str:
        """Drop the links that were not needed. Returns a sentence on the others, which keep the disk full."""
        links, linked, coverage.linked = self._snapshots.links, coverage.linked, {}
        held = [name for name, version in linked.items() if links.release(name, version, self._layout.path(name))]
        if not held:
            return ""
        return f"For /undo, {listed(held, 3)} will take up room in {links.folder} for {KEEP_DAYS} days."

    def _of_write(self, path: Path) -> Coverage:
        if not within(path, self._layout.root):
            return Coverage()
        name = PurePath(path).relative_to(self._layout.root)
        paths = tuple(map(str, (name, *name.parents[:-1])))
        snapshot = self._snapshots.take(paths)
        is_uncovered = self._snapshots.versions(snapshot, paths)[paths[0]].coverage == "uncovered"
        return Coverage(snapshot, paths, risk=Risk(uncovered=paths[:1] * is_uncovered))

    def _of_command(self, access: Access) -> Coverage:
        sandbox, layout = self._permissions.sandbox, self._layout
        command = access.subject if access.kind == "run" else ""
        above = sandbox.reaches_above(command)
        cwd = os.path.relpath(layout.root / access.cwd, layout.root)
        coverage = Coverage(self._snapshots.take(above=above), above=above, cwd="" if cwd == "." else cwd)
        if not (uncovered := self._permissions.not_allowed_to_write(self._snapshots.uncovered)):
            return coverage

        line = CommandLine(command, layout.root, coverage.cwd)
        at_risk = {name for name in uncovered if line.may_destroy(name)}
        is_guarded = access.kind == "run" and sandbox.guards_paths and not access.unconfined
        # Git never writes into a large file of its own, and must be free to replace one.
        guarded = {name for name in uncovered if is_guarded and not layout.repository_of(name)} - at_risk
        coverage.read_only = as_few_as_needed(map(layout.path, guarded), layout.root)

        exposed = [*at_risk, *(name for name in uncovered if name not in guarded and name not in at_risk)]
        for name in itertools.islice(exposed, MOST_LINKS):
            if self._snapshots.links.add(name, version := self._snapshots.uncovered[name], layout.path(name)):
                coverage.linked[name] = version
        coverage.risk = Risk(
            uncovered=tuple(sorted(at_risk - coverage.linked.keys() if line.only_removes else at_risk))
        )
        return coverage
