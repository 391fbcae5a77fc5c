"""`pleat attach` and `pleat stop`."""

import contextlib
import os
import signal
import socket
import sys
import time
from pathlib import Path

from pleat.config import paths
from pleat.config.schema import Settings
from pleat.errors import PleatError, UsageError
from pleat.frontends.keeping import client, door
from pleat.frontends.keeping.frames import Kind, encode_frame
from pleat.transcript import sessions, status
from pleat.transcript.sessions import Listing
from pleat_tools.support import locks

STOP_SECONDS = 90  # A SessionEnd hook may take 60.


def attach(name: str, settings: Settings, options: list[str]) -> int:
    """Show a session in this terminal, resuming it if it has ended, and return the exit status.

    `options` are for resuming a session that has kept none of its own.
    """
    chosen = sessions.find_by_name(name, settings)
    now = chosen.status
    if now.state != "ended":
        if not now.way_back:
            raise UsageError(f"Session {chosen.id} runs with no screen, as under -p. `pleat stop {chosen.id}` ends it.")
        _refuse_another_host(now)
        try:
            keeper = door.connect(now.way_back.keeper)
        except (ConnectionError, FileNotFoundError):
            _wait_for_end(chosen)  # Its keeper has just gone, and it follows.
        else:
            with keeper:
                return client.show(keeper, is_new=False)
    return _resume(chosen, settings, options)


def _resume(chosen: Listing, settings: Settings, options: list[str]) -> int:
    """Replace this process with one that resumes the session."""
    way_back = chosen.status.way_back or chosen.status.last_way_back
    if way_back and Path(way_back.folder).is_dir():
        os.chdir(way_back.folder)
        options = list(way_back.options)
    elif not sessions.is_of_project(chosen.path, settings):
        os.chdir(paths.map_to_checkout(Path(chosen.workspace)))
    return restart([*options, "--resume", str(chosen.path)])


def restart(words: list[str]) -> int:
    """Replace this process with `pleat` and these words. This one may have run a screen, so it cannot fork."""
    return os.execv(sys.executable, [sys.executable, "-P", "-m", "pleat", *words])


def stop(name: str, settings: Settings) -> str:
    """End the named session, wait until it has gone, and return a sentence that says so."""
    chosen = sessions.find_by_name(name, settings)
    now = status.read(chosen.path)
    if now.state != "ended":
        _refuse_another_host(now)
        with contextlib.suppress(ProcessLookupError, ConnectionError, FileNotFoundError):  # It is ending already.
            if now.way_back:  # Its keeper knows whether it must be woken first.
                with door.connect(now.way_back.keeper) as keeper:
                    keeper.sendall(encode_frame(Kind.STOP))
            else:
                os.kill(now.process, signal.SIGTERM)
        if not _wait_for_end(chosen):
            raise PleatError(f"Session {chosen.id} has not ended. Its process is {now.process}.")
        _wait_for_worktree(Path(chosen.workspace))
    status.write(chosen.path, status.read(chosen.path).model_copy(update={"way_back": None}))
    return f"Session {chosen.id} {'had already' if now.state == 'ended' else 'has'} ended."


def list_detached(settings: Settings, everywhere: bool) -> list[Listing]:
    """Return the chats that the user has not ended: this project's, or those of any folder."""
    found = sessions.list_in_project(settings, everywhere)
    return [each for each in found if each.status.way_back or each.status.keeps_question]


def _refuse_another_host(now: status.Status) -> None:
    if now.host != socket.gethostname() and not _has_its_keeper_here(now):
        raise UsageError(f"That session runs on {now.host}.")


def _has_its_keeper_here(now: status.Status) -> bool:
    """Return whether the session's keeper answers on this machine, whose name may change with its network."""
    with contextlib.suppress(OSError):
        if now.way_back:
            door.connect(now.way_back.keeper).close()
            return True
    return False


def _wait_for_worktree(workspace: Path) -> None:
    """Wait until a session that has ended has also let go of its worktree, if it has one."""
    top, record = paths.find_worktree_record(workspace)
    deadline = time.monotonic() + STOP_SECONDS
    while record and locks.is_held(top.with_suffix(".session")) and time.monotonic() < deadline:
        time.sleep(0.05)


def _wait_for_end(chosen: Listing) -> bool:
    """Wait up to STOP_SECONDS for the session to end, and return whether it did."""
    deadline = time.monotonic() + STOP_SECONDS
    while status.read(chosen.path).state != "ended":
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
