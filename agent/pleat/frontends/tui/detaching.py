"""What the chat does as terminals come and go."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from typing import Any

from pleat.frontends import visiting
from pleat.frontends.keeping.starting import Tether
from pleat.frontends.tui.look import PleatApp
from pleat.session import Session

LOOK_EVERY = 1  # seconds


class Detaching:
    def __init__(
        self, app: PleatApp[Any], session: Session, tether: Tether, on_attached: Callable[[str | None], None]
    ) -> None:
        """`on_attached` is given the command that the user chose on the board, or None if they come from elsewhere."""
        self._app = app
        self._session = session
        self._tether = tether
        self._greet = on_attached
        self.is_visited = False  # The terminal that shows it has come from the board.
        self._last_in_use = time.monotonic()
        self.starts_detached = not tether.is_attached
        self._outlives_terminals = self.starts_detached

    def start(self) -> None:
        """Listen for the keeper's signals, and start watching for idleness."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._on_terminal_gone)
        loop.add_signal_handler(signal.SIGUSR1, self._on_attached)
        self._app.set_interval(LOOK_EVERY, self._end_if_idle)

    def take_errand(self) -> None:
        """Find out whether the terminal has come from the board, and for what."""
        errand = visiting.take_errand(self._session.path)
        self.is_visited = errand is not None
        self._greet(errand)

    def detach(self) -> None:
        self._outlives_terminals = True
        self._tether.detach(f"Session {self._session.id} keeps running. To return: pleat attach {self._session.id}")

    def _on_terminal_gone(self) -> None:
        """End the chat when its terminal closes, unless it is meant to work on and still has its keeper."""
        self._tether.is_attached = False
        if self._tether.is_cut:
            self._app.exit()
        elif not self._outlives_terminals and not self._session.context.active_goal:
            self._session.presence.way_back = None
            self._app.exit()

    def _on_attached(self) -> None:
        """Draw the whole screen again for a terminal that has just attached."""
        self._tether.is_attached = True
        if self._app.has_lent_terminal:
            os.killpg(0, signal.SIGCONT)  # An editor draws itself again after this, as after `fg`.
        else:
            with self._app.lend_terminal():
                pass  # Taking it back sets the terminal's modes, and draws everything.
        self.take_errand()

    def _end_if_idle(self) -> None:
        """End the chat once it has been detached, with nothing to do, for `idle_minutes`."""
        session = self._session
        is_working = session.busy or session.running_jobs  # An open question is kept in the transcript.
        if is_working or self._tether.is_attached or self._app.has_lent_terminal:
            self._last_in_use = time.monotonic()
        elif time.monotonic() - self._last_in_use > session.settings.agent_loop.idle_minutes * 60:
            self._app.exit()
