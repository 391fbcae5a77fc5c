"""Whether some lines of the user's survive, as they were or slightly edited."""

import difflib
import re

MOST_COMPARED = 20  # lines that are looked for among the edited ones
MOST_EDITED = 2000  # lines that they are compared with
Lines = set[bytes]
_CONFLICT_MARKER = re.compile(rb"([<=>|])\1{6}( |\s*$)")
_CHANGED_LINE = re.compile(rb" ?([+-])\1?(.+)")  # In a merge's patch, a line has a column for each parent.


def list_lines(content: bytes) -> Lines:
    """Return a text's lines, other than blank ones and git's conflict markers."""
    return {line.rstrip() for line in content.splitlines() if not _CONFLICT_MARKER.match(line)} - {b""}


def list_changed(patch: bytes) -> Lines:
    """Return the lines that a patch adds or removes, each after its sign. A binary file's new id counts as a line."""
    rows = (row for row in patch.split(b"\n") if not row.startswith((b"+++ ", b"--- ")))
    lines = (_CHANGED_LINE.fullmatch(row.rstrip()) for row in rows)
    ids = re.findall(rb"(?m)^index \w+\.\.(\w+).*\nBinary files", patch)
    return {line[1] + line[2] for line in lines if line} | {b"+" + id for id in ids}


def are_gone(lines: Lines, present: Lines, edited: Lines | None = None, share: float = 0.5) -> bool:
    """Return whether more than a `share` of some lines are neither present nor like one of the `edited` lines."""
    gone = lines - present
    if len(gone) <= len(lines) * share:
        return False
    sample = [line[:200] for line in sorted(gone)[:MOST_COMPARED]]
    candidates = [line[:200] for line in sorted(edited or ())[:MOST_EDITED]]
    unlike = [line for line in sample if not difflib.get_close_matches(line, candidates, n=1, cutoff=0.7)]
    return len(gone) * len(unlike) / len(sample) > len(lines) * share


def drop_edits_of(others: Lines, lines: Lines, edited: Lines) -> Lines:
    """Return the `edited` lines, without those that are more like one of the `others` than like any of `lines`."""
    if not others:
        return edited
    originals = {line[:200]: line in others for each in (others, lines) for line in sorted(each)[:MOST_COMPARED]}
    closest = {line: difflib.get_close_matches(line[:200], originals, n=1) for line in sorted(edited)[:MOST_EDITED]}
    return {line for line, found in closest.items() if not (found and originals[found[0]])}
