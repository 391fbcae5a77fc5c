"""How the packages that the agent has installed differ from what a fresh install would bring."""

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pleat.history import file_kinds
from pleat.history.git import Git, GitError
from pleat.history.showing import find_edits_of_installs
from pleat.history.storage.generated import GeneratedFolders
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import LONGEST_DETAIL, Entry, Timeline
from pleat_tools.shell import syntax
from pleat_tools.support import files
from pleat_tools.support.values import ToolError

_NODE_PACKAGE = re.compile(r"(.*?\bnode_modules/((?:@[^/]+/)?[^/]+))/package\.json")
_PYTHON_PACKAGE = re.compile(r"(.*/site-packages)/(([^/-]+)-([^/]*)\.dist-info)/RECORD")
_RECORDS = (
    "node_modules/*/package.json",
    "node_modules/@*/*/package.json",
    "*/lib/python*/site-packages/*.dist-info/RECORD",
)
_IN_A_PACKAGE = re.compile(r"(^|/)(node_modules|site-packages)/[^.]")
_PACKAGE_SCRIPT = re.compile(r"(timeout \S+ )?(npx|bunx|pnpm|yarn|(npm|bun) (run|rebuild|exec))(?! test\b)( |$)")
_MAY_EDIT = re.compile(r"(\S*/\S+|(ba)?sh|python\S*|node|perl|sed|patch|cp|mv|make)( |$)")
_MAY_LIST_PACKAGES = re.compile(r"\.(txt|in|ya?ml|toml|ini|cfg|nix|sh)$|file(\.py)?$")  # such as a Dockerfile
_SPECIFIERS = r"(?:\[[^\]]*\])? *((?:(?:[=!~]=|[<>]=?) *\d[\w.*]* *,? *)++)"
_MARKER = r"""(?:(?:\(|\)|and|or|\w+ *(?:[=!~<>]=|[<>]|in|not in) *\\?["'][^"'\n]*["']) *)*"""
_OF_OTHER_CODE = re.compile(r"(^|/)(docs?|examples?)/|lock")
_PROSE = re.compile(  # a comment, or what describes the project itself
    r"""(?<!\S)#.*|(?<![\w./-])(keywords|description)["']? *[=:] *(\[[^\]]*\]|"[^"\n]*"|'[^'\n]*'|.*)"""
)
_IMPORT = re.compile(r"\b(import|require|from)\b")


class Package(NamedTuple):
    name: str
    places: dict[str, str]  # each name that it is imported by, and that module's file or folder
    is_from_an_address: bool = False  # It came from an archive, a URL or a folder, and so not along with another.


def find_undeclared(timeline: Timeline, added_lines: list[str]) -> dict[str, list[str]]:
    """Return the files of each package that the work imports and does not declare, by its name. It blocks.

    The agent must have asked for it by name or address. One that came along with another is as good as declared.
    """
    root = timeline.snapshots.root
    imports = _normalise("\n".join(filter(_IMPORT.search, added_lines)))
    read_declarations = functools.cache(lambda: _read_declarations(root))
    found = {}
    for entry in _list_own_entries(timeline) if imports else ():
        if not (packages := list(_list_packages(entry.change.paths, root))):
            continue
        new = [name for name, file in timeline.trace_files([entry]).items() if file.first == ABSENT]
        command = _normalise(entry.cause.command or entry.cause.detail)
        is_cut = len(command) >= LONGEST_DETAIL
        for package in packages:
            is_imported = any(_names(imports, module) for module in package.places)
            was_asked_for = package.is_from_an_address or _names(command, package.name) or is_cut
            if is_imported and was_asked_for and not _is_declared(package.name, read_declarations()):
                places = tuple(f"{place}/" for place in package.places.values())
                found[package.name] = [name for name in new if f"{name}/".startswith(places)]
    return {name: paths for name, paths in found.items() if paths}


def find_dropped(root: Path, removed_lines: list[str]) -> dict[str, list[str]]:
    """Return the files of each installed package that only some removed lines of manifests named. It blocks."""
    if not (removed := _normalise("\n".join(removed_lines))):
        return {}
    records = [path for pattern in _RECORDS for path in root.glob(pattern)]
    declarations = {name: text for name, text in _read_declarations(root).items() if not re.search(r"[.-]lock", name)}
    found = {}
    for package in _list_packages(tuple(str(path.relative_to(root)) for path in records), root):
        if not _names(removed, package.name) or _is_declared(package.name, declarations):
            continue
        if not any(_names(_read_requirements(path), package.name) for path in records):
            places = (root / place for place in package.places.values() if not place.endswith("__pycache__"))
            paths = (path for place in places for path in (place, *place.rglob("*")) if path.is_file())
            found[package.name] = [str(path.relative_to(root)) for path in paths]
    return found


def _read_requirements(record: Path) -> str:
    """Return the normalised part of an installed package's metadata that names the packages which it brings along."""
    if record.name == "RECORD":
        found = re.findall(r"(?m)^Requires-Dist:(?!.*\bextra\b).*", _read(record.with_name("METADATA")))
    else:
        found = re.findall(r'"(?:peerD|optionalD|d)ependencies":\s*\{[^}]*', _read(record))
    return _normalise("\n".join(found))


def find_patches(timelines: list[Timeline]) -> dict[str, Version]:
    """Return the installed version of each package's file that still has an edit of the agent's. It blocks.

    Work that leaves a patch file, as patch-package and `pnpm patch` do, has declared its edits.
    """
    snapshots = timelines[-1].snapshots
    if any(name.endswith(".patch") and (snapshots.root / name).exists() for name in _list_written(timelines)):
        return {}
    originals: dict[str, Version] = {}
    last_edits: dict[str, Version] = {}
    for timeline in timelines:
        edits = [entry for entry in _list_own_entries(timeline) if _edits_a_package(entry, snapshots.root)]
        edited = timeline.trace_files(edits, lambda name: bool(_IN_A_PACKAGE.search(name)))
        originals = find_edits_of_installs(edited, snapshots) | originals
        last_edits |= {name: file.last for name, file in edited.items()}
    present = snapshots.read_present(originals)
    return {name: version for name, version in originals.items() if last_edits[name].matches(present[name])}


def _edits_a_package(entry: Entry, root: Path) -> bool:
    """Return whether a change wrote installed files as no install would, nor a script of the project or a package."""
    if not any(map(_IN_A_PACKAGE.search, entry.change.paths)) or any(_list_packages(entry.change.paths, root)):
        return False
    command = entry.cause.command
    if not command or re.search("node_modules|site-packages", command):
        return True
    is_declared = any(_normalise(command) in text for text in _read_declarations(root).values())
    parts = [" ".join(words) for words in syntax.parse(command).parts]
    return not is_declared and (any(map(_MAY_EDIT.match, parts)) or not any(map(_PACKAGE_SCRIPT.match, parts)))


def find_wrong_versions(timelines: list[Timeline]) -> list[str]:
    """Return a phrase for each Python package that the agent has installed in a version that the project rules out."""
    root = timelines[-1].snapshots.root
    written = _list_written(timelines)
    records = [each for each in map(_PYTHON_PACKAGE.fullmatch, written) if each and (root / each[0]).exists()]
    declarations = _read_declarations(root) if records else {}
    names = {name for name in declarations if file_kinds.DEPENDENCIES.search(name) or "constraints" in name}
    manifests = "\n".join(declarations[name] for name in sorted(names) if not _OF_OTHER_CODE.search(name))
    return [
        f"{record[3]} {record[4]}, though the project asks for {asked}"
        for record in records
        if (asked := _find_unmet_specifier(manifests, record[3], record[4], record[1]))
    ]


def _find_unmet_specifier(manifests: str, package: str, version: str, site_packages: str) -> str:
    """Return what some manifests ask of a package in an environment, if none of them allows a version."""
    from packaging.specifiers import SpecifierSet

    pins = re.findall(rf"(?<![\w.]){_build_pattern(package)}{_SPECIFIERS}(; *{_MARKER})?", manifests)
    asked = [specifiers for specifiers, marker in pins if not marker or _applies(marker[1:], site_packages)]
    with contextlib.suppress(ValueError):
        if asked and not any(SpecifierSet(each).contains(version, prereleases=True) for each in asked):
            return str(asked[0].strip(", "))
    return ""


def _applies(marker: str, site_packages: str) -> bool:
    """Return whether a normalised marker, such as `python_version < "3.11"`, holds where some packages are."""
    from packaging.markers import Marker, default_environment

    environment = {name: _normalise(str(value)) for name, value in default_environment().items()}
    if (python := re.search(r"python(\d\.\d+)", site_packages)) and python[1] != environment["python_version"]:
        environment |= {"python_version": python[1], "python_full_version": f"{python[1]}.0"}
    try:
        return Marker(marker.replace("\\", "")).evaluate(environment)
    except (ValueError, LookupError):
        return False


def list_installing_commands(timeline: Timeline) -> list[str]:
    """Return the agent's commands that have written among the installed packages. It blocks."""
    folders = GeneratedFolders(timeline.snapshots.layout)
    return [
        entry.cause.command or entry.actor.title
        for entry in _list_own_entries(timeline)
        if any(folders.find(name) and not folders.is_in_cache(name) for name in entry.change.paths)
    ]


def _list_own_entries(timeline: Timeline) -> list[Entry]:
    return [entry for entry in timeline.entries if entry.actor.is_the_agent]


def _list_written(timelines: list[Timeline]) -> list[str]:
    entries = (entry for timeline in timelines for entry in _list_own_entries(timeline))
    return sorted({name for entry in entries for name in entry.change.paths})


def _list_packages(names: tuple[str, ...], root: Path) -> Iterator[Package]:
    """Yield the packages whose own records are among some files."""
    for name in names:
        if found := _NODE_PACKAGE.fullmatch(name):
            yield Package(found[2], {found[2]: found[1]})
        elif found := _PYTHON_PACKAGE.fullmatch(name):
            tops = set(re.findall(r"(?m)^[^/,\n]+", _read(root / name)))
            places = {top.partition(".")[0]: f"{found[1]}/{top}" for top in tops - {"..", found[2]}}
            yield Package(found[3], places, (root / name).with_name("direct_url.json").exists())


def _is_declared(package: str, declarations: dict[str, str]) -> bool:
    """Return whether the project names a package. One that declares nothing leaves every install to the user."""
    return not declarations or any(_names(text, package) for text in declarations.values())


def _read_declarations(root: Path) -> dict[str, str]:
    """Return the normalised texts of the files in git that may list packages, or nothing if there is no manifest."""
    try:
        names = Git(root).names("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except GitError:
        return {}
    if not any(map(file_kinds.DEPENDENCIES.search, names)):
        return {}
    lists = (name for name in names if file_kinds.DEPENDENCIES.search(name) or _MAY_LIST_PACKAGES.search(name))
    return {name: _normalise(_PROSE.sub("", _read(root / name))) for name in lists}


def _read(path: Path) -> str:
    try:
        return files.load_text(path, errors="replace")
    except (OSError, ToolError):
        return ""


def _names(text: str, name: str) -> bool:
    """Return whether a normalised text has a package's or a module's whole name."""
    return bool(re.search(rf"(?<!\w){_build_pattern(name)}(?!\w)", text))


def _build_pattern(name: str) -> str:
    return re.escape(_normalise(name)).replace("_", "[_.]")


def _normalise(text: str) -> str:
    return text.lower().replace("-", "_")
