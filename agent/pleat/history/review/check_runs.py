"""Which of a session's commands were tests or checks, and how they came out. A run that is in doubt is left out."""

import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

from pleat.transcript.events import Checkpoint, Event, Goal, Reply, Result, User
from pleat_tools.shell import syntax
from pleat_tools.shell.outcomes import outcomes
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Output

_TESTS = r"(?<![a-z])(py|vi|unit|doc|c|next)?tests?(?-i:(?![a-z]))|\b(r?spec|[tn]ox|jest|mocha)\b"
_LINTERS = r"lint|\b(ruff check|mypy|pyright|tsc|vet|clippy)\b"
CHECK_NAME = re.compile(rf"(?i){_TESTS}|{_LINTERS}|check(?!out)|verify")
# These run what their arguments name. To any other program, `tests` is a file to show, move or commit.
_RUNNER = re.compile(
    r"python[\d.]*|uv|uvx|poetry|pdm|hatch|ruff|node|deno|bun|npx|npm|pnpm|yarn|go|cargo|mvnw?|gradlew?|make|just|"
    r"dotnet|swift|mix|ruby|rake|bundle|php|composer|(ba|z)?sh|run|env|timeout|time"
)
_DOES_NO_RUN = {
    "install",
    "add",
    "sync",
    "get",
    "pip",
    "-c",
    "--help",
    "--version",
    "--co",
    "--collect-only",
    "--no-run",
}
_ON_OTHER_CODE = re.compile(r"\bgit (stash|checkout|switch|worktree)\b")
_HIDES_A_STATUS = re.compile(r"[|;\n]")
_FAILED = re.compile(r"\b[1-9]\d* (?:tests? )?(?:failed|failing|errors?)|FAIL")
_PASSED = re.compile(r"passed|passing|^(?:OK|ok)\b|SUCCESS|no issues")


@dataclass(frozen=True)
class Run:
    at: int  # It saw the files as they were at the event of this id.
    command: str
    passed: bool
    outcome: str
    output: str
    cwd: str = ""  # where it started, if not in the workspace itself

    @property
    def command_line(self) -> str:
        return f"cd {shlex.quote(self.cwd)}; {self.command}" if self.cwd else self.command

    @property
    def line(self) -> str:
        return f"{one_line(self.command, 60)} ({self.outcome})"


def runs_in(events: list[Event]) -> Iterator[Run]:
    goals = {event.command for event in events if isinstance(event, Goal)}
    checkpoint_id: int | None = None  # of the call that is under way
    cwd = ""
    for event in events:
        run = None
        match event:
            case Checkpoint() if event.command:
                cwd, checkpoint_id = event.cwd, checkpoint_id or event.id
            case Reply():
                checkpoint_id = None
            case Result():
                output, began, checkpoint_id = event.output, checkpoint_id or event.id, None
                if output.command and (output.summary.startswith("exit") or not output.ok):
                    run = _run(output.command, output.ok, output.text, began, event.id, goals)
                    run = run and replace(run, cwd=cwd)
            case User() if event.text.startswith("!"):
                run = _run(event.text[1:], None, event.attached, event.id, event.id, goals)
            case Goal() if event.checks and event.command and event.state != "dropped":
                run = Run(event.id, event.command, event.state == "met", event.outcome, event.output)
        if run:
            yield run


def still_failing(runs: list[Run]) -> list[Run]:
    """The latest first. A linter that passes says nothing of a test that failed, nor the reverse."""
    last_of_each_kind = {only_lints(run.command): run for run in runs}
    return sorted((run for run in last_of_each_kind.values() if not run.passed), key=lambda run: -run.at)


def only_lints(command: str) -> bool:
    """A linter's arguments may name the folder of tests, so only each part's first words count."""
    heads = [" ".join(words[:3]) for words in syntax.parse(command).parts]
    checks = [head for head in heads if CHECK_NAME.search(head)]
    return bool(checks) and all(re.search(_LINTERS, head) for head in checks)


def has_passed(command: str, output: Output) -> bool:
    run = _run(command, output.ok, output.text, 0, 0, set())
    return run.passed if run else output.ok


def _run(command: str, ok: bool | None, printed: str, began: int, ended: int, goals: set[str]) -> Run | None:
    if (rest := "" if command in goals else _after_last_check(command)) is None or _ON_OTHER_CODE.search(command):
        return None
    said = outcomes(printed)
    failure = next(filter(_FAILED.search, said), "")
    # After a pipe or a semicolon the exit status is another program's, and only the check's own words can tell.
    if ok is None or _HIDES_A_STATUS.search(rest):
        if not failure and not any(map(_PASSED.search, said)):
            return None
        passed = not failure
    else:
        passed = ok and not (failure and _HIDES_A_STATUS.search(command))
    words = (not passed and failure) or next(reversed(said), "passed" if passed else "failed")
    goes_on = re.search(r"&&|\|\||[;\n]", rest)  # Then the command's own changes may have come after the check.
    return Run(began if goes_on else ended, command, passed, words, printed)


def _after_last_check(command: str) -> str | None:
    """The rest of the command line, or None if it holds no check."""
    for words in reversed(syntax.parse(command).parts) if CHECK_NAME.search(command) else ():
        name = PurePath(words[0]).name
        arguments = [word for word in words[1:] if word[:1] != "-"][:4] if _RUNNER.fullmatch(name) else []
        if name != "test" and _DOES_NO_RUN.isdisjoint(words[1:]) and any(map(CHECK_NAME.search, [name, *arguments])):
            known = itertools.takewhile(lambda word: word != syntax.UNKNOWN, words)
            as_typed = r"(?<![\w./-])" + r"""['"]?\s+['"]?""".join(map(re.escape, known)) + r"(?![\w./-])"
            return re.split(as_typed, command)[-1].strip()
    return None
