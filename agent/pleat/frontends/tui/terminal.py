"""Putting the terminal back when Pleat is killed and cannot do it itself."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

# The watcher's input closes when Pleat ends. With no line on it, Pleat was killed. The escape sequences turn off mouse
# reports, focus reports and bracketed paste, show the cursor, turn line wrapping on, and leave the alternate screen.
_WATCHER = r"""
trap '' INT TTOU TSTP
exec 3<&1
saved=$(stty -g <&3)
echo >&2
read -r _ && exit
stty "$saved" <&3
printf '\033[?1000l\033[?1003l\033[?1015l\033[?1006l\033[?1004l\033[?2004l\033[?25h\033[?7h\033[?1049l'
"""


@contextlib.contextmanager
def restored_after_a_kill() -> Iterator[None]:
    with subprocess.Popen(
        ["sh", "-c", _WATCHER], stdin=subprocess.PIPE, stdout=sys.stdout, stderr=subprocess.PIPE
    ) as watcher:
        assert watcher.stderr
        watcher.stderr.readline()  # It has now saved the terminal's settings.
        try:
            yield
        finally:
            watcher.communicate(b"\n")
