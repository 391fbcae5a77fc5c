"""The files that make a check what it is. If the work changed them, a pass may prove nothing."""

import posixpath
import re

from pleat.review import file_kinds, history
from pleat.review.check_runs import CHECK_NAME
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, Version
from pleat.transcript.events import Event
from pleat_tools.shell import syntax

_SETTINGS_OF = {
    r"pytest|tox|ruff|mypy": ("pyproject.toml", "setup.cfg", "ruff.toml", "mypy.ini"),
    r"npm|yarn|pnpm|bun|npx": ("package.json", "tsconfig.json"),
    r"make": ("Makefile",),
    r"just": ("justfile",),
    r"cargo": ("Cargo.toml",),
}


def as_they_were(command: str, events: list[Event], snapshots: Snapshots) -> dict[str, Version]:
    """Those that calls have changed during some events, each with its first version. It blocks."""
    with snapshots.held():
        files = history.recorded(events, snapshots)
    changed = {name: file.first for name, file in files.items() if file.first != file.last}
    own = {name: old for name, old in changed.items() if belongs_to_check(name, command, is_new=old == ABSENT)}
    new_tests = {name for name, old in changed.items() if old == ABSENT and _is_a_test(name)}
    if not own or not new_tests:
        return own
    if not any(_is_a_test(name) for name in {*snapshots.names(), *changed} - new_tests):
        return {name: old for name, old in own.items() if old != ABSENT}  # The first tests need settings.
    # New tests may need what was added to the old files, such as a fixture.
    return own | {name: ABSENT for name in new_tests if name not in command}


def belongs_to_check(name: str, command: str, is_new: bool) -> bool:
    """Its settings, its script, and the tests that were there. A new test weakens nothing, nor does the code tested."""
    settings = (
        file for programs, files in _SETTINGS_OF.items() if re.search(rf"\b({programs})\b", command) for file in files
    )
    if file_kinds.TEST_SETTINGS.search(name) or posixpath.basename(name) in settings:
        return True
    parts = [[posixpath.normpath(word.partition("::")[0]) for word in words] for words in syntax.parse(command).parts]
    is_its_script = any(name in words[: 2 if words[0] in syntax.SHELLS else 1] for words in parts)
    is_named = any(name in words or name.removesuffix(".py").replace("/", ".") in words for words in parts)
    is_named_as_a_check = is_named and bool(CHECK_NAME.search(name) or re.search("expect|golden", name))
    return not is_new and (is_its_script or is_named_as_a_check or bool(file_kinds.TEST.search(name)))


def _is_a_test(name: str) -> bool:
    is_a_source = posixpath.splitext(name)[1] not in ("", ".pyc")
    return is_a_source and bool(file_kinds.TEST.search(name)) and not file_kinds.TEST_SETTINGS.search(name)
