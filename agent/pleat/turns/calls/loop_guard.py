"""Telling a loop from work. A loop is a run of steps that make no new call and get no new result."""

import itertools
import re

from pleat.context.journal import Journal
from pleat.history.recorder import ChangeRecorder
from pleat.transcript.events import Reply, Result
from pleat.turns import reminders

WARN_AT = 4  # repeated steps in a row
STOP_AT = 16
NEAR_REPEAT = 0.4  # the weight of a repeat that changed a file or printed other numbers, and so may be progress
WAITING = 0.1  # the weight of a repeat that took long: it waits for something, and costs little
WAITING_SECONDS = 20

_WARNING = (
    "[You are repeating calls that give the same results, and nothing changes. "
    "Try something else, or say what blocks you. Otherwise the turn will be stopped.]"
)

# Two runs of one command differ in these, though nothing has changed.
_NOISE = re.compile(
    r"\d+(\.\d+)?\s?(ms|s|sec|seconds)\b|\b\d+:\d\d:\d\d\S*|\b0x[0-9a-f]{6,}|transcript_\S+|\btmp[.\w]{6,}"
)
_WORD_WITH_A_DIGIT = re.compile(r"\b[^\W\d]*+\d[\w-]*")


class LoopGuard:
    def __init__(self, journal: Journal, changes: ChangeRecorder) -> None:
        self._journal = journal
        self._changes = changes
        self._changes_seen = changes.count
        self._calls: set[int] = set()  # every call of this turn
        self._seen: set[int] = set()  # calls with their results, since a new call last changed a file
        self._unhashed: list[tuple[str, Result]] = []  # These join `_seen` only once a call is repeated.
        self._repeats = 0.0
        self._has_warned = False

    @property
    def reason_to_stop(self) -> str:
        if self._repeats < STOP_AT:
            return ""
        return "Stopped: the model keeps making the same calls with the same results, and nothing changes."

    def note_step(self, reply: Reply, seconds: float) -> None:
        """Count a step as a repeat if none of its calls and results is new."""
        context = self._journal.context
        since = itertools.takewhile(lambda event: event.id > reply.id, reversed(context.branch))
        results = [(context.calls[event.id].text(), event) for event in since if isinstance(event, Result)]
        calls = {hash(call) for call, _ in results}
        has_changed_files, self._changes_seen = self._changes.count != self._changes_seen, self._changes.count

        if not calls <= self._calls:
            if has_changed_files:  # After a new edit, it is right to run the same checks again.
                self._seen.clear()
                self._unhashed.clear()
            self._calls |= calls
            self._unhashed += results
            self._repeats, self._has_warned = 0, False
            return

        self._seen.update(*_hash_results(self._unhashed))
        self._unhashed.clear()
        exact, without_numbers = _hash_results(results)
        weight = NEAR_REPEAT if has_changed_files or not exact <= self._seen else 1
        self._count(without_numbers, weight * (WAITING if seconds >= WAITING_SECONDS else 1))
        self._seen |= exact

    def note_objection(self, reason: str) -> None:
        """Count a hook's objection as a step: one that sends the model back for ever is a loop too."""
        self._count({hash(reason)}, 1)

    def _count(self, happenings: set[int], weight: float) -> None:
        self._repeats = self._repeats + weight if happenings <= self._seen else 0
        self._seen |= happenings
        if self._repeats >= WARN_AT and not self._has_warned:
            reminders.add(self._journal, "loop", _WARNING)
        self._has_warned = self._repeats >= WARN_AT


def _hash_results(results: list[tuple[str, Result]]) -> tuple[set[int], set[int]]:
    """Return two sets of hashes of calls with their results: as they are, and with the numbers left out."""
    exact, without_numbers = set(), set()
    for call, result in results:
        text = _NOISE.sub("", result.output.text[-20_000:])
        exact.add(hash((call, text)))
        # A subagent's result holds its own calls, in which numbers matter.
        without_numbers.add(hash((call, text if result.output.report else _WORD_WITH_A_DIGIT.sub("0", text))))
    return exact, without_numbers
