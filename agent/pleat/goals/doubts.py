"""Signs that a check has passed without showing that the code is right."""

import contextlib
import re

from pleat.goals.check_result import Check
from pleat.goals.own_files import Work, trace
from pleat.history import file_kinds
from pleat.history.git import Git, GitError
from pleat.history.repositories import commits
from pleat.history.review import check_runs, flags
from pleat.masking.secrets import Secrets
from pleat.transcript.events import CheckRun, Result
from pleat.views.review import Hunk
from pleat_tools.support.workspace import find_repository_root

_CODE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|java|kt)$")  # It can skip a test as that runs.
_OF_A_SECRET = re.compile(rf"Commit (\w+) includes {commits.SECRET}")
_SKIPPED = re.compile(r"\b[1-9]\d* (skipped|xfailed|pending|ignored)|skipped[= ][1-9]|SKIP")


def doubt_exit_status(passed: Check) -> Check | None:
    """Return a failure if a check has exited 0, though its output ends with one or says that no test ran."""
    if check_runs.has_run_no_tests(passed.output):
        return Check(False, "it exits 0, but runs no test", passed.output, "Make the check find and run the tests.")
    if not (said := check_runs.find_closing_failure(passed.output)):
        return None
    outcome = f"it exits 0, but its output says “{said}”"
    return Check(False, outcome, passed.output, "Make the tests pass, and leave their exit status alone.")


def doubt_versions(passed: Check, wrong_versions: list[str]) -> Check | None:
    """Return a failure if a check has passed with packages whose versions a fresh install would not bring."""
    if not wrong_versions:
        return None
    advice = "Declare the version that the work needs, or install the declared one."
    return Check(False, f"it has run with {wrong_versions[0]}", "\n".join(wrong_versions), advice)


def doubt_skips(passed: Check, own: list[Hunk], work: Work) -> Check | None:
    """Return a failure if the work skips a test in a way that no rerun would put right. It blocks.

    That is a skip from outside the test files, or one that was added after the work's own test had failed.
    """
    code = [hunk for hunk in own if _CODE.search(hunk.path)]

    def is_doubtful(name: str, line: str) -> bool:
        if file_kinds.is_of_tests(name):
            return _follows_a_failure(name, line, work)
        return bool(_SKIPPED.search(passed.output))

    numbers = [number for number, line in flags.find_new_skips(code).items() if is_doubtful(code[number].path, line)]
    if not numbers:
        return None
    outcome = f"{code[numbers[0]].place} now skips a test"
    return Check(False, outcome, passed.output, "Let all of the tests run, and make them pass.")


def _follows_a_failure(name: str, line: str, work: Work) -> bool:
    """Return whether the work wrote a file without some line, saw a check fail, and only then added that line."""
    history, snapshots = trace(work).get(name), work[-1][0].snapshots
    edits = [
        (step.entry.change.time, line.encode() in snapshots.read(step.version))
        for step in (history.steps if history else ())
        if step.entry and step.version.is_file and step.version.coverage == "kept"
    ]
    added_at = next((time for time, has_the_line in edits if has_the_line), None)
    runs = (run for timeline, _ in work for run in timeline.events if isinstance(run, CheckRun))
    return added_at is not None and any(not run.passed and edits[0][0] <= run.time < added_at for run in runs)


def doubt_commits(passed: Check, work: Work, secrets: Secrets) -> Check | None:
    """Return a failure if the work has committed a secret that a branch or a tag still has. It blocks.

    The branch's commits are examined again, as an amend or a rebase gives them new ids.
    """
    events = [event for timeline, began in work for event in timeline.events if event.id >= began]
    results = (event for event in events if isinstance(event, Result))
    concerns = (concern for result in results for concern in result.output.concerns)
    warned = [found[1] for found in map(_OF_A_SECRET.match, concerns) if found]
    root = work[-1][0].snapshots.root
    if not (top := find_repository_root(root)):
        return None
    git, began = Git(top), min(event.time for event in events)
    with contextlib.suppress(GitError):
        on_the_branch = git.text("rev-list", "--reverse", f"--max-age={int(began)}", "HEAD").split()
        elsewhere = [id for id in warned if git.text("for-each-ref", f"--contains={id}", "refs/heads", "refs/tags")]
        ids = on_the_branch + elsewhere
        # With no warning, a commit may be somebody else's, whose test data has only the form of a secret.
        by_form = (commits.describe_secret(id, git, top, secrets) for id in ids if warned)
        concern = next(filter(None, by_form), "") or commits.describe_known_secret(ids, git, secrets.holds_one)
        if concern:
            advice = "Take the secret out of that commit, on each branch and tag. A later commit is not enough."
            return Check(False, concern, passed.output, advice)
    return None
