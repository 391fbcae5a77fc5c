"""A session in the Agent Trajectory Interchange Format, which Harbor and its viewers read."""

import contextlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pleat.context.context import Context
from pleat.context.journal import Journal
from pleat.errors import UsageError
from pleat.transcript import sessions, storage
from pleat.transcript.events import Compaction, Event, Fold, Header, Reminder, Reply, Result, Setup, User
from pleat.version import VERSION

Json = dict[str, Any]


def trajectory(events: list[Event], path: Path) -> Json:
    """What an undo took back is left out of the steps, but not of the totals. An import has no usage of its own."""
    journal = Journal(events)
    context, totals, header = journal.context, journal.usage, events[0]
    is_imported = not context.setup.system
    subagents = [trajectory(storage.read(file)[0], file) for file in _subagents_of(path)]
    steps = _steps(context, [each["trajectory_id"] for each in subagents])
    return _without_blanks({
        "schema_version": "ATIF-v1.8",
        "session_id": sessions.session_id(path),
        "trajectory_id": sessions.session_id(path),
        "agent": {
            "name": "imported by pleat" if is_imported else "pleat",
            "version": (header.version if isinstance(header, Header) else "") or VERSION,
            "model_name": context.setup.model,
            "tool_definitions": [{"type": "function", "function": tool} for tool in context.setup.tools],
        },
        "steps": [{"step_id": n, **step} for n, step in enumerate(steps, 1)],
        "subagent_trajectories": subagents,
        "final_metrics": {} if is_imported else {
            "total_prompt_tokens": totals.input,
            "total_completion_tokens": totals.output,
            "total_cached_tokens": totals.cached,
            "total_cost_usd": totals.cost,
            "total_steps": len(steps),
        },
    })  # fmt: skip


def _subagents_of(path: Path) -> list[Path]:
    """By the file's name alone, since a session may have been copied out of a container."""
    found = []
    for file in sorted(path.parent.glob("tasks/transcript_*.jsonl")):
        with contextlib.suppress(UsageError):
            header = storage.header_of(file)
            found += [file] if header and Path(header.origin).name == path.name else []
    return found


def _steps(context: Context, subagents: list[str]) -> list[Json]:
    steps: list[Json] = []
    by_call: dict[str, Json] = {}
    setup: Setup | None = None
    for event in context.branch:
        step = _step(event, setup)
        if isinstance(event, Setup):
            setup = event
        if isinstance(event, Reply) and step:
            by_call = {call.id: step for call in event.calls}
        if isinstance(event, Result) and (caller := by_call.get(event.call_id)):
            caller.setdefault("observation", {"results": []})["results"].append(_result(event, subagents))
        if step:
            step |= {"timestamp": datetime.fromtimestamp(event.time, UTC).isoformat()} if event.time else {}
            steps.append(step)
    return steps or [{"source": "system", "message": ""}]


def _step(event: Event, setup: Setup | None) -> Json | None:
    match event:
        case Setup() if event.system and event.system != (setup and setup.system):
            return {"source": "system", "message": event.system}
        case User():
            return {"source": "user", "message": event.shown or event.text}
        case Reminder():
            return {"source": "system", "message": event.text}
        case Reply():
            return _reply(event, setup)
        case Compaction():
            return _rewrite("Compacted the context.", {"type": "compaction", "boundary": "replace"}, event.brief)
        case Fold() if event.replacements:
            left = [each.text for each in event.replacements] + [event.working_set.text if event.working_set else ""]
            return _rewrite("Folded old output.", {"type": "pruning"}, "\n".join(filter(None, left)))
    return None


def _reply(reply: Reply, setup: Setup | None) -> Json:
    usage = reply.usage
    calls = [
        {"tool_call_id": each.id, "function_name": each.name, "arguments": each.parsed() or {}} for each in reply.calls
    ]
    counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output, "cached_tokens": usage.cached}
    details = {"model_name": setup and setup.model, "reasoning_content": reply.reasoning, "tool_calls": calls}
    metrics = counts | {"cost_usd": usage.cost} if setup and setup.system else {}
    return {"source": "agent", "message": reply.text, **_without_blanks(details | {"metrics": metrics})}


def _rewrite(message: str, management: Json, content: str) -> Json:
    observation = {"results": [{"content": content}]}
    return {
        "source": "system",
        "message": message,
        "observation": observation,
        "extra": {"context_management": management},
    }


def _result(result: Result, subagents: list[str]) -> Json:
    """The whole output of a task names its subagent's transcript."""
    own = [
        {"trajectory_id": id} for id in subagents if result.output.report and f"_{id}.jsonl ---" in result.output.text
    ]
    found = {"source_call_id": result.call_id, "content": result.shown or result.output.text}
    return found | _without_blanks({"subagent_trajectory_ref": own})


def _without_blanks(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
