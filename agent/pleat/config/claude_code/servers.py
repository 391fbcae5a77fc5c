"""Claude Code's MCP servers as Pleat's settings."""

import json
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pleat.config.claude_code import sources
from pleat.config.claude_code.sources import Remarks, Source, as_list, get_table
from pleat.config.merging import list_unset_variables
from pleat.config.schema import McpServer, describe_fault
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
        self._file = sources.get_state_file()
        self._given = sources.read_if_there(self._file, remarks)
        self.of_project = [get_table(self._given, "projects", str(folder)) for folder in folders]

    def list_for_all_projects(self) -> list[Entry]:
        return list_entries(get_table(self._given, "mcpServers"), self._file)

    def list_for_this_project(self) -> list[Entry]:
        return [entry for each in self.of_project for entry in list_entries(get_table(each, "mcpServers"), self._file)]


def list_entries(section: dict[str, Any], file: Path) -> list[Entry]:
    """Return an entry for each server in a file's `mcpServers` section."""
    return [Entry(name, get_table(given), file) for name, given in section.items()]


def is_turned_off(entry: Entry, settings: list[Source], state: UsersState) -> bool:
    """Return whether a list disables or denies a server, or a list of allowed ones lacks it.

    A list can only take servers away, so it needs no trust.
    """
    for given in (*(source.given for source in settings), *state.of_project):
        if entry.name in as_list(given.get("disabledMcpServers")):
            return True
        if entry.file.name == ".mcp.json" and entry.name in as_list(given.get("disabledMcpjsonServers")):
            return True
        if _is_among(entry, as_list(given.get("deniedMcpServers"))):
            return True
        if "allowedMcpServers" in given and not _is_among(entry, as_list(given["allowedMcpServers"])):
            return True
    return False


def _is_among(entry: Entry, servers: list[Any]) -> bool:
    """Return whether a list names a server by its name, its command or its address."""
    command = [entry.given.get("command"), *as_list(entry.given.get("args"))]
    url = str(entry.given.get("url", ""))
    for server in map(get_table, servers):
        if server.get("serverName") == entry.name or server.get("serverCommand") == command:
            return True
        if fnmatchcase(url, str(server.get("serverUrl"))):
            return True
    return False


def translate_server(entry: Entry, variables: dict[str, str], remarks: Remarks) -> dict[str, Any] | None:
    """Return a server in Pleat's form, or None if it cannot be used. What is left out is remarked on."""
    given = dict(_fill_variables(entry.given, variables | entry.variables))
    oauth = dict(get_table(given.pop("oauth", None)))
    server = {key: given.pop(key) for key in McpServer.model_fields if key in given}
    if isinstance(milliseconds := given.get("timeout"), int | float) and milliseconds >= 1000:
        server["timeout_seconds"] = given.pop("timeout") / 1000
    if "headersHelper" in given:
        server["headers_helper"] = given.pop("headersHelper")
        server["cwd"] = entry.variables.get("CLAUDE_PLUGIN_ROOT", str(entry.file.parent))  # not any project's folder
    if known := {ours: oauth.pop(theirs) for theirs, ours in _OAUTH_KEYS.items() if theirs in oauth}:
        server["oauth"] = known
    if entry.variables:
        server["env"] = entry.variables | get_table(server, "env")

    unset = list_unset_variables(json.dumps(server | {"headers_helper": ""}))
    fault = f"${unset[0]} is not set" if unset else describe_fault(McpServer, server)
    if fault:
        remarks.left_out.append(f"The MCP server {entry.name} of {entry.file} is left out: {fault}.")
        return None
    if rest := [*given, *(f"oauth.{key}" for key in oauth)]:
        remarks.unused.append(
            f"These keys of the MCP server {entry.name} of {entry.file} are not used: {listed(rest)}."
        )
    return server


def _fill_variables(value: Any, variables: dict[str, str]) -> Any:
    """Return a value with the given ${VARIABLES} filled in, at any depth.

    Those of the environment are filled in later, with the rest of the settings.
    """
    if isinstance(value, dict):
        return {key: _fill_variables(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [_fill_variables(each, variables) for each in value]
    if isinstance(value, str):
        return re.sub(r"\$\{(\w+)(:-[^}]*)?\}", lambda found: variables.get(found[1], found[0]), value)
    return value
