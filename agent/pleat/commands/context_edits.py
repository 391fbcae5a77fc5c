"""What the user can do to the context by hand. Each action is one event."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pleat.compaction import placeholders, truncate
from pleat.compaction.brief import writer
from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import manual
from pleat.compaction.recall import paging
from pleat.compaction.working_set.chooser import NO_WORKING_SET
from pleat.context.context import Context
from pleat.context.quoting import tagged
from pleat.errors import UsageError
from pleat.transcript.events import Fold, Pin, Uncompact, Unpin, User
from pleat.transcript.text import format_event_text
from pleat.turns.agent import Agent
from pleat.turns.inbox import Entry
from pleat_tools.support.text import one_line

ContextEdit = Literal["pin", "unpin", "fold", "restore"]


def pin_text(compactor: Compactor, text: str) -> None:
    _record_pin(compactor, tagged("pinned", text, verbatim=True), one_line(text, 80))


def pin_item(compactor: Compactor, id: int) -> None:
    """Pin the message or result with this id, so that it is in every request."""
    context = compactor.context
    event = context.events.get(id)
    if not event or event.type not in ("user", "reply", "result"):
        raise UsageError(f"#{id} is not a message or a result.")
    if id in context.pinned:
        raise UsageError(f"#{id} is pinned already.")
    label, attributes = paging.format_label(event, context), f'id="#{id}"'
    if isinstance(event, User) and not event.attached:
        text = tagged("pinned", event.text, attributes, verbatim=True)
    else:  # pinning output keeps it in view, but does not make it the user's word
        shown = context.original(event).message.text if event.type == "result" else format_event_text(event)
        text = tagged("quoted", shown, f'{attributes} note="Kept in view at the user\'s wish"')
    _record_pin(compactor, text, label, id)


def _record_pin(compactor: Compactor, text: str, label: str, target: int | None = None) -> None:
    """Record a pin if there is room for it. If its `target` item is folded, restore that first."""
    context, size = compactor.context, truncate.count_message_tokens(text)
    room = compactor.room_for_pins
    if size > room:
        raise UsageError(f"That is {size:,} tokens, and pins have room for {max(room, 0):,} more.")
    if target in context.items and context.items[target].state == "folded":
        restore(compactor, target)
    compactor.journal.record(Pin(text=text, label=label, target=target, tokens=size))


def unpin(compactor: Compactor, name: str) -> None:
    """Remove the pins that `name` matches: by the pin's #id, the pinned item's, or some of its words.

    With no name, all of the user's pins are removed.
    """
    number = int(name.lstrip("#")) if name.lstrip("#").isdecimal() else -1
    pins = compactor.context.pins.values()
    found = [pin for pin in pins if number in (pin.id, pin.target)]
    if not found and number < 0:
        found = [pin for pin in pins if not pin.agents_md and name in pin.text]
    if not found:
        raise UsageError(f"No pin matches {name}." if name else "There are no pins.")
    for pin in found:
        compactor.journal.record(Unpin(pin=pin.id))


def fold(compactor: Compactor, id: int) -> None:
    """Replace one item of the context with its shorter form."""
    context = compactor.context
    if id in context.pinned:
        raise UsageError(f"#{id} is pinned. Unpin it first.")
    if (item := context.items.get(id)) and item.kind == "working_set":
        compactor.journal.record(Fold(working_set=NO_WORKING_SET))
    elif item and (replacement := placeholders.fold_item(item, context)):
        compactor.journal.record(Fold(replacements=(replacement,)))
    else:
        raise UsageError("That has no shorter form.")


def restore(compactor: Compactor, id: int) -> None:
    """Bring a folded item back whole, if the window has room for it."""
    context = compactor.context
    if not (item := context.items.get(id)):
        raise UsageError("That item has left the context. Pin it to bring it back.")
    if item.state == "whole" or item == context.original(item.event):
        raise UsageError("That is not folded.")
    _require_room(compactor, context.estimate - item.tokens + context.original(item.event).tokens)
    compactor.journal.record(Fold(restored=(id,)))


def uncompact(compactor: Compactor) -> None:
    """Take the last compaction back, if the window has room for what it removed."""
    if not compactor.context.brief:
        raise UsageError("There is no compaction to take back.")
    _require_room(compactor, sum(item.tokens for item in compactor.context.uncompacted().values()))
    compactor.journal.record(Uncompact())


def edit_summary(compactor: Compactor, text: str) -> None:
    """Replace the summary in the latest compaction's brief with the user's text."""
    context = compactor.context
    if not (old := context.brief):
        raise UsageError("There is no summary yet.")
    new = writer.replace_summary(old.brief, old.summary, text)
    size = truncate.count_message_tokens(new) + truncate.count_message_tokens(old.acknowledgement)
    _require_room(compactor, context.estimate - old.tokens + size)
    kept = tuple(id for id in context.items if id != old.id)
    changes = {
        "trigger": "edit",
        "brief": new,
        "summary": text,
        "kept": kept,
        "working_set": None,
        "replacements": (),
        "warning": "",
    }
    sizes = {"tokens": size, "before": context.tokens, "after": context.size_with(context.estimate - old.tokens + size)}
    compactor.journal.record(old.model_copy(update=changes | sizes))


def _require_room(compactor: Compactor, estimate: int) -> None:
    """Raise UsageError if a context of `estimate` tokens would not fit the window."""
    if (size := compactor.context.size_with(estimate)) > compactor.limit:
        raise UsageError(f"That would make {size:,} tokens, and the window has room for {compactor.limit:,}.")


@dataclass
class ContextEditor:
    """The inspector's actions. Each edit waits in the session's queue for the gap before the next step."""

    get_agent: Callable[[], Agent]

    def edit(self, edit: ContextEdit, id: int) -> asyncio.Future[None]:
        """Change one item of the context."""
        actions: dict[ContextEdit, Callable[[Compactor, int], None]] = {
            "pin": pin_item,
            "unpin": lambda compactor, id: unpin(compactor, f"#{id}"),
            "fold": fold,
            "restore": restore,
        }
        return self._queue_edit(f"{edit} #{id}", lambda compactor: actions[edit](compactor, id))

    def edit_summary(self, text: str) -> asyncio.Future[None]:
        return self._queue_edit("edit the summary", lambda compactor: edit_summary(compactor, text))

    def preview_compaction(self) -> tuple[Context, int]:
        """Return the context as a compaction would leave it, and the most tokens that the summary would add."""
        compactor = self.get_agent().compactor
        return manual.preview(compactor), compactor.budget.summary

    def _queue_edit(self, label: str, action: Callable[[Compactor], None]) -> asyncio.Future[None]:
        """Queue an action to run before the next step, and return a future for its end."""

        async def run(in_turn: bool) -> None:
            action(self.get_agent().compactor)

        return self.get_agent().inbox.put(Entry(label, run, between_steps=True, typed=False))
