"""The report with which the work on a goal ends. Code makes it from the transcript, and no model has a say."""

import asyncio

from pleat.goals.own_files import OwnFiles
from pleat.journal import Journal
from pleat.safety.changes.recorder import changes_in
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, SnapshotError
from pleat.safety.undo.files import histories
from pleat.transcript.events import Event, GoalReport, Reply, Result, Spend, Summary


async def record(journal: Journal, snapshots: Snapshots) -> None:
    context, goal = journal.context, journal.context.goal
    if not goal:
        return
    since = [event for event in context.branch if event.id >= goal.set_at]
    changed, created = await asyncio.to_thread(_changed_files, since, snapshots)
    results = [event for event in since if isinstance(event, Result)]
    usages = [event.usage for event in since if isinstance(event, Reply | Summary | Spend)]
    refused = (context.calls[each.id] for each in results if each.output.refused or each.output.refused_hosts)
    own = OwnFiles(goal.command, snapshots.root)
    report = GoalReport(
        met=goal.state == "met",
        needs_review=goal.state == "needs_review",
        check=goal.outcome or "it never ran",
        checks=goal.checks,
        check_files_changed=tuple(name for name in changed if own.include(name, name in created)),
        files_changed=tuple(changed),
        commits=tuple(commit for each in results for commit in each.output.commits),
        refused=tuple(f"{call.name} {call.subject(60)}".strip() for call in refused),
        steps=sum(event.type == "reply" for event in since),
        seconds=round(journal.clock() - since[0].time),
        tokens=sum(usage.input + usage.output for usage in usages),
        cost=None if journal.usage.cost is None else sum(usage.cost or 0 for usage in usages),
    )
    journal.record(report)


def _changed_files(events: list[Event], snapshots: Snapshots) -> tuple[list[str], set[str]]:
    """The files that are not as they were, and those of them that are new."""
    changes = changes_in(events)
    try:
        found = histories(changes, snapshots)
    except SnapshotError:
        found = {}
    files = [each for each in found.values() if not each.entry.endswith("/")]
    known = {each.entry for each in files}
    written = {name for event in events if isinstance(event, Result) for name in event.output.diffs} - known
    changed = {each.entry for each in files if each.first != each.last}
    return sorted(changed | {name for name in written if not name.startswith("/tmp/")}), {
        each.entry for each in files if each.first == ABSENT
    }
