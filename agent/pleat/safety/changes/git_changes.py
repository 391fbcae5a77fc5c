"""Which refs and indexes changed between two snapshots, and whether the agent's own git changed them."""

import re
from dataclasses import dataclass

from pleat.safety import git
from pleat.safety.git_refs import HEAD, STASH, GitRefs, Refs, branch_of, stash_id
from pleat.safety.git_trace import GitActivity
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, Differences, Version
from pleat.transcript.events import GitChange

INDEX = "index"  # Among a change's refs, this stands for the index and for a merge or a rebase that is under way.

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
    snapshots: Snapshots
    before: str
    after: str
    differences: Differences
    activity: GitActivity | None  # With none, Pleat itself made the changes.

    def change_in(self, folder: str) -> GitChange | None:
        old, new = self._refs(folder)
        if old is None or new is None or self._is_another_repository(folder, old):
            whole = self.snapshots.layout.whole_of(folder)
            return GitChange(folder=folder, whole=True, doubtful=(HEAD,) * self._others_wrote_in(whole))
        changed = (name for name in old | new if old.get(name) != new.get(name))
        verdicts = {name: self._verdict(folder, name, old.get(name, ""), new.get(name, "")) for name in changed}
        moved = [name for name, verdict in verdicts.items() if verdict != "theirs"]
        moved += [INDEX] * self._changed_index(folder)
        doubtful = tuple(name for name, verdict in verdicts.items() if verdict == "unknown")
        return GitChange(folder=folder, moved=tuple(moved), doubtful=doubtful) if moved else None

    def others_checked_out(self, folder: str) -> bool:
        """Whether somebody else has committed or changed branch. Files that went away may be part of that."""
        old, new = self._refs(folder)
        if old is None or new is None:
            return False
        values = [(name, old.get(name, ""), new.get(name, "")) for name in (HEAD, branch_of(new))]
        return any(self._verdict(folder, name, one, other) != "own" for name, one, other in values if one != other)

    def _refs(self, folder: str) -> tuple[Refs | None, Refs | None]:
        return self.snapshots.refs(self.before, folder), self.snapshots.refs(self.after, folder)

    def _verdict(self, folder: str, name: str, old: str, new: str) -> str:
        """Who moved a ref: "own", "theirs" or "unknown". A script may delete one with no git, so that is unknown."""
        if not (activity := self.activity):
            return "own"
        if name == HEAD and "refs/" in old + new:  # Newer versions of git leave a change of branch out of the trace.
            files = (self.snapshots.layout.path(folder + file) for file in (HEAD, "reftable/tables.list"))
            return "own" if any(map(activity.wrote, files)) else "theirs"
        if id := stash_id(name):
            values = {after for _, after in activity.updates.get(STASH, ())}
            is_own = id in values if new else STASH in activity.named or "" in values
            return "own" if is_own else "theirs" if new else "unknown"
        if activity.led(name, old, new):
            return "own"
        return "unknown" if activity.touched(name, old, new) or not new else "theirs"

    def _changed_index(self, folder: str) -> bool:
        activity, path = self.activity, self.snapshots.layout.path
        wrote_index = not activity or activity.wrote_index(path(folder))
        old, new = self.differences.get(folder + INDEX, (ABSENT, ABSENT))
        if (wrote_index or new == ABSENT) and stages_differ(old, new, self.snapshots):
            return True
        under_way = (name for name in self.differences if is_under_way(name, folder))
        return any(wrote_index or (activity and activity.wrote(path(name))) for name in under_way)

    def _is_another_repository(self, folder: str, old: Refs) -> bool:
        """As after `rm -rf .git; git init`: objects have gone, and with them every commit that a ref was at."""
        layout = self.snapshots.layout
        gone = (name for name, (_, new) in self.differences.items() if new == ABSENT and is_object(name))
        if not any(name.startswith(layout.whole_of(folder)) for name in gone):
            return False
        commits = {stash_id(name) or value for name, value in old.items() if not value.startswith("refs/")}
        return not GitRefs(layout.path(folder)).has_any(commits)

    def _others_wrote_in(self, folder: str) -> bool:
        """Whether a repository that is new got its HEAD or its log of HEAD from anything but the agent's git."""
        written = (folder + name for name in (HEAD, "logs/HEAD"))
        paths = [self.snapshots.layout.path(name) for name in written if name in self.differences]
        return bool(self.activity and any(path.exists() and not self.activity.wrote(path) for path in paths))
