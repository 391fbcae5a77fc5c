import asyncio
import functools
import io
from pathlib import Path
from typing import BinaryIO

from pydantic import Field

from pleat_tools.editing import notebooks, writing
from pleat_tools.reading import images, pdfs
from pleat_tools.support import files
from pleat_tools.support.text import OUTPUT_CAP, plural
from pleat_tools.tool import Access, Env, FileView, Output, Tool, ToolError

DEFAULT_LINES = 2000
SMALL_FILE = 32 << 10  # bytes
_SLOW_KINDS = (".pdf", ".png", ".gif", ".webp", ".jpg", ".jpeg")  # A small one may unpack to a great deal.
LARGEST_NOTEBOOK = 200 << 20  # bytes


class ReadFile(Tool):
    """Read text, an image, a notebook, or a PDF by page. For a large file, grep first and read a range."""

    tool_name = "read_file"
    about = "path"
    parallel = checks_access = True

    path: str
    offset: int | None = Field(None, ge=0, description="First line, from 1")
    limit: int | None = Field(None, ge=1, description="Lines")
    numbered: bool = Field(False, description="Show line numbers, to cite them")

    async def run(self, env: Env) -> Output:
        path = env.workspace.resolve(self.path)
        await env.allow(Access("read", str(path)))
        reading = functools.partial(read, path, env.workspace.name(path), self.offset or 1, self.limit, self.numbered)
        if path.suffix.lower() not in _SLOW_KINDS and files.measure_regular_file(path) <= SMALL_FILE:
            return reading()  # A thread would take longer than the read.
        return await asyncio.to_thread(reading)


def read(path: Path, name: str, first: int = 1, limit: int | None = None, numbered: bool = False) -> Output:
    """Return a file as the model is shown it: an image, or `limit` lines or PDF pages from number `first`."""
    size = files.measure_regular_file(path)
    with _open_for_display(path) as file:
        start = file.read(8192)
        if files.detect_image_type(start):
            image = images.fit_image(data := files.load(path))
            return Output(text=f"[image {name}]", summary=f"image, {images.describe_size(data)}", images=(image,))
        if start.lstrip().startswith(b"%PDF-"):
            return pdfs.read(path, name, first, limit)
        if b"\0" in start:
            raise ToolError(f"{name} is a binary file of {plural(size, 'byte')}.")
        file.seek(0)
        _skip_lines(file, first - 1)
        data = file.read(OUTPUT_CAP)
        more = bool(file.read(1))
    *lines, rest = data.split(b"\n", limit or DEFAULT_LINES)
    if rest and len(lines) < (limit or DEFAULT_LINES):
        lines, rest = [*lines, rest], b""
    if not lines and first > 1:
        raise ToolError(f"{name} ends before line {first}.")
    text = b"\n".join(line.removesuffix(b"\r") for line in lines).decode("utf-8-sig", "replace")
    if numbered:
        text = "\n".join(f"{n}\t{line}" for n, line in enumerate(text.split("\n"), first))
    if "\ufffd" in text[: -1 if more else None] and not files.is_utf8(b"\n".join(lines)):
        text += f"\n{writing.NOT_UTF8}"
    whole = files.load(path) if size <= files.FILE_LIMIT else None
    last = first + len(lines) - 1
    summary = plural(len(lines), "line")
    if first > 1 or rest or more:
        shown = whole and notebooks.render_if_notebook(path, files.as_utf8(whole))
        total = f"of {len(shown.splitlines()):,}" if shown else f"of a {size >> 20:,} MB file"
        summary = f"lines {first}–{last}"
        advice = f"; go on with offset={last + 1}" if rest or more else ""
        text += f"\n[{summary} {total}{advice}]"
    view = FileView(path=name, line=first, digest="" if whole is None else files.digest(whole))
    return Output(text=text or "[no text]", summary=summary, file=view)


def _open_for_display(path: Path) -> BinaryIO:
    """Open a file for reading. A notebook is read as its text, and UTF-16 or UTF-32 as UTF-8."""
    if path.suffix.lower() == ".ipynb" and path.stat().st_size <= LARGEST_NOTEBOOK:
        return io.BytesIO(notebooks.render_if_notebook(path, path.read_bytes()))
    with path.open("rb") as file:
        is_wide = files.detect_wide_encoding(file.read(4))
    return io.BytesIO(files.as_utf8(files.load(path))) if is_wide else path.open("rb")


def _skip_lines(file: BinaryIO, count: int) -> None:
    while count and (block := file.read(1 << 20)):
        if (ends := block.count(b"\n")) >= count:
            file.seek(-len(block.split(b"\n", count)[-1]), 1)
            return
        count -= ends
