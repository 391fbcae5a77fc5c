"""Going from the board into a session's chat. What the chat is to do first is left for it in a file."""

import contextlib
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from pleat.config import paths

Errand = Literal["", "/diff", "/merge", "/pr"]


@dataclass(frozen=True)
class Visit:
    transcript: Path
    errand: Errand = ""


def pay(visit: Visit, options: Sequence[str]) -> str:
    """Show a session in this terminal until the user leaves it. Return the error if that was not possible."""
    note = _locate_note(visit.transcript)
    note.write_text(visit.errand, "utf-8")
    settings = [word for word in options if word.startswith("--settings=")]
    try:
        command = [sys.executable, "-P", "-m", "pleat", "attach", *settings, visit.transcript.name]
        done = subprocess.run(command, stderr=subprocess.PIPE)
    finally:
        note.unlink(missing_ok=True)
    return done.stderr.decode(errors="replace").strip()[-400:] if done.returncode else ""


def take_errand(transcript: Path) -> str | None:
    """Return the command that the board wants a chat to run, which may be "". Return None if it is not visiting."""
    with contextlib.suppress(OSError):
        errand = _locate_note(transcript).read_text("utf-8")
        _locate_note(transcript).unlink()
        return errand if errand in get_args(Errand) else ""
    return None


def _locate_note(transcript: Path) -> Path:
    return paths.ensure_keepers_folder() / f"{transcript.stem}.visit"  # No command of the agent's can reach it.
