"""A session printed again: as text, as figures, or as the very requests that were sent."""

import json
from collections.abc import Iterator

from pleat.compaction import summary
from pleat.context.context import Context
from pleat.context.journal import Journal
from pleat.models.client import build_body
from pleat.transcript.events import Event, Reply, Spend, Summary
from pleat.views.rows import Rows, make_printable


def render_plain(events: list[Event]) -> Iterator[str]:
    """Yield a session's rows as plain text, and then its totals."""
    journal = Journal(events)
    for row in Rows(journal.context).rows:
        text = make_printable(row.format_plain(whole=row.kind == "compaction"))
        yield f"\n{text}" if row.kind == "user" else text
    yield f"\n{journal.usage.describe()}"


def render_stats(events: list[Event]) -> Iterator[str]:
    """Yield a line for each step, with its tokens and its cost."""
    totals = Journal(events).usage
    for number, step in enumerate(totals.steps, 1):
        usage = step.usage
        cost = "" if usage.cost is None else f"  ${usage.cost:.4f}"
        sizes = f"context {usage.input:>7}  cached {usage.cached:>7}  output {usage.output:>5}"
        mark = f"after a {step.mark}" if step.mark else ""
        yield f"step {number:<4} #{step.id:<5} {sizes}{cost}  {mark}".rstrip()


def render_requests(events: list[Event]) -> Iterator[str]:
    """Yield the JSON body of each request that was sent: for a step, for a summary, or to keep the cache warm."""
    context = Context()
    last_step = None
    for event in events:
        if isinstance(event, Reply):
            last_step = context.request()
            yield json.dumps(build_body(last_step))
        elif isinstance(event, Summary):
            is_late = event.asked_at in context.events and event.asked_at != context.branch[-1].id
            then = Context.of(context.lineage(event.asked_at)) if is_late and event.asked_at else context
            yield json.dumps(build_body(summary.build_request(event, then)))
        elif isinstance(event, Spend) and event.warms and last_step:
            yield json.dumps(build_body(last_step.for_warming()))
        context.apply(event)
