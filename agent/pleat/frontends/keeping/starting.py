"""Splitting this process into three: the client, the keeper and the session."""

import fcntl
import os
import signal
import socket
import sys
import termios
from dataclasses import dataclass

from pleat.config import paths
from pleat.frontends.keeping import client, door, terminal
from pleat.frontends.keeping.frames import Kind, encode_frame

UNSEEN_SIZE = (24, 80)


@dataclass
class Tether:
    """The session's hold on its keeper."""

    socket_name: str
    is_attached: bool
    _connection: socket.socket
    _terminal: int

    def take_terminal(self) -> None:
        """Point stdin, stdout and stderr at the pseudo-terminal, in place of where the command line sent them."""
        for stream in range(3):
            os.dup2(self._terminal, stream)

    def detach(self, farewell: str) -> None:
        self.is_attached = False
        self._connection.sendall(encode_frame(Kind.DETACH, farewell.encode()))

    @property
    def is_cut(self) -> bool:
        """Whether the keeper has died, and the pseudo-terminal with it."""
        return not os.isatty(self._terminal)


def split(is_attached: bool) -> Tether:
    """Fork into the client, the keeper and the session, and return only in the session.

    Call it before any thread starts: a fork is quick, but takes no thread along.
    """
    name = os.urandom(6).hex()
    master, slave = os.openpty()
    if is_attached:
        termios.tcsetattr(slave, termios.TCSANOW, termios.tcgetattr(terminal.INPUT))
        fcntl.ioctl(slave, termios.TIOCSWINSZ, terminal.read_size())
    else:
        termios.tcsetwinsize(slave, UNSEEN_SIZE)
    listener = door.listen(name)
    to_keeper, to_client = socket.socketpair()
    if os.fork():
        os.close(master)
        os.close(slave)
        listener.close()
        to_client.close()
        with to_keeper:
            sys.exit(client.show(to_keeper, is_new=True) if is_attached else client.wait(to_keeper))

    os.setsid()  # What happens to the user's terminal no longer reaches this process.
    to_keeper.close()
    sessions_end, keepers_end = socket.socketpair()
    if session := os.fork():
        try:
            sessions_end.close()
            _run_keeper(master, session, listener, to_client, keepers_end)
        finally:
            (paths.ensure_keepers_folder() / name).unlink(missing_ok=True)
            os._exit(0)

    os.close(master)
    for each in (listener, to_client, keepers_end):
        each.close()
    os.setsid()
    fcntl.ioctl(slave, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGUSR1, lambda *_: None)  # Only the chat can draw itself again.
    _suit_any_terminal()
    tether = Tether(name, is_attached, sessions_end, slave)
    if is_attached:
        tether.take_terminal()
    return tether


def _run_keeper(master: int, session: int, *sockets: socket.socket) -> None:
    """Act as the keeper of the process `session` until that ends."""
    import asyncio

    from pleat.frontends.keeping.keeper import Keeper

    async def run() -> None:
        await Keeper(master, session).run(*sockets)

    os.chdir("/")
    for stream in range(3):  # A script that reads the client's output waits until all of its writers are gone.
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    asyncio.run(run())


def _suit_any_terminal() -> None:
    """Remove from the environment what ties the screen to this terminal.

    The next terminal may have another size, and may not report it in the way that the first one did.
    """
    os.environ.pop("COLUMNS", None)
    os.environ.pop("LINES", None)
    os.environ["TEXTUAL_SMOOTH_SCROLL"] = "0"
    os.environ.setdefault("TERM", "xterm-256color")
