"""Which refs and indexes a change moved, and whether the agent moved them."""

import itertools
import re
from dataclasses import dataclass
from typing import Literal

from pleat.history import git
from pleat.history.edits import Edits
from pleat.history.git_refs import HEAD, STASH, GitRefs, Refs, get_current_ref, parse_stash_id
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
    """Return whether a path belongs to a merge, a rebase or the like that has stopped half way."""
    return name.startswith(git_folder) and bool(_UNDER_WAY.fullmatch(name.removeprefix(git_folder)))


def is_object(name: str) -> bool:
    """Return whether a path is one of git's loose objects or packs."""
    return bool(_OBJECT.search(name))


def stages_differ(one: Version, other: Version, folder: str, snapshots: Snapshots) -> bool:
    """Return whether two versions of the index stage different things. `git status` rewrites it with no change."""
    if one == other or "uncovered" in (one.coverage, other.coverage):
        return one != other
    staged, others = (git.list_staged(snapshots.read(each), snapshots.layout.path(folder)) for each in (one, other))
    return staged is None or staged != others


@dataclass
class GitComparison:
    edits: Edits
    activity: GitActivity | None  # With none, Pleat itself made the changes.

    def find_change_in(self, folder: str) -> GitChange | None:
        """Return what the agent did, or may have done, to the repository in a git folder. None is nothing."""
        old, new = self.edits.read_refs(folder)
        if old is None or new is None or self._is_another_repository(folder, old):
            is_shared = self._have_others_written_in(self._layout.find_whole_folder(folder))
            if is_shared:
                return GitChange(folder=folder, whole=True, doubtful=(HEAD,))
            return GitChange(folder=folder, whole=True)
        changed = (name for name in old | new if old.get(name) != new.get(name))
        movers = {name: self._find_mover(folder, name, old.get(name, ""), new.get(name, "")) for name in changed}
        moved = [name for name, mover in movers.items() if mover != "others"]
        if self._has_changed_index(folder):
            moved.append(INDEX)
        doubtful = tuple(name for name, mover in movers.items() if mover == "unknown")
        return GitChange(folder=folder, moved=tuple(moved), doubtful=doubtful) if moved else None

    def list_checked_out_by_others(self, folder: str) -> set[str]:
        """Return the files that somebody else has committed, pulled or checked out meanwhile."""
        old, new = (refs or {} for refs in self.edits.read_refs(folder))
        moves = [(name, old.get(name, ""), new.get(name, "")) for name in (HEAD, get_current_ref(new))]
        if all(one == other or self._find_mover(folder, name, one, other) == "agent" for name, one, other in moves):
            return set()
        start, end = old.get(get_current_ref(old), ""), new.get(get_current_ref(new), "")
        git, layout = GitRefs(self._layout.path(folder)), self._layout
        paths = git.list_changed_files(end, {start} - {""}) | git.list_changed_files(start, {end})
        return {layout.name(layout.path(layout.find_work_tree(folder) + path)) or "" for path in paths}

    @property
    def _layout(self) -> Layout:
        return self.edits.snapshots.layout

    def _find_mover(self, folder: str, name: str, old: str, new: str) -> Mover:
        """Return who moved a ref from `old` to `new`. An empty value is no ref.

        Git's trace has the values of each move. Observed writes also show those of libgit2, or of a script.
        """
        activity = self.activity
        if not activity:
            return "agent"
        if name == HEAD and "refs/" in old + new:  # Newer versions of git leave a change of branch out of the trace.
            has_written = self._has_agent_written(folder + HEAD) or self._has_agent_written(
                f"{folder}reftable/tables.list"
            )
            return "agent" if has_written else "others"
        if id := parse_stash_id(name):
            if self._has_agent_moved_stash(folder, id, activity, is_added=bool(new)):
                return "agent"
        elif activity.has_moved(name, old, new):
            return "agent"
        elif activity.has_touched(name, old, new):
            return "unknown"
        elif mover := self._find_mover_by_writes(folder, name, old, new):
            return mover
        elif not activity.updates and self._read_writes_of(folder, "reftable/tables.list"):
            return "unknown"  # It is a nested repository's, and was not traced.
        if new:
            return "others"
        return "others" if self.edits.observed else "unknown"  # A script may delete a ref with no git.

    def _find_mover_by_writes(self, folder: str, name: str, old: str, new: str) -> Mover | None:
        """Return who moved a ref, by the observed writes of its file and of packed-refs, or None if none tells."""
        loose = self._read_writes_of(folder, name)
        packed = [
            (_find_packed_value(before, name), _find_packed_value(after, name))
            for before, after in self._read_writes_of(folder, "packed-refs")
        ]
        packed = [(before, after) for before, after in packed if before != after]
        if not (steps := loose or packed):
            return None
        first = steps[0][0]
        last = steps[-1][1] or (packed[-1][1] if packed else "")
        is_alone = all(one[1] == following[0] for one, following in itertools.pairwise(steps))
        if is_alone and first in (old, "") and last == new and not self._was_written_after_git(folder, name):
            return "agent"
        return "unknown"

    def _was_written_after_git(self, folder: str, name: str) -> bool:
        """Return whether the agent ran git, but a ref's file last changed while that was not at work.

        The observer reads a file a moment after its write, and somebody else may have moved the ref by then.
        """
        path, activity = self._layout.path(self._layout.find_whole_folder(folder) + name), self.activity
        return bool(activity and activity.processes and path.is_file() and not activity.has_written(path))

    def _has_agent_moved_stash(self, folder: str, id: str, activity: GitActivity, is_added: bool) -> bool:
        """Return whether the trace, or else an observed write, shows that the agent added or dropped a stash."""
        values = {after for _, after in activity.updates.get(STASH, ())}
        has_dropped_one = STASH in activity.named or "" in values
        is_traced = id in values if is_added else has_dropped_one
        if is_traced:
            return True
        gained = 0  # by the agent's own writes. Somebody else may have stashed before, between or after them.
        for before, after in self._read_writes_of(folder, f"logs/{STASH}"):
            gained += after.count(f" {id} ") - before.count(f" {id} ")
        return gained > 0 if is_added else gained < 0

    def _read_writes_of(self, folder: str, file: str) -> list[tuple[str, str]]:
        """Return the text of one of git's files before and after each observed write.

        A linked worktree shares most of those files with its repository.
        """
        names = (folder + file, self._layout.find_whole_folder(folder) + file)
        if not self.edits.observed or self.edits.differences.keys().isdisjoint(names):
            return []
        writes = (write for write in self.edits.writes if write.name in names)
        return [(self._read_value(write.old), self._read_value(write.new or ABSENT)) for write in writes]

    def _read_value(self, version: Version) -> str:
        """Return what a version of a ref's file holds, or an empty text if no snapshot has it."""
        is_readable = version.is_file and version.coverage == "kept"
        return self.edits.snapshots.read(version).decode(errors="replace").strip() if is_readable else ""

    def _has_agent_written(self, name: str) -> bool:
        """Return whether the agent wrote one of git's files. Unobserved, it did if its git was at work just then."""
        if self.edits.observed or not self.activity:
            return name in self.edits.differences
        return self.activity.has_written(self._layout.path(name))

    def _has_changed_index(self, folder: str) -> bool:
        """Return whether the agent changed what is staged, or the state of a merge or a rebase that is under way."""
        differences = self.edits.differences
        is_all_own = self.edits.observed or not self.activity
        wrote_index = is_all_own or bool(self.activity and self.activity.has_written_index(self._layout.path(folder)))
        old, new = differences.get(folder + INDEX, (ABSENT, ABSENT))
        if (wrote_index or new == ABSENT) and stages_differ(old, new, folder, self.edits.snapshots):
            return True
        return any(wrote_index or self._has_agent_written(name) for name in differences if is_under_way(name, folder))

    def _is_another_repository(self, folder: str, old: Refs) -> bool:
        """Return whether a new repository has replaced the old, as after `rm -rf .git; git init`.

        Then objects have gone, and with them every commit that a ref was at.
        """
        gone = (name for name, (_, new) in self.edits.differences.items() if new == ABSENT and is_object(name))
        if not any(name.startswith(self._layout.find_whole_folder(folder)) for name in gone):
            return False
        commits = {parse_stash_id(name) or value for name, value in old.items() if not value.startswith("refs/")}
        return GitRefs(self._layout.path(folder)).list_missing(commits) == commits

    def _have_others_written_in(self, folder: str) -> bool:
        """Return whether a new repository got its HEAD or its log of HEAD from anything but the agent."""
        written = [folder + name for name in (HEAD, "logs/HEAD") if folder + name in self.edits.differences]
        return any(self._layout.path(name).exists() and not self._has_agent_written(name) for name in written)


def _find_packed_value(packed_refs: str, name: str) -> str:
    found = re.search(rf"(?m)^(\w+) {re.escape(name)}$", packed_refs)
    return found[1] if found else ""
