"""The lines of a unified diff, with their numbers and the words in them that changed."""

import difflib
import itertools
import re
from dataclasses import dataclass, field

LONGEST_COMPARED = 400  # characters of a line
LEAST_LIKENESS = 0.5  # Lines that share less are two lines, and not one that was changed.
_HEADING = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_WORD = re.compile(r"\w+|\s+|.")
_FILE_HEADINGS = ("+++ b/", "--- a/", "+++ /dev/null", "--- /dev/null")


@dataclass
class DiffLine:
    sign: str  # "+", "-" or " "; empty for a heading or a remark
    text: str
    number: int = 0  # in the old file for a removed line, and otherwise in the new one
    changed: list[tuple[int, int]] = field(default_factory=list)  # spans of `text`


def parse(diff: str) -> list[DiffLine]:
    """Return the lines of a unified diff, numbered. Where one replaces another, the changed words are marked."""
    found = []
    old = new = 0
    for row in diff.split("\n"):
        if heading := _HEADING.match(row):
            old, new = int(heading[1]), int(heading[2])
        if row[:1] not in ("+", "-", " ") or row.startswith(_FILE_HEADINGS):
            found.append(DiffLine("", row))
            continue
        found.append(DiffLine(row[0], row[1:], old if row[0] == "-" else new))
        if row[0] != "+":
            old += 1
        if row[0] != "-":
            new += 1
    runs = [list(run) for _, run in itertools.groupby(found, lambda line: line.sign)]
    for removed, added in itertools.pairwise(runs):
        if (removed[0].sign, added[0].sign) == ("-", "+"):
            for one, other in zip(removed, added, strict=False):
                _mark_words(one, other)
    return found


def _mark_words(old: DiffLine, new: DiffLine) -> None:
    """Mark the words that differ between a removed line and an added one, if the two are alike enough."""
    if max(len(old.text), len(new.text)) > LONGEST_COMPARED:
        return
    old_words, new_words = _WORD.findall(old.text), _WORD.findall(new.text)
    matcher = difflib.SequenceMatcher(None, old_words, new_words, autojunk=False)
    if matcher.ratio() < LEAST_LIKENESS:
        return
    old_starts = [0, *itertools.accumulate(map(len, old_words))]
    new_starts = [0, *itertools.accumulate(map(len, new_words))]
    for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        if tag == "equal":
            continue
        if old_from < old_to:
            old.changed.append((old_starts[old_from], old_starts[old_to]))
        if new_from < new_to:
            new.changed.append((new_starts[new_from], new_starts[new_to]))
