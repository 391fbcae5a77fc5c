"""Keeping a session's status file true while the session is open."""

import os
import socket
from pathlib import Path

from pleat.history import git
from pleat.journal import Journal
from pleat.transcript import status
from pleat.transcript.events import GoalReport, Merge, User
from pleat.transcript.status import State, Status, WayBack


class StatusPublisher:
    def __init__(self, journal: Journal, root: Path) -> None:
        self._journal = journal
        self._root = root
        self._published = Status()

    def publish(self, state: State, way_back: WayBack | None) -> None:
        usage = self._journal.usage
        now = Status(
            state=state,
            verdict=self._verdict(),
            is_merged=self._is_merged(),
            branch=git.branch(self._root),
            cost=usage.cost if usage.input else None,
            process=os.getpid(),
            host=socket.gethostname(),
            way_back=way_back,
        )
        if now != self._published:
            status.write(self._journal.path, now)
            self._published = now

    def _is_merged(self) -> bool:
        moves = (event for event in reversed(self._journal.context.branch) if event.type in ("merge", "reply"))
        return isinstance(last := next(moves, None), Merge) and not last.is_undo

    def _verdict(self) -> str:
        """It holds until the user asks for more."""
        context = self._journal.context
        news = (event for event in reversed(context.branch) if isinstance(event, GoalReport | User))
        last = next(news, None) if context.goal else None
        return last.verdict if isinstance(last, GoalReport) else ""
