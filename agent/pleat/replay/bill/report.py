"""The bill as people read it."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pleat.context import tokens
from pleat.replay.bill.pricing import SessionBill, Step
from pleat_tools.support.text import listed, one_line, plural

WIDTH, HEIGHT = 66, 8  # of the picture
MOST_NAMED = 3
METHOD = """
These are list prices, also for what a plan paid for, in a window of 200k or
more. Subagents' threads and the other agent's own summaries are in neither
bill. A look-up is an extra step to fetch what had left the context. A recorded
model cannot react to what is missing, so it says nothing of success."""


def drop_repeated_requests(bills: Iterable[SessionBill]) -> list[SessionBill]:
    """Return the bills without the requests that an earlier one has, and without bills left empty."""
    seen: set[str] = set()
    found = []
    for bill in bills:
        if own := tuple(step for step in bill.steps if step.key not in seen):
            found.append(replace(bill, steps=own))
            seen.update(step.key for step in own)
    return found


def render_report(bills: list[SessionBill]) -> Iterator[str]:
    """Yield the lines of the report on some bills."""
    steps = [step for bill in bills for step in bill.steps]
    billed, by_the_rules, compacted, with_pleat = (
        sum(getattr(step, name) for step in steps) for name in ("billed", "by_the_rules", "compacted", "with_pleat")
    )
    look_ups = sum(step.is_look_up for step in steps) / len(steps)
    models = listed(sorted({model for bill in bills for model in bill.models}), MOST_NAMED)
    yield textwrap.fill(f"{plural(len(bills), 'session')}, {plural(len(steps), 'request')}, on {models}", 80) + "\n"
    yield _format_row("Really billed", billed, "by the recordings' own usage")
    yield _format_row(
        "  compaction", compacted - by_the_rules, f"with summaries, and look-ups at {look_ups:.1%} of steps", "+"
    )
    yield _format_row("  a smaller prompt", with_pleat - compacted, "at best: your own rules and tools would stay", "+")
    yield _format_row("  the cache", by_the_rules - billed, "at best: misses that no provider's rule explains", "+")
    shares = f"{with_pleat / billed:.2f} of the bill; {compacted / by_the_rules:.2f} by compaction alone"
    yield _format_row("With Pleat", with_pleat, shares)

    if losing := sorted((bill for bill in bills if _compute_loss(bill) > 0), key=_compute_loss, reverse=True):
        where, total = plural(len(losing), "session"), sum(map(_compute_loss, losing))
        yield f"\nCompaction would not have saved in {where}. It would have added ${total:,.2f}:"
        yield from (
            f"  ${_compute_loss(bill):,.2f}  {plural(len(bill.steps), 'request')}  {bill.path}"
            for bill in losing[:MOST_NAMED]
        )
    if dearer := sum(_sum_amount(bill, "with_pleat") > _sum_amount(bill, "billed") for bill in bills):
        yield f"\nIn total, Pleat would have cost more than the bill in {plural(dearer, 'session')}."
    dearest = max(bills, key=lambda bill: _sum_amount(bill, "billed"))
    yield f"\nThe context of the most expensive session, {one_line(dearest.path.name, 44)}"
    yield from _draw_chart([step for step in dearest.steps if step.recorded_size] or list(dearest.steps))
    yield METHOD


def _format_row(name: str, dollars: float, note: str, plus: str = "") -> str:
    """Return one row of the table. `plus` goes before an amount that is not negative."""
    amount = f"{'-' if dollars < 0 else plus}${abs(dollars):,.2f}"
    return f"{name:19}{amount:>10}  {note}"


def _sum_amount(bill: SessionBill, name: str) -> float:
    """Return the sum of one of the four amounts over a bill's steps."""
    return float(sum(getattr(step, name) for step in bill.steps))


def _compute_loss(bill: SessionBill) -> float:
    """Return the dollars that compaction would have added to a bill. A saving is negative."""
    return round(_sum_amount(bill, "compacted") - _sum_amount(bill, "by_the_rules"), 2)


def _draw_cell(step: Step, level: float) -> str:
    """Return the chart's character for a step at a height in tokens. Pleat's bar is in front of the recorded one."""
    if step.simulated_size >= level:
        return "█"
    if step.recorded_size >= level:
        return "░"
    return " "


def _draw_chart(steps: list[Step]) -> Iterator[str]:
    """Yield the lines of a chart of the context's size by step, as recorded and with Pleat."""
    columns = [steps[(2 * n + 1) * len(steps) // (2 * WIDTH)] for n in range(WIDTH)]
    top = max(max(step.recorded_size, step.simulated_size) for step in columns)
    for row in range(HEIGHT, 0, -1):
        level = top * (row - 0.5) / HEIGHT
        cells = (_draw_cell(step, level) for step in columns)
        label = tokens.short(top * row / HEIGHT) if row in (HEIGHT, HEIGHT // 2) else ""
        yield f"{label:>6} │{''.join(cells)}".rstrip()
    yield f"{'':6} └{'─' * WIDTH}"
    yield f"{'':8}░ as recorded  █ with Pleat{f'step {len(steps):,}':>{WIDTH - 27}}"
