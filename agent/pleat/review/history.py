"""The versions that each file went through, with the cause of each step. A gap between two is somebody else's work."""

import bisect
import stat
from dataclasses import dataclass, field, replace

from pleat.review.causes import changes_with_causes
from pleat.safety.changes.recorder import entry_name
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import Version
from pleat.transcript.events import Change, Checkpoint, Event
from pleat.views.review import OUTSIDE, Cause

# Moments are counted in events' ids. What others did has no event, and lies half way between two.
HALF_WAY = 0.5
BEFORE_THE_SESSION = -1


@dataclass(frozen=True)
class Step:
    at: float
    version: Version  # what it left
    cause: Cause


@dataclass
class FileHistory:
    first: Version
    steps: list[Step] = field(default_factory=list)

    @property
    def last(self) -> Version:
        return self.steps[-1].version if self.steps else self.first

    def at(self, moment: float) -> Version:
        return next((step.version for step in reversed(self.steps) if step.at <= moment), self.first)


def recorded(events: list[Event], snapshots: Snapshots) -> dict[str, FileHistory]:
    found: dict[str, FileHistory] = {}
    for at, change, cause in changes_with_causes(events):
        listed, doubtful = set(change.paths), set(change.doubtful)
        for name, (old, new) in snapshots.differences(change.before, change.after).items():
            entry = entry_name(name, old, new)
            if entry not in listed or entry.endswith("/") or snapshots.layout.repository_of(entry) == entry:
                continue
            history = found.setdefault(name, FileHistory(old))
            if history.last != old:
                history.steps.append(Step(at - HALF_WAY, old, OUTSIDE))
            history.steps.append(Step(at, new, replace(cause, is_certain=False) if entry in doubtful else cause))
    return found


def changed_between_commands(events: list[Event], snapshots: Snapshots) -> dict[str, FileHistory]:
    """A command's snapshots see the whole workspace, and so the files that only others have changed."""
    of_commands = {event.snapshot for event in events if isinstance(event, Checkpoint) and event.paths is None}
    wholes = [event for event in events if isinstance(event, Change) and event.before in of_commands]
    if not wholes:
        return {}
    # What changed after an earlier session ended is no part of it.
    end = snapshots.take() if wholes[-1].time > snapshots.began else wholes[-1].after
    layout, differences = snapshots.layout, snapshots.differences(wholes[0].before, end)
    return {
        name: FileHistory(old)
        for name, (old, new) in differences.items()
        if not (stat.S_ISDIR(old.mode | new.mode) or layout.repository_of(name) or layout.is_above(name))
    }


def bring_up_to_date(found: dict[str, FileHistory], events: list[Event], snapshots: Snapshots) -> None:
    """Add a step to each file that is no longer as the session left it."""
    for name, now in snapshots.versions(snapshots.take(found), found).items():
        history = found[name]
        if now != history.last:
            at = max([moment_of_change(name, events, snapshots), *(step.at + HALF_WAY for step in history.steps[-1:])])
            history.steps.append(Step(at, now, OUTSIDE))


def moment_of_change(name: str, events: list[Event], snapshots: Snapshots) -> float:
    """Where among the events a file was last written. One that is gone may have gone just now."""
    try:
        written = snapshots.layout.path(name).lstat().st_ctime
    except OSError:
        return events[-1].id + HALF_WAY
    following = bisect.bisect(events, written, key=lambda event: event.time)
    return events[following - 1].id + HALF_WAY if following else BEFORE_THE_SESSION
