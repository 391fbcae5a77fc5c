"""What needs a look, the worst first. All of it is found by code, but for what the critic has reported.

A file's lines are quoted whole: they are not yet masked, and half of a key would pass the mask.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pleat.history import file_kinds
from pleat.history.review.check_runs import describe, list_failures
from pleat.masking.secrets import mask_by_form
from pleat.transcript.events import Call, CheckRun, Event, Findings, Goal, Reply, Result, Todo
from pleat.views.review import Flag, FlagKind, Hunk
from pleat_tools.support.text import listed, one_line, plural

LONGEST_DETAIL = 3000
LAST_LINES = 20
MOST_UNTESTED = 10  # hunks that get a flag each
_IS_OF_A_TEST = re.compile(r"^\s*(>>> |#\[(cfg\()?test|assert_(eq|ne)!)")
_SKIPS = re.compile(
    r"\b(mark|pytest|unittest)\.(skip|xfail|importorskip|expectedFailure)|@skip|\b[sS]kipTest\b|\bcollect_ignore|"
    r"\b(it|test|describe)\.(skip|only|todo)\b|\bx(it|describe|test)\(|\bt\.Skip|#\[ignore|@(Disabled|Ignore)\b|"
    r"""--deselect|-DskipTests|\brequire\(['"][\w:]+['"]\)\.(skip|only)\b|"""
    r"""\w\.(skip|only)\(\s*['"`]|\{\s*(skip|todo): *(true|['"`])"""
)
_DEFINES_A_TEST = re.compile(
    r"""^\s*(?:(?:async )?def |func |(?:fn|(?:public )?void) \w*?)([tT]est\w*)"""
    r"""|^\s*(?:it|test)(?:\.\w+)?\(\s*["'`](.+?)["'`]"""
)
_ASSERTS = re.compile(r"^(?!\s*(#|//)).*\b(assert\w*|expect|raises|t\.(Error|Fatal)f?|require\.\w+)\b")


@dataclass(frozen=True)
class Facts:
    hunks: list[Hunk]
    unchecked: list[str]  # the files that no passing check has seen as they are
    ignored_edits: list[str]
    runs: list[CheckRun]
    events: list[Event]  # those that no undo has taken out of the conversation
    last_change_id: int


def find_flags(facts: Facts) -> Iterator[Flag]:
    """Yield all that needs a look in a review, the worst first."""
    hunks, events, failures = facts.hunks, facts.events, list_failures(facts.runs)
    yield from (_flag_failure(run, is_last=run is facts.runs[-1]) for run in failures)
    goal = next((event for event in reversed(events) if isinstance(event, Goal)), None)
    if goal and goal.state == "needs_review":
        yield Flag("goal", f"The goal needs review: {goal.outcome}", _keep_end(goal.output))
    yield from _flag_findings(facts)
    yield from _flag_weakened_tests(hunks)
    yield from _flag_evidence(hunks)
    if facts.ignored_edits:
        yield Flag(
            "ignored", f"Edited, but ignored by git, so no commit will have it: {listed(facts.ignored_edits, 8)}"
        )
    results = [event for event in events if isinstance(event, Result)]
    yield from (Flag("commit", concern) for result in results for concern in result.output.concerns)

    yield from _flag_unchecked(facts, failures)
    for kind, text, pattern in _TO_KNOW_OF:
        if chosen := [n for n, hunk in enumerate(hunks) if pattern.search(hunk.path)]:
            paths = list(dict.fromkeys(hunks[n].path for n in chosen))
            yield Flag(kind, f"{text}: {listed(paths, 8)}", hunk=chosen[0])
    yield from _flag_refusals(results, events)
    todo = next((event.todo_list for event in reversed(events) if isinstance(event, Todo)), None)
    if todo and (left := [item.text or item.id for item in todo.open_items]):
        yield Flag("todo", f"{plural(len(left), 'todo item')} left open: {listed(left, 5)}", todo.snapshot())


_TO_KNOW_OF: list[tuple[FlagKind, str, re.Pattern[str]]] = [
    ("dependencies", "Dependencies or build settings changed", file_kinds.DEPENDENCIES),
    ("ci", "CI changed", file_kinds.CI),
]


def _flag_unchecked(facts: Facts, failures: list[CheckRun]) -> Iterator[Flag]:
    """Yield one flag for the files, other than prose, that no passing check has seen as they are."""
    code = [path for path in facts.unchecked if not file_kinds.PROSE.search(path)]
    if not code:
        return
    if any(run.at_start != "same" for run in failures):
        since = "and a check fails"
    elif any(run.passed for run in facts.runs):
        since = "since the last check that passed"
    else:
        since = "and no check has passed"
    first = next((n for n, hunk in enumerate(facts.hunks) if not hunk.checked and hunk.path in code), None)
    yield Flag("unchecked", f"Changed, {since}: {listed(code, 8)}", hunk=first)


def _keep_end(output: str) -> str:
    return "\n".join(output[-LONGEST_DETAIL:].split("\n")[-LAST_LINES:])


def find_new_skips(hunks: list[Hunk]) -> dict[int, str]:
    """Return a new line that skips a test for each hunk that has one, by the hunk's number. Prose does not count."""
    removed = {line.strip() for hunk in hunks for line in hunk.removed}
    return {
        number: line
        for number, hunk in enumerate(hunks)
        for line in map(str.strip, reversed(hunk.added))
        if _SKIPS.search(line) and line not in removed and not file_kinds.PROSE.search(hunk.path)
    }


def _flag_weakened_tests(hunks: list[Hunk]) -> Iterator[Flag]:
    """Yield a flag for each hunk that skips a test, removes one, or changes an assertion.

    A line that has only moved is neither new nor gone, unless it has left the files that a runner collects.
    """
    everywhere = {line.strip() for hunk in hunks for line in hunk.added}
    collected = {line.strip() for hunk in hunks if file_kinds.TEST_BY_NAME.search(hunk.path) for line in hunk.added}
    skips = find_new_skips(hunks)
    defined_everywhere = set(_list_test_names(list(everywhere)))
    defined_collected = set(_list_test_names(list(collected)))
    for n, hunk in enumerate(hunks):
        if file_kinds.PROSE.search(hunk.path):
            continue
        if n in skips:
            yield Flag("test_skipped", f"Test skipped in {hunk.place}: {skips[n]}", hunk=n)
        if not file_kinds.TEST.search(hunk.path):
            continue
        if hunk.kind == "changed" and "return" in (line.strip(" \t;") for line in hunk.added):
            yield Flag("test_skipped", f"Test may end early in {hunk.place}: return", hunk=n)
        if file_kinds.TEST_BY_NAME.search(hunk.path):
            added, still_defined = collected, defined_collected
        else:
            added, still_defined = everywhere, defined_everywhere
        lost = [line.strip() for line in hunk.removed if _ASSERTS.search(line) and line.strip() not in added]
        gone = [name for name in _list_test_names(hunk.removed) if name not in still_defined]
        is_renamed = not lost and len(_list_test_names(hunk.added)) >= len(gone)
        if gone and not is_renamed:
            yield Flag("test_removed", f"Test removed from {hunk.place}: {listed(gone, 5)}", hunk=n)
        elif lost:
            what = "changed" if any(map(_ASSERTS.search, hunk.added)) else "removed"
            yield Flag("test_loosened", f"Assertion {what} in {hunk.place}: {lost[0]}", hunk=n)


def _list_test_names(lines: list[str]) -> list[str]:
    """Return the names of the tests that these lines define."""
    return [found[1] or found[2] for line in lines if (found := _DEFINES_A_TEST.match(line))]


def _flag_failure(run: CheckRun, is_last: bool) -> Flag:
    """Return the flag for a failed check, which says how the same check does on the starting tree."""
    what = {
        "": "The last check failed" if is_last else "A check failed, and has not passed since",
        "passes": "A check fails that passes on the starting tree",
        "same": "A check fails, and also fails on the starting tree, in the same way",
        "differs": "A check fails, and also fails on the starting tree, but with other output",
    }[run.at_start]
    detail = _keep_end(run.output)
    if run.difference:
        heading = "From its output on the starting tree (-) to its output now (+):"
        detail = f"{heading}\n{run.difference}\n\nIts output now:\n{detail}"
    return Flag("check_failed", f"{what}: {describe(run)}", detail)


def _flag_evidence(hunks: list[Hunk]) -> Iterator[Flag]:
    """Yield flags for edits of tests that the check needs, and for changes of code that it does not need.

    It is normal that a check passes without a new test, or without prose.
    """
    untested = []
    new_files = [hunk.added for hunk in hunks if hunk.kind == "added"]
    for n, hunk in enumerate(hunks):
        if hunk.kind == "deleted" and hunk.removed in new_files:
            continue  # It was renamed, and no test minds a second copy under the old name.
        is_a_test = bool(file_kinds.TEST.search(hunk.path)) or any(map(_IS_OF_A_TEST.search, hunk.removed + hunk.added))
        if hunk.evidence == "needed" and is_a_test and hunk.removed and hunk.kind != "added":
            yield Flag("test_edited", f"The check passes only with this edit of a test: {hunk.place}", hunk=n)
        elif hunk.evidence == "not_needed" and not is_a_test and not _is_beyond_tests(hunk.path):
            untested.append(n)
    for n in untested[:MOST_UNTESTED]:
        yield Flag("not_needed", f"No test needs this change: {hunks[n].place}", hunk=n)
    if rest := untested[MOST_UNTESTED:]:
        places = listed([hunks[n].place for n in rest], 6)
        yield Flag("not_needed", f"No test needs {plural(len(rest), 'more change')}: {places}", hunk=rest[0])


def _is_beyond_tests(path: str) -> bool:
    """Return whether no test could need a file's change. A manifest matters only to the next install."""
    return bool(file_kinds.PROSE.search(path) or file_kinds.DEPENDENCIES.search(path))


def _flag_findings(facts: Facts) -> Iterator[Flag]:
    """Yield a flag for each of the critic's latest findings. They hold until a source file next changes."""
    report = next((event for event in reversed(facts.events) if isinstance(event, Findings)), None)
    if not report or report.id < facts.last_change_id:
        return
    for finding in report.findings:
        in_file = (n for n, hunk in enumerate(facts.hunks) if hunk.path == finding.path)
        nearest = min(in_file, key=lambda n: abs(facts.hunks[n].line - finding.line), default=None)
        detail = f"$ {finding.command}\n{_keep_end(finding.output)}" if finding.command else ""
        yield Flag("finding", finding.sentence, detail, nearest)


def describe_call(call: Call) -> str:
    """Return a call in a few words. It is masked before it is cut, as a pull request may show it."""
    return f"{call.name} {one_line(mask_by_form(call.subject(4000)), 60)}".strip()


def _flag_refusals(results: list[Result], events: list[Event]) -> Iterator[Flag]:
    """Yield one flag for all the calls that were refused, or that were refused a host."""
    calls = {call.id: call for event in events if isinstance(event, Reply) for call in event.calls}
    titles, details = [], []
    for result in results:
        output, call = result.output, calls.get(result.call_id)
        if call and (output.refused or output.refused_hosts):
            title = describe_call(call)
            reason = " ".join(output.refused_hosts) or output.text
            titles.append(title if output.refused else f"a connection of {title}")
            details.append(f"{title}\n  {one_line(reason, 300)}")
    if titles:
        detail = "\n".join(details)[:LONGEST_DETAIL]
        yield Flag("refused", f"{plural(len(titles), 'call')} refused: {listed(titles, 4)}", detail)
