"""The files that make a check what it is. If the work changed them, a pass may prove nothing."""

import contextlib
import posixpath
import re
from collections import Counter
from pathlib import Path, PurePath

from pleat.goals import manifests, upstream
from pleat.goals.inline_tests import restore_inline_tests
from pleat.history import file_kinds
from pleat.history.review.check_runs import CHECK_NAME, is_lint_only
from pleat.history.showing import list_ignored_changes, sort_files
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import FileHistory, Files, Timeline
from pleat.masking.spans import MASK
from pleat.transcript.events import CheckRun
from pleat_tools.shell import syntax
from pleat_tools.support import files, ripgrep
from pleat_tools.support.values import ToolError

SEARCH_SECONDS = 5
MOST_SEARCHED = 50  # changed data files
DEPTH = 2  # scripts that are followed from one to the next
Work = list[tuple[Timeline, int]]  # each stretch, the oldest first, with the id at which it began
_Table = dict[str, tuple[str, ...]]  # programs, and the files that they read
_TASK_FILES: _Table = {"npm yarn pnpm bun npx": ("package.json",), "make": ("Makefile",), "just": ("justfile",)}
_SETTINGS: _Table = {
    "pytest tox ruff mypy black isort flake8 pylint": ("pyproject.toml", "setup.cfg"),
    "npm yarn pnpm bun npx tsc": ("tsconfig.json",),
    "cargo": ("Cargo.toml",),
}
_DATA = re.compile(r"\.(jsonl?|ya?ml|toml|xml|html?|[ct]sv|txt|out|snap|sql|png|svg)$")
_WORD_OR_SIGN = re.compile(rb"""\w+|[^\w\s"']""")
_DOCUMENT = re.compile(r"\.(md|rst|adoc|in)$|(^|/)(SOURCES\.txt|\.[^/]*)$")  # It names a file, and does not read it.
_SETTINGS_OF_A_PROGRAM = re.compile(r"\.(\w+?)(?:rc|ignore)?(?:\.\w+)?|(\w+)\.(?:toml|ini|cfg|config\.\w+)")


class OwnFiles:
    """A check's settings, its scripts, and the tests that were there. New tests and the code are not among them."""

    def __init__(self, command: str, root: Path) -> None:
        self._command = command = MASK.sub("_", command)  # To the shell, a mask is two words.
        self._words = _extract_words(command)
        for _ in range(DEPTH):  # What `make test` or `sh check.sh` runs stands in a file.
            scripts = [word for word in self._words if word.endswith(".sh") and CHECK_NAME.search(word)]
            for name in (*scripts, *self._list_files_read(_TASK_FILES)):
                with contextlib.suppress(OSError, ToolError):
                    self._words |= _extract_words(files.load_text(root / name, errors="replace"))

    def is_own(self, name: str, is_new: bool) -> bool:
        """Return whether a file is the check's own: its settings, its script, or a test that was there before."""
        if file_kinds.TEST_SETTINGS.search(name) or posixpath.basename(name) in self._list_files_read(
            _TASK_FILES | _SETTINGS
        ):
            return True
        settings = _SETTINGS_OF_A_PROGRAM.fullmatch(posixpath.basename(name))
        if settings and (settings[1] or settings[2]) in map(posixpath.basename, self._words - {"env", "git"}):
            return True  # It is named after a program of the check's, as .prettierignore and ruff.toml are.
        if is_new:
            return False
        if file_kinds.TEST.search(name):
            return not is_lint_only(self._command)  # To a linter, a test is code like any other.
        programs = (words[: 2 if words[0] in syntax.SHELLS else 1] for words in syntax.parse(self._command).parts)
        is_its_script = any(name in map(posixpath.normpath, words) for words in programs)
        is_named = bool({name, name.removesuffix(".py").replace("/", ".")} & self._words)
        return is_its_script or (is_named and bool(CHECK_NAME.search(name) or re.search("expect|golden", name)))

    def find_originals(self, work: Work, before: Files | None = None) -> tuple[dict[str, Version], list[str]]:
        """Return what puts the check's own files back as they were before some work, and their names. It blocks.

        `before` has the histories of any files that were changed before the work's first stretch.
        """
        histories, snapshots = trace(work, before), work[-1][0].snapshots
        names = [*sort_files(histories, snapshots).sources, *list_ignored_changes(histories, snapshots)]
        changed = {name: histories[name] for name in names if histories[name].has_changed}
        for name, now in snapshots.read_present(changed).items() if len(work) > 1 else ():
            if _is_discarded(changed[name], now, snapshots):
                del changed[name]
        own = {name: each.first for name, each in changed.items() if self.is_own(name, is_new=each.first == ABSENT)}
        own = {name: first for name, first in own.items() if not _is_output(name, changed[name], snapshots)}
        for name in list(own):
            own[name] = _keep_new_dependencies(name, changed[name], snapshots)
            if own[name] == changed[name].last:
                del own[name]
        for name in changed.keys() - own.keys():
            if version := _restore_inline_tests(changed[name], snapshots):
                own[name] = version
        data = [name for name in sorted(changed.keys() - own.keys()) if _DATA.search(name)]
        data = [name for name in data if changed[name].first != ABSENT]
        if not is_lint_only(self._command):
            own |= {name: changed[name].first for name in data[:MOST_SEARCHED] if _is_test_data(name, snapshots.root)}
        new_tests = _find_new_tests(changed)
        if not own or not new_tests:
            return own, list(own)
        if not _has_older_tests(snapshots.root, changed):
            own = {name: old for name, old in own.items() if old != ABSENT}  # The first tests need settings.
            return own, list(own)
        # New tests may need what was added to the old files, such as a fixture.
        return own | dict.fromkeys(new_tests - self._words, ABSENT), list(own)

    def list_added_tests(self, work: Work) -> list[str]:
        """Return the test files that some work has added beside older ones. It blocks.

        Those that the command names are left out, as it cannot run without them.
        """
        histories, snapshots = trace(work), work[-1][0].snapshots
        changed = {name: histories[name] for name in sort_files(histories, snapshots).sources}
        added = [name for name in _find_new_tests(changed) - self._words if changed[name].last.is_file]
        return sorted(added) if added and _has_older_tests(snapshots.root, changed) else []

    def find_original_settings(self, work: Work) -> dict[str, Version]:
        """Return what puts back the check's settings and scripts, if some work has also written tests. It blocks."""
        if not any(map(_is_a_test, trace(work))):
            return {}
        return {name: old for name, old in self.find_originals(work)[0].items() if not _is_a_test(name)}

    def names_a_new_test(self, work: Work) -> bool:
        """Return whether the command names a test file that some work has added, as a path or as a module."""
        parts = {part for word in self._words for part in re.split("[./]", word)}
        return any(PurePath(name).name.partition(".")[0] in parts for name in _find_new_tests(trace(work)))

    def _list_files_read(self, table: _Table) -> list[str]:
        """Return the files that a table lists for the programs which the check runs."""
        used = {posixpath.basename(word) for word in self._words}
        return [name for programs, names in table.items() if used & set(programs.split()) for name in names]


def drop_extended_tests(originals: dict[str, Version], snapshots: Snapshots) -> dict[str, Version]:
    """Return some originals, less the tests that still have every line of theirs. It blocks."""

    def is_extended(old: Version, now: Version) -> bool:
        if old == ABSENT or not _can_be_compared(old, now):
            return old == ABSENT
        return Counter(snapshots.read(old).splitlines()) <= Counter(snapshots.read(now).splitlines())

    tests = snapshots.read_present(filter(_is_a_test, originals))
    return {name: old for name, old in originals.items() if name not in tests or not is_extended(old, tests[name])}


def find_tests_at_last_failure(work: Work) -> dict[str, Version]:
    """Return what the tests were at the last failed check that came before an edit of a new test. It blocks."""
    timeline, began = work[-1]
    runs = (event for event in timeline.events if isinstance(event, CheckRun) and event.id > began)
    if not (failures := [run for run in runs if not run.passed]):
        return {}
    histories = trace(work[-1:])
    tests = {name: histories[name] for name in sort_files(histories, timeline.snapshots).sources if _is_a_test(name)}
    for failure in reversed(failures):
        versions = {name: history.find_version_at(failure.id) for name, history in tests.items()}
        changed = {name: old for name, old in versions.items() if not old.matches(tests[name].last)}
        if any(old != tests[name].first for name, old in changed.items()):  # The original tests have had their run.
            return changed
    return {}


def trace(work: Work, before: Files | None = None) -> Files:
    """Return each file's history through all stretches of some work, so that a later one may mend an earlier one."""
    histories = dict(before or {})
    for timeline, since_id in work:
        for name, history in timeline.trace_files(timeline.list_entries(since_id)).items():
            so_far = histories.get(name)
            # A new test that the user has edited in between is the user's, as they left it.
            is_adopted = (
                so_far and so_far.first == ABSENT and _is_a_test(name) and not so_far.last.matches(history.first)
            )
            if not so_far or is_adopted or _is_discarded(so_far, history.first, timeline.snapshots):
                so_far = histories[name] = FileHistory(history.first)
            so_far.steps += history.steps
    entries = [entry for timeline, since_id in work for entry in timeline.list_entries(since_id)]
    upstream.start_after_merges(histories, entries, work[-1][0].snapshots)
    return histories


def _is_discarded(history: FileHistory, later: Version, snapshots: Snapshots) -> bool:
    """Return whether a later version of a file has each line that some work removed, and no word that it added.

    Words count too, as a formatter changes lines and leaves their meaning.
    """
    if history.last.matches(later) or not _can_be_compared(history.first, history.last, later):
        return False
    contents = [snapshots.read(each) for each in (history.first, history.last, later)]
    old, new, now = (Counter(content.splitlines()) for content in contents)
    if old == new or any(now[line] < old[line] for line in old - new):
        return False
    old, new, now = (Counter(_WORD_OR_SIGN.findall(content)) for content in contents)
    return all(now[word] <= old[word] for word in new - old)


def _find_new_tests(changed: Files) -> set[str]:
    return {name for name, history in changed.items() if history.first == ABSENT and _is_a_test(name)}


def _has_older_tests(root: Path, changed: Files) -> bool:
    return any(map(_is_a_test, {*_list_files(root), *changed} - _find_new_tests(changed)))


def _can_be_compared(*versions: Version) -> bool:
    return all(each.is_file and each.coverage == "kept" for each in versions)


def _keep_new_dependencies(name: str, history: FileHistory, snapshots: Snapshots) -> Version:
    """Return a file's first version. A manifest keeps the dependencies that it has now, as the code needs them."""
    if not file_kinds.DEPENDENCIES.search(name) or not _can_be_compared(history.first, history.last):
        return history.first
    new = snapshots.read(history.last)
    restored = manifests.restore_settings(posixpath.basename(name), snapshots.read(history.first), new)
    if restored is None:
        return history.first
    return history.last if restored == new else snapshots.keep(history.last.mode, restored)


def _restore_inline_tests(history: FileHistory, snapshots: Snapshots) -> Version | None:
    """Return a source file with its tests as they were, or None if none of them has changed."""
    if not _can_be_compared(history.first, history.last):
        return None
    new = snapshots.read(history.last)
    restored = restore_inline_tests(snapshots.read(history.first), new)
    return None if restored == new else snapshots.keep(history.last.mode, restored)


def _is_output(name: str, history: FileHistory, snapshots: Snapshots) -> bool:
    """Return whether a file that is named like a program's settings is its output, as .coverage is."""
    if not _SETTINGS_OF_A_PROGRAM.fullmatch(posixpath.basename(name)):
        return False
    if all(step.entry and step.entry.actor.kind == "check" for step in history.steps):
        return True
    return history.last.is_file and history.last.coverage == "kept" and b"\0" in snapshots.read(history.last)


def _is_test_data(name: str, root: Path) -> bool:
    """Return whether tests name a file or its folder, and no other code does."""
    folder, file = posixpath.split(name)
    as_a_path = as_any_string = rf"\b{re.escape(file)}\b"
    if folder := re.escape(posixpath.basename(folder)):
        as_a_path += rf"""|\b{folder}/|(/ ?|(?i:join|path|resolve)\(.*)['"]{folder}['"]"""
        as_any_string = rf"""{as_a_path}|['"]{folder}['"]"""

    def list_users(pattern: str) -> list[str]:
        found = ripgrep.list_files_matching(root, pattern, SEARCH_SECONDS)
        return [each for each in found if each != name and not _DOCUMENT.search(each)]

    # In other code, a folder's name in quotes is as likely to be a key, so only a path counts there.
    is_named_by_a_test = any(map(file_kinds.is_of_tests, list_users(as_any_string)))
    return is_named_by_a_test and all(map(file_kinds.is_of_tests, list_users(as_a_path)))


def _list_files(root: Path) -> list[str]:
    return [str(path.relative_to(root)) for path in ripgrep.list_files_named(root, ["!.git/"], SEARCH_SECONDS)]


def _extract_words(text: str) -> set[str]:
    return set(map(posixpath.normpath, re.findall(r"[\w./-]+", text)))


def _is_a_test(name: str) -> bool:
    is_a_source = posixpath.splitext(name)[1] not in ("", ".pyc")
    return is_a_source and bool(file_kinds.TEST.search(name)) and not file_kinds.TEST_SETTINGS.search(name)
