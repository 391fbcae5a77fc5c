"""Whether some lines of the user's survive, as they were or slightly edited."""

import difflib
import re

MOST_COMPARED = 20  # lines that are looked for among the edited ones
MOST_EDITED = 2000  # lines that they are compared with
Lines = set[bytes]


def list_lines(content: bytes) -> Lines:
    return {line.strip() for line in content.splitlines()} - {b""}


def list_changed(patch: bytes) -> Lines:
    """Return the lines that a patch adds or removes, each after its sign."""
    rows = re.findall(rb"(?m)^(?!\+\+\+ |--- ) ?([+-])\1?(.*)", patch)
    return {sign + line.strip() for sign, line in rows if line.strip()}


def are_mostly_gone(lines: Lines, present: Lines, edited: Lines | None = None) -> bool:
    """Return whether over half of some lines are neither present nor like one of the `edited` lines."""
    gone = lines - present
    if len(gone) <= len(lines) / 2:
        return False
    sample = [line[:200] for line in sorted(gone)[:MOST_COMPARED]]
    candidates = [line[:200] for line in sorted(edited or ())[:MOST_EDITED]]
    unlike = [line for line in sample if not difflib.get_close_matches(line, candidates, n=1, cutoff=0.7)]
    return len(gone) * len(unlike) / len(sample) > len(lines) / 2
