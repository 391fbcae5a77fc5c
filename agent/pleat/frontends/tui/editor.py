"""A visit to the user's own editor. The session works on meanwhile."""

import asyncio
import os
import tempfile
from pathlib import Path
from typing import Any

from textual.app import App

from pleat.frontends.tui.look import PleatApp
from pleat_tools.support import files, programs


async def open_editor(app: App[Any], file: Path) -> bool:
    """Open a file in the user's editor, wait for it to close, and return whether it succeeded."""
    assert isinstance(app, PleatApp)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with app.lend_terminal():
        process = await asyncio.create_subprocess_exec(programs.locate("sh"), "-c", f'{editor} "$1"', "sh", str(file))
        return await process.wait() == 0


async def edit_text(app: App[Any], text: str) -> str | None:
    """Let the user edit a text in their editor. Return the result, or None if the editor failed."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "message.md")
        file.write_bytes(text.encode(errors="replace"))
        return files.load_text(file, "replace").rstrip("\n") if await open_editor(app, file) else None
