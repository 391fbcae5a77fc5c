"""Replacing some text in a file's bytes, and explaining why it was not found."""

import bisect
import difflib
import itertools
import re
from collections.abc import Sequence

from pleat_tools.support import files
from pleat_tools.support.text import one_line
from pleat_tools.support.values import ToolError


def replace_text(
    data: bytes, old_text: str, new_text: str, everywhere: bool = False, added: Sequence[range] = ()
) -> tuple[bytes, int]:
    """Replace `old_text` in a file's bytes, and return the new bytes and the line of the first change.

    Nothing is decoded, so nothing else can change. `added` has the lines that Pleat put in to display the file. They
    count only if the source has no match.
    """
    old, new = (re.split(rb"\r?\n", text.encode()) for text in (old_text, new_text))
    pattern = re.compile(rb"\r?\n".join(map(re.escape, old)))
    first = pattern.search(data)
    if not first:
        raise ToolError(f"old_text is not in the file. {_describe_nearest_lines(data, old_text)}")
    matches = _choose_matches(list(pattern.finditer(data)), added)
    first = matches[0]
    step = 2 if first[0].startswith(b"\r\n") else 1
    other = pattern.search(data, first.start() + step)
    overlaps_another = other is not None and other.start() < first.end()
    if not everywhere and (len(matches) > 1 or overlaps_another):
        raise ToolError(
            f"old_text matches more than once. Add context, or set replace_all.\n{_describe_matches(data, pattern)}"
        )
    if not new_text.isascii() and not files.is_utf8(data):
        raise ToolError("Refused: the file is not UTF-8, so new_text must be ASCII, or it would mix two encodings.")
    if len(old_text) == 1 and not files.is_utf8(data):  # in GBK, half of a character can look like one
        raise ToolError("Refused: the file is not UTF-8, so old_text must be longer than one character.")
    starts = {match.start() for match in matches}
    edited = pattern.sub(lambda match: _join_new_lines(match, old, new) if match.start() in starts else match[0], data)
    return edited, data.count(b"\n", 0, first.start()) + 1


def _choose_matches(matches: list[re.Match[bytes]], added: Sequence[range]) -> list[re.Match[bytes]]:
    """Return the matches in the source, or else those that take each added line whole."""
    edges = [edge for line in added for edge in (line.start, line.stop)]

    def is_in_the_source(match: re.Match[bytes]) -> bool:
        position = bisect.bisect_right(edges, match.start())
        return position % 2 == 0 and position == bisect.bisect_left(edges, match.end())

    def cuts_a_line(match: re.Match[bytes]) -> bool:
        return any(bisect.bisect_left(edges, at) % 2 and bisect.bisect_right(edges, at) % 2 for at in match.span())

    if in_source := list(filter(is_in_the_source, matches)):
        return in_source
    if of_whole_lines := [match for match in matches if not cuts_a_line(match)]:
        return of_whole_lines
    raise ToolError("old_text is in no cell's source. Outputs cannot be edited, and a heading only as a whole line.")


def _join_new_lines(match: re.Match[bytes], old: list[bytes], new: list[bytes]) -> bytes:
    """Return the bytes that replace a match. Lines that stay keep their line end, and new ones take the local one."""
    data = match.string
    near = data.find(b"\n", match.start())
    if near < 0:
        near = data.rfind(b"\n")
    line_end = b"\r\n" if near > 0 and data[near - 1 : near] == b"\r" else b"\n"
    ends = [line_end] * (len(new) - 1) + [b""]
    had = re.findall(rb"\r?\n", match[0])
    if len(had) == len(new) - 1:
        ends[:-1] = had
    elif len(set(had)) > 1:
        for a, b, size in difflib.SequenceMatcher(None, old[:-1], new[:-1]).get_matching_blocks():
            ends[b : b + size] = had[a : a + size]
    return b"".join(line + end for line, end in zip(new, ends, strict=True))


def _describe_matches(data: bytes, pattern: re.Pattern[bytes]) -> str:
    """Return the number and the text of the line of each of the first ten matches."""
    numbers = [data.count(b"\n", 0, match.start()) for match in itertools.islice(pattern.finditer(data), 10)]
    lines = data.split(b"\n")
    return "\n".join(f"line {n + 1}: {one_line(lines[n].decode(errors='replace'), 160)}" for n in numbers)


def _describe_nearest_lines(data: bytes, old_text: str) -> str:
    """Return the file's lines where `old_text` most likely was, so that the model need not read it again."""
    lines = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").split("\n")
    wanted = [line.strip() for line in old_text.split("\n")]
    offsets = {line: n for n, line in enumerate(wanted) if line}
    votes: dict[int, int] = {}
    for n, line in enumerate(map(str.strip, lines)):
        if line in offsets:
            votes[n - offsets[line]] = votes.get(n - offsets[line], 0) + len(line)
    if max(votes.values(), default=0) < 12:
        longest, candidates = max(wanted, key=len), [line.strip()[:200] for line in lines[:5000]]
        for close in difflib.get_close_matches(longest[:200], candidates, 1, 0.4):
            votes = {candidates.index(close) - wanted.index(longest): 1}
    start = max(max(votes, key=votes.__getitem__, default=0) - 3, 0)
    shown = lines[start : start + min(len(wanted), 50) + 6]
    return f"The nearest lines are {start + 1}–{start + len(shown)}:\n" + "\n".join(line[:500] for line in shown)
