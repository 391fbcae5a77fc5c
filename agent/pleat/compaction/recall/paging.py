"""Reading one item of the transcript back, a page at a time."""

import re

from pleat.context import tokens
from pleat.context.context import Context
from pleat.transcript.events import Event, Reply
from pleat.transcript.text import text_of
from pleat_tools.support.values import ToolError


def label(event: Event, context: Context) -> str:
    if call := context.calls.get(event.id):
        return f"#{event.id} {call.name} {call.subject(60)}".strip()
    return f"#{event.id} {'assistant' if isinstance(event, Reply) else event.type}"


def page(context: Context, id: int, query: str, offset: int, budget: int) -> str:
    event = context.events.get(id)
    if not event or not (text := text_of(event)):
        raise ToolError(f"There is no text under #{id}. Search with query instead.")
    if query and not offset and (found := re.search(re.escape(query), text, re.I)) and len(text) > budget * 3:
        offset = text.rfind("\n", max(found.start() - 600, 0), max(found.start() - 200, 0)) + 1 or max(
            found.start() - 200, 0
        )
    if offset >= len(text):
        raise ToolError(f"#{id} has only {len(text):,} characters.")
    part = tokens.head(text[offset : offset + budget * 4], max(budget - 60, 50))
    end = offset + len(part)
    more = f"\n[{len(text) - end:,} more characters: recall(id={id}, offset={end})]" if end < len(text) else ""
    return f"[{label(event, context)}, as it was then]\n{part}{more}"
