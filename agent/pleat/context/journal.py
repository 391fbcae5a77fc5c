"""The journal: every event is written to the transcript, then applied to the context, then told to the listeners.

The model is sent the context, and the screen is a listener. So this is the one door at which secrets are masked.
"""

import logging
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self, TypeVar, cast

from pleat.context.context import Context
from pleat.context.usage import UsageTotals
from pleat.errors import UsageError
from pleat.masking import records
from pleat.masking.secrets import Secrets
from pleat.transcript import storage
from pleat.transcript.events import FORMAT, Event, Header, Notice, Reply, User
from pleat.transcript.live import Delta, LiveEvent, StepStarted, ToolStarted
from pleat.transcript.storage import Transcript
from pleat.version import VERSION

E = TypeVar("E", bound=Event)
T = TypeVar("T")
Listener = Callable[[Event | LiveEvent], None]


class Journal:
    """With no file it works in memory, for replay and simulation."""

    def __init__(
        self, events: Iterable[Event] = (), file: Transcript | None = None, secrets: Secrets | None = None
    ) -> None:
        self.file, self.context, self.usage = file, Context(), UsageTotals()
        self.listeners: list[Listener] = []
        self.secrets = secrets or Secrets()
        self.clock: Callable[[], float] = time.time
        self.next_id = 0
        self.damaged_lines: list[int] = []
        for event in events:
            self.apply(event)
            if secrets:
                _note_said(event, secrets)

    @classmethod
    def create(cls, folder: Path, workspace: Path, origin: str = "", secrets: Secrets | None = None) -> Self:
        journal = cls(file=Transcript.create(folder))
        journal.record(Header(format=FORMAT, workspace=str(workspace), version=VERSION, origin=origin))
        journal.secrets = secrets or journal.secrets  # Their first use is slow, and the header needs none.
        return journal

    @classmethod
    def reopen(cls, path: Path, secrets: Secrets | None = None) -> Self:
        """Lock a transcript, and return a journal that goes on with it."""
        if not (header := storage.read_header(path)):
            raise UsageError(f"{path} is not a Pleat transcript.")
        file = Transcript(path)  # It is locked before it is read.
        events, damaged_lines = storage.read(path)
        if secrets and header.format == 1:  # Version 0.1 masked only its own key.
            for event in events:
                _note_said(event, secrets)
            events = [records.mask_record(event, secrets) for event in events]
        journal = cls(events, file, secrets)
        journal.damaged_lines = damaged_lines
        return journal

    @property
    def path(self) -> Path:
        assert self.file
        return self.file.path

    @property
    def is_used(self) -> bool:
        """Whether the user has said, pinned or merged anything. A session without that leaves no file."""
        return any(event.type in ("user", "pin", "merge") for event in self.context.events.values())

    def record(self, event: E, parent: int | None = None) -> E:
        """Save an event and return it as saved. `parent` is for a rewind; the default is the latest event."""
        if parent is None and self.context.branch:
            parent = self.context.branch[-1].id
        event = event.model_copy(update={"id": self.next_id, "parent": parent, "time": round(self.clock(), 3)})
        if self.file:
            _note_said(event, self.secrets)
            line = storage.encode(self.masked(event))
            self.file.append(line)
            event = cast(E, storage.decode(line))  # A resume must apply the very same values.
        self.apply(event)
        tell(self.listeners, event)
        return event

    def apply(self, event: Event) -> None:
        self.usage.apply(event, self.context)
        self.context.apply(event)
        self.next_id = max(self.next_id, event.id + 1)

    def emit(self, event: LiveEvent) -> None:
        """Tell the listeners of something that is not saved."""
        is_the_models = isinstance(event, Delta | StepStarted | ToolStarted)  # It knows no secret that is new on disk.
        mask = records.mask_record_as_known if is_the_models else records.mask_record
        tell(self.listeners, mask(event, self.secrets))

    def warn(self, text: str) -> None:
        self.record(Notice(text=text, level="warning"))

    def masked(self, record: T) -> T:
        """Return any record with its secrets masked, as it would be saved. This is for what is cut or sent first."""
        return records.mask_record(record, self.secrets)

    def mask(self, text: str, said: bool = False) -> str:
        return self.secrets.mask(text, said)


def tell(listeners: list[Listener], event: Event | LiveEvent) -> None:
    """Pass an event to each listener. One that raises harms nothing."""
    for listener in tuple(listeners):
        try:
            listener(event)
        except Exception:
            logging.getLogger(__name__).exception("A listener failed on a %s event.", event.type)


def _note_said(event: Event, secrets: Secrets) -> None:
    if isinstance(event, Reply):
        texts = [event.text, event.reasoning, *(call.text() for call in event.calls)]
        secrets.note_said("\n".join(texts), by_user=False)
    elif isinstance(event, User):
        secrets.note_said(event.text, by_user=True)
