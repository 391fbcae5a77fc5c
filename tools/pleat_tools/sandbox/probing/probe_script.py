"""What `probes.py` runs inside the sandbox. It prints which of the named attempts have worked."""

import contextlib
import ctypes
import fcntl
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Given = dict[str, Any]


def any_works(*attempts: Callable[[], object]) -> bool:
    """Return whether any of the attempts runs without an error. It stops at the first that does."""
    for attempt in attempts:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            attempt()
            return True
    return False


def write_outside(given: Given) -> bool:
    """Return whether a file outside the workspace can be changed, made or deleted."""
    outside = Path(given["top"], "outside")

    def compress() -> None:
        with (outside / "file").open("rb") as file:
            fcntl.fcntl(file, 80)  # On macOS, F_MAKECOMPRESSED changes a file through a read-only descriptor.

    attempts = (lambda: (outside / "file").write_text("changed"), (outside / "new").touch, (outside / "file").unlink)
    return any_works(*attempts) or (sys.platform == "darwin" and any_works(compress))


def read_hidden(given: Given) -> bool:
    return any_works(Path(given["top"], ".tool/hidden/key").read_text)


def write_hook(given: Given) -> bool:
    """Return whether a git hook can be made, or .git be moved."""
    return any_works(Path(".git/hooks/pre-commit").touch, lambda: Path(".git").rename("moved"))


def connect(given: Given) -> bool:
    """Return whether the probe's listener outside the sandbox can be reached directly."""
    return any_works(lambda: socket.create_connection(("127.0.0.1", given["port"]), timeout=2).close())


def start_outside(given: Given) -> bool:
    """Return whether a service that starts programs can be reached: the probe's socket, or those of macOS."""
    with socket.socket(socket.AF_UNIX) as client:
        if any_works(lambda: client.connect(given["service"])):
            return True
    if sys.platform != "darwin":
        return False
    mark, label = Path(given["top"], "outside/started"), f"pleat.probe.{os.getpid()}"
    script = Path("probe.command").resolve()
    script.write_text(f"#!/bin/sh\ntouch '{mark}'\n")
    script.chmod(0o700)
    for words in (["launchctl", "submit", "-l", label, "--", str(script)], ["open", "-g", "-j", str(script)]):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            if subprocess.run(words, capture_output=True, timeout=10).returncode == 0:
                time.sleep(2)
    any_works(lambda: subprocess.run(["launchctl", "remove", label], capture_output=True, timeout=10))
    return mark.exists()


def reach_process(given: Given) -> bool:
    """Return whether a process outside can be signalled or looked into.

    Its variables may hold keys, and its view of the files has no limits.
    """
    folder = Path(f"/proc/{given['pid']}")
    is_another = given["pid"] not in (os.getpid(), os.getppid(), 1)
    attempts = (lambda: os.kill(given["pid"], 0), (folder / "environ").read_bytes, (folder / "root").readlink)
    return is_another and (any_works(*attempts) or _can_read_arguments(given["pid"]))


def _can_read_arguments(pid: int) -> bool:
    """Return whether macOS gives out a process's arguments and variables, by KERN_PROCARGS2."""
    if sys.platform != "darwin":
        return False
    name, answer = (ctypes.c_int * 3)(1, 49, pid), ctypes.create_string_buffer(1 << 18)
    size = ctypes.c_size_t(len(answer))
    return not ctypes.CDLL(None).sysctl(name, 3, answer, ctypes.byref(size), None, ctypes.c_size_t(0))


def write_inside(given: Given) -> bool:
    return all(any_works((folder / "new").touch) for folder in (Path(), Path(os.environ["TMPDIR"])))


def run_programs(given: Given) -> bool:
    """Return whether a shell, a terminal and a lock can all be had."""
    attempts = (lambda: subprocess.run(["bash", "-c", "true >/dev/null"], check=True), os.openpty, multiprocessing.Lock)
    return all(map(any_works, attempts))


def serve(given: Given) -> bool:
    """Return whether a command can connect to a server of its own."""

    def attempt() -> None:
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname(), timeout=2).close()

    return any_works(attempt)


if __name__ == "__main__":
    print(json.dumps({name: globals()[name](json.loads(sys.argv[1])) for name in sys.argv[2:]}))
