"""Telling a loop from work. A loop is the same calls with the same results, and no change in the workspace."""

import itertools
import re

from pleat.journal import Journal
from pleat.runtime import reminders
from pleat.safety.changes import ChangeRecorder
from pleat.transcript.events import Reply, Result

WARN_AT = 4  # The model is warned after this many steps in a row that brought nothing new.
STOP_AT = 16
WAITING_SECONDS = 20  # A step that takes this long is waiting for something, and costs little. It counts for less.

_WARNING = (
    "[You are repeating calls that give the same results, and nothing changes. "
    "Try something else, or say what blocks you. Otherwise the turn will be stopped.]"
)

# Two runs of one command differ in these, though nothing has changed.
_NOISE = re.compile(
    r"\d+(\.\d+)?\s?(ms|s|sec|seconds)\b|\b\d+:\d\d:\d\d\S*|\b0x[0-9a-f]{6,}|transcript_\S+|\btmp\w{6,}"
)


class LoopGuard:
    def __init__(self, journal: Journal, changes: ChangeRecorder) -> None:
        self._journal = journal
        self._changes = changes
        self._changes_seen = changes.count
        self._seen: set[int] = set()
        self._repeats = 0.0
        self._has_warned = False

    @property
    def reason_to_stop(self) -> str:
        if self._repeats < STOP_AT:
            return ""
        return "Stopped: the model keeps making the same calls with the same results, and nothing changes."

    def note_step(self, reply: Reply, seconds: float) -> None:
        context = self._journal.context
        since = list(itertools.takewhile(lambda event: event.id > reply.id, reversed(context.branch)))
        happenings = [
            f"{context.calls[event.id].text()} {_NOISE.sub('', event.output.text[-20_000:])}"
            for event in since
            if isinstance(event, Result)
        ]
        self.note(happenings, 0.1 if seconds >= WAITING_SECONDS else 1)

    def note(self, happenings: list[str], weight: float = 1) -> None:
        """A subagent's changes count too, because it shares the record of changes."""
        if self._changes.count != self._changes_seen:
            self._changes_seen = self._changes.count
            self._seen.clear()
        known = set(map(hash, happenings))
        self._repeats = self._repeats + weight if known <= self._seen else 0
        self._seen |= known
        if self._repeats >= WARN_AT and not self._has_warned:
            reminders.add(self._journal, "loop", _WARNING)
        self._has_warned = self._repeats >= WARN_AT
