"""The keeper of one session. It owns the pseudo-terminal, and never makes the session wait for a client.

It tells the session two things, by signals: SIGHUP that the user's terminal has gone, and SIGUSR1 that a new one needs
the whole screen.
"""

import asyncio
import contextlib
import fcntl
import os
import signal
import socket
import termios
from asyncio import StreamReader, StreamWriter

from pleat.frontends.keeping import door
from pleat.frontends.keeping.frames import HEADER, Kind, encode_frame

MOST_UNSENT = 1 << 20  # bytes; a client that is further behind, as on a frozen SSH link, gets a new screen later
LAST_WORDS_SECONDS = 5


class Keeper:
    def __init__(self, terminal: int, session: int) -> None:
        """`terminal` is the master end, and `session` is the id of the process at the other."""
        self._terminal = terminal
        self._session = session
        self._client: StreamWriter | None = None
        self._catching_up: asyncio.Task[None] | None = None
        self._is_suspended = False
        self._status: asyncio.Future[int] = asyncio.Future()

    async def run(self, listener: socket.socket, first_client: socket.socket, tether: socket.socket) -> None:
        """Relay between the session and its clients until it ends. `tether` is the session's own connection."""
        loop = asyncio.get_running_loop()
        self._keys, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(os.dup(self._terminal), "wb", 0))
        from_client, self._client = await asyncio.open_unix_connection(sock=first_client)
        from_session = await asyncio.open_unix_connection(sock=tether)
        serving = asyncio.gather(self._serve(from_client, self._client), self._serve(*from_session))
        loop.add_reader(self._terminal, self._pass_output)
        loop.add_signal_handler(signal.SIGTERM, self._signal_session, signal.SIGTERM)
        loop.add_signal_handler(signal.SIGCHLD, self._check_session)
        self._check_session()
        server = await asyncio.start_unix_server(self._admit, sock=listener)
        door.remove_stale()

        status = await self._status
        server.close()
        if client := self._client:
            client.write(encode_frame(Kind.EXIT, b"%d" % status))
            client.close()
            with contextlib.suppress(OSError):
                await asyncio.wait_for(client.wait_closed(), LAST_WORDS_SECONDS)
        serving.cancel()

    async def _admit(self, reader: StreamReader, writer: StreamWriter) -> None:
        """Serve a new connection if its first frame is a valid proof, and then close it."""
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            _, size = HEADER.unpack(await reader.readexactly(HEADER.size))
            if size < 100 and door.is_proved(await reader.readexactly(size)):
                await self._serve(reader, writer)

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        """Act on a connection's frames until it closes. If it was the client's, tell the session so."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                kind, size = HEADER.unpack(await reader.readexactly(HEADER.size))
                self._handle_frame(Kind(kind), await reader.readexactly(size), writer)
        if writer is self._client:
            self._client = None
            self._signal_session(signal.SIGHUP)

    def _handle_frame(self, kind: Kind, payload: bytes, sender: StreamWriter) -> None:
        match kind:
            case Kind.KEYS:
                self._keys.write(payload)
            case Kind.RESIZE:
                fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, payload)
            case Kind.ATTACH:
                if sender is not self._client:
                    self._dismiss_client(b"This session has been attached in another terminal.")
                self._client = sender
                fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, payload)
                self._signal_session(signal.SIGUSR1)
            case Kind.DETACH:
                self._dismiss_client(payload)
            case Kind.STOP:
                self._signal_session(signal.SIGTERM)

    def _dismiss_client(self, farewell: bytes) -> None:
        """Disconnect the client, if there is one, with a sentence for its user."""
        client, self._client = self._client, None
        if client:
            client.write(encode_frame(Kind.DETACH, farewell))
            client.close()

    def _signal_session(self, number: int) -> None:
        """Send the session a signal, waking it first if it is suspended."""
        if self._status.done():
            return  # Its id may be another process's by now.
        if self._is_suspended:
            self._is_suspended = False
            os.killpg(self._session, signal.SIGCONT)
        os.kill(self._session, number)

    def _pass_output(self) -> None:
        """Read all the session's waiting output, and send it to the client unless that is absent or far behind."""
        with contextlib.suppress(OSError):  # There is no more for now.
            while data := os.read(self._terminal, 1 << 16):
                if (client := self._client) and not self._catching_up:
                    client.write(encode_frame(Kind.OUTPUT, data))
                    if client.transport.get_write_buffer_size() > MOST_UNSENT:
                        self._catching_up = asyncio.create_task(self._catch_up(client))

    async def _catch_up(self, client: StreamWriter) -> None:
        """Wait until a slow client has taken what was sent, and then have the session draw its whole screen."""
        while client is self._client and client.transport.get_write_buffer_size():
            await asyncio.sleep(0.05)
        self._catching_up = None
        if client is self._client:
            self._signal_session(signal.SIGUSR1)

    def _check_session(self) -> None:
        """Note whether the session has exited or stopped.

        When it stops, as after ctrl+z, so does the client. Then the user's shell can bring both back.
        """
        if self._status.done():
            return
        has_changed, status = os.waitpid(self._session, os.WNOHANG | os.WUNTRACED)
        self._pass_output()
        if has_changed and not os.WIFSTOPPED(status):
            self._status.set_result(os.waitstatus_to_exitcode(status))
        elif has_changed:
            self._is_suspended = True
            if self._client:
                self._client.write(encode_frame(Kind.SUSPEND))
