"""Which of the workspace's files a hook runs, as far as names tell."""

import contextlib
import glob
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pleat.config import paths
from pleat_tools.support import files
from pleat_tools.support.workspace import repository_root, within

MOST_FILES = 200
LARGEST_SCRIPT = 256 << 10  # Of a larger file, the names that it holds are not followed.

_WORD = re.compile(r"[\w./@+*-]+")
_QUOTED = re.compile(r"""["']([\w./ -]+)["']""")
_VARIABLE = re.compile(r"""\$\{?\w+\}?["']?/|\)["']?/""")  # as in "$CLAUDE_PROJECT_DIR"/check.sh
_WRITTEN_TO = re.compile(r"(>>?|\btee( -a)?) *\S+")
_MODULE = re.compile(r"""\b(?:import|from|require)\b[ ("']*([\w./, -]+)|-m +([\w.]+)""")
_PROGRAM_AND_TASK = re.compile(r"""(?m)(?:^|[;&|("'@])[ \t]*([\w-]{3,})(?: +(?:-\S+ +|run +)*([\w:-]+))?""")
_NO_PROGRAMS = (".md", ".log", ".txt", ".jsonl", ".csv")


def files_run_by(command: str, root: Path) -> list[Path]:
    """The repository's files that the command names, and those that they name in their turn."""
    top = repository_root(root) or root
    found: list[Path] = []
    waiting = [(command, root)]
    while waiting and len(found) < MOST_FILES:
        text, folder = waiting.pop(0)
        for file in _named_in(text, {folder, root, top}, top):
            if file not in found and within(file, top) and file.suffix not in _NO_PROGRAMS:
                found.append(file)
                waiting.append((_start_of(file), file.parent))
    return sorted(found)


def fingerprint(command: str, root: Path) -> str:
    digest = hashlib.sha256(stamp_of_installs(command, root).encode())
    for file in files_run_by(command, root):
        with contextlib.suppress(OSError), file.open("rb") as opened:
            digest.update(os.fsencode(file) + hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()[:32]


def note_change_of_installs(root: Path) -> None:
    files.save(_stamp_file(root), os.urandom(8).hex().encode())


def stamp_of_installs(command: str, root: Path) -> str:
    """Return a text that changes whenever the agent changes an install, if a command may run a program of one."""
    if not (stamp := _stamp_file(root)).exists():
        return ""
    scripts, top = files_run_by(command, root), repository_root(root) or root
    words = set(_WORD.findall("\n".join([command, *map(_start_of, scripts)])))
    on_path = (folder for folder in map(Path, os.get_exec_path()) if within(folder, top))
    installed = {program.name for folder in (*on_path, root / "node_modules/.bin") for program in folder.glob("*")}
    folders = {"node_modules", *(path.parent.name for path in root.glob("*/pyvenv.cfg"))}
    uses_one = (
        words & installed
        or any(folders.intersection(word.split("/")) for word in words)
        or ("npx" in words and any((root / "node_modules" / word / "package.json").exists() for word in words))
        or ("node" in words and scripts)
        or ("run" in words and words & {"uv", "poetry", "pdm", "npm", "pnpm", "yarn"})
    )
    return stamp.read_text() if uses_one else ""


def _stamp_file(root: Path) -> Path:
    return paths.project(root) / "installs-changed"


def _named_in(text: str, folders: set[Path], top: Path) -> Iterator[Path]:
    text = _VARIABLE.sub("./", _WRITTEN_TO.sub("", text))
    words = {word for word in (*_WORD.findall(text), *_QUOTED.findall(text)) if len(word) < 200}
    places = ((folder / word).resolve() for folder in folders for word in words)
    folders = folders | {place for place in places if within(place, top) and place.is_dir()}  # as in `make -C api`

    patterns = {word for word in words if word.strip("*./") and "**" not in word}
    for module in re.findall(r"[\w./-]+", " ".join(map(" ".join, _MODULE.findall(text)))):
        path = module if "/" in module else module.strip(".").replace(".", "/")
        patterns |= {f"{path}.*", f"{path}/*"} if path.strip("./") else set()
    found = [path for folder in folders for pattern in patterns for path in _matching(pattern, folder)]

    uses = set(_PROGRAM_AND_TASK.findall(text))
    beside = [file for folder in folders for file in _matching("*", folder) + _matching(".*", folder) if file.is_file()]
    if programs := "|".join(re.escape(program) for program, _ in uses):  # `make` runs the Makefile.
        found += (file for file in beside if re.match(rf"\.?({programs})(file|rc|\.|-config)", file.name, re.I))
    if tasks := "|".join(re.escape(task) for _, task in uses if task):  # `npm run lint` runs what defines "lint".
        definition = re.compile(rf'(?m)^({tasks}):|"({tasks})": *"')
        found += (file for file in beside if file.suffix in ("", ".json") and definition.search(_start_of(file)))
    return (path.resolve() for path in found if path.is_file())


def _matching(pattern: str, folder: Path) -> list[Path]:
    return [folder / name for name in glob.glob(pattern, root_dir=folder)]  # noqa: PTH207 (it may be absolute)


def _start_of(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(errors="replace") if file.stat().st_size <= LARGEST_SCRIPT else ""
    return ""
