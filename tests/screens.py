"""Reading the screen of a running app, or of a real program in a terminal."""

import contextlib
import os
import subprocess
import termios
import time

import pyte

from helpers import lines_with, until
from pleat.frontends.tui.app import ChatApp


def text(app):
    return "\n".join(strip.text.rstrip() for strip in app.screen._compositor.render_strips())


async def shows(app, *wanted):
    try:
        await until(lambda: all(each in text(app) for each in wanted), 10)
    except AssertionError:
        raise AssertionError(f"{wanted} is not on the screen:\n{text(app)}") from None


async def shows_line(app, *facts):
    try:
        await until(lambda: lines_with(text(app), *facts), 10)
    except AssertionError:
        raise AssertionError(f"No line of the screen has {facts}:\n{text(app)}") from None


async def enter(pilot, line):
    pilot.app.chat.composer.put(line)
    await pilot.press("enter")


async def idle(pilot):
    await pilot.pause()
    await until(lambda: not pilot.app.session.busy)
    await until(lambda: not pilot.app.chat._stale and not pilot.app.chat._was_busy)


@contextlib.asynccontextmanager
async def chat(project, size=(80, 24), **options):
    app = ChatApp(project.config, **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        await until(lambda: app.session.context.setup.model)
        yield app, pilot


class Terminal:
    """A program in a pseudo-terminal, with an emulator at the other end."""

    def __init__(self, command, size=(24, 80), cwd=None):
        self._master, self._slave = os.openpty()
        os.set_blocking(self._master, False)
        self.screen, self.received = pyte.Screen(size[1], size[0]), b""
        self._stream = pyte.ByteStream(self.screen)
        termios.tcsetwinsize(self._slave, size)
        takes_it = ["sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(self._slave), *command]
        environment = {**os.environ, "TERM": "xterm-256color", "PS1": "shell$ "}
        self.process = subprocess.Popen(takes_it, start_new_session=True, env=environment, cwd=cwd)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()

    @property
    def text(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._master, 1 << 16):
                self.received += data
                self._stream.feed(data.replace(b"\x1b[<u", b"").replace(b"\x1b[?1049l", b"\x1b[2J\x1b[H"))
        return "\n".join(self.screen.display)

    @property
    def is_cooked(self):
        return termios.tcgetattr(self._slave)[3] & termios.ICANON

    @property
    def is_restored(self):
        _ = self.text
        return self.is_cooked and self.received.rfind(b"?1049l") > self.received.rfind(b"?1049h")

    def shows(self, *wanted):
        wait_until(lambda: all(each in self.text for each in wanted), lambda: f"{wanted} is not in:\n{self.text}")

    def type(self, keys):
        if "\r" in keys:
            time.sleep(0.25)  # An answer that comes faster than a person could react is ignored.
        os.write(self._master, keys.encode())

    def resize(self, size):
        self.screen.resize(*size)
        termios.tcsetwinsize(self._slave, size)

    def exit_status(self):
        wait_until(lambda: self.text and self.process.poll() is not None)
        return self.process.returncode

    def hang_up(self):
        if self._master >= 0:
            os.close(self._slave)
            os.close(self._master)
            self._master = -1
        self.process.wait(20)


def wait_until(condition, explain=lambda: "it never happened", seconds=40):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
