"""For each recorded change, the call that made it and the request that led to the call."""

import itertools
import json
from collections.abc import Iterable, Iterator

from pleat.transcript.events import Call, Change, Checkpoint, Event, Reply, Result, Rewind, User
from pleat.views.review import Cause
from pleat_tools.support.text import one_line
from pleat_tools.task import Task

LONGEST_DETAIL = 8000


def changes_with_causes(events: Iterable[Event]) -> Iterator[tuple[int, Change, Cause]]:
    """Each with the id of its event. A change is recorded while its call is under way, just before the result."""
    request = own_command = ""
    under_way: list[Call] = []
    checkpoints: dict[str, Checkpoint] = {}
    for event in events:
        match event:
            case User() if event.text.startswith("!") and event.attached:
                own_command, under_way = event.text, []
            case User() if not event.question:
                request, own_command, under_way = event.text, "", []
            case Reply():
                own_command, under_way = "", list(event.calls)
            case Result():
                under_way = [call for call in under_way if call.id != event.call_id]
            case Checkpoint():
                checkpoints[event.snapshot] = event
            case Rewind() if event.change and event.change.paths:
                yield event.id, event.change, Cause("an undo", detail=event.text)
            case Change() if event.paths:
                checkpoint = checkpoints.get(event.before) or Checkpoint(snapshot="", paths=())
                yield event.id, event, _cause(checkpoint, under_way, own_command or request)


def _cause(checkpoint: Checkpoint, under_way: list[Call], request: str) -> Cause:
    command = checkpoint.command
    if checkpoint.paths is None and not command:
        return Cause("a background job", request)
    if not under_way:  # The user's own command, a hook at the end of the turn, or a goal's check.
        return Cause(one_line(command, 200) or "a call that was cut short", request, command[:LONGEST_DETAIL])
    call = under_way[0]
    title, given = f"{call.name} {call.subject(200)}".strip(), call.parsed() or {}
    if len(tasks := list(itertools.takewhile(lambda each: each.name == Task.tool_name, under_way))) > 1:
        title, given = f"one of {len(tasks)} tasks", {"tasks": [each.parsed() for each in tasks]}  # They run at once.
    if not command or command == call.arguments:
        return Cause(title, request, detail=json.dumps(given, indent=1, ensure_ascii=False)[:LONGEST_DETAIL])
    is_own = command in given.values()  # If not, it is a hook's or a subagent's.
    return Cause(title if is_own else f"{one_line(command, 200)}, in {title}", request, command[:LONGEST_DETAIL])
