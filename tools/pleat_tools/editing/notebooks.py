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
        return "\n".join([LEGEND, *(_render_cell(n, cell) for n, cell in enumerate(self._document["cells"], 1))]) + "\n"

    def serialize(self, text: str) -> bytes:
        """Return the file's bytes for an edited text. What the text does not show stays, as does the JSON's layout."""
        if (cells := self.parse_cells(text)) == self._document["cells"]:
            raise ToolError("That changes no cell. Outputs and the notebook's own settings cannot be edited here.")
        shown = self.text.encode()
        added = {shown[line.start : line.stop].decode() for line in find_added_lines(shown)} - {"| "}
        if pasted := (added & _list_source_lines(cells)) - _list_source_lines(self._document["cells"]):
            raise ToolError(f"That would put `{min(pasted)[:80]}`, which is no source, into a cell.")
        indent = re.match(rb"\s*\{\r?\n([ \t]*)", self._data)
        saved = json.dumps(self._document | {"cells": cells}, indent=indent and indent[1].decode(), ensure_ascii=False)
        if self._data.endswith(b"\n"):
            saved += "\n"
        return saved.replace("\n", "\r\n" if b"\r\n" in self._data else "\n").encode(errors="backslashreplace")

    def parse_cells(self, text: str) -> list[Json]:
        """Return the cells that an edited text stands for. Unchanged cells are kept whole, with their outputs."""
        before, *parts = _HEADING.split(text)
        if before.strip() not in (LEGEND, ""):
            raise ToolError("Text must follow the heading of a cell, such as [cell: code].")
        written = list(map(_parse_cell, parts[::3], parts[1::3], parts[2::3]))
        unused = {str(n): cell for n, cell in enumerate(self._document["cells"], 1)}
        in_place = [_pop_same_cell(unused, [number], kind, source) for number, kind, source in written]
        # An unchanged cell keeps its outputs, even if the model has renumbered it.
        unchanged = [
            same or _pop_same_cell(unused, list(unused) if number else [], kind, source)
            for same, (number, kind, source) in zip(in_place, written, strict=True)
        ]
        return [
            same or _rewrite_cell(unused.pop(number, None) or self._build_empty_cell(), kind, source)
            for same, (number, kind, source) in zip(unchanged, written, strict=True)
        ]

    def _build_empty_cell(self) -> Json:
        has_ids = self._document.get("nbformat_minor", 0) >= 5
        return {"id": secrets.token_hex(4), "metadata": {}} if has_ids else {"metadata": {}}


def parse_notebook(path: Path, data: bytes) -> Notebook | None:
    """Return the notebook in a file's data, or None if it is none.

    One whose text would not lead back to its cells also gives None, and is left as JSON.
    """
    if path.suffix.lower() != ".ipynb":
        return None
    try:
        document = json.loads(data)
        notebook = Notebook(document, data)
        return notebook if notebook.parse_cells(notebook.text.encode().decode()) == document["cells"] else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, ToolError):
        return None


def render_if_notebook(path: Path, data: bytes) -> bytes:
    """Return a notebook's data as the text that the model is shown, and any other file's data unchanged."""
    notebook = parse_notebook(path, data)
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
    return {line for cell in cells for line in _join_lines(cell.get("source")).split("\n")}


def _parse_cell(number: str | None, kind: str, body: str) -> tuple[str, str, str]:
    """Return a cell's number, kind and source, without its output. A new cell's number is ""."""
    source, has_output, output = body.removesuffix("\n").partition(_OUTPUT)
    if has_output and not all(line.startswith("|") for line in output.split("\n") if line):
        raise ToolError(f"Code for cell {number} must go before its [output], or into a new [cell: code].")
    return number or "", kind, source


def _pop_same_cell(unused: dict[str, Json], numbers: list[str], kind: str, source: str) -> Json | None:
    """Remove from `unused` and return the first of the numbered cells that has this kind and source, if any."""
    for number in numbers:
        if (cell := unused.get(number)) and (cell.get("cell_type"), _join_lines(cell.get("source"))) == (kind, source):
            return unused.pop(number)
    return None


def _render_cell(number: int, cell: Json) -> str:
    """Return a cell as text: its heading, its source, and its output, which is cut in the middle if long."""
    printed = "\n".join(map(_render_output, cell.get("outputs", ())))
    if len(printed) > LONGEST_OUTPUT:  # Whole words go, so that no secret is left in halves.
        start, end = printed[: LONGEST_OUTPUT // 2], printed[-LONGEST_OUTPUT // 2 :]
        printed = "\n".join([*start.rsplit(maxsplit=1)[:-1], "…", *end.split(maxsplit=1)[1:]])
    output = _OUTPUT + "\n".join(f"| {line}" for line in printed.split("\n")) if printed else ""
    return f"[cell {number}: {cell['cell_type']}]\n{_join_lines(cell['source'])}{output}"


def _render_output(output: Json) -> str:
    """Return one output of a cell as text. A picture shows only as its type."""
    data = output.get("data", {})
    pictures = [f"[{kind}]" for kind in data if kind.startswith("image/")]
    text = _join_lines(output.get("text") or data.get("text/plain")) or "\n".join(output.get("traceback", ()))
    error = f"{output['ename']}: {output.get('evalue')}" if "ename" in output else ""
    return "\n".join(filter(None, [clean((text or error).encode(errors="replace")).rstrip(), *pictures]))


def _join_lines(text: str | list[str] | None) -> str:
    return "".join(text or "")


def _rewrite_cell(cell: Json, kind: str, source: str) -> Json:
    """Return a cell with a new kind and source. Its outputs are cleared, as they came from the old code."""
    unfit = ("attachments",) if kind == "code" else ("outputs", "execution_count")
    fields = {key: value for key, value in cell.items() if key not in unfit}
    fields |= {"cell_type": kind, "source": re.findall(r"[^\n]*\n|[^\n]+", source)}
    if kind == "code":
        fields |= {"outputs": [], "execution_count": None}
    return dict(sorted(fields.items()))
