"""Finding a known secret that some program has escaped, shortened or dumped."""

import bisect
import functools
import itertools
import re

PREFIX = 16  # characters by which a secret is still known where a line was cut short
SHORTEST_END = 8  # characters by which it is still known beside an ellipsis
_ESCAPE = r"&#?\w{1,8};|\\[xuU]?[0-9A-Fa-f]{2,8}|\\[a-z]|%[0-9A-Fa-f]{2}"
_LONGEST_ESCAPE = 6  # pieces for one character, as in '\'' or the bytes of an emoji
_ELLIPSIS = re.compile(r"\.\.\.|…")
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


def mask_clipped(text: str, value: str, mask: str) -> str:
    """Mask the start of a secret where the text was cut short in the middle of it."""
    if len(value) <= PREFIX:
        return text
    clipped = re.compile(rf"{re.escape(value[:PREFIX])}[^\s…]*(?=…|$| \[)", re.M)
    return clipped.sub(lambda found: mask if value.startswith(found[0]) else found[0], text)


def mask_shortened(text: str, value: str, mask: str) -> str:
    """Mask a secret's start before an ellipsis and its end after one, as in pytest's 'wJq8rXUt...QpZs4Lm0'."""
    if value[:SHORTEST_END] not in text and value[-SHORTEST_END:] not in text:
        return text
    pieces, position = [], 0
    for dots in _ELLIPSIS.finditer(text):
        before = text[max(position, dots.start() - len(value)) : dots.start()]
        head = next((before[start:] for start in _find_all(value[0], before) if value.startswith(before[start:])), "")
        after = text[dots.end() : dots.end() + len(value)]
        tails = (value[start:] for start in _find_all(after[:1], value))
        tail = next((each for each in tails if after.startswith(each)), "")
        if dots.start() >= position and (_is_telling(head) or _is_telling(tail)):
            pieces += [text[position : dots.start() - len(head)], mask if head else "", dots[0], mask if tail else ""]
            position = dots.end() + len(tail)
    return "".join([*pieces, text[position:]])


def mask_dumps(text: str, masks: dict[str, str]) -> str:
    """Mask the rows of a hex or character dump that hold any part of the values in `masks`."""

    def mask_rows(dump: re.Match[str]) -> str:
        rows = dump[0].splitlines(keepends=True)
        contents = list(map(_read_dump_row, rows))
        whole, ends = b"".join(contents), list(itertools.accumulate(map(len, contents)))
        for value, mask in masks.items():
            for found in re.finditer(re.escape(value.encode(errors="replace").replace(b" ", b"")), whole):
                for index in range(bisect.bisect(ends, found.start()), bisect.bisect_left(ends, found.end()) + 1):
                    rows[index] = re.sub(r" .*", f" {mask}", rows[index], count=1)
        return "".join(rows)

    return _DUMP.sub(mask_rows, text) if masks else text


def _read_dump_row(row: str) -> bytes:
    """Return the bytes that a row shows, without spaces, as a dump of characters has no sign for those."""
    _, _, rest = row.rstrip("\n").partition(" ")
    if in_hex := re.match(r" ?((?:[0-9a-f]{2} ?){1,8} ?(?:[0-9a-f]{2} ?){,8})(?= |$)", rest):
        return bytes.fromhex(in_hex[1]).replace(b" ", b"")
    return "".join(rest.split()).encode(errors="replace")


def _find_all(character: str, text: str) -> list[int]:
    return [index for index, each in enumerate(text) if each == character]


def _is_telling(part: str) -> bool:
    """Return whether a part of a secret is too long and too odd to be ordinary text, as `https://` is."""
    is_odd = re.search(r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z].*[a-z][A-Z]|\d{8}", part)
    return len(part) >= SHORTEST_END and bool(is_odd)
