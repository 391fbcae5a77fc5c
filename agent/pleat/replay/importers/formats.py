"""Other agents' session files, entry by entry. An entry of an unknown shape raises."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

Record = dict[str, Any]

# Entries that are known, and hold nothing that the model was sent or said.
_BOOKKEEPING = {
    *("system", "summary", "file-history-snapshot", "progress", "queue-operation"),  # Claude Code
    *("session_meta", "turn_context", "event_msg"),  # Codex
    *("session", "thinking_level_change", "model_change", "label", "session_info"),  # pi
}
_INJECTED = (
    "<environment_context>",
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<local-command-",
    "<turn_aborted>",
)


@dataclass(frozen=True, eq=False)
class Part:
    kind: Literal["user", "text", "reasoning", "call", "result", "compacted"]
    text: str = ""
    id: str = ""
    name: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    ok: bool = True
    model: str = ""


def on_last_branch(entries: list[Record]) -> list[Record]:
    """pi's sessions are trees. The last entry's ancestors are the conversation."""
    by_id = {str(entry.get("id")): entry for entry in entries if "parentId" in entry}
    line = list(by_id.values())[-1:]
    while line and (parent := by_id.pop(str(line[-1]["parentId"]), None)):
        line.append(parent)
    return [*line[::-1], *(entry for entry in entries if "parentId" not in entry)]


def parts_of(entry: Record) -> list[Part]:
    match entry:
        case {"isSidechain": True} | {"isMeta": True} | {"isCompactSummary": True}:
            return []
        case {"type": "compaction" | "compacted"} | {"subtype": "compact_boundary"}:
            return [Part("compacted")]
        case {"type": "response_item", "payload": dict(item)}:
            return list(_codex(item))
        case {"type": "user" | "assistant" | "message", "message": dict(message)} | ({"role": _} as message):
            return list(_message(message))
        case {"type": str(kind)} if kind in _BOOKKEEPING:
            return []
    raise LookupError


def _message(message: Record) -> Iterator[Part]:
    """Chat completions, Anthropic's blocks and pi's messages differ only in names."""
    role, content = message["role"], message.get("content") or ""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if role in ("tool", "toolResult"):
        yield Part(
            "result", _text(blocks), message.get("tool_call_id") or message["toolCallId"], ok=not message.get("isError")
        )
    elif role == "user":
        for block in (block for block in blocks if block["type"] == "tool_result"):
            yield Part("result", _text(block.get("content")), block["tool_use_id"], ok=not block.get("is_error"))
        if (text := _text(blocks)).strip() and not text.startswith(_INJECTED):
            yield Part("user", text)
    elif role == "assistant":
        reasoning = [message.get("reasoning_content") or message.get("reasoning"), *(b.get("thinking") for b in blocks)]
        yield Part("reasoning", "\n".join(filter(None, reasoning)))
        yield Part("text", _text(blocks), model=str(message.get("model") or "").removeprefix("<synthetic>"))
        for block in (block for block in blocks if block["type"] in ("tool_use", "toolCall")):
            yield _call(block["id"], block["name"], block.get("input") or block.get("arguments"))
        for call in message.get("tool_calls") or ():
            yield _call(call["id"], call["function"]["name"], call["function"]["arguments"])
    elif role not in ("system", "developer"):
        raise LookupError


def _codex(item: Record) -> Iterator[Part]:
    match item["type"]:
        case "message":
            yield from _message(item)
        case "reasoning":
            yield Part("reasoning", _text(item.get("summary")))
        case "function_call" | "custom_tool_call":
            yield _call(item["call_id"], item["name"], item.get("arguments") or {"input": item.get("input")})
        case "function_call_output" | "custom_tool_call_output":
            yield Part("result", _text(item["output"]), item["call_id"])
        case _:
            raise LookupError


def _call(id: str, name: str, arguments: Any) -> Part:
    try:
        given = dict(json.loads(arguments) if isinstance(arguments, str) else arguments or {})
    except (ValueError, TypeError):
        given = {"input": arguments}
    return Part("call", id=str(id), name=str(name), arguments=given)


def _text(content: Any) -> str:
    return (
        content if isinstance(content, str) else "\n".join(block["text"] for block in content or () if "text" in block)
    )
