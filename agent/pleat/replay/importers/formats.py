"""Other agents' session files, entry by entry. An entry of an unknown shape raises."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pleat_tools.support.text import clean

Record = dict[str, Any]

# Agents put their own notes in the user's place, each wholly inside a tag of several words.
_INJECTED = re.compile(r"# AGENTS.md instructions.*|<(skill|\w+[_ -][\w -]+?)(?: \w+=[^>]*)?>.*</\1>", re.S)
_ADDED_BY_THE_AGENT = re.compile(r"<(system-reminder|ide_opened_file|ide_selection)>.*?</\1>", re.S)
_EXIT_STATUS = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.M)


@dataclass(frozen=True, eq=False)
class Part:
    kind: Literal["user", "text", "reasoning", "call", "result", "notice"]
    text: str = ""
    id: str = ""
    name: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    ok: bool = True
    model: str = ""
    reply: str = ""  # Claude Code writes one reply as several entries, all with this id.


def list_live_entries(entries: list[Record]) -> list[Record]:
    """Return the entries that the user last saw. A rewind leaves the abandoned ones in the file."""
    if any("parentUuid" in entry for entry in entries):
        return _drop_dead_branches(entries, "uuid", "parentUuid")
    if any("parentId" in entry for entry in entries):
        return _drop_dead_branches(entries, "id", "parentId")
    live: list[Record] = []
    is_typing_recorded = any(_read_typed_in_codex(entry) for entry in entries)
    for entry in entries:
        match entry:
            case {"type": "response_item", "payload": {"role": "user"}} if is_typing_recorded:
                pass  # It is what the model was sent, and most of those are Codex's own.
            case _ if typed := _read_typed_in_codex(entry):
                live.append({"timestamp": entry.get("timestamp"), "role": "user", "content": typed})
            case {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": int(turns)}} if turns:
                starts = [n for n, each in enumerate(live) if _is_from_the_user(each)]
                first_undone = starts[-turns] if len(starts) >= turns else 0
                del live[first_undone:]
            case _:
                live.append(entry)
    return live


def _read_typed_in_codex(entry: Record) -> Any:
    """Return what the user typed, if the entry is Codex's record of that, and otherwise None."""
    match entry:
        case {"type": "event_msg", "payload": {"type": "user_message", "message": str(text)}}:
            return text
        case {"type": "event_msg", "payload": {"type": "item_completed", "item": {"type": "UserMessage"} as item}}:
            return item.get("content")
    return None


def _drop_dead_branches(entries: list[Record], id_key: str, parent_key: str) -> list[Record]:
    """Return the entries without those on abandoned branches.

    The file is a tree, and its last entry's ancestors are the conversation.

    Parallel calls hang beside that line, so a side branch is dead only from a message of the user's onwards, or, in pi,
    at once.
    """
    nodes = {str(entry.get(id_key)): entry for entry in entries if parent_key in entry and not entry.get("isSidechain")}
    ids = list(nodes)
    before = dict(zip(ids[1:], ids, strict=False))

    def find_parent(id: str) -> str | None:
        """Return the id of an entry's parent. If the file lacks that, the entry before it stands in."""
        named = nodes[id].get("logicalParentUuid") or nodes[id][parent_key]
        if named is None:
            return None
        if str(named) in nodes:
            return str(named)
        return before.get(id)

    spoken = [id for id, entry in nodes.items() if "message" in entry]
    line: set[str] = set()
    if id_key != "uuid":
        at = ids[-1]
    elif spoken:
        at = spoken[-1]
    else:
        at = ids[-1] if ids else ""
    while at in nodes and at not in line:
        line.add(at)
        at = find_parent(at) or ""
    dead: set[str] = set()
    for id in ids:
        if id in line:
            continue
        if id_key == "id" or find_parent(id) in dead or _is_from_the_user(nodes[id]):
            dead.add(id)
    return [entry for entry in entries if parent_key not in entry or str(entry.get(id_key)) not in dead]


def _is_from_the_user(entry: Record) -> bool:
    try:
        return any(part.kind == "user" for part in parse_entry(entry))
    except (LookupError, TypeError, AttributeError, ValueError):
        return False


def parse_entry(entry: Record) -> list[Part]:
    """Return the parts of the conversation that an entry holds. Raise LookupError for an unknown shape."""
    match entry:
        case {"isSidechain": True} | {"isMeta": True} | {"isCompactSummary": True}:
            return []
        case {"type": "compaction" | "compacted"} | {"subtype": "compact_boundary"}:
            return [Part("notice", "The other agent compacted its context here.")]
        case {"isApiErrorMessage": True, "message": dict(message)}:
            return [Part("notice", _extract_text(message.get("content")), ok=False)]
        case {"subtype": "local_command", "content": str(text)}:
            return list(_parse_user_text(text))
        case {"type": "response_item", "payload": dict(item)}:
            return list(_parse_codex_item(item))
        case {"type": "user" | "assistant" | "message", "message": dict(message)} | ({"role": _} as message):
            return [replace(part, reply=str(message.get("id") or "")) for part in _parse_message(message)]
        case {"type": str(kind)} if kind not in ("user", "assistant", "message", "response_item"):
            return []  # Agents keep their own records between the messages, and each release adds kinds.
    raise LookupError


def _parse_user_text(text: str) -> Iterator[Part]:
    """Yield a message as the user typed it, or a notice, or nothing if the agent wrote it.

    Claude Code wraps commands and their output in tags.
    """

    def read_tag(tag: str) -> str:
        found = re.search(rf"<{tag}>(.*?)</{tag}>", text, re.S)
        return clean(found[1].encode(errors="replace")).strip() if found else ""

    text = _ADDED_BY_THE_AGENT.sub("", text).strip()
    if not text:
        return
    if text.startswith("<command-"):
        yield Part("user", f"/{read_tag('command-name').lstrip('/')} {read_tag('command-args')}".strip())
    elif text.startswith("<bash-input>"):
        yield Part("user", f"!{read_tag('bash-input')}")
    elif text.startswith(("<local-command-std", "<bash-std")):
        printed = (
            read_tag(f"{kind}-{stream}") for kind in ("local-command", "bash") for stream in ("stdout", "stderr")
        )
        yield Part("notice", "\n".join(filter(None, printed)))
    elif text.startswith("[Request interrupted by user"):
        yield Part("notice", "Interrupted.", ok=False)
    elif not _INJECTED.fullmatch(text):
        yield Part("user", text)


def _parse_message(message: Record) -> Iterator[Part]:
    """Yield the parts of a message. Chat completions, Anthropic's blocks and pi's messages differ only in names."""
    role, content = message["role"], message.get("content") or ""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if role in ("tool", "toolResult"):
        yield Part(
            "result",
            _extract_text(blocks),
            message.get("tool_call_id") or message["toolCallId"],
            ok=not message.get("isError"),
        )
    elif role == "user":
        for block in (block for block in blocks if block["type"] == "tool_result"):
            yield Part(
                "result", _extract_text(block.get("content")), block["tool_use_id"], ok=not block.get("is_error")
            )
        own = [block for block in blocks if any(_parse_user_text(block.get("text", "")))]
        yield from _parse_user_text(_extract_text(own))
    elif role == "bashExecution":
        yield Part("user", f"!{message['command']}")
        yield Part("notice", message.get("output") or "", ok=not message.get("exitCode"))
    elif role == "assistant":
        reasoning = [message.get("reasoning_content") or message.get("reasoning"), *(b.get("thinking") for b in blocks)]
        yield Part("reasoning", "\n".join(filter(None, reasoning)))
        yield Part("text", _extract_text(blocks), model=str(message.get("model") or "").removeprefix("<synthetic>"))
        for block in (block for block in blocks if block["type"] in ("tool_use", "toolCall")):
            yield _parse_call(block["id"], block["name"], block.get("input") or block.get("arguments"))
        for call in message.get("tool_calls") or ():
            yield _parse_call(call["id"], call["function"]["name"], call["function"]["arguments"])
        if message.get("stopReason") in ("error", "aborted"):
            yield Part("notice", message.get("errorMessage") or "Interrupted.", ok=False)
    elif role not in ("system", "developer", "custom", "hookMessage", "branchSummary", "compactionSummary"):
        raise LookupError


def _parse_codex_item(item: Record) -> Iterator[Part]:
    """Yield the parts of one of Codex's response items."""
    match item["type"]:
        case "message":
            yield from _parse_message(item)
        case "reasoning":
            yield Part("reasoning", _extract_text(item.get("summary")))
        case "function_call" | "custom_tool_call":
            yield _parse_call(item["call_id"], item["name"], item.get("arguments") or {"input": item.get("input")})
        case "function_call_output" | "custom_tool_call_output":
            yield _parse_codex_result(_extract_text(item["output"]), item["call_id"])
        case "local_shell_call":
            yield _parse_call(item["call_id"], "shell", item["action"])
        case "web_search_call":
            yield Part("notice", f"Searched the web: {(item.get('action') or {}).get('query') or ''}".rstrip(": "))
        case "ghost_snapshot" | "compaction" | "compaction_summary":
            return
        case _:
            raise LookupError


def _parse_codex_result(text: str, id: str) -> Part:
    """Return the result part for the output of one of Codex's calls.

    Codex has no flag for a failure. It gives the exit status in a heading, or in JSON around the output.
    """
    with contextlib.suppress(ValueError, LookupError, TypeError):
        wrapped = json.loads(text)
        return Part("result", wrapped["output"] or "", id, ok=not wrapped["metadata"]["exit_code"])
    status = _EXIT_STATUS.search(text.partition("\nOutput:")[0])
    has_failed = status[1] != "0" if status else text.startswith(("apply_patch verification failed", "aborted"))
    return Part("result", text, id, ok=not has_failed)


def _parse_call(id: str, name: str, arguments: Any) -> Part:
    """Return a call's part. Arguments that are no JSON object go under the key "input"."""
    try:
        given = dict(json.loads(arguments) if isinstance(arguments, str) else arguments or {})
    except (ValueError, TypeError):
        given = {"input": arguments}
    return Part("call", id=str(id), name=str(name), arguments=given)


def _extract_text(content: Any) -> str:
    """Return the text of a message's content, which is a string, a list of blocks, or None."""
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content or () if "text" in block)
