"""A recording that can be stepped through. It runs no tool and calls no model."""

import bisect

from pleat.context.context import Context
from pleat.context.journal import Journal
from pleat.context.usage import UsageTotals
from pleat.transcript.events import Event
from pleat.transcript.text import format_event_text
from pleat.views.rows import Rows


class Playback:
    def __init__(self, events: list[Event]) -> None:
        self.events = events
        # A stop is just before a reply, when the context is exactly what the model was sent, or after a compaction.
        after_compactions = {n + 1 for n, event in enumerate(events) if event.type == "compaction"}
        before_replies = {n for n, event in enumerate(events) if event.type == "reply"}
        self.stops = sorted(before_replies | after_compactions | {len(events)})
        self.compactions = [n for n, stop in enumerate(self.stops) if stop in after_compactions]
        self.at = 0
        self._applied = 0
        self._restart()

    @property
    def context(self) -> Context:
        return self._journal.context

    @property
    def usage(self) -> UsageTotals:
        return self._journal.usage

    @property
    def at_end(self) -> bool:
        return self.at == len(self.stops) - 1

    def go(self, stop: int) -> None:
        """Move to a stop, or to the nearest one that exists."""
        self.at = max(0, min(stop, len(self.stops) - 1))
        if self.stops[self.at] < self._applied:
            self._restart()  # Events can only be applied forwards.
        for event in self.events[self._applied : self.stops[self.at]]:
            self._journal.apply(event)
            self.rows.apply(event)
        self._applied = self.stops[self.at]

    def build_context_before(self) -> Context:
        """Return the context as it was before the latest event."""
        return Context.of(self.events[: self._applied - 1])

    def find(self, text: str) -> tuple[int, Event] | None:
        """Return the next stop that shows some text, going round at the end, and the event that holds it."""
        for n in (*range(self._applied, len(self.events)), *range(self._applied)):
            if text.casefold() in format_event_text(self.events[n]).casefold():
                return bisect.bisect_right(self.stops, n), self.events[n]
        return None

    def _restart(self) -> None:
        self._journal = Journal()
        self.rows = Rows(self.context)
        self._applied = 0
