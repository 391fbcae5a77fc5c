"""The context: what the model is sent, built by applying the transcript's events in order.

Resume, replay, rewind and simulation all build it this way. It decides nothing: every decision is in an event.
"""

import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pleat.context.messages import Message, Request, add_effort_changes, make_well_formed
from pleat.context.quoting import tagged
from pleat.transcript.events import (
    Abridgement,
    Call,
    Compaction,
    Event,
    Fold,
    Goal,
    OpenQuestion,
    Pin,
    QuestionClosed,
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
    files_shown: tuple[str, ...] = field(init=False)  # Each step asks whether they have changed.

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", -self.event.id if self.kind == "working_set" else self.event.id)
        object.__setattr__(self, "files_shown", tuple(self._list_files_shown()))

    def _list_files_shown(self) -> Iterable[str]:
        event = self.event
        if self.kind == "result" and self.state != "folded" and isinstance(event, Result):
            return [event.output.file.path] if event.output.file else event.output.edits
        if self.kind == "working_set" and isinstance(event, Fold | Compaction) and event.working_set:
            return event.working_set.paths
        return ()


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
        self.open_questions: dict[int, OpenQuestion] = {}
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
        self._first_effort: str | None = None  # Each request names this one. Later ones are sent as messages.
        self._later_efforts: dict[int, str | None] = {}  # by the id of the reply, from the first change on
        self._before_compactions: list[dict[int, Item]] = []

    @classmethod
    def of(cls, events: list[Event]) -> "Context":
        context = cls()
        for event in events:
            context.apply(event)
        return context

    def apply(self, event: Event) -> None:
        """Take in the next event. If its parent is not the latest, first go back to that parent."""
        if self.branch and event.parent != self.branch[-1].id and event.parent in self.events:
            lineage = self.lineage(event.parent)
            self._reset()
            for earlier in lineage:
                self._advance(earlier)
        self.events[event.id] = event
        self._advance(event)

    def lineage(self, last: int) -> list[Event]:
        """Return the events that lead to one. Where a damaged line broke the chain, the line before stands in."""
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
            if self._later_efforts or self.setup.effort != self._first_effort:
                self._later_efforts[event.id] = self.setup.effort
            self._reasoning_field = event.native.get("field", self._reasoning_field)
        elif isinstance(event, Result):
            self.calls[event.id] = self._find_call(event.call_id)
            self.uncompacted_tokens -= event.again
        if (isinstance(event, User) and event.is_skill) or (isinstance(event, Result) and event.output.instructs):
            self.instructing.append(event)
        self.items[event.id] = item = self.original(event)
        self.estimate += item.tokens
        self.uncompacted_tokens += item.tokens

    def _find_call(self, call_id: str) -> Call:
        calls = self.last_reply.calls if self.last_reply else ()
        return next((call for call in calls if call.id == call_id), None) or Call(
            id=call_id, name="tool", arguments="{}"
        )

    def _alter(self, event: Event) -> None:
        """Apply an event that is no message."""
        earlier = list(self.items.values()) if event.type in _REWRITES else []
        self._change_items(event)
        self._change_state(event)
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

    def _change_items(self, event: Event) -> None:
        match event:
            case Fold():
                self._fold(event)
            case Compaction():
                self._compact(event)
            case Abridgement():
                self._replace(event.replacements)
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

    def _change_state(self, event: Event) -> None:
        match event:
            case Setup():
                self._set_up(event)
            case Summary():
                self.last_summary = event
            case ReadySummary():
                self.ready_summary = event
            case Spend(warms=True):
                self.cache_used = event.asked
            case Goal():
                self._set_goal(event)
            case OpenQuestion():
                self.open_questions[event.id] = event
            case QuestionClosed():
                self.open_questions.pop(event.question_id, None)
            case Todo():
                self._set_todo_list(event)

    def _set_goal(self, goal: Goal) -> None:
        self.goal = goal
        if goal.state in ("met", "dropped"):
            self.open_questions.clear()  # No work depends on their answers any more.

    def _set_todo_list(self, event: Todo) -> None:
        if event.todo_list.done_count > self.todo_list.done_count:
            self.last_todo_done_event_id = event.id
        self.todo_list = event.todo_list

    def _set_up(self, new: Setup) -> None:
        """Take a new setup, and note what it costs of the cache and of the reasoning so far."""
        old, self.setup = self.setup, new
        if any(getattr(new, part) != getattr(old, part) for part in _SHAPES_THE_PROMPT):
            self.last_rewrite_event_id = new.id
        is_other_model = (new.provider, new.model) != (old.provider, old.model)
        if is_other_model:
            self.scale, self._anchor, self._reasoning_field = 1.0, (0, 0), ""
        has_markers = bool(self._later_efforts) or new.effort != self._first_effort
        if is_other_model or (has_markers and not self._can_mark_effort()):
            if self._later_efforts:
                self.last_rewrite_event_id = new.id
            self._first_effort, self._later_efforts = new.effort, {}
            self.cache_used = 0  # The cache has nothing for these requests.

    def _can_mark_effort(self) -> bool:
        """Return whether the present effort can be sent as a message. To turn reasoning on or off takes more."""
        setup = self.setup
        is_a_level = setup.effort not in (None, "none") and self._first_effort != "none"
        is_taken = setup.traits.effort_markers and not {"effort", "effort_markers"} & set(setup.quirks)
        return is_a_level and is_taken and self.last_reply is not None

    def _compact(self, event: Compaction) -> None:
        self._before_compactions.append(self.items)
        kept = {id: self.items[id] for id in event.kept if id in self.items}
        pins = {id: self.original(pin) for id, pin in self.pins.items() if pin.target not in kept}
        self.items = {event.id: self.original(event), **pins, **kept}
        self.last_fold_event_id, self.ready_summary = event.id, None
        self._replace(event.replacements)
        if event.working_set:
            self._place(event, event.working_set)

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
        """Return the part of a reply's reasoning that outlasts a fold: signatures that some models insist on."""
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
        """Return an item as it first entered the context."""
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
        """Return the next request; or, for a summary, the part before one item with a question added."""
        messages: list[Message] = []
        acknowledgement = ""
        step_is_a_note = False
        marks = self.marks if self.setup.traits.keeps_prefix else ()
        may_differ = bool(marks or self.void_reasoning or self._later_efforts)
        for id, item in self.items.items():
            if id == before:
                break
            # The brief, its working set and the pins make one message. The acknowledgement is the second.
            if acknowledgement and item.kind not in ("working_set", "pin"):
                messages.append(Message("assistant", acknowledgement))
                acknowledgement = ""
            if item.kind == "reply":
                step_is_a_note = item.message.role == "note"
            message = self._as_sent(item, marks) if may_differ else item.message
            messages.append(_as_note(message, item) if item.kind == "result" and step_is_a_note else message)
            if item.kind == "brief" and isinstance(item.event, Compaction):
                acknowledgement = item.event.acknowledgement
        if then:
            messages.append(Message("user", then))
        messages = make_well_formed(messages)
        if sum(message.is_marked for message in messages) < 2:  # The first message outlasts a fold.
            messages[0] = replace(messages[0], is_marked=True)
        if self._later_efforts or self.setup.effort != self._first_effort:
            messages = add_effort_changes(messages, self._first_effort, self.setup.effort)
        return Request(self._setup_as_sent(), messages, self._reasoning_field, bool(then))

    def _setup_as_sent(self) -> Setup:
        if self.output_cap == self.setup.max_output and self._first_effort == self.setup.effort:
            return self.setup
        return self.setup.model_copy(update={"max_output": self.output_cap, "effort": self._first_effort})

    @property
    def output_cap(self) -> int:
        """The most tokens that the next reply may have. Some servers count them against the window."""
        room = self.setup.window - int(self.tokens * 1.1)
        return max(self.setup.max_output, min(self.setup.output_cap, room // 1000 * 1000))

    def _as_sent(self, item: Item, marks: tuple[int, ...]) -> Message:
        """Return an item's message with its cache mark and its effort, and without reasoning that is void."""
        message = item.message
        if message.native and self.setup.traits.bound_reasoning and item.id in self.void_reasoning:
            message = replace(message, native={})
        if item.id in marks:
            message = replace(message, is_marked=True)
        if item.id in self._later_efforts:
            message = replace(message, effort=self._later_efforts[item.id])
        return message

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
        """Return the items as they would be with the last compaction taken back."""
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
        """Return the size of a request whose conversation is `estimate` by our count, going by the server's last."""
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
