"""Line diffs of two versions of a file."""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

CONTEXT = 2  # lines
DIFF_LIMIT = 1500  # lines between the first change and the last, past which difflib is too slow


def unified_diff(old: bytes, new: bytes) -> str:
    before, after = ([row.decode(errors="replace") for row in data.splitlines()] for data in (old, new))
    return "\n".join(_diff_lines(before, after, 0, 0))


def _diff_lines(before: list[str], after: list[str], old_at: int, new_at: int) -> Iterator[str]:
    """Yield the rows of a unified diff of two lists of lines, which start at `old_at` and `new_at` in their files.

    A change that is too long for difflib is cut in two, or failing that is compared crudely.
    """
    start = max(count_shared_start(before, after) - CONTEXT, 0)
    end = max(count_shared_start(before[start:][::-1], after[start:][::-1]) - CONTEXT, 0)
    gone, come = before[start : len(before) - end], after[start : len(after) - end]
    old_at, new_at = old_at + start, new_at + start
    if max(len(gone), len(come)) <= DIFF_LIMIT:
        offsets = {"-": old_at, "+": new_at}
        for row in list(difflib.unified_diff(gone, come, lineterm="", n=CONTEXT))[2:]:
            if row[0] == "@":
                yield re.sub(r"([-+])(\d+)", lambda n: f"{n[1]}{int(n[2]) + offsets[n[1]]}", row)
            else:
                yield row
    elif anchor := _find_split_point(gone, come):
        in_gone, in_come = anchor
        yield from _diff_lines(gone[:in_gone], come[:in_come], old_at, new_at)
        yield from _diff_lines(gone[in_gone:], come[in_come:], old_at + in_gone, new_at + in_come)
    elif len(gone) == len(come):
        pairs = enumerate(zip(gone, come, strict=True), 1)
        yield from (f"@@ -{old_at + n} +{new_at + n} @@\n-{a}\n+{b}" for n, (a, b) in pairs if a != b)
    else:
        yield f"@@ -{old_at + 1} +{new_at + 1} @@"
        yield from (f"-{row}" for row in gone)
        yield from (f"+{row}" for row in come)


def _find_split_point(gone: list[str], come: list[str]) -> tuple[int, int] | None:
    """Return an index in each list at which both can be cut in two, or None.

    The cut is amid a run of lines that each list has exactly once: the middle one of all such runs.
    """

    def index_unique_runs(rows: list[str]) -> dict[tuple[str, ...], int]:
        found = [tuple(rows[n - CONTEXT : n + CONTEXT]) for n in range(CONTEXT, len(rows) - CONTEXT + 1)]
        counts = Counter(found)
        return {run: n for n, run in enumerate(found, CONTEXT) if counts[run] == 1}

    in_come = index_unique_runs(come)
    shared = [(n, in_come[run]) for run, n in index_unique_runs(gone).items() if run in in_come]
    return shared[len(shared) // 2] if shared else None


def summarize_diff(diff: str) -> str:
    """Return the numbers of added and removed lines, such as "+3 −1"."""
    signs = [row[:1] for row in diff.split("\n")]
    return f"+{signs.count('+')} −{signs.count('-')}"


def count_changed_places(diff: str) -> int:
    """Return the number of separate runs of changed lines in a diff."""
    return len(re.findall(r"(?m)^[ @].*\n[-+]", diff))


def count_shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """Return the number of items with which both sequences begin."""
    for n, (a, b) in enumerate(zip(one, other, strict=False)):
        if a != b:
            return n
    return min(len(one), len(other))


class Hunk(NamedTuple):
    """One place of a diff, with the lines around it."""

    start: int  # the index of its first line in the new file
    old: list[str]
    new: list[str]


@functools.lru_cache(1024)  # Each fold goes through the session's recent edits.
def parse_hunks(diff: str) -> list[Hunk]:
    """Return the hunks of a unified diff."""
    found: list[Hunk] = []
    for row in diff.split("\n"):
        if heading := re.match(r"@@ -\S+ \+(\d+)", row):
            found.append(Hunk(max(int(heading[1]) - 1, 0), [], []))
        elif found:
            if not row.startswith("+"):
                found[-1].old.append(row[1:])
            if not row.startswith("-"):
                found[-1].new.append(row[1:])
    return found
