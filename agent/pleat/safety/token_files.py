"""Finding the files that git does not track and that hold nothing but one random token, like Rails's master.key."""

import contextlib
import hashlib
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from pleat.history.git import Git, GitError
from pleat.history.storage.generated import classify_folder
from pleat.masking.values import is_a_random_token
from pleat_tools.support import files
from pleat_tools.support.values import ToolError
from pleat_tools.support.workspace import find_repository_root

SIZES = range(16, 2049)  # bytes
MOST_ENTRIES = 20_000  # of one search, which takes the nearest first
MOST_IN_A_FOLDER = 500  # A fuller one holds data.


def read_token(path: Path) -> str:
    """Return the token that is all that a file holds, or an empty text."""
    with contextlib.suppress(OSError, ToolError):
        if path.stat().st_size in SIZES:
            return extract_token(path, files.load_text(path, errors="replace"))
    return ""


def extract_token(path: Path, text: str) -> str:
    """Return a file's text if that is one token, and no checksum or commit. Return an empty text otherwise."""
    if len(text) >= SIZES.stop or not is_a_random_token(token := text.strip()):
        return ""
    is_a_checksum = path.suffix.removeprefix(".").removesuffix("sum") in hashlib.algorithms_guaranteed
    return "" if is_a_checksum or is_a_commit(token, path.parent) else token


def list_untracked(top: Path) -> Iterator[Path]:
    """Yield the files that git does not track, ignored ones too, outside installs and caches."""
    waiting = deque([top])
    if find_repository_root(top):
        with contextlib.suppress(GitError):
            names = Git(top).names("ls-files", "-z", "--others", "--directory")
            waiting = deque(top / name for name in sorted(names, key=lambda name: name.count("/")))
    for _ in range(MOST_ENTRIES):
        if not waiting:
            return
        path = waiting.popleft()
        if not os.path.isdir(path):  # noqa: PTH112 (never raises)
            yield path
        elif not path.is_symlink() and path.name != ".git":
            with contextlib.suppress(OSError):
                inside = os.listdir(path)  # noqa: PTH208 (it is quicker)
                if path == top or (len(inside) <= MOST_IN_A_FOLDER and not classify_folder(inside)):
                    waiting += (path / name for name in inside)


def is_a_commit(text: str, folder: Path) -> bool:
    """Return whether a text is the id of a commit here. A build may note the commit that it was made from."""
    return bool(re.fullmatch("[0-9a-f]{40}", text)) and Git(folder).succeeds("cat-file", "-e", text)
