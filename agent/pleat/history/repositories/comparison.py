"""Which refs and indexes a change moved, and whether the agent moved them."""

import re
from dataclasses import dataclass
from typing import Literal

from pleat.history import git
from pleat.history.edits import Edits
from pleat.history.git_refs import HEAD, STASH, GitRefs, Refs, branch_of, stash_id
from pleat.history.repositories.trace import GitActivity
from pleat.history.storage.layout import Layout
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import ABSENT, Version
from pleat.transcript.events import GitChange

INDEX = "index"  # Among a change's refs, this stands for the index and for a merge or a rebase that is under way.
Mover = Literal["agent", "others", "unknown"]

_UNDER_WAY = re.compile(
    r"(?!FETCH_|ORIG_)[A-Z_]+_HEAD|(MERGE|BISECT|SQUASH)_[A-Z_]+(?<!_RR)|(rebase-merge|rebase-apply|sequencer)(/.*)?"
)
_OBJECT = re.compile(r"/objects/([0-9a-f]{2}/|pack/pack-)(?!tmp_)")


def is_under_way(name: str, git_folder: str) -> bool:
    """Whether a path belongs to a merge, a rebase or the like that has stopped half way."""
    return name.startswith(git_folder) and bool(_UNDER_WAY.fullmatch(name.removeprefix(git_folder)))


def is_object(name: str) -> bool:
    return bool(_OBJECT.search(name))


def stages_differ(one: Version, other: Version, snapshots: Snapshots) -> bool:
    """`git status` rewrites the index with no change to what is staged."""
    if one == other or "uncovered" in (one.coverage, other.coverage):
        return one != other
    staged = git.staged(snapshots.read(one))
    return staged is None or staged != git.staged(snapshots.read(other))


@dataclass
class GitComparison:
    edits: Edits
    activity: GitActivity | None  # With none, Pleat itself made the changes.

    def find_change_in(self, folder: str) -> GitChange | None:
        old, new = self.edits.read_refs(folder)
        if old is None or new is None or self._is_another_repository(folder, old):
            is_shared = self._others_wrote_in(self._layout.whole_of(folder))
            return GitChange(folder=folder, whole=True, doubtful=(HEAD,) if is_shared else ())
        changed = (name for name in old | new if old.get(name) != new.get(name))
        movers = {name: self._find_mover(folder, name, old.get(name, ""), new.get(name, "")) for name in changed}
        moved = [name for name, mover in movers.items() if mover != "others"]
        if self._changed_index(folder):
            moved.append(INDEX)
        doubtful = tuple(name for name, mover in movers.items() if mover == "unknown")
        return GitChange(folder=folder, moved=tuple(moved), doubtful=doubtful) if moved else None

    def list_checked_out_by_others(self, folder: str) -> set[str]:
        """Return the files that somebody else has committed, pulled or checked out meanwhile."""
        old, new = (refs or {} for refs in self.edits.read_refs(folder))
        moves = [(name, old.get(name, ""), new.get(name, "")) for name in (HEAD, branch_of(new))]
        if all(one == other or self._find_mover(folder, name, one, other) == "agent" for name, one, other in moves):
            return set()
        start, end = old.get(branch_of(old), ""), new.get(branch_of(new), "")
        git, layout = GitRefs(self._layout.path(folder)), self._layout
        paths = git.files_of(end, {start} - {""}) | git.files_of(start, {end})
        return {layout.name(layout.path(layout.work_tree_of(folder) + path)) or "" for path in paths}

    @property
    def _layout(self) -> Layout:
        return self.edits.snapshots.layout

    def _find_mover(self, folder: str, name: str, old: str, new: str) -> Mover:
        """Git's trace has the values of each move. Observed writes also show those of libgit2, or of a script."""
        if not (activity := self.activity):
            return "agent"
        if name == HEAD and "refs/" in old + new:  # Newer versions of git leave a change of branch out of the trace.
            return "agent" if self._wrote(folder + HEAD) or self._wrote(f"{folder}reftable/tables.list") else "others"
        if id := stash_id(name):
            values = {after for _, after in activity.updates.get(STASH, ())}
            is_traced = id in values if new else STASH in activity.named or "" in values
            if is_traced or (not values and self._list_writes_of(folder, f"logs/{STASH}")):
                return "agent"
        elif activity.led(name, old, new):
            return "agent"
        elif activity.touched(name, old, new):
            return "unknown"
        elif writes := self._list_writes_of(folder, name):
            first, last = (self._read_value(version) for version in writes[0])
            return "agent" if first in (old, "") and last == new else "unknown"
        if new:
            return "others"
        if not self.edits.observed:
            return "unknown"  # A script may delete a ref with no git.
        return "agent" if self._list_writes_of(folder, "packed-refs") else "others"

    def _list_writes_of(self, folder: str, file: str) -> list[tuple[Version, Version]]:
        """Return the observed versions of one of git's files. A linked worktree shares most with its repository."""
        names = dict.fromkeys((folder + file, self._layout.whole_of(folder) + file)) if self.edits.observed else {}
        return [self.edits.differences[name] for name in names if name in self.edits.differences]

    def _read_value(self, version: Version) -> str:
        is_readable = version.is_file and version.coverage == "kept"
        return self.edits.snapshots.read(version).decode(errors="replace").strip() if is_readable else ""

    def _wrote(self, name: str) -> bool:
        """Return whether the agent wrote one of git's files. Unobserved, it did if its git was at work just then."""
        if self.edits.observed or not self.activity:
            return name in self.edits.differences
        return self.activity.wrote(self._layout.path(name))

    def _changed_index(self, folder: str) -> bool:
        differences = self.edits.differences
        is_all_own = self.edits.observed or not self.activity
        wrote_index = is_all_own or bool(self.activity and self.activity.wrote_index(self._layout.path(folder)))
        old, new = differences.get(folder + INDEX, (ABSENT, ABSENT))
        if (wrote_index or new == ABSENT) and stages_differ(old, new, self.edits.snapshots):
            return True
        return any(wrote_index or self._wrote(name) for name in differences if is_under_way(name, folder))

    def _is_another_repository(self, folder: str, old: Refs) -> bool:
        """As after `rm -rf .git; git init`: objects have gone, and with them every commit that a ref was at."""
        gone = (name for name, (_, new) in self.edits.differences.items() if new == ABSENT and is_object(name))
        if not any(name.startswith(self._layout.whole_of(folder)) for name in gone):
            return False
        commits = {stash_id(name) or value for name, value in old.items() if not value.startswith("refs/")}
        return not GitRefs(self._layout.path(folder)).has_any(commits)

    def _others_wrote_in(self, folder: str) -> bool:
        """Return whether a new repository got its HEAD or its log of HEAD from anything but the agent."""
        written = [folder + name for name in (HEAD, "logs/HEAD") if folder + name in self.edits.differences]
        return any(self._layout.path(name).exists() and not self._wrote(name) for name in written)
