"""A PDF's text, page by page."""

import logging
from pathlib import Path

from pleat_tools.support.text import clean, one_line, plural
from pleat_tools.support.values import Output, ToolError

DEFAULT_PAGES = 20


def read(path: Path, name: str, first: int, limit: int | None) -> Output:
    """Return the text of `limit` pages of a PDF, from page `first`."""
    import pypdf

    logging.getLogger("pypdf").addHandler(logging.NullHandler())  # It would print its warnings on the screen.
    try:
        with path.open("rb") as file:
            pages = pypdf.PdfReader(file).pages
            total = len(pages)
            numbers = range(first, min(first + (limit or DEFAULT_PAGES), total + 1))
            texts = [clean(pages[n - 1].extract_text().encode(errors="replace")).strip() for n in numbers]
    except pypdf.errors.FileNotDecryptedError:
        raise ToolError(f"{name} is a PDF that needs a password.") from None
    except Exception as error:  # A damaged file raises errors of every kind.
        raise ToolError(f"{name} is a PDF that cannot be read: {one_line(str(error), 200)}") from error
    if not numbers:
        raise ToolError(f"{name} has {plural(total, 'page')}.")
    parts = [f"[page {n}]\n{text or '[no text; it may be a scan]'}" for n, text in zip(numbers, texts, strict=True)]
    summary = f"pages {first}–{numbers[-1]} of {total}"
    if numbers[-1] < total:
        parts.append(f"[{summary}; go on with offset={numbers[-1] + 1}]")
    return Output(text="\n".join(parts), summary=summary)
