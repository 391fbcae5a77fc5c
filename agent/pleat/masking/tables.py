"""The secrets in a table's column, as in a CSV file of credentials or the output of a database's client."""

import re
from collections.abc import Iterable, Iterator

from pleat.masking.names import classify_name_in_text
from pleat.masking.values import is_no_secret, looks_random, may_be_a_key

LONGEST_HEADING, LONGEST_VALUE = 1000, 2000  # characters
LONGEST_GAP = 2  # lines with no delimiter, such as a rule, a comment or the middle of a cell
_TITLE = re.compile(r"""[-+]?(?:\d+\t)?\ufeff?"?(?P<name>[\w .#/-]{0,40})"?""")
_LINE = re.compile(r"(?m)^.*")
_PASSWORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{5,}")
# A hash's name, a column's type, a date or a version, as a document or the next table may have there.
_NO_PASSWORD = re.compile(r"`?([a-z]+2[a-z]{1,2}|(\w+_)?sha(1|256|512)\w*|\w+\(\d+\)|\d{4}-\d\d-.*|[a-z]*\d(\.\d+)+)`?")


def find_in_columns(text: str, words: Iterable[int]) -> Iterator[tuple[str, str, int]]:
    """Yield the name, the value and the position of each secret under a heading that has one of these `words`."""
    position = 0
    for word in words:
        if word < position:
            continue
        delimiter, gap = "", 0
        names: dict[int, str] = {}
        for line in _LINE.finditer(text, text.rfind("\n", 0, word) + 1):
            position = line.end()
            if names:
                yield from _pick_secrets(_split(line, delimiter), names)
            if heading := _read_heading(line[0]):  # A row may only look like one, so the old columns stay.
                delimiter, names = heading[0], names | heading[1]
            gap = 0 if delimiter in line[0] else gap + 1
            if not names or gap > LONGEST_GAP:
                break


def _read_heading(line: str) -> tuple[str, dict[int, str]] | None:
    """Return a heading's delimiter, and the names of its columns for secrets. Most lines are none."""
    delimiter = next((sign for sign in "|│,;\t" if sign in line), "")
    if not delimiter or len(line) > LONGEST_HEADING or ", " in line:  # With a space, it is a list in code.
        return None
    titles = [_TITLE.fullmatch(cell.strip()) for cell in line.split(delimiter)]
    is_code = sum(bool(cell.strip()) for cell in line.split(delimiter)) < 2 and line[0] not in "|│,"  # one argument
    if not all(titles) or is_code:
        return None
    names = {
        n: title["name"].strip() for n, title in enumerate(titles) if title and classify_name_in_text(title["name"])
    }
    return (delimiter, names) if names else None


def _split(line: re.Match[str], delimiter: str) -> list[re.Match[str]]:
    cell = re.compile(rf'(?:^|(?<=[{delimiter}]))(?: *"[^"]*")?[^{delimiter}]*', re.M)
    return list(cell.finditer(line.string, *line.span()))


def _pick_secrets(cells: list[re.Match[str]], names: dict[int, str]) -> Iterator[tuple[str, str, int]]:
    for column, cell in enumerate(cells):
        if column not in names or len(value := cell[0].strip(' "\r')) > LONGEST_VALUE:
            continue
        kind = classify_name_in_text(names[column])
        is_a_password = kind == "password" and _PASSWORD.match(value) and not _NO_PASSWORD.fullmatch(value)
        is_a_key = may_be_a_key(value) and (kind != "key" or looks_random(value))
        if " " not in value and not is_no_secret(value) and (is_a_key or is_a_password):
            yield names[column], value, cell.start() + cell[0].index(value)
