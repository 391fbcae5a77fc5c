"""Seams: the moments between two pieces of work, at which a rewrite breaks no train of thought."""

import re

from pleat.compaction import selection
from pleat.context import lines
from pleat.context.context import Context
from pleat.transcript.events import Result, User

_PATH = re.compile(r"[\w-]+(?:/[\w.-]*)+")


def new_request(context: Context) -> User | None:
    """The message that has just begun a turn."""
    unseen = (item.event for item in selection.unseen(context))
    return next((event for event in unseen if isinstance(event, User) and not event.steers), None)


def is_at_seam(context: Context) -> bool:
    """A new request has come, or the last step has made a commit or finished a todo item."""
    last_step = context.last_reply.id if context.last_reply else 0
    results = (item.event for item in selection.unseen(context) if isinstance(item.event, Result))
    has_committed = any(result.output.commits for result in results)
    return has_committed or bool(new_request(context)) or context.last_finished_todo > last_step


def continuity(context: Context) -> float:
    """How far the work goes on with what is in view, from 0 to 1. A new request tells by its names and paths."""
    if not (request := new_request(context)):
        return 1
    names = lines.names(request.text) | set(_PATH.findall(request.text))
    whole = (item for item in context.items.values() if item.kind == "working_set" or item.id > context.folded_through)
    in_view = "\n".join(
        lines.shown_by(item.message) for item in whole if item.kind in ("reply", "result", "working_set")
    )
    return ((sum(name in in_view for name in names) + 1) / (len(names) + 1)) ** 2
