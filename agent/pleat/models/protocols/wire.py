"""What the three wire protocols have in common.

A protocol is a module with a `PATH`, pure `body(request)` and `headers(request)`, and a `Reader` for its stream.
"""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from pleat.context.messages import Message, Request
from pleat.transcript.events import Call, Reply, Setup, Usage
from pleat.transcript.live import Delta
from pleat_tools.support.values import Image

Json = dict[str, Any]
_NOT_IN_A_NAME = re.compile(r"[^\w-]", re.ASCII)
Ending = Literal["done", "length", "refused"]
_REASONS: dict[Ending, str] = {
    "done": "stop end_turn tool_calls tool_use function_call stop_sequence eos eos_token end complete completed "
    "pause_turn",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "refused": "refusal content_filter safety recitation prohibited_content blocklist guardrail_intervened sensitive",
}
_ENDINGS = {reason: ending for ending, reasons in _REASONS.items() for reason in reasons.split()}

REFUSED_IMAGES = "\n[An image was left out: the server refused it.]"
NO_IMAGES = "\n[A picture was left out: this model takes text only.]"


@dataclass
class PartialCall:
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra: Json = field(default_factory=dict)


class Draft:
    """A reply as it arrives."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[PartialCall] = []
        self.native: Json = {}
        self.usage = Usage(estimated=True)
        self.stop_reason: str | None = None  # the server's own word; None if the stream just stopped

    def feed(self, chunk: Json) -> Delta:
        raise NotImplementedError

    def add(self, text: str = "", reasoning: str = "", arguments: str = "") -> Delta:
        self.text.append(text)
        self.reasoning.append(reasoning)
        return Delta(text, reasoning, arguments)

    @property
    def ending(self) -> Ending | None:
        """It is None if the server gave no reason for stopping, or one that is not known."""
        return _ENDINGS.get((self.stop_reason or "").lower())

    def reply(self, setup: Setup) -> Reply:
        """Return the finished reply. What must go back to the server is signed with its author."""

        def signed(state: Json) -> Json:
            return {**state, "by": author(setup)} if state else {}

        return Reply(
            text="".join(self.text),
            reasoning="".join(self.reasoning),
            calls=tuple(
                Call(id=call.id, name=call.name or "unnamed", arguments=call.arguments, extra=signed(call.extra))
                for call in self.calls
            ),
            native=signed(self.native),
            usage=self.usage,
            ending=self.ending or "done",
        )


def author(setup: Setup) -> str:
    return f"{setup.provider}/{setup.model}"


def effort(setup: Setup, level: str | None = None) -> str | None:
    """Return the effort to send for a level, by default the setup's. The server may have refused that, or any."""
    if "effort" in setup.quirks:
        return None
    level = level or setup.effort
    prefix = f"effort {level} as "
    return next((quirk.removeprefix(prefix) for quirk in setup.quirks if quirk.startswith(prefix)), level)


def replayable(message: Message, request: Request) -> Json:
    """Return a reply's reasoning in the form that the server wants back. It goes only to its author."""
    setup = request.setup
    return message.native if message.native.get("by") == author(setup) and "reasoning" not in setup.quirks else {}


def call_id(id: str, allowed: str = r"[\w-]{1,40}") -> str:
    """Return an id that this server takes, though another server may have made it."""
    return id if re.fullmatch(allowed, id, re.ASCII) else hashlib.sha256(id.encode()).hexdigest()[:9]


def call_name(call: Call) -> str:
    """Return a call's name in a form that the server takes. A model can make up one that it would not."""
    return _NOT_IN_A_NAME.sub("_", call.name)[:64]


def visible(message: Message, setup: Setup) -> tuple[str, tuple[Image, ...]]:
    if message.images and "images" in setup.quirks:
        return message.text + NO_IMAGES, ()
    if message.images and message.id < setup.images_from:
        return message.text + REFUSED_IMAGES, ()
    return message.text, message.images


def tools(setup: Setup) -> list[Json]:
    """Return the tools' definitions. One whose schema the server has refused has it in its description instead."""
    return [_loosen(tool) if f"schema of {tool['name']}" in setup.quirks else tool for tool in setup.tools]


def _loosen(tool: Json) -> Json:
    description = f"{tool['description']}\nArguments: {json.dumps(tool['parameters'])}"
    return {"name": tool["name"], "description": description[:4000], "parameters": {"type": "object", "properties": {}}}


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"
