"""Claude Code's MCP servers as Pleat's settings."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pleat.config.claude_code import sources
from pleat.config.claude_code.sources import Remarks, Source, items, table
from pleat.config.merging import unset_variables
from pleat.config.schema import McpServer, fault_of
from pleat_tools.support.text import listed

_OAUTH_KEYS = {"clientId": "client_id", "callbackPort": "callback_port", "scopes": "scopes"}


@dataclass(frozen=True)
class Entry:
    name: str
    given: dict[str, Any]
    file: Path
    variables: dict[str, str] = field(default_factory=dict)  # its plugin's, or its project's


class UsersState:
    """~/.claude.json, in which Claude Code keeps the user's servers: those for all projects, and for each."""

    def __init__(self, folders: list[Path], remarks: Remarks) -> None:
        self._file = sources.state_file()
        self._given = sources.read_if_there(self._file, remarks)
        self.of_project = [table(self._given, "projects", str(folder)) for folder in folders]

    def everywhere(self) -> list[Entry]:
        return entries(table(self._given, "mcpServers"), self._file)

    def here(self) -> list[Entry]:
        return [entry for each in self.of_project for entry in entries(table(each, "mcpServers"), self._file)]


def entries(section: dict[str, Any], file: Path) -> list[Entry]:
    return [Entry(name, table(given), file) for name, given in section.items()]


def is_turned_off(entry: Entry, settings: list[Source], state: UsersState) -> bool:
    """A list can only take servers away, so it needs no trust."""
    lists = [*(source.given for source in settings), *state.of_project]

    def named(key: str) -> Iterator[Any]:
        return (each for given in lists for each in items(given.get(key)))

    def is_among(servers: Iterable[Any]) -> bool:
        command = [entry.given.get("command"), *items(entry.given.get("args"))]
        return any(
            each.get("serverName") == entry.name
            or each.get("serverCommand") == command
            or fnmatchcase(str(entry.given.get("url", "")), str(each.get("serverUrl")))
            for each in map(table, servers)
        )

    return (
        entry.name in named("disabledMcpServers")
        or (entry.file.name == ".mcp.json" and entry.name in named("disabledMcpjsonServers"))
        or is_among(named("deniedMcpServers"))
        or not all(is_among(items(given["allowedMcpServers"])) for given in lists if "allowedMcpServers" in given)
    )


def translated(entry: Entry, variables: dict[str, str], remarks: Remarks) -> dict[str, Any] | None:
    given = dict(_filled(entry.given, variables | entry.variables))
    oauth = dict(table(given.pop("oauth", None)))
    server = {key: given.pop(key) for key in McpServer.model_fields if key in given}
    if isinstance(milliseconds := given.get("timeout"), int | float) and milliseconds >= 1000:
        server["timeout_seconds"] = given.pop("timeout") / 1000
    if "headersHelper" in given:
        server["headers_helper"] = given.pop("headersHelper")
        server["cwd"] = entry.variables.get("CLAUDE_PLUGIN_ROOT", str(entry.file.parent))  # not any project's folder
    if known := {ours: oauth.pop(theirs) for theirs, ours in _OAUTH_KEYS.items() if theirs in oauth}:
        server["oauth"] = known
    if entry.variables:
        server["env"] = entry.variables | table(server, "env")

    unset = unset_variables(json.dumps(server | {"headers_helper": ""}))
    if fault := (f"${unset[0]} is not set" if unset else fault_of(McpServer, server)):
        remarks.left_out.append(f"The MCP server {entry.name} of {entry.file} is left out: {fault}.")
        return None
    if rest := [*given, *(f"oauth.{key}" for key in oauth)]:
        remarks.unused.append(
            f"These keys of the MCP server {entry.name} of {entry.file} are not used: {listed(rest)}."
        )
    return server


def _filled(value: Any, variables: dict[str, str]) -> Any:
    """Those of the environment are filled in later, with the rest of the settings."""
    if isinstance(value, dict):
        return {key: _filled(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, variables) for each in value]
    if isinstance(value, str):
        return re.sub(r"\$\{(\w+)(:-[^}]*)?\}", lambda found: variables.get(found[1], found[0]), value)
    return value
