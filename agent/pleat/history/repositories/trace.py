"""What the agent's own git commands did, as git itself reports it.

Every command of a session gets variables that make git append to one file. The user's own terminal does not have them,
so what is in the file is the agent's doing, even if a script or a hook ran git.
"""

import contextlib
import json
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pleat.history.storage.versions import CLOCK_TICK

_UPDATE = re.compile(r" \d+: (\S+) ([0-9a-f]{40,64}|\(null\)) -> ([0-9a-f]{40,64}|\(null\)) ")
# For these, git gives a ref's name and no values: a rename, a copy, a dropped stash, and a deletion in older versions.
_NAMED = re.compile(r"debug\.c:\d+ +(?:(?:rename_ref|copy_ref): (\S+) -> (\S+) |reflog_expire: (\S+):|(refs/\S+)$)")


@dataclass
class GitProcess:
    start: float
    end: float
    indexes: set[str] = field(default_factory=set)  # the git folders in which it wrote an index
    hooks: dict[int, list[float]] = field(default_factory=dict)  # when each hook or other script began and ended

    def was_at_work(self, time: float) -> bool:
        """Return whether git itself was running at a time, and not waiting for a hook.

        A hook may take minutes, in which the user goes on saving files.
        """
        for began, *exits in self.hooks.values():
            ended = exits[0] if exits else self.end
            if began < time < ended:
                return False
        return self.start - CLOCK_TICK <= time <= self.end


@dataclass
class GitActivity:
    updates: dict[str, list[tuple[str, str]]] = field(default_factory=lambda: defaultdict(list))  # "" is no value
    named: set[str] = field(default_factory=set)
    processes: dict[str, GitProcess] = field(default_factory=dict)

    def has_touched(self, ref: str, old: str, new: str) -> bool:
        """Return whether the agent had any part in a ref's move from `old` to `new`.

        The trace does not name the repository, and a test suite may have its own. So the values must fit.
        """
        if ref in self.named:
            return True
        for before, after in self.updates.get(ref, ()):
            has_left_old = bool(old) and before == old and after != old
            if after == new or has_left_old:
                return True
        return False

    def has_moved(self, ref: str, old: str, new: str) -> bool:
        """Return whether the agent's updates alone took a ref from one value to another."""
        reached = {old}
        for before, after in self.updates.get(ref, ()):
            if before in reached or not before:
                reached.add(after)
        return new in reached or (ref in self.named and "" in (old, new))

    def has_written_index(self, git_folder: Path) -> bool:
        return any(os.path.realpath(git_folder) in process.indexes for process in self.processes.values())

    def has_written(self, path: Path) -> bool:
        """Return whether a file last changed while git was at work."""
        try:
            changed = path.lstat().st_ctime
        except OSError:
            return False
        return any(process.was_at_work(changed) for process in self.processes.values())


class GitTrace:
    def __init__(self, file: Path) -> None:
        """Keep the trace in `file`, which must lie where no sandboxed command can put a link in its place."""
        self.file = file

    @property
    def variables(self) -> dict[str, str]:
        return {"GIT_TRACE2_EVENT": str(self.file)}

    @property
    def variables_for_refs(self) -> dict[str, str]:
        """These are only for where nothing else shows who moved a ref. They make `git branch NAME ID` fail."""
        return {"GIT_TRACE_REFS": str(self.file)}

    def clear(self) -> None:
        """Empty the file to which git reports, before the next command."""
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.file.write_bytes(b"")

    @property
    def size(self) -> int:
        return self.file.stat().st_size if self.file.exists() else 0

    def read(self, start: int = 0) -> GitActivity:
        """Return what git has reported since the file had the size `start`."""
        activity = GitActivity()
        with contextlib.suppress(FileNotFoundError), self.file.open(errors="surrogateescape") as lines:
            lines.seek(start)
            for line in lines:
                if line.startswith("{"):
                    with contextlib.suppress(ValueError, LookupError, TypeError):  # A command can write here too.
                        _record_event(json.loads(line), activity.processes)
                elif update := _UPDATE.search(line):
                    old, new = ("" if _is_null_oid(value) else value for value in (update[2], update[3]))
                    activity.updates[update[1]].append((old, new))
                elif named := _NAMED.search(line):
                    activity.named.update(filter(None, named.groups()))
        return activity

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)


def _is_null_oid(value: str) -> bool:
    """Return whether a value in the trace stands for no object. Git writes that as zeros, or as "(null)"."""
    return value == "(null)" or not value.strip("0")


def _record_event(event: dict[str, str], processes: dict[str, GitProcess]) -> None:
    """Add one of git's trace2 events to what is known of its process: its times, its indexes and its hooks."""
    time = datetime.fromisoformat(event["time"]).timestamp()
    process = processes.setdefault(event["sid"], GitProcess(time, time))
    process.end = time
    if event.get("label") == "do_write_index":
        process.indexes.add(os.path.realpath(Path(event["msg"]).parent))
    elif event.get("child_class") == "hook" or (event.get("child_class") == "?" and event.get("use_shell")):
        process.hooks[int(event["child_id"])] = [time]
    elif event["event"] == "child_exit" and int(event["child_id"]) in process.hooks:
        process.hooks[int(event["child_id"])].append(time)
