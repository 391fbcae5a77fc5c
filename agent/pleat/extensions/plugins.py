"""Loading the user's own plugins. They run outside the sandbox, so none is loaded from where the agent can write."""

import functools
import importlib.metadata
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pleat.config import paths
from pleat_tools.support.text import one_line
from pleat_tools.support.workspace import is_within
from pleat_tools.tool import Tool


@dataclass(frozen=True)
class PluginCommand:
    name: str
    help: str
    function: Callable[[Any, str], Any]  # of the session and the argument


@dataclass(frozen=True)
class _Candidate:
    name: str
    places: tuple[Path, ...]  # of its code, and of what names it as a plugin
    load: Callable[[], object]


class Plugins:
    def __init__(self, writable: Iterable[Path], taken_tools: Iterable[str]) -> None:
        """Load every plugin that lies outside the `writable` folders. One that fails is left out as a whole."""
        self.session: Any = None  # It is passed to the plugins, and sets itself here.
        self.names: list[str] = []
        self.tools: list[type[Tool]] = []
        self.commands: list[PluginCommand] = []
        self.left_out: list[str] = []
        self._listeners: dict[str, Callable[..., object]] = {}
        self._taken_tools = set(taken_tools)
        writable = [folder.resolve() for folder in writable]
        candidates = list(_find_files())
        try:
            candidates += _find_packages()
        except (TypeError, ValueError, OSError, ImportError) as error:
            self.left_out.append(
                f"A package's entry points are damaged, so plugins may be missing. {describe_error(error)}"
            )
        for candidate in candidates:
            if unsafe := next((place for place in candidate.places if _can_be_written(place, writable)), None):
                self.left_out.append(f"The plugin {candidate.name} is not loaded, as the agent can write to {unsafe}.")
                continue
            try:
                self._add(candidate)
            except (Exception, SystemExit) as error:
                self.left_out.append(f"The plugin {candidate.name} is not loaded. {describe_error(error)}")

    def tell(self, event: object) -> list[str]:
        """Pass an event to each plugin that listens. Return a sentence for each that failed, and so hears no more."""
        failures = []
        for name, listener in tuple(self._listeners.items()):
            try:
                listener(session=self.session, event=event)
            except (Exception, SystemExit) as error:
                self._listeners.pop(name, None)
                failures.append(f"The plugin {name} has failed, and hears no more events. {describe_error(error)}")
        return failures

    def _add(self, candidate: _Candidate) -> None:
        import pluggy

        from pleat.extensions import plugin_hooks

        manager = pluggy.PluginManager("pleat")  # Each has its own, so that a failure has one cause.
        manager.add_hookspecs(plugin_hooks)
        manager.register(candidate.load(), candidate.name)
        manager.check_pending()
        tools: list[type[Tool]] = []
        commands: list[PluginCommand] = []
        manager.hook.register_tools(register=tools.append)
        manager.hook.register_commands(register=lambda function: commands.append(_build_command(function)))
        for tool in tools:
            self._check_tool(tool)
        self._taken_tools.update(tool.tool_name for tool in tools)
        self.names.append(candidate.name)
        self.tools += tools
        self.commands += commands
        if manager.hook.on_event.get_hookimpls():
            self._listeners[candidate.name] = manager.hook.on_event

    def _check_tool(self, tool: type[Tool]) -> None:
        """Raise an error if a provider would refuse a tool, and with it every request."""
        if not (inspect.isclass(tool) and issubclass(tool, Tool)):
            raise TypeError(f"{tool!r} is no subclass of Tool")
        if not re.fullmatch(r"[\w-]{1,64}", getattr(tool, "tool_name", ""), re.ASCII):
            raise ValueError(f"{tool.__name__} needs a tool_name of up to 64 letters, digits, - and _")
        if tool.tool_name in self._taken_tools:
            raise ValueError(f"there is a tool {tool.tool_name} already")
        tool.definition()


def describe_error(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", 300)


def _build_command(function: Callable[[Any, str], Any]) -> PluginCommand:
    return PluginCommand(function.__name__.replace("_", "-"), inspect.getdoc(function) or "", function)


def _can_be_written(place: Path, writable: list[Path]) -> bool:
    place = place.resolve()
    is_hidden = any(is_within(place, folder) for folder in paths.list_private())  # even in the workspace
    return not is_hidden and any(is_within(place, folder) for folder in writable)


def _find_files() -> Iterator[_Candidate]:
    for file in sorted((paths.get_config_folder() / "plugins").glob("[!.]*.py")):
        yield _Candidate(file.name, (file,), functools.partial(_import_file, file))


def _find_packages() -> Iterator[_Candidate]:
    for entry in importlib.metadata.entry_points(group="pleat"):
        places = [Path(str(entry.dist.locate_file("")))] if entry.dist else []
        # It runs no code.
        spec = importlib.util.find_spec(entry.value.partition(":")[0].partition(".")[0].strip() or "-")
        if spec:
            places += map(Path, spec.submodule_search_locations or [spec.origin or "/"])
        yield _Candidate(entry.name, tuple(places), entry.load)


@functools.cache  # A process may open several sessions.
def _import_file(file: Path) -> object:
    spec = importlib.util.spec_from_file_location(f"pleat_plugin_{file.stem}", file)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
