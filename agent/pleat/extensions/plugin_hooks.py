"""The hooks that a plugin may implement."""

from collections.abc import Callable
from typing import Any

import pluggy

from pleat_tools.tool import Tool

hookspec = pluggy.HookspecMarker("pleat")
hookimpl = pluggy.HookimplMarker("pleat")


@hookspec
def register_tools(register: Callable[[type[Tool]], None]) -> None:
    """Call `register` with each subclass of `Tool`."""


@hookspec
def register_commands(register: Callable[..., None]) -> None:
    """Call `register` with each function of a session and an argument. Its name and docstring are the command's."""


@hookspec
def on_event(session: Any, event: Any) -> None:
    """Hear each event of a session."""
