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
from pleat.views.rows import compaction_heading, fenced, goal_line, report_text
from pleat_tools.support import diffs

LONGEST_OUTPUT = 20_000
_KINDS: dict[str, schema.ToolKind] = {
    "read_file": "read", "write_file": "edit", "edit_file": "edit", "bash": "execute", "grep": "search",
    "glob": "search", "recall": "search", "web_fetch": "fetch", "task": "think", "todo": "think",
}  # fmt: skip
_TODO_STATUS: dict[str | None, schema.PlanEntryStatus] = {"running": "in_progress", "done": "completed"}


def text(words: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=words)


def said(words: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(content=text(words))


def updates_for(event: Event | LiveEvent, session: Session, is_past: bool = False) -> Iterator[Any]:
    """A live reply has already been sent as deltas, and the editor has its own copy of a live message."""
    match event:
        case Switched():
            yield said(f"From here on, this is session {event.session}.\n\n")
        case Delta() | Reply() if isinstance(event, Delta) or is_past:
            if event.reasoning:
                yield schema.AgentThoughtChunk(content=text(event.reasoning))
            if event.text:
                yield said(event.text)
        case User() if is_past:
            yield schema.UserMessageChunk(content=text(event.text))
        case ToolStarted():
            yield schema.ToolCallProgress(tool_call_id=event.call_id, status="in_progress")
        case ToolProgress() if event.call_id:
            yield schema.ToolCallProgress(tool_call_id=event.call_id, content=[_block(event.text)])
        case Result():
            yield _finished(event, session.root)
        case Todo():
            entries = [
                schema.PlanEntry(
                    content=item.text or item.id, priority="medium", status=_TODO_STATUS.get(item.status, "pending")
                )
                for item in event.todo_list.items
            ]
            yield schema.AgentPlanUpdate(entries=entries)
        case Findings():
            yield said(f"\n\n{event.text}\n\n")
        case Evidence() | Notice() | Retry() | Rewind() | Merge():
            yield said(f"\n\n> {event.text}\n\n")
        case Goal():
            yield said(f"\n\n> {goal_line(event)}\n\n")
        case GoalReport():
            yield said(f"\n\n{fenced(report_text(event))}\n")
        case Compaction():
            yield said(f"\n\n> {compaction_heading(event)}\n\n")
    if isinstance(event, Reply):
        yield from (_started(call, session.root) for call in event.calls)
    if isinstance(event, Reply | Compaction | Fold) and not is_past:
        yield usage(session)


def usage(session: Session) -> schema.UsageUpdate:
    cost = None if session.usage.cost is None else schema.Cost(amount=session.usage.cost, currency="USD")
    return schema.UsageUpdate(used=session.context.tokens, size=session.context.setup.window, cost=cost)


def diff_blocks(path: Path, diff: str) -> list[Any]:
    return [
        schema.FileEditToolCallContent(
            path=str(path), old_text="\n".join(hunk.old) if hunk.old else None, new_text="\n".join(hunk.new)
        )
        for hunk in diffs.hunks(diff)
    ]


def _block(words: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=text(fenced(words[:LONGEST_OUTPUT])))


def _started(call: Call, root: Path) -> schema.ToolCallStart:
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


def _finished(result: Result, root: Path) -> schema.ToolCallProgress:
    output = result.output
    content = [block for name, diff in output.diffs.items() for block in diff_blocks(root / name, diff)]
    if not output.diff:
        content.insert(0, _block(output.report or output.text))
    return schema.ToolCallProgress(
        tool_call_id=result.call_id, status="completed" if output.ok else "failed", content=content
    )
