"""Finding the packages that the agent has installed and imported, but that a fresh install would not bring."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pleat.history.git import Git, GitError
from pleat.history.review import file_kinds
from pleat.history.storage.versions import ABSENT
from pleat.history.timeline import Timeline
from pleat_tools.support import files
from pleat_tools.support.values import ToolError

_NODE_PACKAGE = re.compile(r"(.*?\bnode_modules/((?:@[^/]+/)?[^/]+))/package\.json")
_PYTHON_PACKAGE = re.compile(r"(.*/site-packages)/(([^/-]+)-[^/]*\.dist-info)/RECORD")
_MAY_LIST_PACKAGES = re.compile(r"\.(txt|in|ya?ml|toml|ini|cfg|nix|sh)$|file(\.py)?$")  # such as a Dockerfile
_IMPORT = re.compile(r"\b(import|require|from)\b")


class Package(NamedTuple):
    name: str
    places: dict[str, str]  # each name that it is imported by, and that module's file or folder


def find_undeclared(timeline: Timeline, added_lines: list[str]) -> dict[str, list[str]]:
    """Return the files of each such package, by its name. It blocks.

    The agent must have installed it by name. One that came along with another is as good as declared.
    """
    root = timeline.snapshots.root
    imports = _normalise("\n".join(filter(_IMPORT.search, added_lines)))
    entries = [entry for entry in timeline.entries if entry.actor.kind in ("call", "subagent")] if imports else []
    found = {}
    for entry in entries:
        if not (packages := list(_list_packages(entry.change.paths, root))):
            continue
        new = [name for name, file in timeline.trace_files([entry]).items() if file.first == ABSENT]
        command = _normalise(entry.cause.detail or entry.actor.title)
        for package in packages:
            is_imported = any(_names(imports, module) for module in package.places)
            if is_imported and _names(command, package.name) and not _is_declared(package.name, root):
                places = tuple(f"{place}/" for place in package.places.values())
                found[package.name] = [name for name in new if f"{name}/".startswith(places)]
    return {name: paths for name, paths in found.items() if paths}


def _list_packages(names: tuple[str, ...], root: Path) -> Iterator[Package]:
    """Yield the packages whose own records are among some files."""
    for name in names:
        if found := _NODE_PACKAGE.fullmatch(name):
            yield Package(found[2], {found[2]: found[1]})
        elif found := _PYTHON_PACKAGE.fullmatch(name):
            tops = set(re.findall(r"(?m)^[^/,\n]+", _read(root / name)))
            yield Package(found[3], {top.partition(".")[0]: f"{found[1]}/{top}" for top in tops - {"..", found[2]}})


def _is_declared(package: str, root: Path) -> bool:
    """Return whether a file that git would take along names a package, among its dependencies or settings."""
    try:
        names = Git(root).names("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except GitError:
        return True
    if not any(map(file_kinds.DEPENDENCIES.search, names)):
        return True  # The project declares nothing, so the user installs by hand.
    lists = (name for name in names if file_kinds.DEPENDENCIES.search(name) or _MAY_LIST_PACKAGES.search(name))
    return any(_names(_normalise(_read(root / name)), package) for name in lists)


def _read(path: Path) -> str:
    try:
        return files.load_text(path, errors="replace")
    except (OSError, ToolError):
        return ""


def _names(text: str, name: str) -> bool:
    """Return whether a normalised text has a package's or a module's whole name."""
    pattern = re.escape(_normalise(name)).replace("_", "[_.]")
    return bool(re.search(rf"(?<!\w){pattern}(?!\w)", text))


def _normalise(text: str) -> str:
    return text.lower().replace("-", "_")
