"""Gathering a Claude Code set-up. What in a project can start programs counts only once the user has trusted it."""

import json
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pleat.config import paths
from pleat.config.claude_code import hooks, keys, plugins, servers, sources
from pleat.config.claude_code.plugins import Plugin
from pleat.config.claude_code.sources import Remarks, Source, as_list, get_table
from pleat.config.json_files import read_object
from pleat.config.providers.known import KEY_VARIABLES
from pleat.config.trust import is_trusted
from pleat.errors import UsageError
from pleat_tools.support.globs import matches
from pleat_tools.support.text import listed
from pleat_tools.support.values import ToolError

_NEED_TRUST = ("hooks", "env", "enabledPlugins", "disableAllHooks")
_FOR_CLAUDE_CODE = re.compile(r"(ANTHROPIC|CLAUDE_CODE)_.*")


@dataclass
class Adopted(Remarks):
    layers: dict[Path, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))  # as Pleat's settings
    trusted: list[Path] = field(default_factory=list)  # the project's files that count
    of_projects_plugins: list[Path] = field(default_factory=list)  # files with hooks, which count as the project's
    untrusted: list[Path] = field(default_factory=list)
    plugins: list[Plugin] = field(default_factory=list)
    users_variables: dict[str, str] = field(default_factory=dict, repr=False)
    projects_variables: dict[str, str] = field(default_factory=dict, repr=False)
    excluded_rules: list[str] = field(default_factory=list)  # patterns of rules files
    excluded_by_project: list[str] = field(default_factory=list)  # These cannot reach the user's own files.

    def check_trust(self, file: Path) -> bool:
        """Return whether a project's file that can start programs is trusted, and list it as trusted or left out."""
        if is_trusted(file):
            self.trusted.append(file)
            return True
        self.untrusted.append(file)
        self.left_out.append(f"{file} can start programs, and is left out. Read it, then run `pleat trust`.")
        return False


def adopt(workspace: Path) -> Adopted:
    """Return what Pleat takes from a workspace's Claude Code set-up.

    A worktree has the set-up of the checkout that it came from.
    """
    found, folders = Adopted(), sources.list_project_folders(paths.map_to_checkout(workspace))
    settings = sources.read_settings(folders, found)
    counting = [source for source in settings if not _needs_trust(source) or found.check_trust(source.file)]
    for source in settings:
        keys.name_unused_keys(source, found)
        _take_exclusions(source, found)
    _take_plan_mode(settings, found)
    found.plugins = plugins.list_enabled(counting, folders, found)
    for source in counting:
        _take_variables(source, found)
    _take_hooks(counting, found)
    _take_servers(workspace, folders, settings, found)
    return found


def _needs_trust(source: Source) -> bool:
    """Return whether a file is a project's, and sets something that bears on which programs start."""
    return source.scope == "project" and any(source.given.get(key, {}) != {} for key in _NEED_TRUST)


def _take_exclusions(source: Source, found: Adopted) -> None:
    """Add a file's valid `claudeMdExcludes` patterns to `found`, and name the others as left out."""
    taken = found.excluded_by_project if source.scope == "project" else found.excluded_rules
    for pattern in map(str, as_list(source.given.get("claudeMdExcludes"))):
        try:
            matches("/", pattern)
            taken.append(pattern)
        except ToolError as error:
            found.left_out.append(f"Part of claudeMdExcludes in {source.file} is left out. {error}")


def _take_plan_mode(settings: list[Source], found: Adopted) -> None:
    """Start in plan mode if the settings ask for it. A project can ask for plan mode, but cannot end the user's."""
    chosen = [source for source in settings if "defaultMode" in source.table("permissions")]
    by_user = [source for source in chosen if source.scope != "project"]
    for source in (*chosen[-1:], *by_user[-1:]):
        if source.table("permissions")["defaultMode"] == "plan":
            found.layers[source.file]["permissions"] = {"mode": "plan"}


def _take_variables(source: Source, found: Adopted) -> None:
    """Add a file's `env` to `found`, but for Claude Code's own variables and models' keys, which no command may get."""
    given = {name: _format_variable(value) for name, value in source.table("env").items() if value is not None}
    usable = (name for name in given if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and "\0" not in given[name])
    taken = {name: given[name] for name in usable if not _FOR_CLAUDE_CODE.fullmatch(name) and name not in KEY_VARIABLES}
    if source.scope == "project":
        found.projects_variables.update(taken)
    else:
        found.users_variables.update(taken)
    if rest := [name for name in given if name not in taken]:
        found.unused.append(f"These variables of {source.file} are not passed on: {listed(rest, 50)}.")


def _format_variable(value: object) -> str:
    """Return a value of `env` as text, with $PATH filled in.

    People write `$PATH:/opt/x` here, and mean it as a shell would.
    """
    text = value if isinstance(value, str) else json.dumps(value)
    return re.sub(r"\$PATH\b|\$\{PATH\}", lambda _: os.environ.get("PATH", ""), text)


def _take_hooks(counting: list[Source], found: Adopted) -> None:
    """Add the hooks of some settings and of the plugins to `found`. Only a managed file turns off its own."""
    switches = [each.given["disableAllHooks"] for each in counting if "disableAllHooks" in each.given]
    are_off = switches[-1:] == [True]
    sections: list[tuple[Path, dict[str, Any], dict[str, str]]] = []
    for source in counting:
        is_off = source.given.get("disableAllHooks") is True if source.scope == "managed" else are_off
        if not is_off:
            sections.append((source.file, source.table("hooks"), {}))
    if not are_off:
        for plugin in found.plugins:
            for file, given in plugin.read_sections("hooks", "hooks/hooks.json", found):
                sections.append((file, given, plugin.variables))
                if not plugin.is_users:
                    found.of_projects_plugins.append(file)
    for file, given, variables in sections:
        if taken := hooks.translate_hooks(given, file, variables, found):
            found.layers[file]["hooks"] = taken


def _take_servers(workspace: Path, folders: list[Path], settings: list[Source], found: Adopted) -> None:
    """Add the MCP servers of the plugins, the user and the project to `found`. Of two with one name, the later wins."""
    state = servers.UsersState(folders, found)
    of_plugins = _list_plugin_servers(found)
    of_project = _list_project_servers(folders, settings, state, found)
    variables = {**found.users_variables, "CLAUDE_PROJECT_DIR": str(workspace)}
    entries = (*of_plugins, *state.list_for_all_projects(), *of_project, *state.list_for_this_project())
    by_name = {entry.name: entry for entry in entries}
    for name, entry in by_name.items():
        if servers.is_turned_off(entry, settings, state):
            continue
        if server := servers.translate_server(entry, variables, found):
            found.layers[entry.file].setdefault("mcp_servers", {})[name] = server


def _list_plugin_servers(found: Adopted) -> list[servers.Entry]:
    """Return the servers of the enabled plugins, each named `plugin_PLUGIN_SERVER`."""
    entries = []
    for plugin in found.plugins:
        for file, section in plugin.read_sections("mcpServers", ".mcp.json", found):
            for entry in servers.list_entries(section, file):
                name = f"plugin_{plugin.name}_{entry.name}"
                entries.append(servers.Entry(name, entry.given, file, plugin.variables))
    return entries


def _list_project_servers(
    folders: list[Path], settings: list[Source], state: servers.UsersState, found: Adopted
) -> list[servers.Entry]:
    """Return the servers in the project's trusted .mcp.json files. A file whose servers are all off needs no trust."""
    entries: list[servers.Entry] = []
    for folder in folders:
        file = folder / ".mcp.json"
        if not file.is_file():
            continue
        try:
            listed_here = servers.list_entries(get_table(read_object(file), "mcpServers"), file)
        except UsageError as error:
            found.left_out.append(f"Left out: {error}")
            continue
        is_any_on = any(not servers.is_turned_off(each, settings, state) for each in listed_here)
        if is_any_on and found.check_trust(file):
            entries += (replace(each, variables=found.projects_variables) for each in listed_here)
    return entries
