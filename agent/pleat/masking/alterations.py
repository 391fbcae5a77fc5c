"""Finding a known secret that some program has escaped, wrapped, shortened or dumped."""

import bisect
import functools
import itertools
import re

PREFIX = 10  # characters by which a secret is still known where a line was cut short
SHORTEST_END = 8  # characters by which it is still known beside an ellipsis
SHORTEST_PIECE = 4  # characters of a wrapped secret that are masked on their line
_ESCAPE = r"&#?\w{1,8};|\\[xuU]?[0-9A-Fa-f]{2,8}|\\[a-z]|%[0-9A-Fa-f]{2}"
_LONGEST_ESCAPE = 6  # pieces for one character, as in '\'' or the bytes of an emoji
_BORDER = " \t\r│┃║|\\=$\"'+"  # what may stand around the text of a wrapped line
_CUT = re.compile(r"…|\s|$")
_ELLIPSIS = re.compile(r"\.{3,}|…")
_HEX_BYTES = re.compile(r"(?i)\b(?:[0-9a-f]{2}\s{0,3}){7,}[0-9a-f]{2}\b", re.ASCII)
_DUMP = re.compile(r"(?m)(?:^[0-9a-f]{6,8}:? .+\n?)+")  # the rows of xxd, hexdump -C or od, after their offsets


def mask_escaped(text: str, value: str, mask: str) -> str:
    """Mask a value whose signs are escaped in any of the usual ways, as `a&b` is in `a&amp;b` or `a\\x26b`."""
    longest_run, pattern = _describe_escaped(value)
    if not pattern or longest_run not in text:
        return text
    return re.sub(pattern, lambda found: mask if re.search(rf"{_ESCAPE}|[\\']", found[0]) else found[0], text)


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


def mask_wrapped(text: str, value: str, mask: str) -> str:
    """Mask a value that runs over the end of a line, as when a program wraps its output at 80 columns."""
    if "\n" not in text:
        return text
    size = min(len(value) // 2, SHORTEST_END)
    samples = (value[size * n :][:size] for n in range(3) if size * (n + 1) <= len(value))  # One stays whole.
    if len(value) < SHORTEST_END or "\n" in value or not any(sample in text for sample in samples):
        return text
    lines = text.split("\n")
    for first in range(len(lines) - 1):
        for number, piece in enumerate(_find_wrapped_pieces(lines, first, value), first):
            if len(piece) < SHORTEST_PIECE and len(value) >= 2 * SHORTEST_END:
                continue  # It tells nothing. It may be there by chance in another secret, which a mask would split.
            before, _, after = lines[number].rpartition(piece) if number == first else lines[number].partition(piece)
            lines[number] = before + mask + after
    return "\n".join(lines)


def _find_wrapped_pieces(lines: list[str], first: int, value: str) -> list[str]:
    """Return each line's piece of a value that starts at the end of the line `first`, or nothing if none does."""
    pieces: list[str] = []
    rest = value
    for line in (lines[number] for number in range(first, len(lines))):
        # Of a short secret, the start may be an ordinary word, and the rest may turn up by chance.
        if pieces and (rest in line if len(value) >= 2 * SHORTEST_END else line.lstrip(_BORDER).startswith(rest)):
            return [*pieces, rest]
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


def mask_clipped(text: str, value: str, mask: str) -> str:
    """Mask the start of a secret where the text was cut short in the middle of it."""
    pieces, position = [], 0
    for found in re.finditer(re.escape(value[:PREFIX]), text):
        part = _find_longest_start(text[found.start() : found.start() + len(value)], value)
        end = found.start() + len(part)
        if found.start() >= position and part != value and _CUT.match(text, end) and _is_telling(part, value):
            pieces += [text[position : found.start()], mask]
            position = end
    return "".join([*pieces, text[position:]])


def mask_shortened(text: str, masks: dict[str, str]) -> str:
    """Mask the parts of the values in `masks` that stand beside an ellipsis, as in pytest's 'wJq8rXUt...QpZs4Lm0'."""
    if not masks or ("..." not in text and "…" not in text):
        return text
    pieces, position, longest = [], 0, max(map(len, masks))
    for dots in _ELLIPSIS.finditer(text):
        if dots.start() < position:
            continue
        before = text[max(position, dots.start() - longest) : dots.start()]
        after = text[dots.end() : dots.end() + longest]
        ends = [end for end in (before[-SHORTEST_END:], after[:SHORTEST_END]) if len(end) == SHORTEST_END]
        if not (values := [value for value in masks if any(end in value for end in ends)]):
            continue
        # The two sides may be of different secrets, as in a shortened dict.
        heads = {_find_longest_start(before[::-1], value[::-1])[::-1]: value for value in values}
        tails = {_find_longest_start(after, value): value for value in values}
        head, tail = max(heads, key=len), max(tails, key=len)
        if _is_telling(head, heads[head]) or _is_telling(tail, tails[tail]):
            head, tail = (part if len(part) >= 3 else "" for part in (head, tail))
            pieces += [text[position : dots.start() - len(head)], masks[heads[head]] if head else ""]
            pieces += [dots[0], masks[tails[tail]] if tail else ""]
            position = dots.end() + len(tail)
    return "".join([*pieces, text[position:]])


def mask_dumps(text: str, masks: dict[str, str]) -> str:
    """Mask the rows of a hex or character dump that hold any part of the values in `masks`."""

    def mask_rows(dump: re.Match[str]) -> str:
        rows = dump[0].splitlines(keepends=True)
        contents = list(map(_read_dump_row, rows))
        whole, ends = b"".join(contents), list(itertools.accumulate(map(len, contents)))
        for value, mask in masks.items():
            raw = value.encode(errors="replace").replace(b" ", b"")
            cut_short = (raw[:size] for size in range(len(raw), 3, -1) if whole.endswith(raw[:size]))  # as by `head`
            for found in re.finditer(rb"%s|%s\Z" % (re.escape(raw), re.escape(next(cut_short, raw))), whole):
                for index in range(bisect.bisect(ends, found.start()), bisect.bisect_left(ends, found.end()) + 1):
                    rows[index] = re.sub(r" .*", f" {mask}", rows[index], count=1)
        return "".join(rows)

    return _DUMP.sub(mask_rows, text) if masks else text


def mask_hex(text: str, masks: dict[str, str]) -> str:
    """Mask each run of bytes in hex that holds the start of a value in `masks`, as in Node's `<Buffer 41 50 …>`."""

    def mask_run(run: re.Match[str]) -> str:
        content = bytes.fromhex(run[0])
        starts = ((value.encode(errors="replace")[:SHORTEST_END], mask) for value, mask in masks.items())
        return next((mask for start, mask in starts if start in content), run[0])

    return _HEX_BYTES.sub(mask_run, text) if masks else text


def _read_dump_row(row: str) -> bytes:
    """Return the bytes that a row shows, without spaces, as a dump of characters has no sign for those."""
    _, _, rest = row.rstrip("\n").partition(" ")
    if in_hex := re.match(r" ?((?:[0-9a-f]{2} ?){1,8} ?(?:[0-9a-f]{2} ?){,8})(?= |$)", rest):
        return bytes.fromhex(in_hex[1]).replace(b" ", b"")
    return "".join(rest.split()).encode(errors="replace")


def _find_longest_start(text: str, value: str) -> str:
    """Return the longest start of a text that is a part of `value`."""
    length = 0
    while length < len(text) and text[: length + 1] in value:
        length += 1
    return text[:length]


def _is_telling(part: str, value: str) -> bool:
    """Return whether a part of a secret is too long or too odd to be ordinary text, as an address's host is."""
    is_odd = re.search(r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z].*[a-z][A-Z]|\d{8}", part)
    is_one_word = bool(re.fullmatch(r"[\W_]*[A-Za-z]{,15}[\W_]*", part))
    is_long = len(part) >= PREFIX and not is_one_word and "://" not in value
    return is_long or (len(part) >= SHORTEST_END and bool(is_odd))
