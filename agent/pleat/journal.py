"""The journal: every event is written to the transcript, then applied to the context, then told to the listeners."""

import logging
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self, TypeVar, cast

from pleat.config.secrets import Secrets
from pleat.config.version import VERSION
from pleat.context.context import Context
from pleat.context.usage import UsageTotals
from pleat.errors import UsageError
from pleat.transcript import storage
from pleat.transcript.events import FORMAT, Event, Header, Notice
from pleat.transcript.live import LiveEvent
from pleat.transcript.storage import Transcript

E = TypeVar("E", bound=Event)
Listener = Callable[[Event | LiveEvent], None]


class Journal:
    """With no file it works in memory, for replay and simulation."""

    def __init__(self, events: Iterable[Event] = (), file: Transcript | None = None) -> None:
        self.file, self.context, self.usage = file, Context(), UsageTotals()
        self.listeners: list[Listener] = []
        self.secrets = Secrets()
        self.clock: Callable[[], float] = time.time
        self.next_id = 0
        self.damaged_lines: list[int] = []
        for event in events:
            self.apply(event)

    @classmethod
    def create(cls, folder: Path, workspace: Path, origin: str = "") -> Self:
        journal = cls(file=Transcript.create(folder))
        journal.record(Header(format=FORMAT, workspace=str(workspace), version=VERSION, origin=origin))
        return journal

    @classmethod
    def reopen(cls, path: Path) -> Self:
        if not storage.header_of(path):
            raise UsageError(f"{path} is not a Pleat transcript.")
        file = Transcript(path)  # It is locked before it is read.
        events, damaged_lines = storage.read(path)
        journal = cls(events, file)
        journal.damaged_lines = damaged_lines
        return journal

    @property
    def path(self) -> Path:
        assert self.file
        return self.file.path

    def record(self, event: E, parent: int | None = None) -> E:
        """Save an event and return it as saved. `parent` is for a rewind; the default is the latest event."""
        if parent is None and self.context.branch:
            parent = self.context.branch[-1].id
        event = event.model_copy(update={"id": self.next_id, "parent": parent, "time": round(self.clock(), 3)})
        if self.file:
            line = storage.encode(event, self.secrets.mask_fields)
            self.file.append(line)
            event = cast(E, storage.decode(line))  # A resume must apply the very same values.
        self.apply(event)
        self.emit(event)
        return event

    def apply(self, event: Event) -> None:
        self.usage.apply(event, self.context)
        self.context.apply(event)
        self.next_id = max(self.next_id, event.id + 1)

    def emit(self, event: Event | LiveEvent) -> None:
        for listener in tuple(self.listeners):
            try:
                listener(event)
            except Exception:
                logging.getLogger(__name__).exception("A listener failed on a %s event.", event.type)

    def warn(self, text: str) -> None:
        self.record(Notice(text=text, level="warning"))

    def mask(self, text: str) -> str:
        return self.secrets.mask(text)
