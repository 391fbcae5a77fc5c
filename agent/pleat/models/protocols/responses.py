"""OpenAI's Responses, with nothing stored on the server."""

import json

from pleat.context.messages import Message, Request
from pleat.models.errors import classify
from pleat.models.protocols import wire
from pleat.models.protocols.wire import Draft, Json, PartialCall
from pleat.transcript.events import Setup, Usage
from pleat.transcript.live import Delta

PATH = "/responses"
NAMESPACE = "pleat"
_BREAKPOINT = "prompt_cache_breakpoint"


def body(request: Request) -> Json:
    """Return the JSON of a request."""
    setup = request.setup
    optional = {
        "instructions": setup.system,
        "tools": _tools(setup),
        "tool_choice": "none" if request.text_only and setup.tools else None,
        "reasoning": _reasoning(setup),
        "include": ["web_search_call.action.sources" if request.with_search else "reasoning.encrypted_content"],
        "prompt_cache_key": setup.cache_key,
        "max_output_tokens": setup.max_output,
    }
    return {
        "model": setup.model,
        "input": [item for message in request.messages for item in _items(message, request)],
        **{
            name: value
            for name, value in optional.items()
            if value and (name not in setup.quirks or name == "reasoning")
        },
        "store": False,
        "stream": True,
    }


def headers(request: Request) -> dict[str, str]:
    """Return the header by which a ChatGPT plan finds a session's cache."""
    setup = request.setup
    return {"session-id": setup.cache_key} if setup.provider == "chatgpt" and setup.cache_key else {}


def _tools(setup: Setup) -> list[Json]:
    functions = [{"type": "function", **tool, "strict": False} for tool in wire.tools(setup)]
    if functions and "plain_tools" in setup.quirks:  # A ChatGPT plan takes functions only in a namespace.
        return [{"type": "namespace", "name": NAMESPACE, "description": "The agent's tools.", "tools": functions}]
    return functions


def _reasoning(setup: Setup) -> Json:
    reasons = setup.traits.hidden_reasoning and wire.effort(setup) != "none"
    options = {"effort": wire.effort(setup), "summary": "auto" if reasons and "summary" not in setup.quirks else None}
    return {name: value for name, value in options.items() if value}


def _items(message: Message, request: Request) -> list[Json]:
    if message.role == "assistant":
        return _assistant(message, request)
    if message.role == "effort":
        return [{"type": "configuration_update", "reasoning": {"effort": wire.effort(request.setup, message.text)}}]
    text, images = wire.visible(message, request.setup)
    parts = [{"type": "input_image", "image_url": wire.data_url(image)} for image in images]
    is_marked = message.is_marked and request.setup.traits.cache_breakpoints and _BREAKPOINT not in request.setup.quirks
    mark = {_BREAKPOINT: {"mode": "explicit"}} if is_marked else {}
    content = [{"type": "input_text", "text": text, **mark}, *parts] if parts or mark else text
    if message.role == "user":
        return [
            ({"type": "message"} if request.setup.traits.typed_items else {}) | {"role": "user", "content": content}
        ]
    return [{"type": "function_call_output", "call_id": wire.call_id(message.call_id), "output": content}]


def _assistant(message: Message, request: Request) -> list[Json]:
    calls = [
        {"type": "function_call", "call_id": wire.call_id(c.id), "name": wire.call_name(c), "arguments": c.arguments}
        for c in message.calls
    ]
    if "plain_tools" in request.setup.quirks:
        calls = [call | {"namespace": NAMESPACE} for call in calls]
    if items := wire.replayable(message, request).get("items"):
        return [{**item, **calls.pop(0)} if item["type"] == "function_call" else item for item in items]
    # Without its reasoning, an item must go without its id too.
    said = {"type": "message", "role": "assistant", "content": message.text}
    phase = {"phase": "commentary" if calls else "final_answer"}
    return [said | phase, *calls] if message.text.strip() else calls


class Reader(Draft):
    def feed(self, chunk: Json) -> Delta:
        """Take in one event of the stream, and return what it adds to the reply."""
        match chunk.get("type"):
            case "response.refusal.delta":
                self.stop_reason = "refusal"
                return self.add(text=chunk["delta"])
            case "response.reasoning_summary_part.added" if any(self.reasoning):
                return self.add(reasoning="\n\n")
            case "response.output_text.delta":
                return self.add(text=chunk["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                return self.add(reasoning=chunk["delta"])
            case "response.function_call_arguments.delta":
                return self.add(arguments=chunk["delta"])
            case "response.output_item.done":
                self._item(chunk["item"])
            case "response.completed" | "response.incomplete":
                self._end(chunk["response"], chunk["type"] == "response.completed")
            case "response.failed" | "error":
                raise classify(None, json.dumps((chunk.get("response") or {}).get("error") or chunk))
        return Delta()

    def _item(self, item: Json) -> None:
        if item["type"] == "function_call":
            self.calls.append(PartialCall(item.get("call_id") or "", item["name"], item.get("arguments") or ""))
            item = {key: item[key] for key in ("type", "id") if key in item}  # the rest is in the call
        self.native.setdefault("items", []).append(item)

    def _end(self, response: Json, whole: bool) -> None:
        why_not = (response.get("incomplete_details") or {}).get("reason") or "length"
        self.stop_reason = self.stop_reason or ("completed" if whole else why_not)
        items = self.native.get("items", [])
        while items and items[-1]["type"] == "reasoning":  # refused without the item that follows it
            items.pop()
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            self.usage = Usage(
                input=usage["input_tokens"],
                cached=details.get("cached_tokens") or 0,
                written=details.get("cache_write_tokens") or 0,
                output=usage["output_tokens"],
            )
