"""The steps of /merge and of /pr's commit, and taking a merge back."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import replace

from pleat.errors import PleatError, UsageError
from pleat.history.git import GitError
from pleat.history.recorder import run_uninterrupted
from pleat.transcript import sessions, status
from pleat.transcript.events import Merge, User
from pleat.transcript.live import Question
from pleat.turns import reminders
from pleat.turns.agent import Agent
from pleat.turns.turn import Turn
from pleat.worktrees import checking, concerns
from pleat.worktrees.branches import Branches
from pleat.worktrees.worktree import Worktree
from pleat_tools.shell.jobs import Enclosure, Restrictions
from pleat_tools.support.text import listed
from pleat_tools.support.workspace import is_within

_STILL_HERE = "The work is still in this worktree, and /merge brings it in again."
_SETTLE = (
    "A merge of {base} into this branch has conflicts in: {names}. Settle them so that the work of both sides is kept, "
    "and `git add` or `git rm` each file. Do not commit, and do not abort the merge."
)


def require_worktree(agent: Agent) -> Worktree:
    """Return the session's worktree, or raise a UsageError if it is in none."""
    if not (worktree := Worktree.find_holding(agent.runtime.workspace.root)):
        raise UsageError("This session is not in one of Pleat's worktrees. Start one with `pleat --worktree`.")
    return worktree


def list_files_outside_workspace(agent: Agent) -> list[str]:
    """Return the files that a merge would bring in from outside the workspace, which no review shows. It blocks."""
    worktree, root = require_worktree(agent), agent.runtime.workspace.root
    names = Branches(worktree, {}, Enclosure()).list_changed_files()
    return [name for name in names if not is_within(worktree.top / name, root)]


async def list_reasons_to_look(agent: Agent) -> list[str]:
    """Return a sentence for each thing that the user must have seen before the work lands."""
    with _open_branches(agent, require_worktree(agent)) as branches:
        return await asyncio.to_thread(concerns.list_reasons_to_look, agent, branches)


async def merge(agent: Agent, reasons_seen: list[str], message: str, squashes: bool) -> Merge | None:
    """Commit the worktree's work, check it, and move the base branch to it. Return the event that records this.

    `message` is for what is uncommitted, or if it `squashes` for all of the work. Return None if there is more for
    the user to see first: settled conflicts, or what a hook has written.
    """
    worktree = await _prepare(agent)
    with _open_branches(agent, worktree) as branches:
        conflicts = await asyncio.to_thread(branches.list_conflicts)
        if not conflicts:
            if not await _commit_with_hooks(agent, branches, message, reasons_seen):
                return None
            base = await run_uninterrupted(branches.take_in_base)
            conflicts = await asyncio.to_thread(branches.list_conflicts)
            if not conflicts:
                reminders.add(
                    agent.journal, "merge", f"[All is committed, and {worktree.base} is merged into this branch.]"
                )
    if conflicts:
        await _settle_conflicts(agent, branches, conflicts)
    with _open_branches(agent, worktree) as branches:
        await _commit_all(branches, message)
    if conflicts:
        return None
    if not await asyncio.to_thread(branches.has_news_for, base):
        raise UsageError(f"{worktree.base} has all of this work already.")
    await checking.check_goal_on_commit(agent, branches)
    merged = await run_uninterrupted(lambda: _land_work(branches, base, message if squashes else ""))
    _mark_earlier_sessions(agent, is_merged=True)
    return agent.journal.record(merged)


def _mark_earlier_sessions(agent: Agent, is_merged: bool) -> None:
    """Have the lists show the worktree's other sessions as merged or not, since their work moves with this one's."""
    made_at = require_worktree(agent).made_at
    for other in sessions.list_in_workspace(agent.runtime.settings):
        if other.status.state == "ended" and other.started > made_at - 1:
            status.write(other.path, other.status.model_copy(update={"is_merged": is_merged}))


async def refuse_conflicts(agent: Agent) -> None:
    """Raise a UsageError if a merge has left conflicts in the worktree."""
    if conflicts := await asyncio.to_thread(Branches(require_worktree(agent), {}, Enclosure()).list_conflicts):
        raise UsageError(f"Nothing was pushed. Conflicts are left in {listed(conflicts)}, and /merge can resolve them.")


async def commit_for_publishing(agent: Agent, reasons_seen: list[str], message: str) -> bool:
    """Commit the worktree's work and check it, as for a merge. Return False if the user has more to see first."""
    worktree = await _prepare(agent)
    with _open_branches(agent, worktree) as branches:
        if not await _commit_with_hooks(agent, branches, message, reasons_seen):
            return False
    reminders.add(agent.journal, "merge", "[All is committed, for a pull request.]")
    await checking.check_goal_on_commit(agent, branches)
    return True


async def _prepare(agent: Agent) -> Worktree:
    """Make sure that nothing else works in the session's worktree, and return that."""
    worktree = require_worktree(agent)
    _refuse_if_others_at_work(agent)
    await agent.changes.record_pending()
    agent.verifier.cancel()
    return worktree


async def _commit_with_hooks(agent: Agent, branches: Branches, message: str, reasons_seen: list[str]) -> bool:
    """Run the project's hooks, and commit. Return False, with no commit, if that gives the user more to look at."""
    if branches.worktree.is_merging:
        await _commit_all(branches, message)
    await checking.run_commit_hooks(agent, branches, message or await asyncio.to_thread(branches.read_last_message))
    reasons = await asyncio.to_thread(concerns.list_reasons_to_look, agent, branches)
    if not set(reasons).issubset(reasons_seen):
        return False
    await _commit_all(branches, message)
    return True


def _refuse_if_others_at_work(agent: Agent) -> None:
    """Raise a UsageError if another session is working or waiting in the same workspace."""
    for other in sessions.list_in_workspace(agent.runtime.settings):
        if other.path != agent.journal.path and other.status.state in ("working", "waiting"):
            raise UsageError(
                f"Session {other.id} is at work in this worktree. Wait for it, or `pleat stop {other.id}`."
            )


def _land_work(branches: Branches, base: str, squash_message: str) -> Merge:
    """Move the base branch from the commit `base` to the work, and return the event for that. It blocks."""
    branch = branches.worktree.base
    try:
        with branches.keep_head_on_failure():
            result = branches.build_result_on(base, squash_message)
            branches.move_base(base, result)
    except GitError as error:
        raise PleatError(f"Nothing was merged, as git could not update {branch}. {error}") from error
    text = f"Merged into {branch} as {result[:7]}. /undo takes it back."
    return Merge(text=text, branch=branch, old=base, new=result)


def find_merge_just_made(agent: Agent) -> Merge | None:
    """Return the merge that /undo would take back: one with no message of the user's after it."""
    last = next((event for event in reversed(agent.context.branch) if isinstance(event, Merge | User)), None)
    return last if isinstance(last, Merge) and not last.is_undo else None


async def undo(agent: Agent, made: Merge) -> None:
    """Move the base branch back to where it was before a merge, unless it has moved on since."""
    runtime, worktree = agent.runtime, require_worktree(agent)
    base = made.branch  # A worktree that was removed and made again may have come from another.
    branches = Branches(
        replace(worktree, base=base), runtime.environment, Enclosure(), runtime.sandbox.enclose_checkout
    )
    if command := await asyncio.to_thread(branches.suggest_revert_command, made.old, made.new):
        raise PleatError(f"{base} has moved on since the merge. `{command}` there takes it back, and keeps the rest.")
    with _open_branches(agent, worktree) as own:
        where = await run_uninterrupted(lambda: _take_back(made, branches, own))
    _mark_earlier_sessions(agent, is_merged=False)
    text = f"{base} is back at {made.old[:7]}. {where}"
    if await asyncio.to_thread(branches.is_pushed, made.new):
        text += " You have pushed the merge, so the remote still has it."
    agent.journal.record(Merge(text=text, branch=base, old=made.new, new=made.old, is_undo=True))


def _take_back(made: Merge, of_base: Branches, own: Branches) -> str:
    """Move a merge's branch back, and return a sentence on where the work is now. It blocks."""
    worktree = own.worktree
    if worktree.base == made.branch and worktree.git.is_ancestor(made.new, "HEAD"):
        of_base.move_base(made.new, made.old)
        return _STILL_HERE
    spare = f"{worktree.branch}-{made.new[:7]}"  # It holds the work, whatever fails from here on.
    worktree.git("branch", "--force", spare, made.new)
    try:
        of_base.move_base(made.new, made.old)
    except PleatError:
        worktree.git("branch", "--delete", "--force", spare)
        raise
    with contextlib.suppress(PleatError):
        if not own.list_own_commits() and not worktree.has_uncommitted_work():
            own.start_again_from(made.new, made.branch)
            worktree.git("branch", "--delete", "--force", spare)
            return _STILL_HERE
    return f"This worktree has changed since, so the work is on the branch {spare}."


@contextlib.contextmanager
def _open_branches(agent: Agent, worktree: Worktree) -> Iterator[Branches]:
    """Yield a worktree's `Branches`, with a sandbox that is closed afterwards."""
    enclosure = agent.runtime.sandbox.enclose("git merge", worktree.top, Restrictions())
    with contextlib.closing(enclosure):
        yield Branches(worktree, agent.runtime.environment, enclosure, agent.runtime.sandbox.enclose_checkout)


async def _commit_all(branches: Branches, message: str) -> None:
    await run_uninterrupted(lambda: branches.commit_all(message or branches.read_last_message()))


async def _settle_conflicts(agent: Agent, branches: Branches, conflicts: list[str]) -> None:
    """Offer to let the model settle a merge's conflicts. Raise a PleatError unless it settles them all."""
    worktree = branches.worktree
    title = f"The merge with {worktree.base} has conflicts. Let the model resolve them?"
    if (answer := await agent.runtime.ask(Question(title, "\n".join(conflicts)))).yes:
        request = _SETTLE.format(base=worktree.base, names=listed(conflicts, 50))
        outcome = await Turn(agent).run(User(text=request, is_from_pleat=True))
        conflicts = await asyncio.to_thread(branches.list_conflicts)
        if not conflicts and outcome.status == "done":
            return
    left = (
        f"Conflicts are left in {listed(conflicts)}. Resolve and `git add` them in {worktree.top}, and"
        if conflicts
        else "Then"
    )
    advice = "" if answer.yes else "In a script, --yes lets the model resolve them."
    raise PleatError(f"Nothing was merged. {left} /merge again. {advice}".strip())
