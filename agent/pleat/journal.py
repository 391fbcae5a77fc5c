"""The one door through which events enter a session: to the disk first, then the fold, then whoever listens."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from pleat.config.secrets import Secrets
from pleat.context.context import Context
from pleat.context.usage import UsageTotals
from pleat.transcript import storage
from pleat.transcript.events import Event
from pleat.transcript.live import Signal
from pleat.transcript.storage import Transcript

E = TypeVar("E", bound=Event)
Listener = Callable[[Event | Signal], None]


class Journal:
    """With no file, it is the same fold in memory, for replay and simulation."""

    def __init__(self, events: Iterable[Event] = (), file: Transcript | None = None) -> None:
        self.file, self.context, self.usage = file, Context(), UsageTotals()
        self.listeners: list[Listener] = []
        self.secrets = Secrets()
        self.clock: Callable[[], float] = time.time
        self.next_id = 0
        for event in events:
            self.apply(event)

    def record(self, event: E, parent: int | None = None) -> E:
        """Save an event and return it as saved. `parent` is for a rewind; the default is the latest event."""
        if parent is None and self.context.branch:
            parent = self.context.branch[-1].id
        event = event.model_copy(update={"id": self.next_id, "parent": parent, "time": round(self.clock(), 3)})
        if self.file:
            line = storage.encode(event, self.secrets.mask_fields)
            self.file.append(line)
            event = cast(E, storage.decode(line))  # so that a resume folds the very same values
        self.apply(event)
        self.emit(event)
        return event

    def apply(self, event: Event) -> None:
        self.usage.apply(event, self.context)
        self.context.apply(event)
        self.next_id = max(self.next_id, event.id + 1)

    def emit(self, event: Event | Signal) -> None:
        for listener in self.listeners:
            listener(event)

    def scrub(self, text: str) -> str:
        return self.secrets.mask(text)
