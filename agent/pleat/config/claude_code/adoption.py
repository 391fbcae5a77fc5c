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
from pleat.config.claude_code.sources import Remarks, Source, items, table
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

    def counts(self, file: Path) -> bool:
        """For a project's file that can start programs."""
        if is_trusted(file):
            self.trusted.append(file)
            return True
        self.untrusted.append(file)
        self.left_out.append(f"{file} can start programs, and is left out. Read it, then run `pleat trust`.")
        return False


def adopt(workspace: Path) -> Adopted:
    """A worktree has the set-up of the checkout that it came from."""
    found, folders = Adopted(), sources.project_folders(paths.in_checkout(workspace))
    settings = sources.read(folders, found)
    counting = [source for source in settings if not _needs_trust(source) or found.counts(source.file)]
    for source in settings:
        keys.name_the_rest(source, found)
        _take_exclusions(source, found)
    _take_plan_mode(settings, found)
    found.plugins = plugins.enabled(counting, folders, found)
    for source in counting:
        _take_variables(source, found)
    _take_hooks(counting, found)
    _take_servers(workspace, folders, settings, found)
    return found


def _needs_trust(source: Source) -> bool:
    return source.scope == "project" and any(source.given.get(key, {}) != {} for key in _NEED_TRUST)


def _take_exclusions(source: Source, found: Adopted) -> None:
    taken = found.excluded_by_project if source.scope == "project" else found.excluded_rules
    for pattern in map(str, items(source.given.get("claudeMdExcludes"))):
        try:
            matches("/", pattern)
            taken.append(pattern)
        except ToolError as error:
            found.left_out.append(f"Part of claudeMdExcludes in {source.file} is left out. {error}")


def _take_plan_mode(settings: list[Source], found: Adopted) -> None:
    """A project can ask for plan mode, but cannot end the user's."""
    chosen = [source for source in settings if "defaultMode" in source.table("permissions")]
    by_user = [source for source in chosen if source.scope != "project"]
    for source in (*chosen[-1:], *by_user[-1:]):
        if source.table("permissions")["defaultMode"] == "plan":
            found.layers[source.file]["permissions"] = {"mode": "plan"}


def _take_variables(source: Source, found: Adopted) -> None:
    """A model's key must reach no command."""
    given = {name: _as_variable(value) for name, value in source.table("env").items() if value is not None}
    usable = (name for name in given if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and "\0" not in given[name])
    taken = {name: given[name] for name in usable if not _FOR_CLAUDE_CODE.fullmatch(name) and name not in KEY_VARIABLES}
    (found.projects_variables if source.scope == "project" else found.users_variables).update(taken)
    if rest := [name for name in given if name not in taken]:
        found.unused.append(f"These variables of {source.file} are not passed on: {listed(rest, 50)}.")


def _as_variable(value: object) -> str:
    """People write `$PATH:/opt/x` here, and mean it as a shell would."""
    text = value if isinstance(value, str) else json.dumps(value)
    return re.sub(r"\$PATH\b|\$\{PATH\}", lambda _: os.environ.get("PATH", ""), text)


def _take_hooks(counting: list[Source], found: Adopted) -> None:
    switches = [each.given["disableAllHooks"] for each in counting if "disableAllHooks" in each.given]
    are_off = switches[-1:] == [True]
    sections: list[tuple[Path, dict[str, Any], dict[str, str]]] = []
    for source in counting:
        is_off = source.given.get("disableAllHooks") is True if source.scope == "managed" else are_off
        sections += [] if is_off else [(source.file, source.table("hooks"), {})]
    for plugin in [] if are_off else found.plugins:
        for file, given in plugin.sections("hooks", "hooks/hooks.json", found):
            sections.append((file, given, plugin.variables))
            found.of_projects_plugins += [] if plugin.is_users else [file]
    for file, given, variables in sections:
        if taken := hooks.translated(given, file, variables, found):
            found.layers[file]["hooks"] = taken


def _take_servers(workspace: Path, folders: list[Path], settings: list[Source], found: Adopted) -> None:
    state = servers.UsersState(folders, found)
    of_plugins = [
        servers.Entry(f"plugin_{plugin.name}_{entry.name}", entry.given, file, plugin.variables)
        for plugin in found.plugins
        for file, section in plugin.sections("mcpServers", ".mcp.json", found)
        for entry in servers.entries(section, file)
    ]
    of_project: list[servers.Entry] = []
    for file in (folder / ".mcp.json" for folder in folders if (folder / ".mcp.json").is_file()):
        try:
            listed_here = servers.entries(table(read_object(file), "mcpServers"), file)
        except UsageError as error:
            found.left_out.append(f"Left out: {error}")
            continue
        if any(not servers.is_turned_off(each, settings, state) for each in listed_here) and found.counts(file):
            of_project += (replace(each, variables=found.projects_variables) for each in listed_here)

    variables = {**found.users_variables, "CLAUDE_PROJECT_DIR": str(workspace)}
    by_name = {entry.name: entry for entry in (*of_plugins, *state.everywhere(), *of_project, *state.here())}
    for name, entry in by_name.items():
        if not servers.is_turned_off(entry, settings, state) and (
            server := servers.translated(entry, variables, found)
        ):
            found.layers[entry.file].setdefault("mcp_servers", {})[name] = server
