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
from pleat_tools.support.workspace import find_repository_root, is_within

MOST_FILES = 200
LARGEST_SCRIPT = 256 << 10  # Of a larger file, the names that it holds are not followed.

_WORD = re.compile(r"[\w./@+*-]+")
_QUOTED = re.compile(r"""["']([\w./ -]+)["']""")
_VARIABLE = re.compile(r"""\$\{?\w+\}?["']?/|\)["']?/""")  # as in "$CLAUDE_PROJECT_DIR"/check.sh
_WRITTEN_TO = re.compile(r"(>>?|\btee( -a)?) *\S+")
_MODULE = re.compile(r"""\b(?:import|from|require)\b[ ("']*([\w./, -]+)|-m +([\w.]+)""")
_PROGRAM_AND_TASK = re.compile(r"""(?m)(?:^|[;&|("'@])[ \t]*([\w-]{3,})(?: +(?:-\S+ +|run +)*([\w:-]+))?""")
_NO_PROGRAMS = (".md", ".log", ".txt", ".jsonl", ".csv")


def list_files_run_by(command: str, root: Path) -> list[Path]:
    """Return the repository's files that a command names, and those that they name in their turn."""
    top = find_repository_root(root) or root
    found: list[Path] = []
    waiting = [(command, root)]
    while waiting and len(found) < MOST_FILES:
        text, folder = waiting.pop(0)
        for file in _find_named_files(text, {folder, root, top}, top):
            if file not in found and is_within(file, top) and file.suffix not in _NO_PROGRAMS:
                found.append(file)
                waiting.append((_read_script(file), file.parent))
    return sorted(found)


def compute_fingerprint(command: str, root: Path) -> str:
    """Return a hash that changes whenever a file or an install that a command may run changes."""
    digest = hashlib.sha256(read_stamp_of_installs(command, root).encode())
    for file in list_files_run_by(command, root):
        with contextlib.suppress(OSError), file.open("rb") as opened:
            digest.update(os.fsencode(file) + hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()[:32]


def note_change_of_installs(root: Path) -> None:
    """Renew the workspace's stamp, so that whatever runs an installed program needs approval again."""
    files.save(_get_stamp_file(root), os.urandom(8).hex().encode())


def read_stamp_of_installs(command: str, root: Path) -> str:
    """Return a text that changes whenever the agent changes an install, if a command may run a program of one."""
    if not (stamp := _get_stamp_file(root)).exists():
        return ""
    scripts, top = list_files_run_by(command, root), find_repository_root(root) or root
    words = set(_WORD.findall("\n".join([command, *map(_read_script, scripts)])))
    on_path = (folder for folder in map(Path, os.get_exec_path()) if is_within(folder, top))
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


def _get_stamp_file(root: Path) -> Path:
    return paths.ensure_project_folder(root) / "installs-changed"


def _find_named_files(text: str, folders: set[Path], top: Path) -> Iterator[Path]:
    """Yield the files that a script names by a path, an import, a program or a task, starting from some folders."""
    text = _VARIABLE.sub("./", _WRITTEN_TO.sub("", text))
    words = {word for word in (*_WORD.findall(text), *_QUOTED.findall(text)) if len(word) < 200}
    places = ((folder / word).resolve() for folder in folders for word in words)
    folders = folders | {place for place in places if is_within(place, top) and place.is_dir()}  # as in `make -C api`

    patterns = {word for word in words if word.strip("*./") and "**" not in word}
    patterns |= _list_module_patterns(text)
    found = []
    for folder in folders:
        for pattern in patterns:
            found += _expand_glob(pattern, folder)
    found += _find_task_files(text, folders)
    return (path.resolve() for path in found if path.is_file())


def _list_module_patterns(text: str) -> set[str]:
    """Return globs for the modules that a script imports: `import a.b` gives `a/b.*` and `a/b/*`."""
    imported = " ".join(" ".join(groups) for groups in _MODULE.findall(text))
    patterns = set()
    for module in re.findall(r"[\w./-]+", imported):
        path = module if "/" in module else module.strip(".").replace(".", "/")
        if path.strip("./"):
            patterns |= {f"{path}.*", f"{path}/*"}
    return patterns


def _find_task_files(text: str, folders: set[Path]) -> list[Path]:
    """Return the files in some folders that configure a program that a script runs, or define one of its tasks."""
    uses = set(_PROGRAM_AND_TASK.findall(text))
    beside: list[Path] = []
    for folder in folders:
        entries = _expand_glob("*", folder) + _expand_glob(".*", folder)
        beside += (entry for entry in entries if entry.is_file())
    found: list[Path] = []
    if programs := "|".join(re.escape(program) for program, _ in uses):  # `make` runs the Makefile.
        found += (file for file in beside if re.match(rf"\.?({programs})(file|rc|\.|-config)", file.name, re.I))
    if tasks := "|".join(re.escape(task) for _, task in uses if task):  # `npm run lint` runs what defines "lint".
        definition = re.compile(rf'(?m)^({tasks}):|"({tasks})": *"')
        found += (file for file in beside if file.suffix in ("", ".json") and definition.search(_read_script(file)))
    return found


def _expand_glob(pattern: str, folder: Path) -> list[Path]:
    return [folder / name for name in glob.glob(pattern, root_dir=folder)]  # noqa: PTH207 (it may be absolute)


def _read_script(file: Path) -> str:
    """Return a file's text, or an empty text if it is too large or cannot be read."""
    with contextlib.suppress(OSError):
        return file.read_text(errors="replace") if file.stat().st_size <= LARGEST_SCRIPT else ""
    return ""
