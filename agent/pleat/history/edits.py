"""The versions that one change took files between, whichever way it was recorded."""

from collections.abc import Collection

from pleat.history.caching import cached_property
from pleat.history.git_refs import Refs
from pleat.history.storage import format_1
from pleat.history.storage.layout import build_refs_name, format_name
from pleat.history.storage.snapshots import Snapshots, read_time
from pleat.history.storage.store import Write
from pleat.history.storage.versions import ABSENT, Differences, Version


class Edits:
    """An observed change has its writes filed under `before`. Any other is the difference of two snapshots."""

    def __init__(
        self, snapshots: Snapshots, before: str, after: str, observed: bool, only: Collection[str] | None = None
    ) -> None:
        """`only` names the paths of two partial snapshots. Others' snapshots may lie between them."""
        self.snapshots = snapshots
        self.observed = observed
        self._before = before
        self._after = after
        self._only = None if only is None else set(map(format_name, only))

    @cached_property
    def writes(self) -> list[Write]:
        """Each step of each path, git's own files included. A path has several if others wrote it in between."""
        if self.observed:
            return [write for write in self._observed_writes if write.old != write.new]
        time = read_time(self._after)
        differences = self.snapshots.find_differences(self._before, self._after)
        return [Write(name, old, new, time) for name, (old, new) in differences.items() if self._is_covered(name)]

    @cached_property
    def differences(self) -> Differences:
        """Each changed path's first version and its last."""
        found: Differences = {}
        for name, old, new, _ in self.writes:
            first = found[name][0] if name in found else old
            found[name] = (first, new or ABSENT)
        return found

    def read_before(self, name: str) -> Version | None:
        """Return what was at a path before, changed or not. None means that the record does not say."""
        return self._read_version(name, self._before, is_old=True)

    def read_after(self, name: str) -> Version | None:
        """Return what was at a path afterwards, changed or not. None means that the record does not say."""
        return self._read_version(name, self._after, is_old=False)

    def read_refs(self, git_folder: str) -> tuple[Refs | None, Refs | None]:
        """Return a git folder's refs before and after. None means that there was no repository."""
        name, parse = build_refs_name(git_folder), self.snapshots.parse_refs
        return parse(self.read_before(name) or ABSENT), parse(self.read_after(name) or ABSENT)

    def _is_covered(self, name: str) -> bool:
        return self._only is None or format_name(name) in self._only

    def _read_version(self, name: str, snapshot: str, is_old: bool) -> Version | None:
        """Return a path's old or new version, or None if the record does not say. `snapshot` is of that side."""
        if name in self.differences:
            old, new = self.differences[name]
            return old if is_old else new
        if self.observed:
            return self._unchanged.get(name)
        if format_1.is_snapshot(snapshot) or not self._is_covered(name):
            return None
        return self.snapshots.read_versions(snapshot, [name])[name]

    @cached_property
    def _unchanged(self) -> dict[str, Version]:
        return {write.name: write.old for write in self._observed_writes}

    @cached_property
    def _observed_writes(self) -> list[Write]:
        """The writes that the observer recorded, each with a new version.

        A write whose end was never seen ends with the snapshot that was taken when that was found out.
        """
        writes = self.snapshots.read_writes(self._before)
        ends = self.snapshots.read_versions(self._after, [write.name for write in writes if write.new is None])
        return [write._replace(new=ends[write.name]) if write.new is None else write for write in writes]
