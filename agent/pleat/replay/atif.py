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


def build_trajectory(events: list[Event], path: Path) -> Json:
    """Return a session as a trajectory, with those of its subagents.

    What an undo took back is left out of the steps, but not of the totals. An import has no usage of its own.
    """
    journal = Journal(events)
    context, totals, header = journal.context, journal.usage, events[0]
    is_imported = not context.setup.system
    subagents = [build_trajectory(storage.read(file)[0], file) for file in _find_subagent_files(path)]
    steps = _build_steps(context, [each["trajectory_id"] for each in subagents])
    return _drop_blanks({
        "schema_version": "ATIF-v1.8",
        "session_id": sessions.get_session_id(path),
        "trajectory_id": sessions.get_session_id(path),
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


def _find_subagent_files(path: Path) -> list[Path]:
    """Return the transcripts of a session's subagents.

    They are matched by the file's name alone, since a session may have been copied out of a container.
    """
    found = []
    for file in sorted(path.parent.glob("tasks/transcript_*.jsonl")):
        with contextlib.suppress(UsageError):
            header = storage.read_header(file)
            if header and Path(header.origin).name == path.name:
                found.append(file)
    return found


def _build_steps(context: Context, subagents: list[str]) -> list[Json]:
    """Return the steps of the current branch, at least one. A result goes into the step that made its call."""
    steps: list[Json] = []
    by_call: dict[str, Json] = {}
    setup: Setup | None = None
    for event in context.branch:
        step = _build_step(event, setup)
        if isinstance(event, Setup):
            setup = event
        if isinstance(event, Reply) and step:
            by_call = {call.id: step for call in event.calls}
        if isinstance(event, Result) and (caller := by_call.get(event.call_id)):
            caller.setdefault("observation", {"results": []})["results"].append(_build_observation(event, subagents))
        if step:
            if event.time:
                step["timestamp"] = datetime.fromtimestamp(event.time, UTC).isoformat()
            steps.append(step)
    return steps or [{"source": "system", "message": ""}]


def _build_step(event: Event, setup: Setup | None) -> Json | None:
    """Return the step for an event, or None if it makes none. `setup` is the one in force before it."""
    match event:
        case Setup() if event.system and event.system != (setup and setup.system):
            return {"source": "system", "message": event.system}
        case User():
            return {"source": "user", "message": event.shown or event.text}
        case Reminder():
            return {"source": "system", "message": event.text}
        case Reply():
            return _build_reply_step(event, setup)
        case Compaction():
            return _build_rewrite_step(
                "Compacted the context.", {"type": "compaction", "boundary": "replace"}, event.brief
            )
        case Fold() if event.replacements:
            left = [each.text for each in event.replacements] + [event.working_set.text if event.working_set else ""]
            return _build_rewrite_step("Folded old output.", {"type": "pruning"}, "\n".join(filter(None, left)))
    return None


def _build_reply_step(reply: Reply, setup: Setup | None) -> Json:
    usage = reply.usage
    calls = [
        {"tool_call_id": each.id, "function_name": each.name, "arguments": each.parsed() or {}} for each in reply.calls
    ]
    counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output, "cached_tokens": usage.cached}
    details = {"model_name": setup and setup.model, "reasoning_content": reply.reasoning, "tool_calls": calls}
    metrics = counts | {"cost_usd": usage.cost} if setup and setup.system else {}
    return {"source": "agent", "message": reply.text, **_drop_blanks(details | {"metrics": metrics})}


def _build_rewrite_step(message: str, management: Json, content: str) -> Json:
    """Return the step for a compaction or a fold, whose `content` is what it left in the context."""
    observation = {"results": [{"content": content}]}
    return {
        "source": "system",
        "message": message,
        "observation": observation,
        "extra": {"context_management": management},
    }


def _build_observation(result: Result, subagents: list[str]) -> Json:
    """Return a result as an observation. A task's refers to the subagent whose transcript its output names."""
    own = []
    if result.output.report:
        own = [{"trajectory_id": id} for id in subagents if f"_{id}.jsonl ---" in result.output.text]
    found = {"source_call_id": result.call_id, "content": result.shown or result.output.text}
    return found | _drop_blanks({"subagent_trajectory_ref": own})


def _drop_blanks(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
