"""A session printed again: as text, as figures, or as the very requests that were sent."""

import json
from collections.abc import Iterator

from pleat.compaction import summary
from pleat.context.context import Context
from pleat.context.rows import Rows, printable
from pleat.journal import Journal
from pleat.models.client import body_of
from pleat.transcript.events import Event, Reply, Summary


def plain(events: list[Event]) -> Iterator[str]:
    journal = Journal(events)
    for row in Rows(journal.context).rows:
        yield "\n" * (row.kind == "user") + printable(row.plain(whole=row.kind == "compaction"))
    yield f"\n{journal.usage.line()}"


def stats(events: list[Event]) -> Iterator[str]:
    totals = Journal(events).usage
    for number, step in enumerate(totals.steps, 1):
        usage = step.usage
        cost = "" if usage.cost is None else f"  ${usage.cost:.4f}"
        sizes = f"context {usage.input:>7}  cached {usage.cached:>7}  output {usage.output:>5}"
        yield f"step {number:<4} #{step.id:<5} {sizes}{cost}  {step.mark and f'after a {step.mark}'}".rstrip()


def requests(events: list[Event]) -> Iterator[str]:
    context = Context()
    for event in events:
        if isinstance(event, Reply | Summary):
            request = summary.request_for(event, context) if isinstance(event, Summary) else context.request()
            yield json.dumps(body_of(request))
        context.apply(event)
