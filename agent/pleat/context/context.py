"""The context: what the model is sent, built by applying the transcript's events in order.

Resume, replay, rewind and simulation all build it this way. It decides nothing: every decision is in an event.
"""

import itertools
import operator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pleat.context.messages import Message, Request, well_formed
from pleat.context.quoting import tagged
from pleat.transcript.events import (
    Abridgement,
    Call,
    Compaction,
    Event,
    Fold,
    Goal,
    Pin,
    ReadySummary,
    Reminder,
    Replacement,
    Reply,
    Result,
    Setup,
    Spend,
    Summary,
    Todo,
    Uncompact,
    Unpin,
    User,
    WorkingSet,
)
from pleat_tools.support.todo_list import TodoList

Kind = Literal["brief", "user", "pin", "reply", "result", "reminder", "working_set"]
State = Literal["whole", "abridged", "cut", "folded"]
_REWRITES = ("fold", "compaction", "uncompact", "unpin")
_SHAPES_THE_PROMPT = ("provider", "model", "system", "tools", "quirks", "images_from")


@dataclass(frozen=True, slots=True)
class Item:
    """One thing in the context."""

    event: Event
    kind: Kind
    message: Message
    tokens: int
    state: State = "whole"
    digest: str = ""  # of the dropped steps before it; its message begins with this, however it is folded or restored
    id: int = field(init=False)  # its event's; negated for a working set, which may share its event with a brief

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", -self.event.id if self.kind == "working_set" else self.event.id)


def count_unchanged(earlier: list[Item], later: list[Item]) -> int:
    """Return how many items the two lists have in common at their start."""
    differences = itertools.compress(itertools.count(), map(operator.is_not, earlier, later))
    return next(differences, min(len(earlier), len(later)))


class Context:
    def __init__(self) -> None:
        self.events: dict[int, Event] = {}  # all of them, those left behind by a rewind too
        self.calls: dict[int, Call] = {}  # by the id of the result
        self._reset()

    def _reset(self) -> None:
        self.branch: list[Event] = []  # the events that lead to the present
        self.items: dict[int, Item] = {}
        self.pins: dict[int, Pin] = {}
        self.pinned_agents_md: set[str] = set()  # files that have been pinned once, and are not pinned again
        self.instructing: list[Event] = []  # the messages and results that brought skills
        self.setup = Setup(model="")
        self.todo_list = TodoList()
        self.goal: Goal | None = None
        self.last_reply: Reply | None = None
        self.last_summary: Summary | None = None
        # Each of these ids is 0 until there is such an event or item.
        self.last_restore_event_id = 0  # The user brought something back.
        self.last_rewrite_event_id = 0  # Something changed that had already been sent.
        self.last_fold_event_id = 0  # A working set was chosen. It is never past the last rewrite.
        self.last_todo_done_event_id = 0
        self.last_folded_item_id = 0  # What a rewrite left up to this item stays as it is, and so stays cached.
        self.last_checked_item_id = 0  # No item up to this one is left to fold.
        self.marks: tuple[int, ...] = ()  # the ends of what the last rewrite kept, and of what the next one will
        self.void_reasoning: set[int] = set()  # Something before these replies has changed since they were made.
        self.cache_used = 0.0  # when the last request with this context began
        self.ready_summary: ReadySummary | None = None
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
            self.cache_used = event.asked or self.branch[-2:][0].time
            self._reasoning_field = event.native.get("field", self._reasoning_field)
        elif isinstance(event, Result):
            asked = [call for call in (self.last_reply.calls if self.last_reply else ()) if call.id == event.call_id]
            self.calls[event.id] = asked[0] if asked else Call(id=event.call_id, name="tool", arguments="{}")
            self.uncompacted_tokens -= event.again
        if (isinstance(event, User) and event.is_skill) or (isinstance(event, Result) and event.output.instructs):
            self.instructing.append(event)
        self.items[event.id] = item = self.original(event)
        self.estimate += item.tokens
        self.uncompacted_tokens += item.tokens

    def _alter(self, event: Event) -> None:
        earlier = list(self.items.values()) if event.type in _REWRITES else []
        match event:
            case Setup():
                if (event.provider, event.model) != (self.setup.provider, self.setup.model):
                    self.scale, self._anchor, self._reasoning_field = 1.0, (0, 0), ""
                if any(getattr(event, part) != getattr(self.setup, part) for part in _SHAPES_THE_PROMPT):
                    self.last_rewrite_event_id = event.id
                self.setup = event
            case Fold():
                self._fold(event)
            case Compaction():
                self._before_compactions.append(self.items)
                kept = {id: self.items[id] for id in event.kept if id in self.items}
                pins = {id: self.original(pin) for id, pin in self.pins.items() if pin.target not in kept}
                self.items = {event.id: self.original(event), **pins, **kept}
                self.last_fold_event_id, self.ready_summary = event.id, None
                self._replace(event.replacements)
                if event.working_set:
                    self._place(event, event.working_set)
            case Abridgement():
                self._replace(event.replacements)
            case Summary():
                self.last_summary = event
            case ReadySummary():
                self.ready_summary = event
            case Spend(warms=True):
                self.cache_used = event.asked
            case Uncompact() if self._before_compactions:
                self.items = self.uncompacted()
                self._before_compactions.pop()
                self.last_restore_event_id, self.ready_summary = event.id, None
            case Pin():
                self.pins[event.id] = event
                self.pinned_agents_md.add(event.agents_md)
                if event.target not in self.items:
                    self.items[event.id] = self.original(event)
                    self.uncompacted_tokens += event.tokens
            case Unpin():
                self.pins.pop(event.pin, None)
                self.items.pop(event.pin, None)
            case Goal():
                self.goal = event
            case Todo():
                if event.todo_list.done_count > self.todo_list.done_count:
                    self.last_todo_done_event_id = event.id
                self.todo_list = event.todo_list
        if event.type in ("uncompact", "unpin") or self.last_restore_event_id == event.id:
            self.last_checked_item_id = 0
        if event.type in _REWRITES:
            self.last_rewrite_event_id = event.id
            # The lines that an abridged result points to may have gone.
            self.items |= {id: self._restored(item) for id, item in self.items.items() if item.state == "abridged"}
        if self.last_rewrite_event_id == event.id:
            self._note_rewrite(earlier)
        if self.last_rewrite_event_id == event.id or event.type in ("pin", "abridgement"):
            self.estimate = sum(map(operator.attrgetter("tokens"), self.items.values()))

    def _note_rewrite(self, earlier: list[Item]) -> None:
        """Void the reasoning after the first change, and mark for the cache what the next rewrite will leave."""
        items = list(self.items.values())
        unchanged = count_unchanged(earlier, items) if self.setup.traits.keeps_prefix else 0
        self.void_reasoning |= {item.id for item in (*earlier[unchanged:], *items[unchanged:]) if item.kind == "reply"}

        working_sets = [n for n, item in enumerate(items) if item.kind == "working_set"]
        for n in reversed(range(min([*working_sets, len(items) - 1]))):
            if self._is_lasting_end(items[n], items[n + 1]):
                if items[n].id not in self.marks:
                    self.marks = (*self.marks[-1:], items[n].id)
                return

    def _is_lasting_end(self, item: Item, following: Item) -> bool:
        """Return whether a message ends with `item`, and will be the same after the next rewrite."""
        if item.kind == "brief":
            return following.kind not in ("working_set", "pin")
        # Anything but the assistant's message is joined to the one before it.
        if item.kind == "reply" or following.message.role != "assistant":
            return False
        last_settled = following if self.setup.traits.folds_to_notes else item
        return last_settled.id <= self.last_folded_item_id

    def _fold(self, event: Fold) -> None:
        self._replace(event.replacements)
        self.last_checked_item_id = max(self.last_checked_item_id, event.checked_through)
        for id in event.dropped:
            self.items.pop(id, None)
        for id in event.restored:
            self.last_restore_event_id = event.id
            if id in self.items:
                self.items[id] = self._restored(self.items[id])
        if event.working_set:
            self._place(event, event.working_set)

    def _replace(self, replacements: tuple[Replacement, ...]) -> None:
        folded = [new.id for new in replacements if new.state == "folded"]
        if len(folded) > 1:  # One alone was folded by hand, and says nothing of those before it.
            self.last_folded_item_id = max(self.last_folded_item_id, *folded)
        for new in replacements:
            if old := self.items.get(new.id):
                digest = new.digest or old.digest
                message = replace(
                    old.message,
                    role="note" if new.is_note else old.message.role,
                    text=digest + new.text,
                    calls=new.calls,
                    reasoning="",
                    native={} if new.is_note else self._signatures(old.message),
                    images=old.message.images if old.kind == "user" and new.state == "folded" else (),
                )
                self.items[new.id] = Item(old.event, old.kind, message, new.tokens, new.state, digest)

    def _restored(self, item: Item) -> Item:
        whole = self.original(item.event)
        return replace(whole, message=replace(whole.message, text=item.digest + whole.message.text), digest=item.digest)

    def _signatures(self, message: Message) -> dict[str, Any]:
        """A fold drops reasoning, but for the signatures without which some models refuse their own calls."""
        details = message.native.get("reasoning_details", ()) if self.setup.traits.signed_details else ()
        signed = [detail for detail in details if "data" in detail]
        return {"by": message.native["by"], "reasoning_details": signed} if signed else {}

    def _place(self, event: Event, working_set: WorkingSet) -> None:
        items = [(id, item) for id, item in self.items.items() if item.kind != "working_set" or id in working_set.keeps]
        at = next((n for n, (id, _) in enumerate(items) if id == working_set.after), 0)
        self.last_fold_event_id = event.id
        if working_set.text:
            new = Item(event, "working_set", Message("note", working_set.text), working_set.tokens)
            items.insert(at + 1, (new.id, new))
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
            return Item(
                event, "pin", Message("note" if event.agents_md else "user", event.text, event.id), event.tokens
            )
        assert isinstance(event, Compaction)
        return Item(event, "brief", Message("user", event.brief, event.id), event.tokens)

    # What is sent

    def request(self, before: int | None = None, then: str = "") -> Request:
        """The next request; or, for a summary, the part before one item with a question added."""
        messages: list[Message] = []
        acknowledgement = ""
        step_is_a_note = False
        marks = self.marks if self.setup.traits.keeps_prefix else ()
        for id, item in self.items.items():
            if id == before:
                break
            # The brief, its working set and the pins make one message. The acknowledgement is the second.
            if acknowledgement and item.kind not in ("working_set", "pin"):
                messages.append(Message("assistant", acknowledgement))
                acknowledgement = ""
            if item.kind == "reply":
                step_is_a_note = item.message.role == "note"
            message = self._as_sent(item, marks)
            messages.append(_as_note(message, item) if item.kind == "result" and step_is_a_note else message)
            if item.kind == "brief" and isinstance(item.event, Compaction):
                acknowledgement = item.event.acknowledgement
        if then:
            messages.append(Message("user", then))
        messages = well_formed(messages)
        if sum(message.is_marked for message in messages) < 2:  # The first message outlasts a fold.
            messages[0] = replace(messages[0], is_marked=True)
        return Request(self.setup, messages, self._reasoning_field, bool(then))

    def _as_sent(self, item: Item, marks: tuple[int, ...]) -> Message:
        is_void = item.message.native and self.setup.traits.bound_reasoning and item.id in self.void_reasoning
        if not is_void and item.id not in marks:
            return item.message
        return replace(item.message, native={} if is_void else item.message.native, is_marked=item.id in marks)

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
        return self.last_fold_event_id > 0 or self.uncompacted_tokens != self.estimate

    @property
    def pinned(self) -> set[int]:
        return {pin.target for pin in self.pins.values() if pin.target is not None}

    @property
    def just_restored(self) -> bool:
        """Whether the user has brought something back that the model has not finished a turn with."""
        for event in reversed(self.branch if self.last_restore_event_id else ()):
            if event.id <= self.last_restore_event_id or (isinstance(event, Reply) and not event.calls):
                return event.id <= self.last_restore_event_id
        return False

    def uncompacted(self) -> dict[int, Item]:
        """The items as they would be with the last compaction taken back."""
        brief = next(iter(self.items))
        since = {id: self._restored(item) for id, item in self.items.items() if id > brief}
        items = self._before_compactions[-1] | since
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


def _as_note(result: Message, item: Item) -> Message:
    """Return a result whose call has become a note. It may join a message of the user's, so output is quoted."""
    is_placeholder = item.state == "folded" and result.ok and not item.digest
    return replace(result, role="note", text=result.text if is_placeholder else tagged("quoted", result.text))
