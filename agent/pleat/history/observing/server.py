"""The observer: a process of its own, so that no command ever waits for the screen.

It takes orders from Pleat, and calls from the listener of each command. It imports little, so that it starts quickly.
"""

import contextlib
import errno
import json
import os
import re
import select
import signal
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pleat.history.observing.ledger import Ledger
from pleat.history.observing.open_files import Caller
from pleat.history.observing.records import NoRoom, Record
from pleat.history.storage.layout import Layout
from pleat.history.storage.store import SnapshotError, Store
from pleat_tools.sandbox.observing import calls
from pleat_tools.sandbox.observing.seccomp import Call, Listener

LONGEST_MESSAGE = 1 << 16
_LOOK_EVERY = 0.08  # seconds between looks for writes that have ended
_RUN_BY_GIT = re.compile(r"\.git(/(hooks|config|config\.worktree|commondir))?|(.*/)?\.git/hooks/.*(?<!\.sample)")
_MOST_NAMED = 10
_PATIENCE = 0.1  # seconds for which the end of a job's record waits for the calls that have just been let go


@dataclass(eq=False)
class _Command:
    id: int
    listener: Listener
    record: Record | None  # A probe has none. Its paths are reported instead.
    waiting: dict[str, list[Call]] = field(default_factory=dict)  # for the user's answer, by its subject
    callers: dict[int, Caller] = field(default_factory=dict)  # the latest call of each thread
    real_folders: set[str] = field(default_factory=set)  # known to lie behind no link
    real_until: float = 0
    is_a_job: bool = False


class _Server:
    def __init__(self, line: socket.socket, layout: Layout, ledger: Ledger) -> None:
        self._line = line
        self._layout = layout
        self._ledger = ledger
        self._commands: dict[int, _Command] = {}
        self._listening: dict[int, _Command] = {}  # by descriptor
        self._poll = select.poll()
        self._poll.register(line, select.POLLIN)

    def serve(self) -> None:
        """Take orders and answer calls until Pleat has gone."""
        next_look = 0.0
        while True:
            for descriptor, happened in self._poll.poll(_LOOK_EVERY * 1000 if self._ledger.has_work else None):
                if descriptor == self._line.fileno():
                    if not self._take_order():
                        return
                    break  # An order may have closed a listener that is still to come in this round.
                command = self._listening[descriptor]
                if not happened & select.POLLIN:
                    self._stop_listening(command)
                elif call := command.listener.receive():
                    self._handle(command, call)
            if self._ledger.has_work and time.monotonic() > next_look:
                with contextlib.suppress(SnapshotError):  # The end of the record meets the same error, and reports it.
                    self._ledger.close_ended_writes()
                next_look = time.monotonic() + _LOOK_EVERY

    def finish_all(self) -> None:
        """Finish every command's record.

        The commands end with Pleat. What they leave is noted now, so that no later edit is taken for theirs.
        """
        for command in self._commands.values():
            self._stop_listening(command)
        time.sleep(_LOOK_EVERY if self._commands else 0)
        for command in self._commands.values():
            if command.record:
                with contextlib.suppress(SnapshotError):
                    self._ledger.finish(command.record)

    def _take_order(self) -> bool:
        """Carry out Pleat's next order. Return False if Pleat has gone."""
        try:
            message, descriptors, _, _ = socket.recv_fds(self._line, LONGEST_MESSAGE, 1)
        except ConnectionError:
            return False
        if not message:
            return False
        order = json.loads(message)
        match order["do"]:
            case "watch":
                self._watch(order["command"], descriptors[0], order["record"])
            case "finish":
                self._finish(self._commands[order["command"]], order["following"])
            case "guard" if command := self._commands.get(order["command"]):
                command.is_a_job = True
            case "answer" if command := self._commands.get(order["command"]):
                self._answer(command, order["subject"], order["yes"])
        return True

    def _watch(self, id: int, descriptor: int, record: str) -> None:
        """Start listening to a command's calls. With no `record`, the command is a probe."""
        command = _Command(id, Listener(descriptor), self._ledger.begin_record(record) if record else None)
        self._commands[id] = self._listening[descriptor] = command
        self._poll.register(descriptor, select.POLLIN)

    def _finish(self, command: _Command, following_id: str) -> None:
        """End a command's record, and tell Pleat the outcome. With `following_id`, the command goes on as a job."""
        if following_id:
            self._wait_for_callers(command)
        else:
            self._stop_listening(command)
            del self._commands[command.id]
        if not (record := command.record):
            self._tell(command, "finished", has_changed=False, linked=[])
            return
        try:
            has_changed, command.record = self._ledger.finish(record, following_id)
        except SnapshotError as error:
            self._tell(command, "finished", error=str(error))
            return
        linked = self._ledger.saver.list_only_linked(record)
        self._tell(command, "finished", has_changed=has_changed, linked=linked[:_MOST_NAMED])

    def _wait_for_callers(self, command: _Command) -> None:
        """Wait briefly for the calls that have just been let go, and forget the callers that have returned."""
        for caller in command.callers.values():
            while caller.answered_at and time.monotonic() < caller.answered_at + _PATIENCE and caller.may_be_in_call():
                time.sleep(0.002)
        command.callers = {pid: caller for pid, caller in command.callers.items() if not caller.has_returned}

    def _answer(self, command: _Command, subject: str, yes: bool) -> None:
        """Note the user's answer, and handle the calls that were waiting for it."""
        if command.record and command.listener.descriptor in self._listening:
            command.record.answers[subject] = yes
            for call in command.waiting.pop(subject, ()):
                self._handle(command, call)

    def _stop_listening(self, command: _Command) -> None:
        descriptor = command.listener.descriptor
        if self._listening.get(descriptor) is command:
            del self._listening[descriptor]
            self._poll.unregister(descriptor)
            os.close(descriptor)

    def _handle(self, command: _Command, call: Call) -> None:
        """Answer a call. One whose files cannot be saved fails."""
        if earlier := command.callers.get(call.pid):
            earlier.has_returned = True
        caller = command.callers[call.pid] = Caller(call.pid)
        error = 0
        try:
            self._save_for(command, call, caller)
        except NoRoom as question:
            if question.subject not in command.waiting:
                self._tell(command, "question", name=question.name, subject=question.subject)
            command.waiting.setdefault(question.subject, []).append(call)
            return
        except SnapshotError as failure:
            self._tell(command, "failure", text=str(failure))
            error = errno.EIO
        except OSError as failure:
            error = failure.errno or errno.EIO
        command.listener.answer(call, error)
        caller.answered_at = time.monotonic()

    def _save_for(self, command: _Command, call: Call, caller: Caller) -> None:
        """Save the paths that a call is about to write, or raise if it must not go ahead.

        For a probe, the paths are only reported.
        """
        record = command.record
        if not record:
            for intent in calls.list_intents(call, self._layout.name, set()):
                if self._layout.name(intent.path):
                    self._tell(command, "seen", path=intent.path)
            return
        if call.name == "pwrite64" and not record.databases:
            return
        if time.monotonic() > command.real_until:
            command.real_folders = set()
            command.real_until = time.monotonic() + _LOOK_EVERY
        for path, effect in calls.list_intents(call, self._layout.name, command.real_folders):
            name = self._layout.name(path)
            if not name:
                continue
            if command.is_a_job and self._would_arm_git(name, effect):
                self._tell(command, "guarded", name=name)
                raise OSError(errno.EROFS, name)
            self._ledger.save_before_write(record, name, effect, caller)

    def _would_arm_git(self, name: str, effect: calls.Effect) -> bool:
        """Return whether a write could make git run a program, as one to a hook or to git's settings could."""
        if ".git" not in name or not _RUN_BY_GIT.fullmatch(name):
            return False
        return not (effect == "create" and os.path.lexists(self._layout.locate(name)))  # as `mkdir -p` tries

    def _tell(self, command: _Command, news: str, **details: Any) -> None:
        """Send Pleat some news of a command."""
        with contextlib.suppress(ConnectionError):
            self._line.send(json.dumps({"news": news, "command": command.id, **details}).encode())


def main(settings: dict[str, Any]) -> None:
    """Run the observer, with its line to Pleat on standard input, until Pleat has gone."""
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # It comes if a file is opened while a lease on it is held.
    layout = Layout(
        Path(settings["root"]),
        [Path(folder) for folder in settings["git_folders"]],
        Path(settings["work_tree"]) if settings["work_tree"] else None,
        [Path(path) for path in settings["excluded"]],
    )
    with contextlib.closing(Store(Path(settings["store"]))) as store:
        server = _Server(socket.socket(fileno=0), layout, Ledger(layout, store, settings["room"]))
        try:
            server.serve()
        finally:
            server.finish_all()
