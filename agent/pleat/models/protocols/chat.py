"""Chat completions, with the ways in which its many servers differ."""

import json
from typing import Literal

from pleat.config.providers.known import PROVIDERS
from pleat.context.messages import Message, Request
from pleat.models.protocols import wire
from pleat.models.protocols.wire import Draft, Json, PartialCall
from pleat.transcript.events import Call, Reply, Setup, Usage
from pleat.transcript.live import Delta
from pleat_tools.support.values import Image

PATH = "/chat/completions"
_MARK = {"type": "ephemeral"}
_BREAKPOINT = "prompt_cache_breakpoint"
_OPEN, _CLOSE = "<think>", "</think>"
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def body(request: Request) -> Json:
    """Return the JSON of a request."""
    setup, provider = request.setup, PROVIDERS[request.setup.provider]
    limit = "max_completion_tokens" if "max_tokens" in setup.quirks else provider.limit_field
    wants_marks = provider.cache_marks and setup.traits.cache_marks
    marks_blocks = wants_marks and "cache_blocks" not in setup.quirks
    # A gateway that refuses a mark on the whole request may still take one on its last block.
    marks_the_end = marks_blocks and "cache_control" in setup.quirks
    mark: Json = {}
    if marks_the_end or (marks_blocks and setup.traits.keeps_prefix):
        mark = {"cache_control": _MARK}
    elif setup.traits.cache_breakpoints and setup.traits.chat_breakpoints and _BREAKPOINT not in setup.quirks:
        mark = {_BREAKPOINT: {"mode": "explicit"}}
    messages = _messages(request, mark)
    if marks_the_end:
        messages[-1] = _with_mark(messages[-1], mark)
    optional: Json = {
        "tools": [{"type": "function", "function": tool} for tool in wire.tools(setup)],
        "tool_choice": "none" if request.text_only and setup.tools and not setup.traits.choice_voids_cache else None,
        "stream_options": {"include_usage": True},
        "reasoning_effort": wire.effort(setup),
        "cache_control": _MARK if wants_marks else None,
        provider.cache_key_field: setup.cache_key if provider.cache_key_field else None,
    }
    if setup.provider == "zai":  # Otherwise it forgets its reasoning, and sends a call's arguments in one late piece.
        thinking = {"type": "enabled", "clear_thinking": False}
        optional |= {"thinking": {"type": "disabled"} if setup.effort == "none" else thinking, "tool_stream": True}
    taken = {name: value for name, value in optional.items() if value and name not in setup.quirks}
    return {"model": setup.model, "messages": messages, **taken, limit: setup.max_output, "stream": True}


def headers(request: Request) -> dict[str, str]:
    return {}


def _with_mark(message: Json, mark: Json) -> Json:
    """Return a message with a cache mark on its last part."""
    content = message["content"]
    *others, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*others, last | mark]}


def _messages(request: Request, mark: Json) -> list[Json]:
    out: list[Json] = [{"role": "system", "content": request.setup.system}] if request.setup.system else []
    if out and mark:
        out[0] = _with_mark(out[0], mark)
    returned: list[Image] = []  # a tool's message cannot carry them, so they follow its step
    setup = request.setup
    dialect = repr(
        (PATH, setup.provider, setup.model, setup.quirks, setup.traits.bound_reasoning, request.reasoning_field)
    )
    for message, following in zip(request.messages, [*request.messages[1:], None], strict=True):
        if known := message.wire_forms.get(dialect):
            out.append(known)
        elif message.role == "assistant":
            out.append(message.wire_forms.setdefault(dialect, _assistant(message, request)))
        elif message.role == "user":
            text, images = wire.visible(message, setup)
            out += _user(text, [*returned, *images], out, request)
            returned.clear()
        else:
            text, images = wire.visible(message, setup)
            out.append({"role": "tool", "tool_call_id": _id(message.call_id, request), "content": text})
            returned += images
            if returned and (following is None or following.role == "assistant"):
                out += _user("[The pictures that the tools returned.]", returned, out, request)
                returned.clear()
        if mark and message.is_marked:
            out[-1] = _with_mark(out[-1], mark)
    return out


def _user(text: str, images: list[Image], earlier: list[Json], request: Request) -> list[Json]:
    parts = [{"type": "image_url", "image_url": {"url": wire.data_url(image)}} for image in images]
    message = {"role": "user", "content": [{"type": "text", "text": text}, *parts] if parts else text}
    if earlier and earlier[-1]["role"] == "tool":  # Mistral's templates take no user straight after a tool
        return [_assistant(Message("assistant", "(paused)"), request), message]
    return [message]


def _assistant(message: Message, request: Request) -> Json:
    setup, native = request.setup, wire.replayable(message, request)
    out: Json = {"role": "assistant", "content": message.text}
    if message.calls:
        out["tool_calls"] = [_call(call, n == 0, request) for n, call in enumerate(message.calls)]
    if native.get("field") == "content":
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": message.reasoning}]}
        out["content"] = [thinking, *([{"type": "text", "text": message.text}] if message.text else [])]
    elif native.get("field"):
        out[native["field"]] = message.reasoning
    out |= {name: native[name] for name in ("reasoning_details", "thinking_blocks") if name in native}
    demanded = PROVIDERS[setup.provider].reasoning_field or "needs_reasoning" in setup.quirks
    expected = request.reasoning_field == "reasoning_content" and not setup.traits.bound_reasoning
    if (demanded or expected) and "reasoning" not in setup.quirks:
        out.setdefault("reasoning_content", " ")  # DeepSeek and Kimi refuse a message without it
    return out


def _call(call: Call, first: bool, request: Request) -> Json:
    signed = PROVIDERS[request.setup.provider].signed_calls or "needs_signatures" in request.setup.quirks
    is_its_own = bool(call.extra) and call.extra.get("by") == wire.author(request.setup)
    if is_its_own and "reasoning" not in request.setup.quirks:
        extra = {"extra_content": call.extra["extra_content"]}
    else:
        extra = _UNSIGNED if (signed or is_its_own) and first else {}
    function = {"name": wire.call_name(call), "arguments": call.arguments}
    return {"id": _id(call.id, request), "type": "function", "function": function, **extra}


def _id(id: str, request: Request) -> str:
    if PROVIDERS[request.setup.provider].short_ids or "long_ids" in request.setup.quirks:
        return wire.call_id(id, "[a-zA-Z0-9]{9}")
    return wire.call_id(id) if request.setup.provider == "openai" else id  # LiteLLM keeps signatures in ids


class Reader(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._by_index: dict[int | None, PartialCall] = {}
        self._has_refused = False
        self._place: Literal["start", "reasoning", "gap", "answer"] = "start"
        self._held = ""  # text that may yet turn out to be a part of a tag

    def feed(self, chunk: Json) -> Delta:
        """Take in one chunk of the stream, and return what it adds to the reply."""
        choice = (chunk.get("choices") or [{}])[0]
        if usage := chunk.get("usage") or choice.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
            self.usage = _usage(usage)
        if (reason := choice.get("finish_reason")) and reason != "error":
            self.stop_reason = "refusal" if self._has_refused else reason
        delta = choice.get("delta") or {}
        text, reasoning = delta.get("content") or delta.get("refusal") or "", ""
        self._has_refused = self._has_refused or bool(delta.get("refusal"))
        for name in ("reasoning", "reasoning_content"):
            if delta.get(name):
                self.native["field"], reasoning = name, delta[name]
        if isinstance(parts := text, list):  # Mistral
            text = "".join(part.get("text", "") for part in parts)
            if reasoning := "".join(inner.get("text", "") for part in parts for inner in part.get("thinking", [])):
                self.native["field"] = "content"
        for name in ("reasoning_details", "thinking_blocks"):
            for piece in delta.get(name) or ():
                _join(self.native.setdefault(name, []), piece)
        text, tagged_reasoning = self._split_off_reasoning(text)
        return self.add(text, reasoning + tagged_reasoning, "".join(map(self._call, delta.get("tool_calls") or ())))

    def reply(self, setup: Setup) -> Reply:
        """Return the finished reply. Some templates open the <think> tag themselves, so only its end is there."""
        reasoning, closed, answer = "".join(self.text).partition(f"{_CLOSE}\n")
        if closed and not any(self.reasoning) and _OPEN not in reasoning and "```" not in reasoning:
            self.text, self.reasoning = [answer.lstrip()], [reasoning.strip()]
        return super().reply(setup)

    def _split_off_reasoning(self, piece: str) -> tuple[str, str]:
        """Return a piece's answer and its reasoning, which some models put first, in <think> tags that may be split."""
        if self._place == "answer":
            return piece, ""
        self._held += piece
        reasoning, is_last = "", self.stop_reason is not None
        if self._place == "start" and self._held.lstrip().startswith(_OPEN):
            self._place, self._held = "reasoning", self._held.lstrip().removeprefix(_OPEN)
        elif self._place == "start" and _OPEN.startswith(self._held.lstrip()) and not is_last:
            return "", ""
        if self._place == "reasoning":
            reasoning, closed, rest = self._held.partition(_CLOSE)
            if not closed:
                certain = len(reasoning) if is_last else max(len(reasoning) - len(_CLOSE), 0)
                self._held = reasoning[certain:]
                return "", reasoning[:certain]
            self._place, self._held = "gap", rest
        text = self._held.lstrip() if self._place == "gap" else self._held
        self._held = ""
        self._place = "answer" if text else self._place
        return text, reasoning

    def _call(self, piece: Json) -> str:
        """Add a piece to its call, and return its arguments. A new id, a new name or a second object starts a call."""
        function, index, id = piece.get("function") or {}, piece.get("index"), piece.get("id") or ""
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = self._by_index.get(index) if index is not None or not self.calls else self.calls[-1]
        if call is None and not name and not id and self.calls:
            call = self.calls[-1]
        if call is None or (id and call.id and id != call.id) or (name and call.name and name != call.name):
            self.calls.append(call := PartialCall())
        elif arguments.startswith("{") and _is_whole(call):
            self.calls.append(call := PartialCall(name=call.name))
        self._by_index[index] = call
        call.id, call.name, call.arguments = call.id or id, call.name or name, call.arguments + arguments
        if piece.get("extra_content"):
            call.extra["extra_content"] = piece["extra_content"]
        return arguments


def _is_whole(call: PartialCall) -> bool:
    return bool(call.arguments) and Call(id="", name="", arguments=call.arguments).parsed() is not None


def _join(blocks: list[Json], piece: Json) -> None:
    """Add a piece of reasoning to its block. Gateways stream a block in pieces, and it must go back as one."""
    last = blocks[-1] if blocks else {}
    same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if not same or not last or last.get("signature") or "data" in piece:
        blocks.append(dict(piece))
        return
    for key, value in piece.items():
        # LiteLLM repeats the whole text beside the signature.
        if key in ("text", "summary", "thinking") and not (piece.get("signature") and value == last.get(key)):
            last[key] = (last.get(key) or "") + (value or "")
        elif value:
            last[key] = value


def _usage(usage: Json) -> Usage:
    prompt, details = usage.get("prompt_tokens") or 0, usage.get("prompt_tokens_details") or {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens") or 0
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0
    return Usage(
        input=prompt if prompt >= cached + written else prompt + cached + written,
        cached=cached,
        written=written,
        output=max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt),
        cost=usage["cost"] if isinstance(usage.get("cost"), int | float) else None,
        estimated=not prompt,
    )
