"""What needs a look, the worst first. All of it is found by code, but for what /review has reported.

A file's lines are quoted whole: they are not yet masked, and half of a key would pass the mask.
"""

import re
from collections.abc import Iterator

from pleat.history.review import file_kinds
from pleat.history.review.check_runs import Run, still_failing
from pleat.transcript.events import Change, Event, Findings, Goal, Reply, Result, Todo
from pleat.views.review import Flag, FlagKind, Hunk
from pleat_tools.support.text import listed, one_line, plural

LONGEST_DETAIL = 3000
LAST_LINES = 20
_SKIPS = re.compile(
    r"\b(mark|pytest|unittest)\.(skip|xfail|importorskip|expectedFailure)|@skip|\b[sS]kipTest\b|\bcollect_ignore|"
    r"\b(it|test|describe)\.(skip|only|todo)\b|\bx(it|describe|test)\(|\bt\.Skip|#\[ignore|@(Disabled|Ignore)\b|"
    r"--deselect|-DskipTests"
)
_DEFINES_A_TEST = re.compile(
    r"""^\s*(?:(?:async )?def |func |(?:fn|(?:public )?void) \w*?)([tT]est\w*)"""
    r"""|^\s*(?:it|test)(?:\.\w+)?\(\s*["'`](.+?)["'`]"""
)
_ASSERTS = re.compile(r"^(?!\s*(#|//)).*\b(assert\w*|expect|raises|t\.(Error|Fatal)f?|require\.\w+)\b")


def of(
    hunks: list[Hunk], unchecked: list[str], ignored_edits: list[str], runs: list[Run], events: list[Event]
) -> Iterator[Flag]:
    goal = next((event for event in reversed(events) if isinstance(event, Goal)), None)
    doubted = goal if goal and goal.state == "needs_review" else None
    for run in still_failing(runs):
        if not (doubted and doubted.id == run.at):
            what = "The last check failed" if run is runs[-1] else "A check failed, and has not passed since"
            yield Flag("check_failed", f"{what}: {run.line}", _end_of(run.output))
    if doubted:
        yield Flag("goal", f"The goal needs review: {doubted.outcome}", _end_of(doubted.output))
    yield from _of_tests(hunks)
    yield from _of_findings(hunks, events)
    if installed := [name for name in ignored_edits if "/" in name]:
        yield Flag("ignored", f"Edited, but ignored by git, so no commit will have it: {listed(installed, 8)}")
    results = [event for event in events if isinstance(event, Result)]
    yield from (Flag("commit", concern) for result in results for concern in result.output.concerns)

    since = "since the last check that passed" if any(run.passed for run in runs) else "and no check has passed"
    if code := [path for path in unchecked if not file_kinds.PROSE.search(path)]:
        first = next((n for n, hunk in enumerate(hunks) if not hunk.checked and hunk.path in code), None)
        yield Flag("unchecked", f"Changed, {since}: {listed(code, 8)}", hunk=first)
    for kind, text, pattern in _TO_KNOW_OF:
        if chosen := [n for n, hunk in enumerate(hunks) if pattern.search(hunk.path)]:
            yield Flag(kind, f"{text}: {listed(list(dict.fromkeys(hunks[n].path for n in chosen)), 8)}", hunk=chosen[0])
    yield from _of_refusals(results, events)
    todo = next((event.todo_list for event in reversed(events) if isinstance(event, Todo)), None)
    if todo and (left := [item.text or item.id for item in todo.open_items]):
        yield Flag("todo", f"{plural(len(left), 'todo item')} left open: {listed(left, 5)}", todo.snapshot())


_TO_KNOW_OF: list[tuple[FlagKind, str, re.Pattern[str]]] = [
    ("dependencies", "Dependencies or build settings changed", file_kinds.DEPENDENCIES),
    ("ci", "CI changed", file_kinds.CI),
]


def _end_of(output: str) -> str:
    return "\n".join(output[-LONGEST_DETAIL:].split("\n")[-LAST_LINES:])


def _of_tests(hunks: list[Hunk]) -> Iterator[Flag]:
    """A line that has only moved is neither new nor gone, unless it has left the files that a runner collects."""
    everywhere = {line.strip() for hunk in hunks for line in hunk.added}
    collected = {line.strip() for hunk in hunks if file_kinds.TEST_BY_NAME.search(hunk.path) for line in hunk.added}
    removed = {line.strip() for hunk in hunks for line in hunk.removed}
    defined_everywhere, defined_collected = (set(_tests_in(list(lines))) for lines in (everywhere, collected))
    for n, hunk in enumerate(hunks):
        if file_kinds.PROSE.search(hunk.path):
            continue
        if skips := [line.strip() for line in hunk.added if _SKIPS.search(line) and line.strip() not in removed]:
            yield Flag("test_skipped", f"Test skipped in {hunk.place}: {skips[0]}", hunk=n)
        if not file_kinds.TEST.search(hunk.path):
            continue
        if hunk.kind == "changed" and "return" in (line.strip(" \t;") for line in hunk.added):
            yield Flag("test_skipped", f"Test may end early in {hunk.place}: return", hunk=n)
        by_name = file_kinds.TEST_BY_NAME.search(hunk.path)
        added, still_defined = (collected, defined_collected) if by_name else (everywhere, defined_everywhere)
        lost = [line.strip() for line in hunk.removed if _ASSERTS.search(line) and line.strip() not in added]
        gone = [name for name in _tests_in(hunk.removed) if name not in still_defined]
        is_renamed = not lost and len(_tests_in(hunk.added)) >= len(gone)
        if gone and not is_renamed:
            yield Flag("test_removed", f"Test removed from {hunk.place}: {listed(gone, 5)}", hunk=n)
        elif lost:
            what = "changed" if any(map(_ASSERTS.search, hunk.added)) else "removed"
            yield Flag("test_loosened", f"Assertion {what} in {hunk.place}: {lost[0]}", hunk=n)


def _tests_in(lines: list[str]) -> list[str]:
    return [found[1] or found[2] for line in lines if (found := _DEFINES_A_TEST.match(line))]


def _of_findings(hunks: list[Hunk], events: list[Event]) -> Iterator[Flag]:
    """They hold until a call next changes a file."""
    latest = (
        each for each in reversed(events) if isinstance(each, Findings) or (isinstance(each, Change) and each.paths)
    )
    report = next(latest, None)
    for finding in report.findings if isinstance(report, Findings) else ():
        in_file = (n for n, hunk in enumerate(hunks) if hunk.path == finding.path)
        nearest = min(in_file, key=lambda n: abs(hunks[n].line - finding.line), default=None)
        yield Flag("finding", finding.sentence, hunk=nearest)


def _of_refusals(results: list[Result], events: list[Event]) -> Iterator[Flag]:
    calls = {call.id: call for event in events if isinstance(event, Reply) for call in event.calls}
    refused = [
        (f"{call.name} {call.subject(60)}".strip(), " ".join(result.output.refused_hosts) or result.output.text)
        for result in results
        if (result.output.refused or result.output.refused_hosts) and (call := calls.get(result.call_id))
    ]
    if refused:
        detail = "\n".join(f"{call}\n  {one_line(reason, 300)}" for call, reason in refused)[:LONGEST_DETAIL]
        yield Flag("refused", f"{plural(len(refused), 'call')} refused: {listed([c for c, _ in refused], 4)}", detail)
