"""How an open session looks from outside: its status file, and whether anybody is in front of it."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from pleat.config import paths
from pleat.context.context import Context
from pleat.context.journal import Journal
from pleat.goals.awake import WakeLock
from pleat.history import git
from pleat.transcript import status, storage
from pleat.transcript.events import Change, CheckRun, Event, GoalReport, Merge, Notice, PullRequest, Reply, Rewind, User
from pleat.transcript.live import Question, ToolProgress
from pleat.transcript.status import State, Status, WayBack
from pleat.turns.outages import PAUSED
from pleat.turns.slots import Slot
from pleat_tools.support.text import one_line

ANSWER_CHARACTERS = 300
PUBLISH_SECONDS = 0.1  # for which news of the work may wait


class Presence:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self.way_back: WayBack | None = None  # A chat that has a keeper sets this.
        self.is_attached: Callable[[], bool] = lambda: False  # A chat says by this whether a terminal shows it.
        self.is_chat = False
        self.slot: Slot | None = None  # A task of a list has one.
        self._needs_place = False  # for the work that is under way
        self._blocking: list[Question] = []  # The work waits for their answers.
        self._wake_lock = WakeLock()
        self._journal: Journal | None = None  # while a session is open
        self._root = Path()
        self._has_changed_files = False
        self._published = Status()
        self._timer: asyncio.TimerHandle | None = None
        self._lasting = Status()  # the parts of the status that the transcript does not hold

    @property
    def state(self) -> State:
        if self._is_busy() and not self._blocking:
            return "queued" if self.slot and self.slot.is_queued else "working"
        return "waiting" if self.question else "idle"

    @property
    def question(self) -> Question | None:
        """The oldest question that has no answer."""
        left_open = self._journal.context.open_questions.values() if self._journal else ()
        return next(iter([*(event.question for event in left_open), *self._blocking]), None)

    @contextlib.contextmanager
    def blocked_by(self, question: Question) -> Iterator[None]:
        """Show the session as waiting for the user, within the block."""
        self._blocking.append(question)
        self.publish()
        try:
            yield
        finally:
            self._blocking.remove(question)
            self.publish()

    def join_queue(self, root: Path, count: int, has_work: bool) -> None:
        """Make this session one of a repository's tasks, of which `count` work at once."""
        self.slot = Slot(paths.ensure_shared_folder(paths.map_to_checkout(root)) / "places", count, has_work)

    async def wait_for_place(self) -> None:
        """Return once this session may work. A task of a list waits while `max_parallel` others do."""

        def show() -> None:
            if self._journal and self.state != self._published.state and self.state == "queued":
                self._journal.emit(ToolProgress("", "Queued, until another task is done"))
            self.publish()

        if self.slot:
            self._needs_place = True
            await self.slot.take(show)

    async def take_place_again(self) -> None:
        """Queue for the place that was given up while a question was open."""
        if self._needs_place:
            await self.wait_for_place()

    def open(self, journal: Journal, root: Path, is_new: bool) -> None:
        """Begin to keep the status file of a transcript true."""
        earlier = status.read(journal.path)
        self._has_changed_files = False
        self._journal, self._root, self._published = journal, root, Status()
        self._lasting = Status(
            is_script=not self.is_chat and (is_new or earlier.is_script),
            is_in_worktree=bool(paths.find_worktree_record(root)[1]),
            added=earlier.added,
            removed=earlier.removed,
            last_way_back=earlier.last_way_back,
        )
        self.publish()

    def note_change(self, change: Change) -> None:
        """Drop "goal met" from the worktree's earlier sessions, once this one has changed their work."""
        is_an_edit = bool(change.paths and change.actor and change.actor.is_the_agent)
        if not self._journal or not self._lasting.is_in_worktree or not is_an_edit or self._has_changed_files:
            return
        names = [name for name in change.paths if not name.endswith("/")]  # A folder may be git's own.
        if not set(names) - git.find_ignored(self._root, names):
            return
        self._has_changed_files = True
        for path in storage.list_of_workspace(self._root, self._journal.path.parent):
            if (other := status.read(path)).state == "ended" and other.verdict == "met":
                status.write(path, other.model_copy(update={"verdict": ""}))

    def show_diff_size(self, added: int, removed: int) -> None:
        self._lasting = self._lasting.model_copy(update={"added": added, "removed": removed})
        self.publish()

    def publish(self) -> None:
        """Write the status file, if anything in it has changed."""
        self._write(self.state, self.way_back)

    def publish_soon(self) -> None:
        """Write the status file in a moment, when the next request is under way and no step waits for it."""
        self._timer = self._timer or asyncio.get_running_loop().call_later(PUBLISH_SECONDS, self.publish)

    def close(self, keeps_way_back: bool) -> None:
        """Write that the session has ended, and stop publishing."""
        self._write("ended", self.way_back if keeps_way_back else None)
        self._journal = None

    def _write(self, state: State, way_back: WayBack | None) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if not (journal := self._journal):
            return
        self._wake_lock.set(state == "working" and journal.context.active_goal is not None)
        self._needs_place &= self._is_busy()
        if self.slot and state != "working":
            self.slot.release()
        question = self.question
        # Only a worktree's work lands, and the search may read the whole conversation at every step.
        landing = _find_landing(journal.context) if self._lasting.is_in_worktree else None
        now = Status(
            is_unfinished=_is_unfinished(journal.context),
            is_paused=_find_pause(journal.context) is not None,
            is_script=self._lasting.is_script,
            is_in_worktree=self._lasting.is_in_worktree,
            added=self._lasting.added,
            removed=self._lasting.removed,
            answer=one_line(_find_answer(journal.context), ANSWER_CHARACTERS),
            pull_request=landing.address if isinstance(landing, PullRequest) else "",
            question=f"{question.title} {one_line(question.detail, 200)}".strip() if question else "",
            keeps_question=bool(journal.context.open_questions),
            state=state,
            verdict=_find_verdict(journal.context),
            is_merged=isinstance(landing, Merge) and not landing.is_undo,
            branch=git.read_branch(self._root),
            cost=journal.usage.cost if journal.usage.input else None,
            process=os.getpid(),
            host=socket.gethostname(),
            way_back=way_back,
            last_way_back=way_back or self._published.last_way_back or self._lasting.last_way_back,
        )
        if now != self._published:
            status.write(journal.path, now)
            self._published = now


def _find_landing(context: Context) -> Event | None:
    """Return the last merge or pull request, unless a call has changed files since."""
    for event in reversed(context.branch):
        if event.type in ("merge", "pull_request"):
            return event
        if event.type == "change" and isinstance(event, Change) and event.actor and event.actor.kind == "call":
            break
    return None


def _is_unfinished(context: Context) -> bool:
    """Return whether the work on the user's last request, or on a goal, has not come to its end."""
    for event in reversed(context.branch):
        if isinstance(event, Reply):
            return bool(event.calls or event.ending != "done" or context.active_goal)
        if isinstance(event, User) and not event.text.startswith("!"):
            return True
    return False


def _find_pause(context: Context) -> Notice | None:
    """Return the notice of a pause, if the model has not answered since."""
    for event in reversed(context.branch):
        if isinstance(event, Reply | User):
            break
        if isinstance(event, Notice) and event.text.startswith(PAUSED):
            return event
    return None


def _find_answer(context: Context) -> str:
    """Return the model's last words since the user's last request, or the error, pause or doubt that came after."""
    if pause := _find_pause(context):
        return pause.text
    for event in reversed(context.branch):
        if event.type == "user":
            break
        if isinstance(event, GoalReport) and event.needs_review:
            return event.check
        if isinstance(event, Reply) and event.text.strip():
            return event.text
        if isinstance(event, Notice) and event.level == "error":
            return event.text
    return ""


def _find_verdict(context: Context) -> str:
    """Return the latest goal's verdict. It holds until the user asks for more or reverts a change, or a check fails."""
    if not context.goal:
        return ""
    last_run: CheckRun | None = None  # since the verdict, as for a merge
    was_reverted = False
    for event in reversed(context.branch):
        if isinstance(event, User):
            break
        was_reverted |= isinstance(event, Rewind) and bool(event.change and event.change.paths)
        if isinstance(event, GoalReport) and event.met and was_reverted:
            break
        if isinstance(event, GoalReport):
            return "not_met" if last_run and not last_run.passed else event.verdict
        if isinstance(event, CheckRun) and not event.at_start:  # A comparison only repeats an earlier failure.
            last_run = last_run or event
    return ""
