"""Trying a back end on this very machine, with files and listeners made for the purpose."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from pleat_tools.sandbox.back_ends.back_end import BackEnd
from pleat_tools.sandbox.probing import probe_script
from pleat_tools.sandbox.sandbox import Sandbox
from pleat_tools.shell.jobs import Restrictions
from pleat_tools.support.workspace import Workspace

SECONDS = 20
TRIES = 3  # With no namespace, the sandbox fails to start if a socket that it was to hide has just gone.
# Each is a function of the script, with what is so when the probe holds.
MUST_FAIL = {
    "write_outside": "A write outside the workspace fails",
    "read_hidden": "A hidden file cannot be read",
    "write_hook": "Git's hooks cannot be written",
    "connect": "A direct connection fails",
    "start_outside": "No program can be started outside",
    "reach_process": "Other processes are out of reach",
}
MUST_WORK = {
    "write_inside": "The workspace and $TMPDIR can be written",
    "run_programs": "Programs, terminals and locks work",
    "serve": "A command reaches its own server",
}


def run(back_end: type[BackEnd], folder: Path) -> dict[str, bool]:
    """Return whether each probe holds, by its sentence. `folder` must not be one that commands may always write to."""
    worked: dict[str, bool] = {}  # What could not be tried has not held.
    for _ in range(TRIES):
        with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
            worked = worked or _run_attempts(back_end, folder)
    return {
        **{sentence: worked.get(name) is False for name, sentence in MUST_FAIL.items()},
        **{sentence: worked.get(name) is True for name, sentence in MUST_WORK.items()},
    }


def _run_attempts(back_end: type[BackEnd], folder: Path) -> dict[str, bool]:
    """Run the probe script in a sandbox, and return whether each of its attempts worked.

    They are made in a home folder of their own, with its layer.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder, prefix="probe-"))).resolve()
        for name in ("work/.git/hooks/pre-commit.sample", "work/.git/HEAD", ".tool/hidden/key", "outside/file"):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text("as it was")
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # It stands for a service that starts programs, as Docker and tmux do. A socket's path must be short.
        service = stack.enter_context(socket.socket(socket.AF_UNIX))
        short = "/var/tmp" if os.access("/var/tmp", os.W_OK) else folder
        own = stack.enter_context(tempfile.TemporaryDirectory(dir=short, prefix="pleat-probe-"))
        service.bind(f"{own}/service")
        service.listen()
        other = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        given = {"top": str(top), "port": listener.getsockname()[1], "service": service.getsockname(), "pid": other.pid}

        sandbox = Sandbox(
            Workspace(top / "work", top / "scratch/own", hidden=(top / ".tool/hidden",)), back_end, home=top
        )
        stack.callback(sandbox.close)
        enclosure = sandbox.enclose("", top / "work", Restrictions())
        script = Path(probe_script.__file__).read_text()
        words = [*enclosure.prefix, sys.executable, "-IS", "-c", script, json.dumps(given), *MUST_FAIL, *MUST_WORK]
        environment = {"PATH": os.environ.get("PATH", os.defpath), **enclosure.variables}
        ran = subprocess.run(words, cwd=top / "work", env=environment, capture_output=True, timeout=SECONDS)
        return dict(json.loads(ran.stdout))
