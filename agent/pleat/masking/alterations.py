"""Finding a whole known secret that some program has escaped, wrapped, encoded or dumped."""

import bisect
import functools
import itertools
import re
from collections.abc import Iterator

from pleat.masking.spans import Span

SHORTEST_END = 8  # characters by which a secret is still known on one line
_ESCAPE = r"&#?\w{1,8};|\\[xuU]?[0-9A-Fa-f]{2,8}|\\[a-z]|%[0-9A-Fa-f]{2}"
_LONGEST_ESCAPE = 6  # pieces for one character, as in '\'' or the bytes of an emoji
_BORDER = " \t\r│┃║|\\=$\"'+"  # what may stand around the text of a wrapped line
_BASE64_RUN = re.compile(r"(?:[\w+/-]{60,}\r?\n(?=[\w+/-]+=*\r?$))*[\w+/-]+=*", re.ASCII | re.M)
_HEX_BYTES = re.compile(r"(?i)\b(?:[0-9a-f]{2}\s{0,3}){7,}[0-9a-f]{2}\b", re.ASCII)
_DUMP = re.compile(r"(?m)(?:^[0-9a-f]{6,8}:? .+\n?)+")  # the rows of xxd, hexdump -C or od, after their offsets
_DUMP_ROW = re.compile(r"[0-9a-f:]+ (.+)")


def find_escaped(text: str, value: str, mask: str) -> Iterator[Span]:
    """Find a value whose signs are escaped in any of the usual ways, as `a&b` is in `a&amp;b` or `a\\x26b`."""
    longest_run, pattern = _describe_escaped(value)
    if pattern and longest_run in text:
        for found in re.finditer(pattern, text):
            if re.search(rf"{_ESCAPE}|[\\']", found[0]):
                yield Span(*found.span(), mask)


@functools.lru_cache(1024)
def _describe_escaped(value: str) -> tuple[str, str]:
    """Return a value's longest run of letters and digits, and a pattern for the value, or "" if it needs none."""
    pieces = re.split(r"([^A-Za-z0-9]+)", value)
    runs = pieces[::2]
    if len(runs) == 1 or len("".join(runs)) < 6 or len(value) > 1000:
        return "", ""
    for index in range(1, len(pieces), 2):
        signs = pieces[index]
        is_at_an_end = not (pieces[index - 1] and pieces[index + 1])  # There, a quote around the value must stay.
        literal = f"[{re.escape(signs)}\\\\]" if is_at_an_end else "[^A-Za-z0-9]"
        pieces[index] = f"(?:{_ESCAPE}|{literal}){{1,{len(signs) * _LONGEST_ESCAPE}}}"
    return max(runs, key=len), "".join(pieces)


def find_wrapped(text: str, value: str, mask: str) -> Iterator[Span]:
    """Find a value that runs over the end of a line, as when a program wraps its output at 80 columns."""
    if len(value) < SHORTEST_END or "\n" in value or "\n" not in text:
        return
    size = min(len(value) // 2, SHORTEST_END)
    samples = (value[size * n :][:size] for n in range(3) if size * (n + 1) <= len(value))  # One stays whole.
    if not any(sample in text for sample in samples):
        return
    lines = text.split("\n")
    starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
    for first in range(len(lines) - 1):
        for number, piece in enumerate(_list_wrapped_pieces(lines, first, value), first):
            column = lines[number].rfind(piece) if number == first else _find_continuation(lines[number], piece)
            yield Span(starts[number] + column, starts[number] + column + len(piece), mask)


def _find_continuation(line: str, piece: str) -> int:
    """Return where a line goes on with a piece. A short one may also be in the line's number, before a tab."""
    return max(line.find(piece), line.find(piece, line.find("\t") + 1) if re.match(r" *\d+\t", line) else 0)


def _list_wrapped_pieces(lines: list[str], first: int, value: str) -> list[str]:
    """Return each line's piece of a value that starts at the end of the line `first`, or nothing if none does."""
    pieces: list[str] = []
    rest = value
    for line in (lines[number] for number in range(first, len(lines))):
        # Of a short secret, the start may be an ordinary word, and the rest may turn up by chance.
        if pieces and (rest in line if len(value) >= 2 * SHORTEST_END else line.lstrip(_BORDER).startswith(rest)):
            return [] if len(pieces) == 1 and line.count(value) == line.count(rest) else [*pieces, rest]
        piece = max((_find_overlap(line.rstrip(signs), rest) for signs in ("\r", _BORDER)), key=len)
        if piece == rest or len(piece) < (SHORTEST_END if pieces else 1):  # No program wraps so narrowly.
            break
        pieces.append(piece)
        rest = rest[len(piece) :]
    return []


def _find_overlap(line: str, value: str) -> str:
    """Return the longest end of a line that is the start of a value."""
    start = line.find(value[0], max(len(line) - len(value), 0))
    while start >= 0 and not value.startswith(line[start:]):
        start = line.find(value[0], start + 1)
    return line[start:] if start >= 0 else ""


def find_in_base64(text: str, masks: dict[str, str]) -> Iterator[Span]:
    """Find each run of base64, even a wrapped one, that holds one of the cores in `masks`."""
    unwrapped = text.replace("\n", "").replace("\r", "")
    if cores := [core for core in masks if core in unwrapped]:
        for run in _BASE64_RUN.finditer(text):
            joined = "".join(run[0].split())
            yield from (Span(*run.span(), masks[core]) for core in cores if core in joined)


def find_in_hex(text: str, masks: dict[str, str]) -> Iterator[Span]:
    """Find each run of bytes in hex that holds the start of a value in `masks`, as in Node's `<Buffer 41 50 …>`."""
    starts = {value.encode(errors="replace")[:SHORTEST_END]: mask for value, mask in masks.items()}
    for run in _HEX_BYTES.finditer(text):
        content = bytes.fromhex(run[0])
        yield from (Span(*run.span(), mask) for start, mask in starts.items() if start in content)


def find_in_dumps(text: str, masks: dict[str, str]) -> Iterator[Span]:
    """Find the rows of a hex or character dump that hold any part of the values in `masks`."""
    for dump in _DUMP.finditer(text):
        rows = list(_DUMP_ROW.finditer(text, *dump.span()))
        contents = [_read_dump_row(row[1]) for row in rows]
        whole, ends = b"".join(contents), list(itertools.accumulate(map(len, contents)))
        for value, mask in masks.items():
            raw = value.encode(errors="replace").replace(b" ", b"")
            cut_short = (raw[:size] for size in range(len(raw), 3, -1) if whole.endswith(raw[:size]))  # as by `head`
            for found in re.finditer(rb"%s|%s\Z" % (re.escape(raw), re.escape(next(cut_short, raw))), whole):
                for row in rows[bisect.bisect(ends, found.start()) : bisect.bisect_left(ends, found.end()) + 1]:
                    yield Span(*row.span(1), mask)


def _read_dump_row(row: str) -> bytes:
    """Return the bytes that a row shows, without spaces, as a dump of characters has no sign for those."""
    if in_hex := re.match(r" ?((?:[0-9a-f]{2} ?){1,8} ?(?:[0-9a-f]{2} ?){,8})(?= |$)", row):
        return bytes.fromhex(in_hex[1]).replace(b" ", b"")
    return "".join(row.split()).encode(errors="replace")
