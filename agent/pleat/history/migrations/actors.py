"""Before format 4, a change did not name its actor. For those transcripts it is worked out from the order of events."""

import itertools
from collections.abc import Iterable

from pleat.transcript.events import Actor, Call, Change, Checkpoint, Event, Reply, Result, Rewind, User
from pleat_tools.support.text import one_line
from pleat_tools.task import Task


def infer_actors(events: Iterable[Event]) -> dict[int, Actor]:
    """Return an actor for each change, by its event's id. A change was recorded just before its call's result."""
    actors = {}
    request = own_command = None
    under_way: list[Call] = []
    checkpoints: dict[str, Checkpoint] = {}
    for event in events:
        match event:
            case User() if event.text.startswith("!") and event.attached:
                own_command, under_way = event.id, []
            case User() if not event.question:
                request, own_command, under_way = event.id, None, []
            case Reply():
                own_command, under_way = None, list(event.calls)
            case Result():
                under_way = [call for call in under_way if call.id != event.call_id]
            case Checkpoint():
                checkpoints[event.snapshot] = event
            case Rewind():
                actors[event.id] = Actor(kind="undo", title="an undo")
            case Change():
                checkpoint = checkpoints.get(event.before) or Checkpoint(snapshot="", paths=())
                actors[event.id] = _infer_actor(checkpoint, under_way, own_command or request)
    return actors


def _infer_actor(checkpoint: Checkpoint, under_way: list[Call], request: int | None) -> Actor:
    """Work out who made a change, from its checkpoint and the calls that had no result yet."""
    command = checkpoint.command
    if checkpoint.paths is None and not command:
        return Actor(kind="job", title="a background job", request=request)
    if not under_way:  # The user's own command, a hook at the end of the turn, or a goal's check.
        return Actor(kind="check", title=one_line(command, 200) or "a call that was cut short", request=request)
    call = under_way[0]
    title = f"{call.name} {call.subject(200)}".strip()
    tasks = list(itertools.takewhile(lambda each: each.name == Task.tool_name, under_way))
    if len(tasks) > 1:
        title = f"one of {len(tasks)} tasks"
    if command and command != call.arguments and command not in (call.parsed() or {}).values():
        title = f"{one_line(command, 200)}, in {title}"  # It is a hook's or a subagent's.
    return Actor(kind="call", title=title, request=request, call_id=call.id)
