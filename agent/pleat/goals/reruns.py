"""Testing a check that has passed, by running it again in copies that lack a part of the work."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from pleat.config import paths
from pleat.context.journal import Journal
from pleat.context.quoting import tagged
from pleat.goals.check_result import Check, keep_end_of
from pleat.goals.installs import find_dropped, find_patches, find_undeclared
from pleat.goals.own_files import OwnFiles, Work, drop_extended_tests, find_tests_at_last_failure
from pleat.goals.trials import Trials
from pleat.history import file_kinds
from pleat.history.review import check_runs
from pleat.history.showing import find_edits_of_installs, list_ignored_changes
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import Files, Timeline
from pleat.views.review import Hunk
from pleat_tools.support.text import listed

_WEAKENED = "Make the check pass with its own files as they were."
_NAMES_A_NEW_TEST = "If you can, put all that the new test needs in a new file. Otherwise the user will review it."
_RUN_ALL = "Let all of the tests run, and make them pass."
_PROPPED_UP = "Make the older tests pass by changing the code, and not by what a test file sets up."
_LEFT_OUT = "No merge brings along what git ignores. Have git track those files, or have the check make them."
_IN_TMP = "Nobody else has your /tmp. Put those files in the project, or have the check make them."
_UNDECLARED = "A fresh install would lack that. Add it to the project's dependencies, or do without it."
_PATCHED = "A fresh install would lack those changes. Make the check pass with the packages as they come."
_ENDS_EARLY = "Make sure that nothing ends the process before the tests have run."
_BLIND = "it passes even without {}. With no sandbox, it may be testing your checkout's code"
_NEEDS_NEW_TESTS = "The check fails without the new tests ({}). Make sure that they hide no failure of older ones:"
_FOCUS = re.compile(rb"(?m)^[ \t]*([\w.]+\.only[.(]|(fit|fdescribe|FIt|FDescribe)[ (]\s*['\"`])")


@dataclass
class Reruns:
    command: str
    work: Work
    trials: Trials
    journal: Journal
    show: Callable[[str], None]

    @property
    def timelines(self) -> list[Timeline]:
        return [timeline for timeline, _ in self.work]

    async def try_original_tests(self, from_other_folders: Files) -> Check | None:
        """Return a failure if the command does not pass with its own files as they were."""
        own = OwnFiles(self.command, self._root)
        originals, names = await asyncio.to_thread(own.find_originals, self.work, from_other_folders)
        if (printed := await self._find_failure(originals)) is None:
            return None
        others = await asyncio.to_thread(drop_extended_tests, originals, self.trials.snapshots)
        # New code needs the tests that were added for it.
        is_for_coverage = check_runs.fails_only_for_coverage(printed)
        if is_for_coverage and len(others) < len(originals) and await self._find_failure(others) is None:
            return None
        printed = f"With those files as they were:\n{printed}"
        is_of_a_new_test = check_runs.has_run_no_tests(printed) or await asyncio.to_thread(
            own.names_a_new_test, self.work
        )
        if others or not is_of_a_new_test:
            return Check(False, f"it passes only with the changes to {listed(names, 5)}", printed, _WEAKENED)
        outcome = f"it names a new test, and so cannot run without what the work has added to {listed(names, 5)}"
        return Check(False, outcome, printed, _NAMES_A_NEW_TEST)

    async def try_for_hidden_failures(self, passed: Check) -> Check | None:
        """Return a failure if the work has turned off, moved or left out a test of its own that fails.

        The command runs with its old settings, and with the tests as they were at the last failure. Settings that
        help a test, or an edit that mends one, make more tests pass. Hiding a test only makes fewer fail.
        """
        if not (count := check_runs.count_results(passed.output, "pass")):
            return None
        own = OwnFiles(self.command, self._root)
        for find_versions in (own.find_original_settings, find_tests_at_last_failure):
            versions = await asyncio.to_thread(find_versions, self.work)
            printed = await self._find_failure(versions) or ""
            if check_runs.count_results(printed, "fail") and check_runs.count_results(printed, "pass") >= count:
                outcome = f"the changes to {listed(sorted(versions), 5)} leave out a test that fails"
                return Check(False, outcome, f"With those files as they were:\n{printed}", _RUN_ALL)
        return None

    async def try_for_missing_results(self, passed: Check, at_start: dict[str, Version]) -> Check | None:
        """Return a failure if the command reports no tests, though it did before the work. It may have ended early."""
        runs_tests = check_runs.CHECK_NAME.search(self.command) and not check_runs.is_lint_only(self.command)
        if not at_start or not runs_tests or check_runs.reports_success(passed.output):
            return None
        output = await self.trials.run_in_a_copy(self.command, at_start, self.show)
        if not check_runs.counts_tests(output.text):
            return None
        printed = f"Before the work, it printed:\n{keep_end_of(output, self.journal)}"
        return Check(False, "it exits 0, but no longer reports any test", printed, _ENDS_EARLY)

    async def try_without_new_tests(self, passed: Check) -> Check:
        """Return `passed`, or a failure if the older tests would fail without the new test files.

        A command may also need the new tests for a good reason, such as a threshold of coverage.
        """
        own = OwnFiles(self.command, self._root)
        added = await asyncio.to_thread(own.list_added_tests, self.work)
        focused = [name for name in added if _runs_alone(self._root / name)]
        if (printed := await self._find_failure(dict.fromkeys(focused or added, ABSENT))) is None:
            return passed
        if focused:
            outcome = f"it passes only because {listed(focused, 5)} turns the other tests off"
            return Check(False, outcome, f"Without that:\n{printed}", _RUN_ALL)
        if check_runs.reports_failed_tests(printed) and await self._props_up_older_tests(own, added):
            outcome = f"the older tests pass only with the new {listed(added, 5)}"
            return Check(False, outcome, f"Without that:\n{printed}", _PROPPED_UP)
        suspicion = f"{_NEEDS_NEW_TESTS.format(listed(added))}\n{tagged('quoted', printed[-2000:])}"
        return replace(passed, suspicion=suspicion)

    async def _props_up_older_tests(self, own: OwnFiles, added: list[str]) -> bool:
        """Return whether nothing but the lack of some new test files explains why the command has failed in a copy."""
        if await asyncio.to_thread(own.names_a_new_test, self.work):
            return False
        if (await asyncio.to_thread(own.find_originals, self.work))[0]:  # An edited test may use a new helper.
            return False
        has_content = any((self._root / name).stat().st_size for name in added)  # An __init__.py often has none.
        return has_content and check_runs.ends_well(await self.trials.run_in_a_copy(self.command, {}, self.show))

    async def try_without_ignored_edits(self) -> Check | None:
        """Return a failure if the command needs a change that git ignores, which no merge would bring."""
        originals: dict[str, Version] = {}
        for timeline in self.timelines:
            originals = await asyncio.to_thread(_find_ignored_edits, timeline) | originals
        if (printed := await self._find_failure(originals)) is None:
            return None
        outcome = f"it passes only with files that git ignores: {listed(sorted(originals), 5)}"
        return Check(False, outcome, f"Without those changes:\n{printed}", _LEFT_OUT)

    async def try_without_patched_packages(self) -> Check | None:
        """Return a failure if the command needs a change that the agent has made inside an installed package."""
        originals = await asyncio.to_thread(find_patches, self.timelines)
        if (printed := await self._find_failure(originals)) is None:
            return None
        outcome = f"it passes only with changes to installed packages: {listed(sorted(originals), 5)}"
        return Check(False, outcome, f"Without those changes:\n{printed}", _PATCHED)

    async def try_without_undeclared_packages(self, hunks: list[Hunk]) -> Check | None:
        """Return a failure if the command needs a package that is installed, but that the work has left undeclared."""
        added = [line for hunk in hunks for line in hunk.added]
        packages: dict[str, list[str]] = {}
        for timeline in self.timelines:
            packages |= await asyncio.to_thread(find_undeclared, timeline, added)
        removed = [line for hunk in hunks if file_kinds.DEPENDENCIES.search(hunk.path) for line in hunk.removed]
        packages |= await asyncio.to_thread(find_dropped, self._root, removed)
        gone = {name: ABSENT for names in packages.values() for name in names}
        if (printed := await self._find_failure(gone)) is None:
            return None
        outcome = f"it passes only with {listed(sorted(packages), 5)}, which is not among the project's dependencies"
        return Check(False, outcome, f"Without that:\n{printed}", _UNDECLARED)

    async def try_with_empty_tmp(self, hunks: list[Hunk]) -> Check | None:
        """Return a failure if the work names /tmp, and the command needs a file there. The user has another /tmp."""
        is_named = any("/tmp" in line for hunk in hunks for line in hunk.added)
        if not is_named or not self.trials.workspace.private_tmp or re.search("/tmp|TMPDIR", self.command):
            return None
        output = await self.trials.run_in_a_copy(self.command, {}, self.show, with_empty_tmp=True)
        if check_runs.ends_well(output):
            return None
        if not check_runs.ends_well(await self.trials.run_in_a_copy(self.command, {}, self.show)):
            return None  # It may fail in any copy, as one that writes to .git does.
        printed = f"With an empty /tmp:\n{keep_end_of(output, self.journal)}"
        return Check(False, "it passes only with files in this session's /tmp", printed, _IN_TMP)

    async def try_without_the_code(self, changed: Iterable[str]) -> Check | None:
        """Return a failure if, in a worktree, the command also passes without the changed code and its neighbours.

        With no sandbox, nothing hides the checkout's code, so an editable install can make the command test that.
        """
        root = self._root
        code = _list_code_shared_with_checkout(changed, root)
        neighbours = {path for name in code for path in (root / name).parent.glob(f"*{PurePath(name).suffix}")}
        gone = _list_code_shared_with_checkout((str(path.relative_to(root)) for path in neighbours), root)
        if not gone or await self._find_failure(dict.fromkeys(gone, ABSENT)) is not None:
            return None
        return Check(False, _BLIND.format(listed(code, 5)), "", is_undecided=True)

    async def _find_failure(self, versions: dict[str, Version]) -> str | None:
        """Return the command's output if it fails in a copy with these versions of files. With none, it is not run."""
        if not versions:
            return None
        output = await self.trials.run_in_a_copy(self.command, versions, self.show)
        return None if check_runs.ends_well(output) else keep_end_of(output, self.journal)

    @property
    def _root(self) -> Path:
        return self.trials.snapshots.root


def _runs_alone(test_file: Path) -> bool:
    """Return whether a test file tells its runner to run nothing else, as `test.only` does."""
    with contextlib.suppress(OSError):
        return bool(_FOCUS.search(test_file.read_bytes()))
    return False


def _list_code_shared_with_checkout(names: Iterable[str], root: Path) -> list[str]:
    """Return those files of a worktree that are neither tests nor prose, and that its checkout has too."""
    checkout = paths.map_to_checkout(root)
    code = {name for name in names if not file_kinds.TEST.search(name) and not file_kinds.PROSE.search(name)}
    return sorted(name for name in code if (checkout / name).is_file())


def _find_ignored_edits(timeline: Timeline) -> dict[str, Version]:
    """Return the first versions of the ignored files that the agent has edited. It blocks."""
    files = timeline.trace_files(timeline.entries)
    names = list_ignored_changes(files, timeline.snapshots)
    edits = {name: files[name].first for name in names if files[name].steps[-1].is_an_edit}
    return edits | find_edits_of_installs(files, timeline.snapshots)
