"""A session's events as the protocol's updates."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from acp import schema

from pleat.session import Session
from pleat.transcript.events import (
    Call,
    Compaction,
    Event,
    Evidence,
    Findings,
    Fold,
    Goal,
    GoalReport,
    Merge,
    Notice,
    Reply,
    Result,
    Rewind,
    Todo,
    User,
)
from pleat.transcript.live import Delta, LiveEvent, Retry, Switched, ToolProgress, ToolStarted
from pleat.views.rows import describe_compaction, describe_goal, describe_report, fence_code
from pleat_tools.support import diffs

LONGEST_OUTPUT = 20_000
_KINDS: dict[str, schema.ToolKind] = {
    "read_file": "read", "write_file": "edit", "edit_file": "edit", "bash": "execute", "grep": "search",
    "glob": "search", "recall": "search", "web_fetch": "fetch", "task": "think", "todo": "think",
}  # fmt: skip
_TODO_STATUS: dict[str | None, schema.PlanEntryStatus] = {"running": "in_progress", "done": "completed"}


def build_text_block(words: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=words)


def build_agent_message(words: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(content=build_text_block(words))


def convert_event(event: Event | LiveEvent, session: Session, is_past: bool = False) -> Iterator[Any]:
    """Yield the updates that show an event in the editor. `is_past` means that it comes from a saved transcript."""
    yield from _convert_speech(event, is_past)
    match event:
        case ToolStarted():
            yield schema.ToolCallProgress(tool_call_id=event.call_id, status="in_progress")
        case ToolProgress() if event.call_id:
            yield schema.ToolCallProgress(tool_call_id=event.call_id, content=[_build_output_block(event.text)])
        case Result():
            yield _report_result(event, session.root)
        case Reply():
            yield from (_announce_call(call, session.root) for call in event.calls)
        case Todo():
            yield _build_plan(event)
    if remark := _format_remark(event):
        yield build_agent_message(remark)
    if isinstance(event, Reply | Compaction | Fold) and not is_past:
        yield build_usage_update(session)


def _convert_speech(event: Event | LiveEvent, is_past: bool) -> Iterator[Any]:
    """Yield the updates for what the model or the user said in an event, unless the editor has it already.

    A live reply has been sent as deltas, and the editor has its own copy of a live message.
    """
    match event:
        case Delta() | Reply() if isinstance(event, Delta) or is_past:
            if event.reasoning:
                yield schema.AgentThoughtChunk(content=build_text_block(event.reasoning))
            if event.text:
                yield build_agent_message(event.text)
        case User() if is_past:
            yield schema.UserMessageChunk(content=build_text_block(event.text))


def _format_remark(event: Event | LiveEvent) -> str:
    """Return the Markdown in which Pleat itself reports an event, or "" if it has nothing to say."""
    match event:
        case Switched():
            return f"From here on, this is session {event.session}.\n\n"
        case Findings():
            return f"\n\n{event.text}\n\n"
        case Evidence() | Notice() | Retry() | Rewind() | Merge():
            return f"\n\n> {event.text}\n\n"
        case Goal():
            return f"\n\n> {describe_goal(event)}\n\n"
        case GoalReport():
            return f"\n\n{fence_code(describe_report(event))}\n"
        case Compaction():
            return f"\n\n> {describe_compaction(event)}\n\n"
    return ""


def _build_plan(todo: Todo) -> schema.AgentPlanUpdate:
    """Return the todo list as the editor's plan."""
    entries = []
    for item in todo.todo_list.items:
        status = _TODO_STATUS.get(item.status, "pending")
        entries.append(schema.PlanEntry(content=item.text or item.id, priority="medium", status=status))
    return schema.AgentPlanUpdate(entries=entries)


def build_usage_update(session: Session) -> schema.UsageUpdate:
    cost = None if session.usage.cost is None else schema.Cost(amount=session.usage.cost, currency="USD")
    return schema.UsageUpdate(used=session.context.tokens, size=session.context.setup.window, cost=cost)


def _build_diff_blocks(path: Path, diff: str) -> list[Any]:
    """Return a block with the old and the new text for each hunk of a file's diff."""
    blocks = []
    for hunk in diffs.parse_hunks(diff):
        old_text = "\n".join(hunk.old) if hunk.old else None
        blocks.append(schema.FileEditToolCallContent(path=str(path), old_text=old_text, new_text="\n".join(hunk.new)))
    return blocks


def _build_output_block(words: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=build_text_block(fence_code(words[:LONGEST_OUTPUT])))


def _announce_call(call: Call, root: Path) -> schema.ToolCallStart:
    """Return the update that shows a tool call as pending."""
    given, kind = call.parsed() or {}, _KINDS.get(call.name, "other")
    names_a_file = kind in ("read", "edit") and isinstance(given.get("path"), str)
    return schema.ToolCallStart(
        tool_call_id=call.id,
        title=f"{call.name} {call.subject(200)}".strip(),
        kind=kind,
        status="pending",
        raw_input=given,
        locations=[schema.ToolCallLocation(path=str(root / given["path"]))] if names_a_file else None,
    )


def _report_result(result: Result, root: Path) -> schema.ToolCallProgress:
    """Return the update that ends a tool call, with its diffs and its output."""
    output = result.output
    content = []
    for name, diff in output.diffs.items():
        content += _build_diff_blocks(root / name, diff)
    if not output.diff:
        content.insert(0, _build_output_block(output.report or output.text))
    return schema.ToolCallProgress(
        tool_call_id=result.call_id, status="completed" if output.ok else "failed", content=content
    )
