"""The process in the user's terminal. It relays bytes and the window's size, and knows nothing of the screen."""

import contextlib
import os
import select
import signal
import socket
import sys

from pleat.frontends.keeping import terminal
from pleat.frontends.keeping.frames import HEADER, Kind, encode_frame

_KILLED = "The session was killed. Its work so far is saved, and `pleat attach` resumes it."


def show(keeper: socket.socket, is_new: bool) -> int:
    """Show the session in this terminal until it ends or detaches, and return the exit status."""
    with terminal.restore_after_kill():
        while True:
            with terminal.enter_raw_mode():
                if not is_new:
                    terminal.write(terminal.ALTERNATE_SCREEN)
                    _send(keeper, Kind.ATTACH, terminal.read_size())
                kind, payload = _relay(keeper)
                terminal.write(terminal.RESET)
            if kind != Kind.SUSPEND:
                return _report_ending(kind, payload)
            os.killpg(0, signal.SIGTSTP)  # It returns after `fg`.
            is_new = False


def wait(keeper: socket.socket) -> int:
    """Wait, with no terminal, until the session detaches or ends, and return the exit status."""
    while True:
        kind, payload = _receive(keeper)
        if kind in (Kind.DETACH, Kind.EXIT):
            return _report_ending(kind, payload)


def _relay(keeper: socket.socket) -> tuple[Kind, bytes]:
    """Pass keys, signals and output between terminal and keeper. Return the first frame that is not output."""
    signals, wake_up = socket.socketpair()
    with signals, wake_up, contextlib.ExitStack() as stack:
        wake_up.setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(wake_up.fileno()))
        for number in (signal.SIGWINCH, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        while True:
            ready, _, _ = select.select([terminal.INPUT, signals.fileno(), keeper.fileno()], [], [])
            if terminal.INPUT in ready:
                _send(keeper, Kind.KEYS, terminal.read())
            if signals.fileno() in ready:
                is_stop = signal.SIGTERM in signals.recv(64)
                _send(keeper, Kind.STOP if is_stop else Kind.RESIZE, terminal.read_size())
            if keeper.fileno() in ready:
                kind, payload = _receive(keeper)
                if kind != Kind.OUTPUT:
                    return kind, payload
                terminal.write(payload)


def _send(keeper: socket.socket, kind: Kind, payload: bytes) -> None:
    with contextlib.suppress(ConnectionError):  # Its last frame is still to be read, and says why.
        keeper.sendall(encode_frame(kind, payload))


def _receive(keeper: socket.socket) -> tuple[Kind, bytes]:
    """Return the kind and payload of the keeper's next frame. A lost connection reads as a killed session."""
    try:
        kind, size = HEADER.unpack(_receive_exactly(HEADER.size, keeper))
        return Kind(kind), _receive_exactly(size, keeper)
    except ConnectionError:  # The keeper was killed, which ends the session too.
        return Kind.EXIT, b"%d" % -signal.SIGKILL


def _receive_exactly(size: int, keeper: socket.socket) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := keeper.recv(size - len(data))):
            raise ConnectionResetError
        data += more
    return data


def _report_ending(kind: Kind, payload: bytes) -> int:
    """Print what a DETACH or EXIT frame has to tell the user, and return the exit status for the shell."""
    if kind == Kind.DETACH:
        print(payload.decode())
        return 0
    if (status := int(payload)) == -signal.SIGKILL:
        print(_KILLED, file=sys.stderr)
    return status if status >= 0 else 128 - status
