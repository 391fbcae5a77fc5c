"""Seams: the moments between two pieces of work, at which a rewrite breaks no train of thought."""

import itertools
import re
from collections.abc import Iterator

from pleat.compaction import pasted, selection
from pleat.context import lines
from pleat.context.context import Context
from pleat.transcript.events import Event, Reply, Result, User

SHORT_REQUEST = 300  # characters
KNOWN_SHARE = 0.75  # of a request's paths and identifiers, which the turn before it must have used
_PATH = re.compile(r"[\w-]+(?:/[\w.-]*)+|\b[\w-]{2,}\.[a-z]{1,4}\b")


def find_new_request(context: Context) -> User | None:
    """Return the message that has just begun a turn, if the model has yet to answer it."""
    unseen = (item.event for item in selection.list_unseen(context))
    return next((event for event in unseen if isinstance(event, User) and not event.steers), None)


def is_at_seam(context: Context) -> bool:
    """Return whether a new request has come, a goal has been checked, or a step has committed or finished a todo."""
    last_step = context.last_reply.id if context.last_reply else 0
    results = (item.event for item in selection.list_unseen(context) if isinstance(item.event, Result))
    has_committed = any(result.output.commits for result in results)
    milestone = max(context.last_todo_done_event_id, context.goal.id if context.goal else 0)
    return has_committed or bool(find_new_request(context)) or milestone > last_step


def begins_other_work(context: Context) -> bool:
    """Return whether a request has just come that does not plainly continue the work before it."""
    request = find_new_request(context)
    return request is not None and not continues_the_work(request, context)


def continues_the_work(request: User, context: Context) -> bool:
    """Return whether a request is about the same code as the turn before it.

    One that names paths or identifiers is, if that turn used most of them. One that names none is, if it is as short
    as "yes, go on".
    """
    text = pasted.fold(request).text
    names = lines.find_names(text) | set(_PATH.findall(text))
    if not names:
        return len(text) <= SHORT_REQUEST
    earlier = "\n".join(_read_turn_before(request, context))
    return sum(name in earlier for name in names) >= len(names) * KNOWN_SHARE


def _read_turn_before(request: User, context: Context) -> Iterator[str]:
    """Yield what was said, called and printed in the last turn with calls before a request."""
    has_calls = False
    earlier: Iterator[Event] = itertools.dropwhile(lambda event: event.id >= request.id, reversed(context.branch))
    for event in earlier:
        if isinstance(event, Result):
            has_calls = True
            yield event.output.text[: lines.MOST_CHARACTERS]
        elif isinstance(event, Reply):
            yield event.text
            yield from (call.text() for call in event.calls)
        elif isinstance(event, User) and has_calls and not event.steers:
            return
