"""Finding out whether a goal is met: by its command, by reruns of that in copies, and by the critic."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from pleat.config import paths
from pleat.context.journal import Journal
from pleat.context.quoting import tagged
from pleat.errors import UsageError
from pleat.goals import doubts, earlier_tries, installs
from pleat.goals.check_result import Check, keep_end_of
from pleat.goals.critic import Critic, describe_for_agent
from pleat.goals.earlier_tries import Try
from pleat.goals.losses.doubt import doubt_losses
from pleat.goals.own_files import Work
from pleat.goals.reruns import Reruns
from pleat.goals.trials import Trials
from pleat.history.git import GitError
from pleat.history.recorder import ChangeRecorder
from pleat.history.review import check_runs
from pleat.history.review.builder import Changes, ReviewBuilder
from pleat.history.timeline import Timeline
from pleat.transcript.events import Event, Finding, Findings, Goal
from pleat.transcript.live import CheckStarted, ToolProgress
from pleat.views.review import Review
from pleat_tools.support.text import one_line, plural

_NO_VERDICT = "the critic gave no verdict (agent_loop.critic turns it off)"
_INSTALLS = (
    "These commands of the agent's changed installed packages. Your copy has those changes, but no commit does. "
    "Make sure that the work also holds after a fresh install of what the project declares:"
)


@dataclass
class Checker:
    journal: Journal
    changes: ChangeRecorder
    trials: Trials
    critic: Critic
    new_builder: Callable[[], Awaitable[ReviewBuilder]]

    async def check(self, goal: Goal) -> Check:
        """Run a goal's command. If it passes, run it with the original tests too, and ask the critic."""
        tries = await asyncio.to_thread(self._list_tries, goal)
        earlier = [each for each in tries if each.is_earlier_session]
        if not goal.command:
            self.journal.emit(CheckStarted(""))
            return await self._ask_the_critic(goal, Check(True, "the critic approves", ""), earlier)
        check = await self.run(goal.command)
        if not check.passed:
            return check

        reruns = Reruns(goal.command, self._list_work(goal, tries), self.trials, self.journal, self._show)
        from_other_folders = await asyncio.to_thread(
            earlier_tries.trace_work_from_other_folders, self.journal, self.changes.snapshots
        )
        changes = await self._find_changes(earlier)
        located = changes.hunks
        hunks = [each.hunk for each in located]
        changed_earlier = {name for each in earlier for change in each.changes for name in change.paths}
        own = [each.hunk for each in located if each.name in changed_earlier or not each.hunk.cause.is_outside]
        failure = (
            doubts.doubt_exit_status(check)
            or await reruns.try_original_tests(from_other_folders)
            or await reruns.try_for_missing_results(check, changes.list_versions_at(-1))
            or await asyncio.to_thread(doubts.doubt_skips, check, own, reruns.work)
            or await reruns.try_for_hidden_failures(check)
            or await asyncio.to_thread(doubts.doubt_commits, check, reruns.work, self.journal.secrets)
            or await asyncio.to_thread(doubt_losses, check, reruns.work, self.journal.secrets)
            or await reruns.try_with_empty_tmp(hunks)
            or await reruns.try_without_undeclared_packages(hunks)
            or doubts.doubt_versions(check, await asyncio.to_thread(installs.find_wrong_versions, reruns.timelines))
            or await (reruns.try_without_ignored_edits if self._base_branch else reruns.try_without_patched_packages)()
        )
        check = failure or await reruns.try_without_new_tests(check)
        if self.trials.settings.critic:
            check = await self._ask_the_critic(goal, check, earlier)
        if check.passed and self._base_branch and self.trials.sandbox.kind == "none":
            return await reruns.try_without_the_code(each.name for each in located) or check
        return check

    async def run(self, command: str) -> Check:
        """Run a command in the workspace, and record the run for the review."""
        self.journal.emit(CheckStarted(command))
        first_id = self.changes.next_id
        output = await self.trials.run_in_the_workspace(command, self._show)
        since = self.changes.build_timeline_since(first_id).events
        self.changes.record_check(
            check_runs.build_run_from_output(self.journal.masked(output), since, first_id, is_a_check=True)
        )
        return Check(output.ok, output.summary, keep_end_of(output, self.journal))

    async def _find_changes(self, earlier: list[Try]) -> Changes:
        builder = await self.new_builder()
        scope = builder.parse_scope(self._choose_scope(builder, earlier))
        return await asyncio.to_thread(builder.find_changes, scope)

    async def _ask_the_critic(self, goal: Goal, check: Check, tries: list[Try]) -> Check:
        """Return `check`, with whatever the critic objects to. After earlier `tries`, it reads the whole branch."""
        builder = await self.new_builder()
        review = self.journal.masked(await asyncio.to_thread(builder.build, self._choose_scope(builder, tries)))
        earlier = self._find_last_report(goal) or next((each.report for each in reversed(tries) if each.report), None)
        own_work = replace(review, hunks=tuple(hunk for hunk in review.hunks if tries or not hunk.cause.is_outside))
        asked_earlier = (each.goal.text for each in tries if earlier_tries.is_same_check(each.goal, goal))
        words = list(dict.fromkeys([*asked_earlier, *review.requests, goal.text]))
        notes = [*self._write_notes(goal, check, earlier, review), *filter(None, [check.suspicion])]
        if commands := await asyncio.to_thread(installs.list_installing_commands, self.changes.timeline):
            quoted = self.journal.mask("\n".join(f"$ {command}" for command in commands[-10:]))
            notes.append(f"{_INSTALLS}\n{tagged('quoted', quoted[-4000:])}")
        report = await self.critic.examine(own_work, words, notes, earlier.objections if earlier else ())
        if report.objections:
            return _add_findings(check, report.objections)
        if not report.has_verdict and check.passed:
            return Check(False, _NO_VERDICT, report.text, is_undecided=True)
        return check

    def _write_notes(self, goal: Goal, check: Check, earlier: Findings | None, review: Review) -> list[str]:
        """Return what the critic is told beside the diff: the check, earlier findings and the agent's answer."""
        command = self.journal.mask(goal.command)
        notes = [f"Its check, `{command}`, passes." if command else "You decide whether the goal is met."]
        if command and check.passed and check.output.strip():
            notes.append(f"Its output ends:\n{tagged('quoted', check.output[-500:])}")
        if earlier and earlier.objections:
            notes.append(
                f"An earlier critic found this. See whether it is mended:\n{describe_for_agent(earlier.objections)}"
            )
        if review.answer:
            notes.append(f"The agent's closing words:\n{tagged('quoted', review.answer[-4000:])}")
        return notes

    def _choose_scope(self, builder: ReviewBuilder, earlier: list[Try]) -> str:
        """Return the scope that has all of the work on the goal: after earlier tries, all that has not landed."""
        if not earlier:
            return ""
        scopes = [f"refs/heads/{self._base_branch}", "base"] if self._base_branch else []
        if not scopes:
            events = [*self.journal.context.branch, *(event for each in earlier for event in each.events)]
            with contextlib.suppress(GitError):
                scopes = [earlier_tries.find_users_last_commit(events, self.changes.snapshots.root)[0]]
        for scope in scopes:
            with contextlib.suppress(UsageError):  # The user may have renamed that branch.
                builder.parse_scope(scope)
                return scope
        return ""

    @property
    def _base_branch(self) -> str:
        """The branch that the session's worktree came from, or "" outside one."""
        return str(paths.find_worktree_record(self.changes.snapshots.root)[1].get("base", ""))

    def _list_tries(self, goal: Goal) -> list[Try]:
        """Return the unsettled tries whose work a goal builds on, whatever their checks were. It blocks."""
        snapshots = self.changes.snapshots
        if paths.find_worktree_record(snapshots.root)[1]:
            tries = earlier_tries.list_unsettled(earlier_tries.list_sessions(self.journal, snapshots))
        else:
            tries = earlier_tries.list_unaccepted(self.journal, snapshots)
        return [each for each in tries if each.changes or earlier_tries.is_same_check(each.goal, goal)]

    def _list_work(self, goal: Goal, tries: list[Try]) -> Work:
        """Return each stretch of the work on a goal, with the id at which it began. Setting a goal anew hides none."""
        here = (each.goal for each in earlier_tries.list_unsettled([self.journal]))
        began = min([goal.set_at, *(each.set_at for each in here if earlier_tries.is_same_check(each, goal))])
        stretches: list[tuple[list[Event], int]] = []
        for each in tries:
            if each.is_earlier_session and not any(each.events is events for events, _ in stretches):
                stretches.append((each.events, each.goal.set_at))  # It runs to that session's end, past later tries.
        others = (each for each in tries if not each.is_earlier_session and each.goal.set_at < began)
        stretches += ((each.events_until_its_end, each.goal.set_at) for each in others)
        before = [(Timeline(events, self.changes.snapshots), set_at) for events, set_at in stretches]
        return [*before, (self.changes.timeline, began)]

    def _find_last_report(self, goal: Goal) -> Findings | None:
        since = (event for event in reversed(self.journal.context.branch) if event.id > goal.set_at)
        return next((event for event in since if isinstance(event, Findings) and event.has_verdict), None)

    def _show(self, text: str) -> None:
        self.journal.emit(ToolProgress("", text))


def _add_findings(check: Check, findings: list[Finding]) -> Check:
    """Return a failed check that has the critic's findings, after any failure that `check` already had."""
    outcome = f"the critic has {plural(len(findings), 'finding')}: {one_line(findings[0].sentence, 120)}"
    output = "\n".join(f"- {finding.sentence}" for finding in findings)
    objection = f"A critic has read your work and tried it in a copy. Mend this:\n{describe_for_agent(findings)}"
    if check.passed:
        return Check(False, outcome, output, objection)
    return Check(False, f"{check.outcome}; {outcome}", f"{check.output}\n{output}", f"{check.objection}\n{objection}")
