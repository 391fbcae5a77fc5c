"""The secrets in a table's column, as in a CSV file of credentials or the output of a database's client."""

import re
from collections.abc import Iterator

from pleat.masking.names import classify_name_in_text
from pleat.masking.values import is_no_secret, is_wordy, looks_random

LONGEST_HEADING = 1000  # characters
_TITLE = re.compile(r"""[-+]?\s*(?:\d+\t)?\ufeff?"?(?P<name>[\w .#/-]{0,40})"?\s*""")
_LINE = re.compile(r".+")
_RULE = re.compile(r"[-+|=─│┼├┤:\s]+")


def find_in_columns(text: str, start: int) -> Iterator[tuple[str, str, int]]:
    """Yield the name, the value and the position of each secret below the line at `start`, if that is a heading."""
    end = text.find("\n", start, start + LONGEST_HEADING)
    heading = text[start:end] if end > 0 else ""
    delimiter = next((sign for sign in "|│,;\t" if sign in heading), "")
    if not delimiter or ", " in heading:  # With a space, it is a list in code.
        return
    titles = [_TITLE.fullmatch(cell) for cell in heading.split(delimiter)]
    if not all(titles):
        return
    names = [title["name"].strip() for title in titles if title]
    kinds = {column: kind for column, name in enumerate(names) if (kind := classify_name_in_text(name))}
    cell_pattern = re.compile(rf' *(?:"(?P<quoted>[^"]*)"|(?P<bare>[^{delimiter}]*?)) *\r?(?:[{delimiter}]|$)')
    for line in _LINE.finditer(text, end) if kinds else ():
        cells = list(cell_pattern.finditer(text, *line.span()))
        if _RULE.fullmatch(line[0]):
            continue
        if len(cells) < len(names):
            return
        for column, kind in kinds.items():
            group = cells[column].lastgroup or "bare"
            value = cells[column][group]
            if " " not in value and not is_no_secret(value) and (looks_random(value) or _is_a_password(value, kind)):
                yield names[column], value, cells[column].start(group)


def _is_a_password(value: str, kind: str) -> bool:
    return kind == "password" and not is_wordy(value) and bool(re.search(r"\d", value))
