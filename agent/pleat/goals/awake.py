"""Keeping the machine from sleeping while it works on a goal."""

import contextlib
import os
import subprocess

from pleat_tools.support import programs


class WakeLock:
    """It is held by a child process, which ends with Pleat however Pleat ends."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_held = False

    def set(self, held: bool) -> None:
        """Take or release the lock. Nothing happens on a machine that has no program for this."""
        if held == self._is_held:
            return
        self._is_held = held
        if held:
            self._process = _start_inhibitor()
        elif self._process:
            with self._process:  # This closes the pipe, and waits.
                self._process.terminate()
            self._process = None


def _start_inhibitor() -> subprocess.Popen[bytes] | None:
    """Start the system's program that holds off sleep, and return it. Return None if there is none."""
    if caffeinate := programs.find("caffeinate"):
        command = [caffeinate, "-i", "-w", str(os.getpid())]
    elif (inhibit := programs.find("systemd-inhibit")) and (cat := programs.find("cat")):
        command = [inhibit, "--what=idle:sleep", "--who=Pleat", "--why=Working on a goal", cat]
    else:
        return None
    with contextlib.suppress(OSError):
        # With no terminal, it cannot ask for a password.
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={}, start_new_session=True
        )
    return None
