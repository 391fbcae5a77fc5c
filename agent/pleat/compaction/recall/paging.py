"""Reading one item of the transcript back, a page at a time."""

import re

from pleat.context import tokens
from pleat.context.context import Context
from pleat.transcript.events import Event, Reply
from pleat.transcript.text import format_event_text
from pleat_tools.support.values import ToolError


def format_label(event: Event, context: Context) -> str:
    """Return an event's id and what it is, such as "#12 read_file a.py" or "#13 assistant"."""
    if call := context.calls.get(event.id):
        return f"#{event.id} {call.name} {call.subject(60)}".strip()
    return f"#{event.id} {'assistant' if isinstance(event, Reply) else event.type}"


def _find_offset_before(query: str, text: str) -> int:
    """Return an offset 200 to 600 characters before the first match, at a line's start if possible, or else 0."""
    found = re.search(re.escape(query), text, re.I)
    if not found:
        return 0
    earliest, latest = max(found.start() - 600, 0), max(found.start() - 200, 0)
    newline = text.rfind("\n", earliest, latest)
    return newline + 1 if newline >= 0 else latest


def read_page(context: Context, id: int, query: str, offset: int, budget: int) -> str:
    """Return about `budget` tokens of an event's text from `offset`, with a note on how to read on.

    With no offset, the page of a long text starts just before the first match of `query`.
    """
    event = context.events.get(id)
    if not event or not (text := format_event_text(event)):
        raise ToolError(f"There is no text under #{id}. Search with query instead.")
    if query and not offset and len(text) > budget * 3:
        offset = _find_offset_before(query, text)
    if offset >= len(text):
        raise ToolError(f"#{id} has only {len(text):,} characters.")
    part = tokens.head(text[offset : offset + budget * 4], max(budget - 60, 50))
    end = offset + len(part)
    more = f"\n[{len(text) - end:,} more characters: recall(id={id}, offset={end})]" if end < len(text) else ""
    return f"[{format_label(event, context)}, as it was then]\n{part}{more}"
