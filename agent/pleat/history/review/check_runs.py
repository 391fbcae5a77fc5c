"""Which commands are tests or checks, how a run came out, and which failures still stand."""

import itertools
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import Literal

from pleat.history.migrations.check_runs import infer_command_runs
from pleat.masking.secrets import mask_by_form
from pleat.transcript.events import Change, Checkpoint, CheckRun, Event
from pleat_tools.shell import pipelines, syntax
from pleat_tools.shell.outcomes import find_last_outcome, list_outcomes
from pleat_tools.shell.syntax import Words
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Output
from pleat_tools.support.workspace import is_within

LONGEST_OUTPUT = 3000
SHOWN_COMMAND = 60  # characters
_TESTS = r"(?<![a-z])(py|vi|unit|doc|c|next)?tests?(?-i:(?![a-z]))|\b(r?spec|[tn]ox|jest|mocha)\b"
_LINTERS = r"lint|\b(ruff check|mypy|pyright|tsc|vet|clippy)\b"
CHECK_NAME = re.compile(rf"(?i){_TESTS}|{_LINTERS}|check(?!out)|verify")
# These run what their arguments name. To any other program, `tests` is a file to show, move or commit.
_RUNNER = re.compile(
    r"python[\d.]*|uv|uvx|poetry|pdm|hatch|ruff|node|deno|bun|npx|npm|pnpm|yarn|go|cargo|mvnw?|gradlew?|make|just|"
    r"dotnet|swift|mix|ruby|rake|bundle|php|composer|(ba|z)?sh|run|env|timeout|time"
)
_DOES_NO_RUN = {
    "install", "add", "sync", "get", "pip", "-c", "--help", "--version", "--co", "--collect-only", "--no-run",
}  # fmt: skip
_ONLY_FOR_SHOW = re.compile(r" (-[qvx]+|--(quiet|verbose|silent|no-header|(tb|color)=\S+))(?= |$)")
_STOPS_EARLY = re.compile(r" (-[qvsl]*x[qvsl]*|--?(exitfirst|maxfail|bail|fail-?fast)(=\S+)?)(?= |$)")
_HAS_RUN_TESTS = re.compile(r"(?m)\b[1-9]\d* (passed|passing|checked|source files?)|^(ok\b|--- PASS)|(Ran|run:) [1-9]")
_ON_OTHER_CODE = re.compile(r"\bgit (stash|checkout|switch|worktree)\b|\bcd .?\$(\{?TMPDIR|\(mktemp)")
_HIDES_A_STATUS = re.compile(r"[|;\n]")
_RAN_NONE = re.compile(
    r"(?m)(?<![\d.])0 (passed|passing|examples)\b|^Ran 0 tests|^[#ℹ] tests +0$|\bno tests ran\b|^No tests found"
    r"|\[no tests to run\]"
)
_ALL_SKIPPED = re.compile(
    r"""^=*\ ?\d+\ (?:skipped|deselected|xfailed)(?:,\ \d+\ (?:deselected|xfailed|warnings?))*\ in\ [\d.]+s
      | ^Ran\ (\d+)\ tests?\ in\ \S+\s+OK\ \(skipped=\1\)  # A skipped class is not counted as run, so see _RAN_SOME.
      | ^\ *Tests:?\ +(\d+)\ skipped(?:,\ \2\ total|\ \(\2\))""",
    re.VERBOSE | re.MULTILINE,
)
_RAN_SOME = re.compile(
    r"(?m)\b[1-9]\d* (passed|passing|failed|failing|examples?)\b|^Ran [1-9]|^[#ℹ] tests +[1-9]|\bok\s(?!.*\[no tests)"
    r"|^s*\.[.s]*\n-{5}"
)
_COUNTS_TESTS = re.compile(r"\b\d+ (passed|passing)\b|\b\d+ failed[\w ,]* in [\d.]+s")
_FAILED = re.compile(r"\b[1-9]\d* (?:tests? )?(?:failed|failing|errors?)|^(?!ok\s).*FAIL|^fail +[1-9]|^not ok")
_OF_UNITTEST = re.compile(r"(?m)^Ran (\d+) tests? in \S+\s+((?:OK|FAILED).*)")
_FAILED_IN_TAP = re.compile(r"(?m)^not ok \d+\b(?!.*# (?i:todo|skip))")
_MISSED_COVERAGE = re.compile(r"(?im)^(?=.*\bcoverage\b).*(not (reached|met|meet)|less than|below).*")
_PASSED = re.compile(r"passed|passing|^(?:OK|ok|pass)\b|SUCCESS|no issues")


def build_run(
    command: str, ok: bool | None, printed: str, since: Iterable[Event], saw: int, is_a_check: bool = False
) -> CheckRun | None:
    """Return the record of a command's run, or None if it is no check or its result is in doubt.

    `since` has the events from the command's start, and `saw` is the id of the first. `ok` is None if the exit status
    is not known. A command that `is_a_check` need not look like one.
    """
    found = _find_parts(command, _is_check) if CHECK_NAME.search(command) else []
    if not found and not is_a_check:
        found = _find_test_script(command, ok, printed)
    if not is_a_check and (not found or _ON_OTHER_CODE.search(command)):
        return None
    rest = "" if is_a_check else _find_text_after(found[-1][1], command)
    said = list_outcomes(printed)
    failure = next(filter(_FAILED.search, reversed(said)), "")
    if ok is not False and has_run_no_tests(printed):
        return None
    if is_a_check:
        passed = bool(ok)
    elif ok is not None and not _HIDES_A_STATUS.search(rest):
        passed = ok and not (failure and _HIDES_A_STATUS.search(command))
    elif failure or (any(map(_PASSED.search, said)) and not _may_hide_a_failure(command, found[-1][1])):
        passed = not failure  # After a pipe the exit status is another program's, and only the check's words can tell.
    else:
        return None

    checkpoint, own_change = _find_record(command, since)
    goes_on = re.search(r"&&|\|\||[;\n]", rest)  # Then the command's own changes may have come after the check.
    cwd = checkpoint.cwd if checkpoint else ""
    checks = [_spell_out_check(words, posixpath.join(cwd, folder), command) for folder, words in found]
    if is_a_check and (len(checks) != len(syntax.parse(command).parts) or "[redacted " in command):
        checks = [command]  # Its other parts may decide the result too, and a mask would be split into words.
    if failure and not passed:
        outcome = failure
    elif said:
        outcome = said[-1]
    else:
        outcome = "passed" if passed else "failed"
    return CheckRun(
        checks=tuple(checks or [command]),
        passed=passed,
        outcome=outcome,
        output=printed[-LONGEST_OUTPUT:],
        saw=checkpoint.id if checkpoint else saw,
        own_change=None if goes_on else own_change,
    )


def build_run_from_output(
    output: Output, since: Iterable[Event], saw: int, is_a_check: bool = False
) -> CheckRun | None:
    """Return the record of a call's run, or None if it is no check, is in doubt, or goes on as a job."""
    has_ended = bool(output.command) and (output.summary.startswith("exit") or not output.ok)
    return build_run(output.command, output.ok, output.text, since, saw, is_a_check) if has_ended else None


def describe(run: CheckRun) -> str:
    """Return a run's command and outcome in one short line, which a pull request may show."""
    command = mask_by_form(" && ".join(run.checks))
    if len(command) > SHOWN_COMMAND:  # The program says more than the variables before it.
        command = re.sub(r"^(\w+=(\[redacted \w+\]|\S)* +)+", "… ", command)
    return f"{one_line(command, SHOWN_COMMAND)} ({run.outcome})"


def has_run_elsewhere(run: CheckRun, root: Path) -> bool:
    """Return whether a run was in a folder apart from the workspace, such as a copy of the old code."""
    folders = (found[1].strip("'") for check in run.checks if (found := re.match(r"cd (.+?) && ", check)))
    places = ((root / os.path.expanduser(folder)).resolve() for folder in folders)  # noqa: PTH111 (never raises)
    return any(not is_within(place, root) and not is_within(root, place) for place in places)


def has_passed(output: Output) -> bool:
    """Return whether a check passed, by its exit status and by its words. A script around it may hide the status."""
    return output.ok and not any(map(_FAILED.search, list_outcomes(output.text)))


def has_run_no_tests(printed: str) -> bool:
    """Return whether a runner says that it found no tests or skipped all, and none says that it ran some."""
    rest, runs_all_skipped = _ALL_SKIPPED.subn("", printed)
    return bool(runs_all_skipped or _RAN_NONE.search(rest)) and not _RAN_SOME.search(rest)


def reports_success(printed: str) -> bool:
    """Return whether an output says anywhere, in any runner's words, that tests have run or passed."""
    return bool(_RAN_SOME.search(printed) or re.search(r"(?im)(tests?|\d+ \w+) passed|^OK\b", printed))


def counts_tests(printed: str) -> bool:
    """Return whether an output has a runner's count of tests, which that runner prints after a pass too."""
    return bool(_COUNTS_TESTS.search(printed) or re.search(r"(?m)^[#ℹ] tests +[1-9]|^Ran [1-9]", printed))


def count_results(printed: str, result: Literal["pass", "fail"]) -> int:
    """Return how many tests an output's closing lines count as passed, or as failed."""
    if summary := _OF_UNITTEST.search(printed):
        others = {name: int(count) for name, count in re.findall(r"(\w[\w ]*)=(\d+)", summary[2])}
        failed = others.get("failures", 0) + others.get("errors", 0)
        return failed if result == "fail" else max(int(summary[1]) - sum(others.values()), 0)
    counts = re.findall(rf"(?m)(\d+) {result}(?:ed|ing)|^{result} +(\d+)", "\n".join(list_outcomes(printed)))
    return sum(int(before or after) for before, after in counts)


def fails_only_for_coverage(printed: str) -> bool:
    """Return whether a failed check has missed a threshold of coverage, and says that all of its tests passed."""
    rest, lines = _MISSED_COVERAGE.subn("", printed)
    said = list_outcomes("\n".join(filter(list_outcomes, rest.split("\n"))))  # A long table may follow the results.
    return bool(lines) and counts_tests(rest) and not any(map(_FAILED.search, said))


def reports_failed_tests(printed: str) -> bool:
    """Return whether a check has failed because tests have, and not for a lack of tests or of coverage."""
    has_failures = any(map(_FAILED.search, list_outcomes(_MISSED_COVERAGE.sub("", printed))))
    return has_failures and not fails_only_for_coverage(printed) and not has_run_no_tests(printed)


def find_closing_failure(printed: str) -> str:
    """Return the last phrase of an output that gives a result, if that says that tests have failed."""
    last = find_last_outcome(printed)
    if not last and (failed := _FAILED_IN_TAP.search(printed)):  # The process has ended before its summary.
        return failed[0]
    is_of_tests = re.search(r"\d errors? in [\d.]+s", printed[-LONGEST_OUTPUT:])  # A linter counts what it has fixed.
    return last if _FAILED.search(last if is_of_tests else re.sub(r"\d+ errors?", "", last)) else ""


def ends_well(output: Output) -> bool:
    """Return whether a check exited 0, and its last result is no failure. Some test scripts always exit 0."""
    return output.ok and not find_closing_failure(output.text)


def unmask_failure(output: Output) -> Output:
    """Return the output as a failure if its words say so, and a pipe or a later command has hidden its status."""
    if output.ok and _HIDES_A_STATUS.search(output.command) and not has_passed(output):
        return output.model_copy(update={"ok": False})
    return output


def list_runs(events: list[Event]) -> list[CheckRun]:
    """Return the recorded runs, after those that can be inferred from the part of a transcript before format 4."""
    inferred = []
    for old in infer_command_runs(events):
        if run := build_run(old.command, old.ok, old.printed, old.since, old.event_id, old.is_a_check):
            inferred.append(run.model_copy(update={"id": old.event_id}))
    return inferred + [event for event in events if isinstance(event, CheckRun)]


def list_failures(runs: list[CheckRun]) -> list[CheckRun]:
    """Return the failures that stand, the latest first. One stands until each of its commands has passed."""
    standing: dict[tuple[frozenset[str], bool], tuple[CheckRun, set[str]]] = {}
    for run in runs:
        names = identify_checks(run)
        if run.passed:
            for _, waiting in standing.values():
                waiting -= names
        else:
            key = (names, _stops_early(run))  # One that stops at its first failure says nothing of the others.
            standing.pop(key, None)
            standing[key] = (run, set(names))
    return [run for run, waiting in reversed(standing.values()) if waiting]


def identify_checks(run: CheckRun) -> frozenset[str]:
    """Return a run's commands without the options that change only what is printed."""
    return frozenset(_ONLY_FOR_SHOW.sub("", check) for check in run.checks)


def is_checked(event_id: int, runs: list[CheckRun], failures: list[CheckRun]) -> bool:
    """Return whether the change of an event has been seen by a check that passed, and by each that now fails.

    A check that runs to its end, and fails just as it did on the starting tree, counts as passed.
    """
    passed = [run for run in runs if (run.passed or _finds_nothing_new(run)) and run.has_seen(event_id)]
    names = {name for run in passed for name in identify_checks(run)}
    return bool(passed) and all(identify_checks(failure) <= names for failure in failures)


def _finds_nothing_new(run: CheckRun) -> bool:
    """Return whether a run got through its tests, and failed just as it does on the starting tree."""
    return run.at_start == "same" and not _stops_early(run) and bool(_HAS_RUN_TESTS.search(run.output))


def _stops_early(run: CheckRun) -> bool:
    """Return whether a run has an option such as `-x`, which ends it at its first failure."""
    return any(map(_STOPS_EARLY.search, run.checks))


def is_lint_only(command: str) -> bool:
    """Return whether a command has checks, and all of them are linters.

    A linter's arguments may name the folder of tests, so only each part's first words count.
    """
    heads = [" ".join(words[:3]) for words in syntax.parse(command).parts]
    checks = [head for head in heads if CHECK_NAME.search(head)]
    return bool(checks) and all(re.search(_LINTERS, head) for head in checks)


def _may_hide_a_failure(command: str, check: Words) -> bool:
    """Return whether a check is piped through a filter that could drop the line about its failures."""
    for program, *arguments in pipelines.list_readers(command, check):
        if program in ("head", "awk", "sed"):
            return True
        if program in pipelines.SEARCHERS:
            is_inverted = any(re.fullmatch(r"-\w*v\w*|--invert-match", each) for each in arguments)
            names_failures = any("fail" in each.lower() for each in arguments)
            if names_failures == is_inverted:
                return True
    return False


def _find_test_script(command: str, ok: bool | None, printed: str) -> list[tuple[str, Words]]:
    """Return the one script of the project that a command line runs, such as `./dev t`, if it has counted tests."""
    said = "\n".join(list_outcomes(printed))
    has_failures = bool(re.search(r"[1-9]\d* (failed|failing)", said))
    if not _COUNTS_TESTS.search(printed[-LONGEST_OUTPUT:]) and not (has_failures and ok is False):
        return []
    scripts = _find_parts(command, lambda program, words: "/" in words[0] and words[0][0] not in "/~")
    if len(scripts) != 1:
        return []
    goes_on = re.search(r"&&|\|\||[;\n]", _find_text_after(scripts[0][1], command))
    return [] if goes_on and not has_failures else scripts  # What comes after it may have printed an old pass.


def _find_parts(command: str, is_wanted: Callable[[str, Words], bool]) -> list[tuple[str, Words]]:
    """Return each wanted part of a command line, with the folder that the line has changed to by then."""
    found, folder = [], ""
    for words in syntax.parse(command).parts:
        name = PurePath(words[0]).name
        if name == "cd" and syntax.UNKNOWN not in words:
            folder = posixpath.join(folder, words[-1])
        elif is_wanted(name, words):
            found.append((folder, words))
    return found


def _is_check(program: str, words: Words) -> bool:
    """Return whether a simple command runs tests or a linter, by its program's name or a runner's arguments."""
    if program == "test" or not _DOES_NO_RUN.isdisjoint(words[1:]):
        return False
    names = [program]
    if _RUNNER.fullmatch(program):
        arguments = [word for word in words[1:] if not word.startswith("-")]
        names += arguments[:4]
    return any(CHECK_NAME.search(name) for name in names)


def _build_typed_pattern(words: Words) -> str:
    """Return a pattern for the start of a simple command in its command line."""
    known = itertools.takewhile(lambda word: word != syntax.UNKNOWN, words)
    return r"(?<![\w./-])" + r"""['"]?\s+['"]?""".join(map(re.escape, known)) + r"(?![\w./-])"


def _find_text_after(words: Words, command: str) -> str:
    """Return what follows a simple command in its command line, such as "| tail" in `pytest | tail`."""
    return re.split(_build_typed_pattern(words), command)[-1].strip()


def _spell_out_check(words: Words, folder: str, command: str) -> str:
    """Return a check as a command of its own, which starts in the workspace: without pipes, or an edit before it."""
    typed = re.search(rf"((?:\b\w+=\S* +)*)({_build_typed_pattern(words)}[^|;&>\n]*)", command)
    check = typed[2].removesuffix(" 2").strip() if typed and syntax.UNKNOWN in words else shlex.join(words)
    check = typed[1] + check if typed else check
    folder = posixpath.normpath(folder)
    return check if folder == "." else f"cd {shlex.quote(folder)} && {check}"


def _find_record(command: str, events: Iterable[Event]) -> tuple[Checkpoint | None, int | None]:
    """Return a command's checkpoint, and the id of the change that closed it."""
    checkpoint = None
    for event in events:
        if not checkpoint and isinstance(event, Checkpoint) and event.command == command:
            checkpoint = event
        elif checkpoint and isinstance(event, Change) and event.before == checkpoint.snapshot:
            return checkpoint, event.id
    return checkpoint, None
