"""Pleat's side of the observer: starting it, putting commands under it, and passing on its questions."""

import asyncio
import contextlib
import itertools
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from pleat.history.observing.server import LONGEST_MESSAGE
from pleat.history.storage import snapshots
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.store import SnapshotError
from pleat_tools.sandbox.observing import seccomp
from pleat_tools.shell.jobs import Process
from pleat_tools.support.values import Refused

PROBE_SECONDS = 10
_START = """
import json, sys
settings = json.loads(sys.argv[1])
sys.path[:] = settings["modules"]
from pleat.history.observing.server import main
main(settings)
"""
_ENDED = "The process that records writes has ended, so this command's writes fail from then on. Run it again"
_works: dict[str, bool] = {}  # by the name of the sandbox's back end

# Given a path that cannot be saved, and whether the answer holds for later ones too, it raises Refused or returns.
MayDestroy = Callable[[str, bool], Awaitable[None]]


class ObserverEnded(SnapshotError):
    """The observer has been killed, so the end of a record was never written."""


class Watch:
    """One command under the observer."""

    def __init__(self, connection: "_Connection", id: int, record: str, may_destroy: MayDestroy | None) -> None:
        self.id = id
        self.seen: list[str] = []  # the paths that a probe wrote
        self.only_linked: list[str] = []  # what the last finished record removed, and only a hard link keeps
        self._connection = connection
        self._record = record
        self._may_destroy = may_destroy
        self._loop = asyncio.get_running_loop() if may_destroy else None
        self._process: Process | None = None
        self._is_watched = False
        self._has_ended = threading.Event()
        self._replies: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._questions: set[Future[None]] = set()
        self._notes: list[str] = []

    @property
    def is_asking(self) -> bool:
        return bool(self._questions)

    @property
    def is_running(self) -> bool:
        return self._process is not None and not self._has_ended.is_set()

    def spawn(self, start: Callable[[], Process]) -> Process:
        """Start a process under the filter.

        A filter belongs to the thread that installs it, and is inherited. So a new thread does both, and no launcher
        is needed. That thread lives as long as the command, because bubblewrap ends with the thread that started it.
        """
        started: Future[Process] = Future()

        def run() -> None:
            try:
                listener = seccomp.install_filter()
                try:
                    self._connection.send({"do": "watch", "command": self.id, "record": self._record}, listener)
                finally:
                    os.close(listener)  # With only the observer's copy left, its death fails each call at once.
                self._is_watched = True
                started.set_result(start())
            except BaseException as error:
                started.set_exception(error)
            else:
                self._has_ended.wait()

        threading.Thread(target=run, daemon=True).start()
        self._process = started.result()
        return self._process

    def close(self) -> None:
        """Call this once the command has ended, with all that it started."""
        self._has_ended.set()
        for question in tuple(self._questions):
            question.cancel()

    def guard_repository(self) -> None:
        """From now on, fail each write to what git would run. No mount can guard a repository that is made later."""
        with contextlib.suppress(OSError):
            self._connection.send({"do": "guard", "command": self.id})

    def take_notes(self) -> list[str]:
        """Return sentences on the writes that were failed since the last time."""
        notes, self._notes = self._notes, []
        return list(dict.fromkeys(notes))

    def finish(self, following: str = "") -> bool:
        """End the record, and return whether it holds a change. It blocks.

        With `following`, the command goes on. If there was a change, it does so in the record of that id.
        """
        if not self._is_watched:
            self._connection.watches.pop(self.id, None)
            return False
        with contextlib.suppress(OSError):
            self._connection.send({"do": "finish", "command": self.id, "following": following})
        reply = self._replies.get()
        if not following:
            self._connection.watches.pop(self.id, None)
        if reply["news"] == "ended":
            raise ObserverEnded(_ENDED)
        if "error" in reply:
            raise SnapshotError(reply["error"])
        self.only_linked = reply["linked"]
        return bool(reply["has_changed"])

    def hear(self, message: dict[str, Any]) -> None:
        """Take in a message of the observer's. The connection's thread calls this."""
        match message["news"]:
            case "seen":
                self.seen.append(message["path"])
            case "guarded":
                self._notes.append(f"A job may not write {message['name']}. Do that in a command that ends in time.")
            case "failure":
                self._notes.append(
                    f"Pleat blocked a write, because it could not save the file for /undo first. {message['text']}"
                )
            case "question" if self._loop:
                question = asyncio.run_coroutine_threadsafe(self._ask(message["name"], message["subject"]), self._loop)
                self._questions.add(question)
                question.add_done_callback(self._questions.discard)
            case "ended":
                self._notes.append(_ENDED)
                self._replies.put(message)
            case "finished":
                self._replies.put(message)

    async def _ask(self, name: str, subject: str) -> None:
        """Ask whether the command may destroy a file that cannot be saved, and send the answer to the observer."""
        assert self._may_destroy
        yes = False
        try:
            holds_for_later_files = subject != name
            await self._may_destroy(name, holds_for_later_files)
            yes = True
        except Refused as refusal:
            self._notes.append(f"A write to {name} was failed. {refusal}")
        finally:
            with contextlib.suppress(OSError):
                self._connection.send({"do": "answer", "command": self.id, "subject": subject, "yes": yes})


class _Connection:
    """One run of the observer's process."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.watches: dict[int, Watch] = {}
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-IS", "-c", _START, json.dumps(settings)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in _NEEDED_VARIABLES if name in os.environ},
                start_new_session=True,  # It must outlive Pleat by a moment, to finish the records.
            )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def is_open(self) -> bool:
        return self._reader.is_alive()

    def send(self, order: dict[str, Any], *descriptors: int) -> None:
        socket.send_fds(self._line, [json.dumps(order).encode()], descriptors)

    def close(self) -> None:
        """Tell the observer to finish its records, and wait for it to end."""
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
        self._reader.join()
        self._line.close()
        self.process.wait()

    def _read(self) -> None:
        """Pass each of the observer's messages to its watch. When the line closes, tell every watch so."""
        with contextlib.suppress(OSError):
            while received := self._line.recv(LONGEST_MESSAGE):
                message = json.loads(received)
                if watch := self.watches.get(message["command"]):
                    watch.hear(message)
        for watch in list(self.watches.values()):
            watch.hear({"news": "ended"})


_NEEDED_VARIABLES = ("PATH", "HOME", "XDG_CONFIG_HOME", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")


class Observer:
    """A session has one. Its process starts with the first command, and again if it has been killed."""

    def __init__(self, store: Snapshots) -> None:
        self._snapshots = store
        self._connection: _Connection | None = None
        self._ids = itertools.count()
        self._starting = threading.Lock()

    def watch(self, record: str, may_destroy: MayDestroy | None) -> Watch:
        """Return a watch for one command, whose writes are filed under the id `record`."""
        connection = self._connect()
        watch = Watch(connection, next(self._ids), record, may_destroy)
        connection.watches[watch.id] = watch
        return watch

    def works_with(self, back_end: str, enclosed: Callable[[], contextlib.AbstractContextManager[list[str]]]) -> bool:
        """Return whether writes can be observed in a kind of sandbox. It blocks the first time, to try that out.

        A container may forbid the filter or the look into other processes, and only one listener is allowed.
        """
        if back_end not in _works:
            _works[back_end] = back_end != "none" and sys.platform == "linux" and self._probe(enclosed)
        return _works[back_end]

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _probe(self, enclosed: Callable[[], contextlib.AbstractContextManager[list[str]]]) -> bool:
        """Run a small command in the sandbox, and return whether its write was seen.

        The probe opens a file in a folder that does not exist, so it changes nothing.
        """
        path = f"{self._snapshots.root}/.pleat-{os.urandom(6).hex()}/probe"
        watch = self.watch("", None)
        try:
            with contextlib.closing(watch), enclosed() as prefix:
                command = [*prefix, "/bin/sh", "-c", ': > /dev/null && echo continued; : > "$0"', path]
                quiet: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                process = watch.spawn(lambda: subprocess.Popen(command, stdout=subprocess.PIPE, **quiet))
                try:
                    printed, _ = process.communicate(timeout=PROBE_SECONDS)
                finally:
                    process.kill()
                    watch.finish()
        except (OSError, SnapshotError, subprocess.TimeoutExpired):
            return False
        return printed == b"continued\n" and path in watch.seen

    def _connect(self) -> _Connection:
        """Return the connection to the observer, whose process is started if it is not running."""
        with self._starting:
            if self._connection and not self._connection.is_open:
                self._connection.close()
                self._connection = None
            self._connection = self._connection or _Connection(self._describe_workspace())
            return self._connection

    def _describe_workspace(self) -> dict[str, Any]:
        """Return the settings that the observer's process starts with."""
        layout = self._snapshots.layout
        return {
            # `python -m` puts its directory on the path, and the agent can write there.
            "modules": [folder for folder in sys.path if folder not in ("", str(layout.root))],
            "root": str(layout.root),
            "git_folders": list(map(str, layout.outer_git_folders)),
            "work_tree": str(layout.work_tree or ""),
            "excluded": list(map(str, layout.excluded)),
            "store": str(self._snapshots.folder),
            "room": snapshots.KEPT_BYTES,
        }
