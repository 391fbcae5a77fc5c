"""The checks and the report that go with every write of a file tool."""

import os
import re
from pathlib import Path

from pleat_tools.editing import notebooks, syntax_errors
from pleat_tools.support.diffs import summarize_diff, unified_diff
from pleat_tools.support.files import as_utf8, detect_wide_encoding, digest, load, save
from pleat_tools.support.values import Access, Allow, FileView, Output, ToolError
from pleat_tools.support.workspace import Workspace

NOT_UTF8 = "[This is not UTF-8. What could not be read shows as \ufffd. Use iconv to see it.]"
_PLACEHOLDER = re.compile(r"\[(?:folded|cut) #\d+|\[redacted (?:key|[A-Z0-9_]+)\]")
_REMARKS = (r"\[lines \d+–\d+ of [^\]\n]+\]", re.escape(NOT_UTF8), re.escape(notebooks.LEGEND))
_OF_THE_DISPLAY = re.compile(f"(?m)^(?:{'|'.join(_REMARKS)})(?=\\r?$)".encode())


def refuse_placeholders(new: str | bytes, old: bytes = b"") -> None:
    """Raise ToolError if `new` has more of some placeholder or mask than `old` has.

    A model that copies one into a file would replace real content with it.
    """
    text = new if isinstance(new, str) else new.decode(errors="replace")
    for mark in set(_PLACEHOLDER.findall(text)):
        if text.count(mark) > old.count(mark.encode()):
            advice = "Get that text with recall first."
            if mark.startswith("[redacted"):
                advice = "Change only the lines around it, or use the variable in a command."
            raise ToolError(f"Refused: `{mark}` stands for text that is not in your context. {advice}")


def refuse_masks(command: str) -> None:
    """Raise ToolError if a command holds a secret's mask, such as [redacted key]."""
    for mask in re.findall(r"\[redacted (?:key|[A-Z0-9_]+)\]", command):
        refuse_placeholders(mask)


async def change(
    workspace: Workspace, allow: Allow, path: Path, old: bytes | None, new: bytes, line: int = 1, known: bool = True
) -> Output:
    """Check a file's new content, ask for permission, save it and return the report.

    `old` is None for a new file. `known` says whether the model knows the whole of the new file.
    """
    name = workspace.name(path)
    if old is not None and not os.access(path, os.W_OK):
        raise ToolError(f"{name} is read-only.")
    refuse_placeholders(new, as_utf8(old or b""))
    added_remarks = set(_OF_THE_DISPLAY.findall(new)) - set(_OF_THE_DISPLAY.findall(as_utf8(old or b"")))
    if added_remarks:
        remark = next(iter(added_remarks)).decode()
        raise ToolError(f"Refused: `{remark}` is a remark of read_file's, and no part of the file.")
    diff = unified_diff(
        notebooks.render_if_notebook(path, as_utf8(old or b"")), notebooks.render_if_notebook(path, new)
    )
    if encoding := detect_wide_encoding(old or b""):
        new = new.decode().encode(encoding)
    await allow(Access("write", str(path), diff))
    if workspace.resolve(str(path)) != path or (load(path) if path.exists() else None) != old:
        raise ToolError(f"{name} changed while this call waited. Read it again.")
    save(path, new)
    summary = summarize_diff(diff)
    text = f"{'Created' if old is None else 'Changed'} {name} ({summary})."
    if error := syntax_errors.find_new_error(path, old and as_utf8(old), as_utf8(new)):
        text += f"\nThe file now seems to have a syntax error: {error}"
    view = FileView(path=name, line=line, digest=digest(new) if known else "")
    return Output(text=text, summary=summary, diff=diff, file=view)
