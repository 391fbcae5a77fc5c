"""The user's real terminal, as the client uses it."""

import contextlib
import fcntl
import os
import subprocess
import sys
import termios
import tty
from collections.abc import Iterator

INPUT, OUTPUT = 0, 1
ALTERNATE_SCREEN = b"\033[?1049h"
# It turns off mouse reports, focus reports and bracketed paste, shows the cursor, turns line wrapping on, and leaves
# the alternate screen. Entering that first keeps the cursor in its place where it had been left already.
RESET = b"\033[?1049h\033[?1000l\033[?1003l\033[?1015l\033[?1006l\033[?1004l\033[?2004l\033[<u\033[m\033[?25h\033[?7h"
RESET += b"\033[?1049l"

# The watcher's input closes when the client ends. With no line on it, the client was killed.
_WATCHER = r"""
trap '' INT TTOU TSTP
exec 3<&1
saved=$(stty -g <&3)
echo >&2
read -r _ && exit
stty "$saved" <&3
printf %s "$1"
"""


def is_present() -> bool:
    """Return whether both stdin and stdout are a terminal."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def read_size() -> bytes:
    """Return the terminal's size, packed as TIOCSWINSZ takes it."""
    return fcntl.ioctl(OUTPUT, termios.TIOCGWINSZ, bytes(8))


def read() -> bytes:
    if not (keys := os.read(INPUT, 1 << 16)):
        raise BrokenPipeError  # The terminal has gone.
    return keys


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


@contextlib.contextmanager
def enter_raw_mode() -> Iterator[None]:
    """Keep the terminal in raw mode for the length of the block."""
    saved = termios.tcgetattr(INPUT)
    tty.setraw(INPUT, termios.TCSANOW)  # What has been typed ahead stays.
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal has gone.
            termios.tcsetattr(INPUT, termios.TCSADRAIN, saved)


@contextlib.contextmanager
def restore_after_kill() -> Iterator[None]:
    """Run a watcher that restores the terminal if this process is killed during the block."""
    command = ["sh", "-c", _WATCHER, "sh", RESET.decode()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stdout, stderr=subprocess.PIPE) as watcher:
        assert watcher.stderr
        watcher.stderr.readline()  # It has now saved the terminal's settings.
        try:
            yield
        finally:
            watcher.communicate(b"\n")
