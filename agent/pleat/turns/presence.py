"""How an open session looks from outside: its status file, and whether anybody is in front of it."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from pleat.context.context import Context
from pleat.context.journal import Journal
from pleat.goals.awake import WakeLock
from pleat.history import git
from pleat.transcript import status
from pleat.transcript.events import GoalReport, Merge, User
from pleat.transcript.live import Question
from pleat.transcript.status import State, Status, WayBack
from pleat_tools.support.text import one_line


class Presence:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self.way_back: WayBack | None = None  # A chat that has a keeper sets this.
        self.is_attached: Callable[[], bool] = lambda: False  # A chat says by this whether a terminal shows it.
        self._blocking: list[Question] = []  # The work waits for their answers.
        self._wake_lock = WakeLock()
        self._journal: Journal | None = None  # while a session is open
        self._root = Path()
        self._published = Status()

    @property
    def state(self) -> State:
        if self._is_busy() and not self._blocking:
            return "working"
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

    def open(self, journal: Journal, root: Path) -> None:
        """Begin to keep the status file of a transcript true."""
        self._journal, self._root, self._published = journal, root, Status()
        self.publish()

    def publish(self) -> None:
        """Write the status file, if anything in it has changed."""
        self._write(self.state, self.way_back)

    def close(self, keeps_way_back: bool) -> None:
        """Write that the session has ended, and stop publishing."""
        self._write("ended", self.way_back if keeps_way_back else None)
        self._journal = None

    def _write(self, state: State, way_back: WayBack | None) -> None:
        if not (journal := self._journal):
            return
        self._wake_lock.set(state == "working" and journal.context.active_goal is not None)
        question = self.question
        now = Status(
            question=f"{question.title} {one_line(question.detail, 200)}".strip() if question else "",
            keeps_question=bool(journal.context.open_questions),
            state=state,
            verdict=_find_verdict(journal.context),
            is_merged=_is_merged(journal.context),
            branch=git.read_branch(self._root),
            cost=journal.usage.cost if journal.usage.input else None,
            process=os.getpid(),
            host=socket.gethostname(),
            way_back=way_back,
        )
        if now != self._published:
            status.write(journal.path, now)
            self._published = now


def _is_merged(context: Context) -> bool:
    """Return whether the work has been merged, and the model has done nothing since."""
    last = next((event for event in reversed(context.branch) if event.type in ("merge", "reply")), None)
    return isinstance(last, Merge) and not last.is_undo


def _find_verdict(context: Context) -> str:
    """Return the verdict on the latest goal. It holds until the user asks for more."""
    if not context.goal:
        return ""
    last = next((event for event in reversed(context.branch) if isinstance(event, GoalReport | User)), None)
    return last.verdict if isinstance(last, GoalReport) else ""
