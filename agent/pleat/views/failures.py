"""Choosing the few lines of a failed command's output that say what failed."""

import re

from pleat.context.lines import speaks_of_error
from pleat_tools.support.values import Output

MOST_LINES, MOST_CHARACTERS = 4, 20_000
# A test runner starts a line so when it names a test that has failed.
_NAMES_A_TEST = re.compile(
    r"(?:(?:--- )?FAIL(?:ED)?:?|ERROR:?|not ok \d+ -|[✖✗✘✕×●]) +(?![(\[]|failing tests)\S|.* \.\.\. FAILED$"
)
_COUNTS_FAILURES = re.compile(r"\b[1-9]\d* (?:failed|failing|errors?)\b|\bFAIL")


def list_failure_lines(output: Output) -> list[str]:
    """Return the names of the first failed tests, or else the last lines that speak of an error, or the last lines."""
    is_hidden_by_a_pipe = _COUNTS_FAILURES.search(output.summary)
    if not output.command or (output.ok and not is_hidden_by_a_pipe):
        return []
    printed = (line.strip() for line in output.text[-MOST_CHARACTERS:].split("\n"))
    # Pleat's own remarks, such as the exit status, are in brackets.
    useful = [line for line in printed if re.search(r"\w", line) and not re.fullmatch(r"\[[a-z].*\]", line)]
    errors = [line for line in useful if speaks_of_error(line) or _NAMES_A_TEST.match(line)]
    errors = list(dict.fromkeys(line.strip("=_ ") for line in errors))
    tests = [line for line in errors if _NAMES_A_TEST.match(line)]
    if not tests:
        return (errors or useful)[-MOST_LINES:]
    if len(tests) > MOST_LINES:
        return [*tests[: MOST_LINES - 1], f"… and {len(tests) - MOST_LINES + 1} more"]
    if len(tests) > 1:
        return tests
    causes = [line for line in errors if line not in tests and not _COUNTS_FAILURES.search(line)]
    return [*tests, *causes[: MOST_LINES - 2]]
