"""Images from the clipboard, and files that are dropped on the terminal."""

import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pleat.config import paths
from pleat.errors import UsageError
from pleat_tools.support import programs

SECONDS = 10
LONGEST_DROP = 10_000  # characters
# Pillow runs wl-paste, xclip or osascript from PATH. A process of its own gets a PATH that the agent cannot write to.
_GRAB = """
import sys, PIL.Image, PIL.ImageGrab
try:
    image = PIL.ImageGrab.grabclipboard()
except PIL.UnidentifiedImageError:  # xclip hands over text even when it is asked for an image.
    image = None
if isinstance(image, PIL.Image.Image):
    image.save(sys.stdout.buffer, "PNG")
"""


def save_clipboard_image() -> Path | None:
    """Save the clipboard's image, and return its file. Return None if it holds no image. It blocks."""
    environment = os.environ | {"PATH": programs.build_search_path()}
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _GRAB], input=b"", capture_output=True, env=environment, timeout=SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise UsageError("The clipboard does not answer.") from error
    if done.returncode:
        raise UsageError("The clipboard cannot be read. That needs wl-paste or xclip, and does not work over SSH.")
    if not done.stdout:
        return None
    file = paths.get_cache_folder() / "pasted" / f"{hashlib.sha256(done.stdout).hexdigest()[:10]}.png"
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.write_bytes(done.stdout)
    return file


def list_dropped_files(pasted: str) -> list[str]:
    """Return the files that a paste names, if it is nothing but their whole paths, as a terminal writes a drop."""
    if len(pasted) > LONGEST_DROP:
        return []
    try:
        words = [pasted.strip()] if _is_file(pasted.strip()) else shlex.split(pasted)
        names = [unquote(urlsplit(word).path) if word.startswith("file://") else word for word in words]
    except ValueError:
        return []
    return names if all(map(_is_file, names)) else []


def format_mention(file: str | Path) -> str:
    return f'@"{file}"' if any(mark in str(file) for mark in " )") else f"@{file}"


def _is_file(name: str) -> bool:
    return name.startswith("/") and name.isprintable() and '"' not in name and os.path.isfile(name)  # noqa: PTH113 (it never raises)
