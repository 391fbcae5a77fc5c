"""A Jupyter notebook as text: its cells, and what they printed. An edit of that text is saved as a notebook again."""

import json
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pleat_tools.support.text import clean
from pleat_tools.support.values import ToolError

Json = dict[str, Any]
LONGEST_OUTPUT = 3000  # characters of one cell's
LEGEND = "[A notebook. edit_file takes this text, and a line such as [cell: markdown] starts a new cell.]"
_HEADING = re.compile(r"(?m)^\[cell(?: (\d+))?: (code|markdown|raw)\]$\n?")
_OUTPUT = "\n[output]\n"


@dataclass(frozen=True)
class Notebook:
    _document: Json
    _data: bytes

    @property
    def text(self) -> str:
        return "\n".join([LEGEND, *(_shown(n, cell) for n, cell in enumerate(self._document["cells"], 1))]) + "\n"

    def saved_as(self, text: str) -> bytes:
        """The file for an edited text. All that the text does not show stays, and so does the JSON's layout."""
        if (cells := self.cells_of(text)) == self._document["cells"]:
            raise ToolError("That changes no cell. Outputs and the notebook's own settings cannot be edited here.")
        shown = self.text.encode()
        added = {shown[line.start : line.stop].decode() for line in find_added_lines(shown)} - {"| "}
        if pasted := (added & _list_source_lines(cells)) - _list_source_lines(self._document["cells"]):
            raise ToolError(f"That would put `{min(pasted)[:80]}`, which is no source, into a cell.")
        indent = re.match(rb"\s*\{\r?\n([ \t]*)", self._data)
        saved = json.dumps(self._document | {"cells": cells}, indent=indent and indent[1].decode(), ensure_ascii=False)
        saved += "\n" * self._data.endswith(b"\n")
        return saved.replace("\n", "\r\n" if b"\r\n" in self._data else "\n").encode(errors="backslashreplace")

    def cells_of(self, text: str) -> list[Json]:
        before, *parts = _HEADING.split(text)
        if before.strip() not in (LEGEND, ""):
            raise ToolError("Text must follow the heading of a cell, such as [cell: code].")
        written = list(map(_written, parts[::3], parts[1::3], parts[2::3]))
        unused = {str(n): cell for n, cell in enumerate(self._document["cells"], 1)}
        in_place = [_take_same(unused, [number], kind, source) for number, kind, source in written]
        # An unchanged cell keeps its outputs, even if the model has renumbered it.
        unchanged = [
            same or _take_same(unused, list(unused) if number else [], kind, source)
            for same, (number, kind, source) in zip(in_place, written, strict=True)
        ]
        return [
            same or _rewritten(unused.pop(number, None) or self._new_cell(), kind, source)
            for same, (number, kind, source) in zip(unchanged, written, strict=True)
        ]

    def _new_cell(self) -> Json:
        has_ids = self._document.get("nbformat_minor", 0) >= 5
        return {"id": secrets.token_hex(4), "metadata": {}} if has_ids else {"metadata": {}}


def opened(path: Path, data: bytes) -> Notebook | None:
    """None for any other file, and for one whose text would not lead back to its cells. That is left as JSON."""
    if path.suffix.lower() != ".ipynb":
        return None
    try:
        notebook = Notebook(document := json.loads(data), data)
        return notebook if notebook.cells_of(notebook.text.encode().decode()) == document["cells"] else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, ToolError):
        return None


def as_shown(path: Path, data: bytes) -> bytes:
    notebook = opened(path, data)
    return notebook.text.encode() if notebook else data


def find_added_lines(text: bytes) -> list[range]:
    """Return where a notebook's text has its legend, its headings and its outputs."""
    found, start, is_in_output = [], 0, False
    for line in text.split(b"\n"):
        is_in_output = line == _OUTPUT.strip().encode() or (is_in_output and line.startswith(b"|"))
        if is_in_output or line == LEGEND.encode() or _HEADING.fullmatch(line.decode(errors="replace")):
            found.append(range(start, start + len(line)))
        start += len(line) + 1
    return found


def _list_source_lines(cells: list[Json]) -> set[str]:
    return {line for cell in cells for line in _joined(cell.get("source")).split("\n")}


def _written(number: str | None, kind: str, body: str) -> tuple[str, str, str]:
    """A cell's number, kind and source."""
    source, has_output, output = body.removesuffix("\n").partition(_OUTPUT)
    if has_output and not all(line.startswith("|") for line in output.split("\n") if line):
        raise ToolError(f"Code for cell {number} must go before its [output], or into a new [cell: code].")
    return number or "", kind, source


def _take_same(unused: dict[str, Json], numbers: list[str], kind: str, source: str) -> Json | None:
    for number in numbers:
        if (cell := unused.get(number)) and (cell.get("cell_type"), _joined(cell.get("source"))) == (kind, source):
            return unused.pop(number)
    return None


def _shown(number: int, cell: Json) -> str:
    printed = "\n".join(map(_printed, cell.get("outputs", ())))
    if len(printed) > LONGEST_OUTPUT:  # Whole words go, so that no secret is left in halves.
        start, end = printed[: LONGEST_OUTPUT // 2], printed[-LONGEST_OUTPUT // 2 :]
        printed = "\n".join([*start.rsplit(maxsplit=1)[:-1], "…", *end.split(maxsplit=1)[1:]])
    output = _OUTPUT + "\n".join(f"| {line}" for line in printed.split("\n")) if printed else ""
    return f"[cell {number}: {cell['cell_type']}]\n{_joined(cell['source'])}{output}"


def _printed(output: Json) -> str:
    data = output.get("data", {})
    pictures = [f"[{kind}]" for kind in data if kind.startswith("image/")]
    text = _joined(output.get("text") or data.get("text/plain")) or "\n".join(output.get("traceback", ()))
    error = f"{output['ename']}: {output.get('evalue')}" if "ename" in output else ""
    return "\n".join(filter(None, [clean((text or error).encode(errors="replace")).rstrip(), *pictures]))


def _joined(text: str | list[str] | None) -> str:
    return "".join(text or "")


def _rewritten(cell: Json, kind: str, source: str) -> Json:
    """What the old code printed is not what the new code would."""
    unfit = ("attachments",) if kind == "code" else ("outputs", "execution_count")
    fields = {key: value for key, value in cell.items() if key not in unfit}
    fields |= {"cell_type": kind, "source": re.findall(r"[^\n]*\n|[^\n]+", source)}
    fields |= {"outputs": [], "execution_count": None} if kind == "code" else {}
    return dict(sorted(fields.items()))
