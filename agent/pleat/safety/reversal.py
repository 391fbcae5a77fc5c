"""Working out how to take some changes back: what to restore, what to ask about, and what cannot be done."""

import contextlib
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path

from pleat.safety import git
from pleat.safety.changes import entry_name
from pleat.safety.snapshots.snapshots import Snapshots, folder_identity
from pleat.safety.snapshots.store import ABSENT, Version
from pleat.transcript.events import Change
from pleat_tools.support.workspace import within

# These files of a git folder hold the user's work. The others are logs and caches, which editors touch all day.
_GIT_STATE = re.compile(r"(^|/)(HEAD|index|config|packed-refs|refs/(?!remotes/).+)$")


@dataclass
class PathHistory:
    entry: str  # This is its name for the user.
    first: Version  # This is how it was before the first of the changes.
    steps: list[tuple[Version, Version]] = field(default_factory=list)
    certain: set[tuple[Version, Version]] = field(default_factory=set)  # These steps are known to be the agent's.


@dataclass
class Reversal:
    targets: dict[str, Version] = field(default_factory=dict)  # Each path is to become this.
    entries: dict[str, str] = field(default_factory=dict)  # Each target has this name for the user.
    doubtful: set[str] = field(default_factory=set)  # These entries may hold somebody else's work.
    not_kept: set[str] = field(default_factory=set)  # These entries are in no snapshot, before or after.
    regenerable: set[str] = field(default_factory=set)  # These were deleted, and a tool can make them again.

    def without_doubtful(self) -> dict[str, Version]:
        return {name: version for name, version in self.targets.items() if self.entries[name] not in self.doubtful}


def histories(changes: list[Change], snapshots: Snapshots) -> dict[str, PathHistory]:
    found: dict[str, PathHistory] = {}
    for change in changes:
        listed, doubtful = set(change.paths), set(change.doubtful)
        differences = snapshots.differences(change.before, change.after) if listed else {}
        for name, step in differences.items():
            entry = entry_name(name, *step, snapshots)
            if entry not in listed:
                continue
            history = found.setdefault(name, PathHistory(entry, step[0]))
            if history.steps[-1:] != [step]:  # Calls that run side by side see the same step.
                history.steps.append(step)
            if entry not in doubtful:
                history.certain.add(step)
    return found


def plan(changes: list[Change], snapshots: Snapshots) -> Reversal:
    found = histories(changes, snapshots)
    found |= _later_git_changes(changes, found, snapshots)
    snapshots.take(found)
    in_use = _open_files(snapshots.root)
    present = snapshots.newest(found)
    reversal = Reversal()
    for name, history in found.items():
        target, now = history.first, present[name]
        if target in (now, history.steps[-1][1]) or _must_stay(name, target, found, snapshots):
            continue
        if "regenerable" in (target.coverage, now.coverage):
            reversal.regenerable |= {history.entry} if now == ABSENT else set()
        elif "uncovered" in (target.coverage, now.coverage):
            reversal.not_kept.add(history.entry)
        else:
            reversal.targets[name] = target
            reversal.entries[name] = history.entry
            is_open = name in in_use and not snapshots.repository_of(name)
            if is_open or _may_be_anothers(name, history, now, snapshots):
                reversal.doubtful.add(history.entry)
    _leave_idle_repositories(reversal, found, snapshots)
    if any(history.first.coverage == "uncovered" and present[name] == ABSENT for name, history in found.items()):
        # A file that cannot come back may live on in a new one, moved or compressed. So no new file is removed.
        reversal.targets = {name: version for name, version in reversal.targets.items() if version != ABSENT}
    _leave_renamed_folders(reversal, found, present, snapshots.root)
    return reversal


def _later_git_changes(
    changes: list[Change], found: dict[str, PathHistory], snapshots: Snapshots
) -> dict[str, PathHistory]:
    """A repository goes back as a whole, so what others have done to it since belongs to the reversal too."""
    firsts: dict[str, str] = {}
    for change in changes:
        for entry in change.paths:
            if snapshots.repository_of(entry) == entry:
                firsts.setdefault(entry, change.before)
    now = snapshots.take() if firsts else ""
    return {
        name: PathHistory(repository, step[0], [step])
        for repository, before in firsts.items()
        for name, step in snapshots.differences(before, now).items()
        if name.startswith(repository) and name not in found
    }


def _open_files(root: Path) -> set[str]:
    """The files that some process holds open for writing. A database would lose what it writes after an undo."""
    names = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    target = descriptor.readlink()
                    if within(target, root) and descriptor.lstat().st_mode & stat.S_IWUSR:
                        names.add(str(target.relative_to(root)))
    return names


def _leave_renamed_folders(
    reversal: Reversal, found: dict[str, PathHistory], present: dict[str, Version], root: Path
) -> None:
    """After `mv .venv old`, the old name cannot be restored, so what lies under the new one must stay."""
    gone = {history.first.content for history in found.values() if history.first.coverage == "regenerable"}
    for folder in [name for name in reversal.targets if gone and stat.S_ISDIR(present[name].mode)]:
        with contextlib.suppress(OSError):
            if folder_identity((root / folder).lstat()) in gone:
                inside = f"{folder}/"
                reversal.targets = {name: old for name, old in reversal.targets.items() if not name.startswith(inside)}


def _must_stay(name: str, target: Version, found: dict[str, PathHistory], snapshots: Snapshots) -> bool:
    """Git's objects are never removed from a repository that stays: a later commit may need them."""
    if not (repository := snapshots.repository_of(name)):
        return False
    if name.endswith(".lock"):
        return target != ABSENT  # A lock that came back would stop git.
    head = found.get(f"{repository}HEAD")
    repository_is_new = head is not None and head.first == ABSENT
    return target == ABSENT and "/objects/" in name.removeprefix(repository[:-1]) and not repository_is_new


def _may_be_anothers(name: str, history: PathHistory, now: Version, snapshots: Snapshots) -> bool:
    """Bringing back what was deleted overwrites nothing, and so needs no question."""
    if now == ABSENT or stat.S_ISDIR(now.mode):
        return False
    if snapshots.repository_of(name) and not _is_git_state(name):
        return False
    unexplained = [step for step in history.steps if step not in history.certain]
    later_versions = [*(old for old, _ in history.steps[1:]), now]
    gaps = [(new, later) for (_, new), later in zip(history.steps, later_versions, strict=True)]
    return any(_really_differ(name, one, other, snapshots) for one, other in (*unexplained, *gaps))


def _leave_idle_repositories(reversal: Reversal, found: dict[str, PathHistory], snapshots: Snapshots) -> None:
    """A git folder in which only logs and caches have changed is left as it is."""
    changed = {
        reversal.entries[name]
        for name, target in reversal.targets.items()
        if snapshots.repository_of(name)
        and (
            (found[name].certain and found[name].steps[-1][1] == ABSENT)
            or (found[name].certain and not name.endswith("/index"))
            or (_is_git_state(name) and _really_differ(name, target, found[name].steps[-1][1], snapshots))
        )
    }
    for name in [name for name in reversal.targets if snapshots.repository_of(name)]:
        if reversal.entries[name] not in changed:
            del reversal.targets[name]
            reversal.doubtful.discard(reversal.entries[name])


def _is_git_state(name: str) -> bool:
    return bool(_GIT_STATE.search(name)) and "/logs/" not in name


def _really_differ(name: str, one: Version, other: Version, snapshots: Snapshots) -> bool:
    """`git status` rewrites the index with no change to what is staged."""
    is_index = snapshots.repository_of(name) and name.endswith("/index")
    if one == other or not is_index or "uncovered" in (one.coverage, other.coverage):
        return one != other
    staged = git.staged(snapshots.read(one))
    return not staged or staged != git.staged(snapshots.read(other))
