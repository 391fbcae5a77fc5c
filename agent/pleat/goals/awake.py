"""Keeping a Mac from sleeping while it works on a goal."""

import contextlib
import os
import subprocess
from collections.abc import Iterator

from pleat_tools.support import programs


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    if not (caffeinate := programs.find("caffeinate")):
        yield
        return
    with subprocess.Popen([caffeinate, "-i", "-w", str(os.getpid())], stdin=subprocess.DEVNULL, env={}) as process:
        try:
            yield
        finally:
            process.terminate()
