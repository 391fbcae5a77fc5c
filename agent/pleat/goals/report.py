"""The report with which the work on a goal ends. Code makes it from the transcript, and no model has a say."""

import asyncio
import contextlib

from pleat.context.journal import Journal
from pleat.goals.own_files import OwnFiles, drop_extended_tests
from pleat.history import file_kinds
from pleat.history.review import flags
from pleat.history.showing import sort_files
from pleat.history.storage.layout import format_name
from pleat.history.storage.store import SnapshotError
from pleat.history.storage.versions import ABSENT
from pleat.history.timeline import Timeline
from pleat.transcript.events import Event, Findings, Goal, GoalReport, Reply, Result, RungCost, Spend, Summary

NEVER_CHECKED = "the work stopped before its check"


async def record(journal: Journal, timeline: Timeline, ladder: tuple[str, ...]) -> None:
    """Record the report on the latest goal, counted from the moment that it was set."""
    context, goal = journal.context, journal.context.goal
    if not goal:
        return
    since = [event for event in context.branch if event.id >= goal.set_at]
    changed, created = await asyncio.to_thread(_list_changed_files, timeline, since)
    results = [event for event in since if isinstance(event, Result)]
    usages = [event.usage for event in since if isinstance(event, Reply | Summary | Spend)]
    refused = (context.calls[each.id] for each in results if each.output.refused or each.output.refused_hosts)
    reports = [event for event in since if isinstance(event, Findings)]
    own = OwnFiles(goal.command, timeline.snapshots.root)
    edited = [name for name in changed if own.is_own(name, name in created)]
    if edited:
        with contextlib.suppress(SnapshotError):
            edited = await asyncio.to_thread(_drop_harmless, edited, own, timeline, goal)
    report = GoalReport(
        met=goal.state == "met",
        needs_review=goal.state == "needs_review",
        check=goal.outcome or NEVER_CHECKED,
        checks=goal.checks,
        check_files_changed=tuple(edited),
        files_changed=tuple(changed),
        commits=tuple(commit for each in results for commit in each.output.commits),
        refused=tuple(map(flags.describe_call, refused)),
        findings=tuple(each.sentence for report in reports[-1:] for each in report.findings),
        rungs=_count_rungs(since, ladder),
        steps=sum(event.type == "reply" for event in since),
        seconds=round(journal.clock() - since[0].time),
        tokens=sum(usage.input + usage.output for usage in usages),
        cost=None if journal.usage.cost is None else sum(usage.cost or 0 for usage in usages),
    )
    journal.record(report)


def _drop_harmless(names: list[str], own: OwnFiles, timeline: Timeline, goal: Goal) -> list[str]:
    """Return a check's changed files, less a manifest with only new dependencies and a test that has only grown."""
    originals, _ = own.find_originals([(timeline, goal.set_at)])
    extended: set[str] = set()
    if goal.state == "met":  # An added line may turn a test off. Only a met goal has passed without it.
        extended = originals.keys() - drop_extended_tests(originals, timeline.snapshots).keys()
    only_dependencies = set(filter(file_kinds.DEPENDENCIES.search, names)) - originals.keys()
    return [name for name in names if name not in extended | only_dependencies]


def _count_rungs(events: list[Event], ladder: tuple[str, ...]) -> tuple[RungCost, ...]:
    """Return what the work took on each rung of the ladder that it reached, and what the critic took."""
    if not ladder:
        return ()
    requests: dict[str, list[Reply | Summary | Spend]] = {}
    rung = 0
    for event in events:
        if isinstance(event, Goal):
            rung = min(event.rung, len(ladder) - 1)
        elif isinstance(event, Reply | Summary | Spend):
            is_critics = isinstance(event, Spend) and event.by_critic
            requests.setdefault("the critic" if is_critics else ladder[rung], []).append(event)
    counted = []
    for name, made in requests.items():
        costs = [each.usage.cost for each in made if each.usage.cost is not None]
        steps = sum(isinstance(each, Reply) or name == "the critic" for each in made)
        tokens = sum(each.usage.input + each.usage.output for each in made)
        counted.append(RungCost(name=name, steps=steps, tokens=tokens, cost=sum(costs) if costs else None))
    return tuple(counted)


def _list_changed_files(timeline: Timeline, events: list[Event]) -> tuple[list[str], set[str]]:
    """Return the files that are not as they were before some events, and those of them that are new."""
    try:
        files = timeline.trace_files(
            [each for each in timeline.list_entries(events[0].id) if each.actor.kind != "setup"]
        )
        changed = {name: history for name, history in files.items() if history.has_changed}
        kinds = sort_files(changed, timeline.snapshots)
        names = [*map(format_name, kinds.sources), *kinds.ignored_in_short]
    except SnapshotError:
        files, names = {}, []
    # A file tool may also write where nothing is recorded, as outside the workspace.
    written = {name for event in events if isinstance(event, Result) for name in event.output.diffs} - files.keys()
    names += sorted(name for name in written if not name.startswith("/tmp/"))
    return names, {name for name, history in files.items() if history.first == ABSENT}
