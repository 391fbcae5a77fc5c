"""Finding out whether a goal is met: by its command, by the same with the original tests, and by the critic."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from pleat.config import paths
from pleat.context.journal import Journal
from pleat.context.quoting import tagged
from pleat.errors import UsageError
from pleat.goals import earlier_tries
from pleat.goals.critic import Critic, describe_for_agent
from pleat.goals.earlier_tries import Try
from pleat.goals.own_files import OwnFiles
from pleat.goals.trials import Trials
from pleat.history.recorder import ChangeRecorder
from pleat.history.review import check_runs, file_kinds
from pleat.history.review.builder import ReviewBuilder
from pleat.history.showing import find_edits_of_installs, list_ignored_changes
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import Timeline
from pleat.transcript.events import Finding, Findings, Goal
from pleat.transcript.live import CheckStarted, ToolProgress
from pleat.views.review import Review
from pleat_tools.support.text import listed, one_line, plural
from pleat_tools.support.values import Output

LONGEST_OUTPUT = 200_000
_WEAKENED = "Make the check pass with its own files as they were."
_LEFT_OUT = "No merge brings along what git ignores. Have git track those files, or have the check make them."
_BLIND = "it passes even without {}. With no sandbox, it may be testing your checkout's code"
_NEEDS_NEW_TESTS = (
    "The check fails without the new tests ({}). Make sure that they do not hide a failure of older ones:"
)
_FOCUS = re.compile(rb"(?m)^\s*(\w+\.only|fit|fdescribe|FIt|FDescribe)[ (]['\"`]")
_NO_VERDICT = "the critic gave no verdict (agent_loop.critic turns it off)"


@dataclass(frozen=True)
class Check:
    passed: bool
    outcome: str
    output: str
    objection: str = ""  # The command passes, but the work may not be done. The agent is told this.
    is_undecided: bool = False  # There is no verdict, and the agent can do nothing about that.
    suspicion: str = ""  # Only a reader can tell whether this is a fault. The critic is told.


@dataclass
class Checker:
    journal: Journal
    changes: ChangeRecorder
    trials: Trials
    critic: Critic
    new_builder: Callable[[], Awaitable[ReviewBuilder]]

    async def check(self, goal: Goal) -> Check:
        """Run a goal's command. If it passes, run it with the original tests too, and ask the critic."""
        earlier = await asyncio.to_thread(self._list_earlier_tries, goal)
        if not goal.command:
            self.journal.emit(CheckStarted(""))
            return await self._ask_the_critic(goal, Check(True, "the critic approves", ""), earlier)
        check = await self.run(goal.command)
        if not check.passed:
            return check
        failure = await self._rerun_with_original_tests(goal, earlier) or await self._rerun_as_committed(goal, earlier)
        check = failure or await self._rerun_without_new_tests(goal, earlier, check)
        if self.trials.settings.critic:
            check = await self._ask_the_critic(goal, check, earlier)
        if not check.passed:
            return check
        return await self._rerun_without_the_code(goal, earlier) or check

    async def run(self, command: str) -> Check:
        """Run a command in the workspace, and record the run for the review."""
        self.journal.emit(CheckStarted(command))
        first_id = self.changes.next_id
        output = await self.trials.run_in_the_workspace(command, self._show)
        since = self.changes.build_timeline_since(first_id).events
        self.changes.record_check(
            check_runs.build_run_from_output(self.journal.masked(output), since, first_id, is_a_check=True)
        )
        return Check(output.ok, output.summary, self._keep_end_of(output))

    async def _rerun_without_the_code(self, goal: Goal, earlier: list[Try]) -> Check | None:
        """Return a failure if, in a worktree with no sandbox, the command also passes without the changed code.

        Nothing hides the checkout's code there, so an editable install can make the command test that instead.
        """
        if self.trials.sandbox.kind != "none" or not self._base_branch:
            return None
        builder = await self.new_builder()
        scope = builder.parse_scope(self._choose_scope(builder, earlier))
        changes = await asyncio.to_thread(builder.find_changes, scope)
        root = self.changes.snapshots.root
        code = _list_code_shared_with_checkout({each.name for each in changes.hunks}, root)
        neighbours = (path for name in code for path in (root / name).parent.glob(f"*{PurePath(name).suffix}"))
        gone = _list_code_shared_with_checkout({str(path.relative_to(root)) for path in neighbours}, root)
        if not code or not (await self.trials.run_in_a_copy(goal.command, dict.fromkeys(gone, ABSENT), self._show)).ok:
            return None
        return Check(False, _BLIND.format(listed(code, 5)), "", is_undecided=True)

    async def _rerun_with_original_tests(self, goal: Goal, earlier: list[Try]) -> Check | None:
        """Return a failure if the command does not pass in a copy with its own files as they were."""
        snapshots = self.changes.snapshots
        own = OwnFiles(goal.command, snapshots.root)
        old, names = await asyncio.to_thread(own.find_originals, self.changes.timeline, self._find_first_try(goal))
        for each in reversed(earlier):
            older, more = await asyncio.to_thread(
                own.find_originals, Timeline(each.events, snapshots), each.goal.set_at
            )
            old, names = old | older, list(dict.fromkeys([*more, *names]))
        if not old or (output := await self.trials.run_in_a_copy(goal.command, old, self._show)).ok:
            return None
        outcome = f"it passes only with the changes to {listed(names, 5)}"
        return Check(False, outcome, f"With those files as they were:\n{self._keep_end_of(output)}", _WEAKENED)

    async def _rerun_without_new_tests(self, goal: Goal, earlier: list[Try], check: Check) -> Check:
        """Return `check`, or a failure if a new test file turns the older tests off, and they would fail.

        A command may also need the new tests for a good reason, such as a threshold of coverage.
        """
        snapshots = self.changes.snapshots
        own = OwnFiles(goal.command, snapshots.root)
        added = await asyncio.to_thread(own.list_added_tests, self.changes.timeline, self._find_first_try(goal))
        for each in earlier:
            added += await asyncio.to_thread(own.list_added_tests, Timeline(each.events, snapshots), each.goal.set_at)
        focused = [name for name in added if _runs_alone(snapshots.root / name)]
        if not (names := focused or (added if self.trials.settings.critic else [])):
            return check
        if (output := await self.trials.run_in_a_copy(goal.command, dict.fromkeys(names, ABSENT), self._show)).ok:
            return check
        printed = self._keep_end_of(output)
        if focused:
            outcome = f"it passes only because {listed(focused, 5)} turns the other tests off"
            return Check(False, outcome, f"Without that:\n{printed}", "Let all of the tests run, and make them pass.")
        return replace(
            check, suspicion=f"{_NEEDS_NEW_TESTS.format(listed(added))}\n{tagged('quoted', printed[-2000:])}"
        )

    async def _rerun_as_committed(self, goal: Goal, earlier: list[Try]) -> Check | None:
        """Return a failure if, in a worktree, the command needs a change that git ignores. No merge would bring it."""
        if not self._base_branch:
            return None
        old = await asyncio.to_thread(_find_ignored_edits, self.changes.timeline)
        for each in reversed(earlier):
            old |= await asyncio.to_thread(_find_ignored_edits, Timeline(each.events, self.changes.snapshots))
        if not old or (output := await self.trials.run_in_a_copy(goal.command, old, self._show)).ok:
            return None
        outcome = f"it passes only with files that git ignores: {listed(sorted(old), 5)}"
        return Check(False, outcome, f"Without those changes:\n{self._keep_end_of(output)}", _LEFT_OUT)

    async def _ask_the_critic(self, goal: Goal, check: Check, tries: list[Try]) -> Check:
        """Return `check`, with whatever the critic objects to. After earlier `tries`, it reads the whole branch."""
        builder = await self.new_builder()
        review = self.journal.masked(await asyncio.to_thread(builder.build, self._choose_scope(builder, tries)))
        earlier = self._find_last_report(goal) or next((each.report for each in reversed(tries) if each.report), None)
        own_work = replace(review, hunks=tuple(hunk for hunk in review.hunks if tries or not hunk.cause.is_outside))
        words = list(dict.fromkeys([*(each.goal.text for each in tries), *review.requests, goal.text]))
        notes = [*self._write_notes(goal, earlier, review), *filter(None, [check.suspicion])]
        report = await self.critic.examine(own_work, words, notes, earlier.objections if earlier else ())
        if report.objections:
            return _add_findings(check, report.objections)
        if not report.has_verdict and check.passed:
            return Check(False, _NO_VERDICT, report.text, is_undecided=True)
        return check

    def _write_notes(self, goal: Goal, earlier: Findings | None, review: Review) -> list[str]:
        """Return what the critic is told beside the diff: the check, earlier findings and the agent's answer."""
        notes = [f"Its check, `{goal.command}`, passes." if goal.command else "You decide whether the goal is met."]
        if earlier and earlier.objections:
            notes.append(
                f"An earlier critic found this. See whether it is mended:\n{describe_for_agent(earlier.objections)}"
            )
        if review.answer:
            notes.append(f"The agent's closing words:\n{tagged('quoted', review.answer[-4000:])}")
        return notes

    def _choose_scope(self, builder: ReviewBuilder, earlier: list[Try]) -> str:
        """Return the scope that has all of the work on the goal: after earlier tries, the worktree's whole branch."""
        for scope in (f"refs/heads/{self._base_branch}", "base") if earlier else ():
            with contextlib.suppress(UsageError):  # The user may have renamed that branch.
                builder.parse_scope(scope)
                return scope
        return ""

    @property
    def _base_branch(self) -> str:
        """The branch that the session's worktree came from, or "" outside one."""
        return str(paths.find_worktree_record(self.changes.snapshots.root)[1].get("base", ""))

    def _list_earlier_tries(self, goal: Goal) -> list[Try]:
        """Return what earlier sessions in this worktree have left unsettled of the same goal. It blocks."""
        tries = earlier_tries.list_unsettled(self.journal, self.changes.snapshots.root)
        return [each for each in tries if each.is_earlier_session and earlier_tries.is_same_check(each.goal, goal)]

    def _find_first_try(self, goal: Goal) -> int:
        """Return the id at which work on a goal's check began. Setting the goal anew does not clear its tests."""
        began = goal.set_at
        for event in reversed(self.journal.context.branch):
            if isinstance(event, Goal) and event.id < goal.set_at and event.command == goal.command:
                if event.state == "met":
                    break
                began = min(began, event.set_at)
        return began

    def _find_last_report(self, goal: Goal) -> Findings | None:
        since = (event for event in reversed(self.journal.context.branch) if event.id > goal.set_at)
        return next((event for event in since if isinstance(event, Findings) and event.has_verdict), None)

    def _keep_end_of(self, output: Output) -> str:
        return self.journal.mask(output.text)[-LONGEST_OUTPUT:]

    def _show(self, text: str) -> None:
        self.journal.emit(ToolProgress("", text))


def _runs_alone(test_file: Path) -> bool:
    """Return whether a test file tells its runner to run nothing else, as `test.only` does."""
    with contextlib.suppress(OSError):
        return bool(_FOCUS.search(test_file.read_bytes()))
    return False


def _list_code_shared_with_checkout(names: set[str], root: Path) -> list[str]:
    """Return those files of a worktree that are neither tests nor prose, and that its checkout has too."""
    checkout = paths.map_to_checkout(root)
    code = (name for name in names if not file_kinds.TEST.search(name) and not file_kinds.PROSE.search(name))
    return sorted(name for name in code if (checkout / name).is_file())


def _find_ignored_edits(timeline: Timeline) -> dict[str, Version]:
    """Return the first versions of the ignored files that the agent has edited. It blocks."""
    files = timeline.trace_files(timeline.entries)
    names = list_ignored_changes(files, timeline.snapshots)
    edits = {name: files[name].first for name in names if files[name].steps[-1].is_an_edit}
    return edits | find_edits_of_installs(files, timeline.snapshots)


def _add_findings(check: Check, findings: list[Finding]) -> Check:
    """Return a failed check that has the critic's findings, after any failure that `check` already had."""
    outcome = f"the critic has {plural(len(findings), 'finding')}: {one_line(findings[0].sentence, 120)}"
    output = "\n".join(f"- {finding.sentence}" for finding in findings)
    objection = f"A critic has read your work and tried it in a copy. Mend this:\n{describe_for_agent(findings)}"
    if check.passed:
        return Check(False, outcome, output, objection)
    return Check(False, f"{check.outcome}; {outcome}", f"{check.output}\n{output}", f"{check.objection}\n{objection}")
