"""Which of the workspace's files a hook runs, as far as names tell."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pleat_tools.support.workspace import within

MOST_FILES = 200
LARGEST_SCRIPT = 256 << 10  # Of a larger file, the names that it holds are not followed.

_WORD = re.compile(r"[\w./@+-]+")
_VARIABLE = re.compile(r"""\$\{?\w+\}?["']?/|\)["']?/""")  # as in "$CLAUDE_PROJECT_DIR"/check.sh
_PROGRAM_AND_TASK = re.compile(r"""(?m)(?:^|[;&|("'@])[ \t]*([\w-]{3,})(?: +(?:-\S+ +|run +)*([\w:-]+))?""")


def files_run_by(command: str, root: Path) -> list[Path]:
    """The files that the command names, and those that they name in their turn."""
    found: list[Path] = []
    waiting = [(command, root)]
    while waiting and len(found) < MOST_FILES:
        text, folder = waiting.pop(0)
        for file in _named_in(text, folder, root):
            if file not in found and within(file, root):
                found.append(file)
                waiting.append((_start_of(file), file.parent))
    return sorted(found)


def fingerprint(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with contextlib.suppress(OSError), file.open("rb") as opened:
            digest.update(os.fsencode(file) + hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()[:32]


def _named_in(text: str, folder: Path, root: Path) -> Iterator[Path]:
    words = set(_WORD.findall(_VARIABLE.sub(" ./", text)))
    paths = [place / word for word in words if len(word) < 200 for place in {folder, root}]
    if folder != root:  # A script imports its neighbours without their endings.
        paths += (file for file in folder.iterdir() if {file.stem, f"./{file.stem}"} & words)
    uses = set(_PROGRAM_AND_TASK.findall(text))
    at_the_top = [file for file in root.iterdir() if file.is_file() and file.suffix != ".md"]
    if programs := "|".join(re.escape(program) for program, _ in uses):  # `make` runs the Makefile.
        paths += (file for file in at_the_top if re.match(rf"\.?({programs})(file|rc|\.|-config)", file.name, re.I))
    if folder == root and (tasks := "|".join(re.escape(task) for _, task in uses if task)):  # `npm run lint`
        paths += (file for file in at_the_top if re.search(rf'(?m)^({tasks}):|"({tasks})": *"', _start_of(file)))
    return (path.resolve() for path in paths if os.path.isfile(path))  # noqa: PTH113 (never raises)


def _start_of(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(errors="replace") if file.stat().st_size <= LARGEST_SCRIPT else ""
    return ""
