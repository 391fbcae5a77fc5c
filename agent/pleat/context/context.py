"""The context: what the model is sent, built by applying the transcript's events in order.

Resume, replay, rewind and simulation all build it this way. It decides nothing: every decision is in an event.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

from pleat.context.messages import Message, Request, well_formed
from pleat.transcript.events import (
    Call,
    Compaction,
    Event,
    Fold,
    Goal,
    Pin,
    Reminder,
    Reply,
    Result,
    Setup,
    Todo,
    Uncompact,
    Unpin,
    User,
    WorkingSet,
)
from pleat_tools.support.todo_list import TodoList

Kind = Literal["brief", "user", "pin", "reply", "result", "reminder", "files"]
State = Literal["whole", "cut", "folded"]
MISS_MEMORY = 60  # The rate of look-ups is averaged over about this many results.
_SHAPES_THE_PROMPT = ("provider", "model", "system", "tools", "quirks", "images_from")


@dataclass(frozen=True, slots=True)
class Item:
    """One thing in the context."""

    event: Event
    kind: Kind
    message: Message
    tokens: int
    state: State = "whole"

    @property
    def id(self) -> int:
        """That of the event that brought it. A working set comes along with another, and takes the negative."""
        return -self.event.id if self.kind == "files" else self.event.id


class Context:
    def __init__(self) -> None:
        self.events: dict[int, Event] = {}  # all of them, those left behind by a rewind too
        self.calls: dict[int, Call] = {}  # by the id of the result
        self._reset()

    def _reset(self) -> None:
        self.branch: list[Event] = []  # the events that lead to the present
        self.items: dict[int, Item] = {}
        self.pins: dict[int, Pin] = {}
        self.pinned_rules: set[str] = set()  # These files have been pinned once, and are not pinned again.
        self.instructing: list[Event] = []  # These messages and results brought skills.
        self.setup = Setup(model="")
        self.todo_list = TodoList()
        self.goal: Goal | None = None
        self.last_reply: Reply | None = None
        self.last_restore = 0  # the last event by which the user brought something back
        self.rewritten = 0  # the last event that changed what had already been sent
        self.last_fold = 0  # The working set was last chosen at this event.
        self.miss_rate = 0.0  # This share of the recent results were look-ups.
        self.estimate = 0  # the conversation's size by our own count
        self.uncompacted_tokens = 0  # its size had nothing ever been folded
        self.scale = 1.0  # the server's tokens for one of ours
        self._anchor = (0, 0)  # the last request's size, by our estimate and by the server
        self._reasoning_field = ""
        self._before_compactions: list[dict[int, Item]] = []

    @classmethod
    def of(cls, events: list[Event]) -> "Context":
        context = cls()
        for event in events:
            context.apply(event)
        return context

    def apply(self, event: Event) -> None:
        if self.branch and event.parent != self.branch[-1].id and event.parent in self.events:
            lineage = self.lineage(event.parent)
            self._reset()
            for earlier in lineage:
                self._advance(earlier)
        self.events[event.id] = event
        self._advance(event)

    def lineage(self, last: int) -> list[Event]:
        """The events that lead to one. Where a damaged line broke the chain, the line before stands in."""
        line = [self.events[last]]
        while (parent := line[-1].parent) is not None and parent < line[-1].id:
            line.append(next(self.events[id] for id in range(parent, -1, -1) if id in self.events))
        return line[::-1]

    def _advance(self, event: Event) -> None:
        self.branch.append(event)
        if event.type in ("user", "reply", "result", "reminder"):
            self._add(event)
        else:
            self._alter(event)

    def _add(self, event: Event) -> None:
        if isinstance(event, Reply):
            self._calibrate(event)
            self.last_reply = event
            self._reasoning_field = event.native.get("field", self._reasoning_field)
        elif isinstance(event, Result):
            asked = [call for call in (self.last_reply.calls if self.last_reply else ()) if call.id == event.call_id]
            self.calls[event.id] = asked[0] if asked else Call(id=event.call_id, name="tool", arguments="{}")
            self.miss_rate += (event.is_look_up - self.miss_rate) / MISS_MEMORY
            self.uncompacted_tokens -= event.again
        if (isinstance(event, User) and event.is_skill) or (isinstance(event, Result) and event.output.instructs):
            self.instructing.append(event)
        self.items[event.id] = item = self.original(event)
        self.estimate += item.tokens
        self.uncompacted_tokens += item.tokens

    def _alter(self, event: Event) -> None:
        match event:
            case Setup():
                if (event.provider, event.model) != (self.setup.provider, self.setup.model):
                    self.scale, self._anchor, self._reasoning_field = 1.0, (0, 0), ""
                if any(getattr(event, part) != getattr(self.setup, part) for part in _SHAPES_THE_PROMPT):
                    self.rewritten = event.id
                self.setup = event
            case Fold():
                self._fold(event)
            case Compaction():
                self._before_compactions.append(self.items)
                kept = {id: self.items[id] for id in event.kept if id in self.items}
                pins = {id: self.original(pin) for id, pin in self.pins.items() if pin.target not in kept}
                self.items = {event.id: self.original(event), **pins, **kept}
                self.last_fold = event.id
                if event.working_set:
                    self._place(event, event.working_set)
            case Uncompact() if self._before_compactions:
                self.items = self.uncompacted()
                self._before_compactions.pop()
                self.last_restore = event.id
            case Pin():
                self.pins[event.id] = event
                self.pinned_rules.add(event.rules)
                if event.target not in self.items:
                    self.items[event.id] = self.original(event)
                    self.uncompacted_tokens += event.tokens
            case Unpin():
                self.pins.pop(event.pin, None)
                self.items.pop(event.pin, None)
            case Goal():
                self.goal = event
            case Todo():
                self.todo_list = event.plan
        if event.type in ("fold", "compaction", "uncompact", "unpin"):
            self.rewritten = event.id
        if self.rewritten == event.id or event.type == "pin":
            self.estimate = sum(item.tokens for item in self.items.values())

    def _fold(self, event: Fold) -> None:
        for new in event.replacements:
            if old := self.items.get(new.id):
                message = replace(
                    old.message,
                    text=new.text,
                    calls=new.calls,
                    reasoning="",
                    native=self._signatures(old.message),
                    images=(),
                )
                self.items[new.id] = Item(old.event, old.kind, message, new.tokens, new.state)
        for id in event.restored:
            self.last_restore = event.id
            if id in self.items:
                self.items[id] = self.original(self.items[id].event)
        if event.working_set:
            self._place(event, event.working_set)

    def _signatures(self, message: Message) -> dict[str, Any]:
        """A fold drops reasoning, but for the signatures without which some models refuse their own calls."""
        details = message.native.get("reasoning_details", ()) if self.setup.traits.signed_details else ()
        signed = [detail for detail in details if "data" in detail]
        return {"by": message.native["by"], "reasoning_details": signed} if signed else {}

    def _place(self, event: Event, files: WorkingSet) -> None:
        items = [(id, item) for id, item in self.items.items() if item.kind != "files" or id in files.keeps]
        at = next((n for n, (id, _) in enumerate(items) if id == files.after), 0)
        self.last_fold = event.id
        if files.text:
            items.insert(at + 1, (-event.id, Item(event, "files", Message("note", files.text), files.tokens)))
        self.items = dict(items)

    def original(self, event: Event) -> Item:
        """An item as it first entered the context."""
        if isinstance(event, Result):
            text, output = event.output.text if event.shown is None else event.shown, event.output
            message = Message("tool", text, event.id, call_id=event.call_id, images=output.images, ok=output.ok)
            return Item(event, "result", message, event.tokens, "cut" if event.cut else "whole")
        if isinstance(event, Reply):
            message = Message("assistant", event.text, event.id, event.calls, event.reasoning, event.native)
            return Item(event, "reply", message, event.tokens)
        if isinstance(event, User):
            message = Message("user", event.text if event.shown is None else event.shown, event.id, images=event.images)
            return Item(event, "user", message, event.tokens, "cut" if event.cut else "whole")
        if isinstance(event, Reminder):
            return Item(event, "reminder", Message("note", event.text, event.id), event.tokens)
        if isinstance(event, Pin):
            return Item(event, "pin", Message("note" if event.rules else "user", event.text, event.id), event.tokens)
        assert isinstance(event, Compaction)
        return Item(event, "brief", Message("user", event.brief, event.id), event.tokens)

    # What is sent

    def request(self, before: int | None = None, then: str = "") -> Request:
        """The next request; or, for a summary, the part before one item with a question added."""
        messages: list[Message] = []
        acknowledgement = ""
        for id, item in self.items.items():
            if id == before:
                break
            # The brief, its working set and the pins make one message. The acknowledgement is the second.
            if acknowledgement and item.kind not in ("files", "pin"):
                messages.append(Message("assistant", acknowledgement))
                acknowledgement = ""
            messages.append(item.message)
            if item.kind == "brief" and isinstance(item.event, Compaction):
                acknowledgement = item.event.acknowledgement
        if then:
            messages.append(Message("user", then))
        return Request(self.setup, well_formed(messages), self.rewritten, self._reasoning_field, bool(then))

    @property
    def brief(self) -> Compaction | None:
        first = next(iter(self.items.values()), None)
        return first.event if first and isinstance(first.event, Compaction) else None

    @property
    def active_goal(self) -> Goal | None:
        return self.goal if self.goal and self.goal.state == "active" else None

    @property
    def was_rewritten(self) -> bool:
        """Whether anything that the model was shown is out of view."""
        return self.last_fold > 0 or self.uncompacted_tokens != self.estimate

    @property
    def pinned(self) -> set[int]:
        return {pin.target for pin in self.pins.values() if pin.target is not None}

    @property
    def just_restored(self) -> bool:
        """Whether the user has brought something back that the model has not finished a turn with."""
        for event in reversed(self.branch if self.last_restore else ()):
            if event.id <= self.last_restore or (isinstance(event, Reply) and not event.calls):
                return event.id <= self.last_restore
        return False

    def uncompacted(self) -> dict[int, Item]:
        """The items as they would be with the last compaction taken back."""
        brief = next(iter(self.items))
        items = self._before_compactions[-1] | {
            id: self.original(i.event) for id, i in self.items.items() if id > brief
        }
        for id in self.pinned & items.keys():
            items[id] = self.original(items[id].event)
        return {
            id: item
            for id, item in items.items()
            if item.kind != "pin" or (id in self.pins and self.pins[id].target not in items)
        }

    # How big it is

    @property
    def fixed(self) -> int:
        return self.setup.system_tokens + self.setup.tool_tokens

    @property
    def tokens(self) -> int:
        """The next request's size."""
        return self.size_with(self.estimate)

    def size_with(self, estimate: int) -> int:
        """The server's last count, and a scaled estimate of what would have changed since."""
        ours, (ours_then, theirs_then) = self.fixed + estimate, self._anchor
        if ours < ours_then:
            return round(ours * theirs_then / ours_then)
        return round(theirs_then + (ours - ours_then) * self.scale)

    @property
    def conversation_tokens(self) -> int:
        return round(self.estimate * self.scale)

    def _calibrate(self, reply: Reply) -> None:
        ours, theirs = self.fixed + self.estimate, reply.usage.input
        if not reply.usage.estimated and ours / 4 < theirs < ours * 4:  # past that, it counts something else
            self.scale = theirs / ours if self._anchor == (0, 0) else (self.scale + theirs / ours) / 2
            self._anchor = (ours, theirs)
