"""Line diffs of two versions of a file."""

import difflib
import re
from typing import NamedTuple

DIFF_LIMIT = 1500  # lines between the first change and the last, past which difflib is too slow


def unified_diff(old: bytes, new: bytes) -> str:
    before, after = ([row.decode(errors="replace") for row in data.splitlines()] for data in (old, new))
    start = max(_shared(before, after) - 2, 0)
    end = max(_shared(before[start:][::-1], after[start:][::-1]) - 2, 0)
    gone, come = before[start : len(before) - end], after[start : len(after) - end]
    if max(len(gone), len(come)) <= DIFF_LIMIT:
        rows = list(difflib.unified_diff(gone, come, lineterm="", n=2))[2:]
        return "\n".join(
            re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + start), r) if r[0] == "@" else r for r in rows
        )
    if len(gone) == len(come):
        pairs = enumerate(zip(gone, come, strict=True), start + 1)
        return "\n".join(f"@@ -{n} +{n} @@\n-{a}\n+{b}" for n, (a, b) in pairs if a != b)
    return "\n".join([f"@@ -{start + 1} +{start + 1} @@", *(f"-{r}" for r in gone), *(f"+{r}" for r in come)])


def diff_summary(diff: str) -> str:
    signs = [row[:1] for row in diff.split("\n")]
    return f"+{signs.count('+')} −{signs.count('-')}"


def places_changed(diff: str) -> int:
    return len(re.findall(r"(?m)^[ @].*\n[-+]", diff))


def _shared(one: list[str], other: list[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


class Hunk(NamedTuple):
    """One place of a diff, with the lines around it."""

    start: int  # the index of its first line in the new file
    old: list[str]
    new: list[str]


def hunks(diff: str) -> list[Hunk]:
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
