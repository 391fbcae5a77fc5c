"""Requests in no provider's dialect, and the one place that makes them valid."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pleat.transcript.events import Call, Setup
from pleat_tools.support.values import Image

NO_RESULT = "[interrupted: this call has no result. It may or may not have run, so check before you repeat it.]"
GO_ON = "Go on."


@dataclass(frozen=True, slots=True)
class Message:
    # A note joins its neighbour, and is never sent alone. The text of an "effort" is the level from there on.
    role: Literal["user", "assistant", "tool", "note", "effort"]
    text: str
    id: int = 0
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    native: dict[str, Any] = field(default_factory=dict)
    call_id: str = ""
    images: tuple[Image, ...] = ()
    ok: bool = True
    effort: str | None = None  # The assistant wrote it at this effort, after the effort had been changed.
    is_marked: bool = False  # The cache is to keep an entry up to here, because the next rewrite will keep it.
    # A protocol keeps its form of the message here, by all else that shapes it. It is sent again at every step.
    wire_forms: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False, repr=False)


@dataclass(frozen=True)
class Request:
    setup: Setup
    messages: list[Message]
    reasoning_field: str = ""  # the name under which this model has sent reasoning
    text_only: bool = False  # the tools are there only to keep the cached prefix
    with_search: bool = False  # Its one tool is the provider's own web search.

    def for_warming(self) -> "Request":
        """Return the same request, with as short an answer as every provider allows."""
        return replace(self, setup=self.setup.model_copy(update={"max_output": 16}))


def make_well_formed(messages: Iterable[Message]) -> list[Message]:
    """Return messages that every provider takes.

    Each call has JSON arguments and a result, roles alternate, and the last word is never the assistant's.
    """
    out: list[Message] = []
    waiting: list[str] = []  # the ids of the calls that have no result yet
    held: list[Message] = []  # what came meanwhile
    for message in messages:
        if message.role == "tool":
            if message.call_id in waiting:
                waiting.remove(message.call_id)
                out.append(message)
        elif message.role != "assistant":
            held.append(message)
        elif message.calls or message.text.strip():
            if waiting or held:
                _close_step(out, waiting, held)
            _append(out, _with_json_arguments(message))
            waiting += [call.id for call in message.calls]
        if held and not waiting:
            _close_step(out, waiting, held)
    _close_step(out, waiting, held)
    if not out or out[0].role == "assistant":
        out.insert(0, Message("user", GO_ON))
    if out[-1].role == "assistant":
        out.append(Message("user", GO_ON))
    return out


def add_effort_changes(messages: list[Message], first: str | None, latest: str | None) -> list[Message]:
    """Return the messages with an "effort" message wherever the effort has changed, from `first` to `latest`.

    It goes before the user's message that it applies to, or else after the results of a step.
    """
    out: list[Message] = []
    current = first
    for message in [*messages, Message("assistant", "", effort=latest)]:
        if message.role == "assistant" and message.effort and message.effort != current:
            current = message.effort
            place = -1 if out[-1].role == "user" and len(out) > 1 else len(out)
            out.insert(place, Message("effort", current))
        out.append(message)
    return out[:-1]


def _close_step(out: list[Message], waiting: list[str], held: list[Message]) -> None:
    """Add to `out` a stand-in result for each waiting call, and then the held messages. Empty both lists."""
    out.extend(Message("tool", NO_RESULT, call_id=id, ok=False) for id in waiting)
    waiting.clear()
    for message in held:
        _append(out, message)
    held.clear()


def _with_json_arguments(message: Message) -> Message:
    if all(map(Call.has_json_arguments, message.calls)):
        return message
    calls = (
        each if each.has_json_arguments() else each.model_copy(update={"arguments": "{}"}) for each in message.calls
    )
    return replace(message, calls=tuple(calls))


def _append(out: list[Message], new: Message) -> None:
    """Add a message, joined to the last one if their roles are the same or it is a note."""
    last = out[-1] if out else None
    if last and (last.role == new.role or (new.role == "note" and last.role != "assistant")):
        text = f"{last.text}\n\n{new.text}".strip("\n")
        out[-1] = replace(
            new if new.role == "assistant" else last,
            text=text,
            images=last.images + new.images,
            is_marked=new.is_marked,
        )
    else:
        out.append(replace(new, role="user") if new.role == "note" else new)
