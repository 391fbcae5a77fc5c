"""Anthropic's Messages."""

import json

from pleat.context.messages import Message, Request
from pleat.models.protocols import wire
from pleat.models.protocols.wire import Draft, Json, PartialCall
from pleat.transcript.events import Setup, Usage
from pleat.transcript.live import Delta

PATH = "/v1/messages"
_MARK = {"cache_control": {"type": "ephemeral"}}


def body(request: Request) -> Json:
    """Return the JSON of a request."""
    setup = request.setup
    mark = {} if "cache_control" in setup.quirks else _MARK
    turns = _build_turns(request, mark)
    has_effort = wire.effort(setup) not in (None, "none")
    optional = {
        "system": [{"type": "text", "text": setup.system, **mark}] if setup.system else None,
        "tools": [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in wire.tools(setup)
        ],
        # No tool_choice for a summary: changing it would cost the cached messages.
        "thinking": _thinking(setup),
        "output_config": {"effort": wire.effort(setup)} if has_effort else None,
        "fallbacks": "default" if _wants_fallbacks(setup) else None,
    }
    taken = {name: value for name, value in optional.items() if value}
    return {"model": setup.model, "messages": turns, **taken, "max_tokens": setup.max_output, "stream": True}


def headers(request: Request) -> dict[str, str]:
    """Return the header that turns on the beta features which a request uses, if it uses any."""
    betas = []
    if any(message.role == "effort" for message in request.messages):
        betas.append("mid-conversation-output-config-2026-07-01")
    if _wants_fallbacks(request.setup):
        betas.append("server-side-fallback-2026-07-01")
    return {"anthropic-beta": ",".join(betas)} if betas else {}


def _wants_fallbacks(setup: Setup) -> bool:
    return setup.refusal_fallback and "fallbacks" not in setup.quirks


def _build_turns(request: Request, mark: Json) -> list[Json]:
    turns: list[Json] = []
    last = next(message for message in reversed(request.messages) if message.role != "effort")
    for message in request.messages:
        if message.role == "effort":
            config = {"effort": wire.effort(request.setup, message.text)}
            turns.append({"role": "system", "content": [], "output_config": config})
            continue
        role = "assistant" if message.role == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        blocks = turns[-1]["content"]
        blocks += _assistant(message, request) if role == "assistant" else _user(message, request)
        if message.is_marked or message is last:  # The last mark serves the next step.
            blocks[-1] = blocks[-1] | mark
    for turn in turns:
        if turn["role"] == "user":  # The results must come first, and the pictures of failed ones after them.
            turn["content"].sort(key=lambda block: block["type"] != "tool_result")
    return turns


def _thinking(setup: Setup) -> Json | None:
    if setup.effort == "none":  # Models spell "off" in two ways, and some cannot stop.
        untried = (kind for kind in ("disabled", "between_tools") if f"thinking_{kind}" not in setup.quirks)
        return next(({"type": kind} for kind in untried), None) if setup.traits.thinks_unless_told else None
    thinks = (setup.effort or setup.traits.hidden_reasoning) and "thinking" not in setup.quirks
    return {"type": "adaptive", "display": "summarized"} if thinks else None


def _user(message: Message, request: Request) -> list[Json]:
    text, images = wire.visible(message, request.setup)
    blocks: list[Json] = [{"type": "text", "text": text if text.strip() else "[empty]"}]
    pictures = [{"type": "image", "source": {"type": "base64", **image.model_dump()}} for image in images]
    if message.role == "user":
        return blocks + pictures
    result = {"type": "tool_result", "tool_use_id": wire.call_id(message.call_id)}
    if message.ok:
        return [result | {"content": blocks + pictures, "is_error": False}]
    return [result | {"content": blocks, "is_error": True}, *pictures]  # A failed result may hold only text.


def _assistant(message: Message, request: Request) -> list[Json]:
    calls = [
        {"type": "tool_use", "id": wire.call_id(call.id), "name": wire.call_name(call), "input": call.parsed()}
        for call in message.calls
    ]
    if blocks := wire.replayable(message, request).get("blocks"):
        return [calls.pop(0) if block["type"] == "tool_use" else block for block in blocks if _sendable(block)]
    return [{"type": "text", "text": message.text}, *calls] if message.text.strip() else calls


def _sendable(block: Json) -> bool:
    """Return whether a block may be sent back: empty text may not, nor thinking that has no signature."""
    return bool(block.get({"text": "text", "thinking": "signature"}.get(block["type"], "type"), "").strip())


class Reader(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}
        self._calls: dict[int, PartialCall] = {}
        self._own_inputs: dict[int, str] = {}  # of the tools that the server runs itself
        self._counts: Json = {}
        self._reason = "end_turn"

    def feed(self, chunk: Json) -> Delta:
        """Take in one event of the stream, and return what it adds to the reply."""
        match chunk:
            case {"type": "message_start", "message": {"usage": dict(counts)}}:
                self._counts = counts
            case {"type": "content_block_start", "index": index, "content_block": {"type": "tool_use"} as block}:
                self._blocks[index] = {"type": "tool_use"}  # the rest is in the call
                given = json.dumps(block["input"]) if block.get("input") else ""
                self._calls[index] = PartialCall(block.get("id", ""), block.get("name", ""), given)
            case {"type": "content_block_start", "index": index, "content_block": block}:
                self._blocks[index] = {key: value for key, value in block.items() if value is not None}
                return self.add(block.get("text", ""), block.get("thinking", ""))
            case {"index": index, "delta": {"partial_json": arguments}} if index not in self._calls:
                self._own_inputs[index] = self._own_inputs.get(index, "") + arguments
            case {"type": "content_block_delta", "index": index, "delta": {"partial_json": arguments}}:
                self._calls[index].arguments += arguments
                return self.add(arguments=arguments)
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for key in delta.keys() & {"text", "thinking", "signature"}:
                    self._blocks[index][key] = self._blocks[index].get(key, "") + delta[key]
                return self.add(delta.get("text", ""), delta.get("thinking", ""))
            case {"type": "message_delta", "delta": delta}:
                self._counts |= {key: value for key, value in (chunk.get("usage") or {}).items() if value}
                self._reason = delta.get("stop_reason") or self._reason
            case {"type": "message_stop"}:
                self._end()
        return Delta()

    def _end(self) -> None:
        handovers = [index for index, block in self._blocks.items() if block["type"] == "fallback"]
        if handovers:
            self._drop_declined_blocks(handovers[-1])
        self.stop_reason, self.calls = self._reason, list(self._calls.values())
        for index, given in self._own_inputs.items():
            self._blocks[index]["input"] = json.loads(given or "{}")
        if self._reason == "pause_turn":
            self.native["is_paused"] = True
        if self.native or handovers or any("thinking" in block["type"] for block in self._blocks.values()):
            self.native["blocks"] = list(self._blocks.values())
        fresh, cached, written, output = (
            self._counts.get(f"{name}_tokens") or 0
            for name in ("input", "cache_read_input", "cache_creation_input", "output")
        )
        total = fresh + cached + written
        self.usage = Usage(input=total, cached=cached, written=written, output=output, estimated=not total)

    def _drop_declined_blocks(self, handover: int) -> None:
        """Drop the thinking and the calls of a model that declined, and was replaced at the block `handover`."""
        for index in [index for index in self._blocks if index < handover]:
            if self._blocks[index]["type"] not in ("text", "fallback"):
                del self._blocks[index]
                self._calls.pop(index, None)
                self._own_inputs.pop(index, None)
