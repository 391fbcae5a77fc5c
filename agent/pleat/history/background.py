"""Whole snapshots at the start and the end of each turn. They show what is changed from outside."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator

from pleat.context.journal import Journal
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.store import SnapshotError
from pleat.transcript.events import Snapshot

PATIENCE = 0.25  # seconds for which a turn's end waits for the session's first snapshot


class BackgroundSnapshots:
    """Takes whole snapshots in a thread, which stands still during a call. So no call waits for one."""

    def __init__(self, journal: Journal, snapshots: Snapshots) -> None:
        self.takes_generated = False  # Installs and caches are of use only to commands that are not observed.
        self._journal = journal
        self._snapshots = snapshots
        self._thread: threading.Thread | None = None
        self._finished: list[str] = []  # not yet in the transcript
        self._latest = ""
        self._calls = 0
        self._is_quiet = threading.Event()
        self._is_quiet.set()

    def start(self) -> None:
        """Begin a snapshot, unless one is under way."""
        self.record_finished()
        if not self._thread or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._take, daemon=True)
            self._thread.start()

    async def end_turn(self) -> None:
        """Begin the snapshot of a turn's end. First wait briefly for the session's first one, if it is not done."""
        if self._thread and not self._latest:
            await asyncio.to_thread(self._thread.join, PATIENCE)
        self.start()

    def record_finished(self) -> None:
        """Write the finished snapshots to the transcript.

        The thread does not write to the transcript, so that events keep a fixed order.
        """
        while self._finished:
            self._journal.record(Snapshot(snapshot=self._finished.pop(0)))

    @contextlib.contextmanager
    def give_way(self) -> Iterator[None]:
        """Pause the snapshot thread for as long as the block runs."""
        self._calls += 1
        self._is_quiet.clear()
        try:
            yield
        finally:
            self._calls -= 1
            if not self._calls:
                self._is_quiet.set()

    def _take(self) -> None:
        """Take a whole snapshot, and queue it for the transcript if it is the first or if anything has changed."""
        with contextlib.suppress(SnapshotError, OSError):  # The first change meets the same error, and reports it.
            snapshot = self._snapshots.take_whole(generated=self.takes_generated, pause=self._wait_until_quiet)
            if not self._latest or self._snapshots.find_differences(self._latest, snapshot):
                self._finished.append(snapshot)
            self._latest = snapshot

    def _wait_until_quiet(self) -> None:
        self._is_quiet.wait()
