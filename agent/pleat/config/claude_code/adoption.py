"""Gathering a Claude Code set-up. What in a project can start programs counts only once the user has trusted it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pleat.config import paths
from pleat.config.claude_code import hooks, keys, plugins, servers, sources
from pleat.config.claude_code.plugins import Plugin
from pleat.config.claude_code.sources import Remarks, Source, items, table
from pleat.config.json_files import read_object
from pleat.config.trust import is_trusted
from pleat.errors import UsageError
from pleat.providers.known import PROVIDERS
from pleat_tools.support.text import listed

_NEED_TRUST = ("hooks", "env", "enabledPlugins", "disableAllHooks")
_FOR_CLAUDE_CODE = re.compile(r"(ANTHROPIC|CLAUDE_CODE)_.*")


@dataclass
class Adopted(Remarks):
    layers: dict[Path, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))  # as Pleat's settings
    trusted: list[Path] = field(default_factory=list)  # the project's files that count
    untrusted: list[Path] = field(default_factory=list)
    plugins: list[Plugin] = field(default_factory=list)
    users_variables: dict[str, str] = field(default_factory=dict, repr=False)
    projects_variables: dict[str, str] = field(default_factory=dict, repr=False)
    excluded_rules: list[str] = field(default_factory=list)  # patterns of rules files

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
    counting = [
        source
        for source in settings
        if source.scope != "project" or not any(map(source.given.get, _NEED_TRUST)) or found.counts(source.file)
    ]
    for source in settings:
        keys.name_the_rest(source, found)
        found.excluded_rules += map(str, items(source.given.get("claudeMdExcludes")))
    chosen_modes = [source for source in settings if "defaultMode" in source.table("permissions")]
    if chosen_modes and chosen_modes[-1].table("permissions")["defaultMode"] == "plan":
        found.layers[chosen_modes[-1].file]["permissions"] = {"mode": "plan"}
    found.plugins = plugins.enabled(counting, folders, found)
    for source in counting:
        _take_variables(source, found)
    _take_hooks(settings, counting, found)
    _take_servers(workspace, folders, settings, found)
    return found


def _take_variables(source: Source, found: Adopted) -> None:
    """A model's key must reach no command."""
    given = {name: str(value) for name, value in source.table("env").items()}
    keys_of_models = {provider.key_variable for provider in PROVIDERS.values()}
    usable = (name for name in given if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and "\0" not in given[name])
    taken = {
        name: given[name] for name in usable if not _FOR_CLAUDE_CODE.fullmatch(name) and name not in keys_of_models
    }
    (found.projects_variables if source.scope == "project" else found.users_variables).update(taken)
    if rest := [name for name in given if name not in taken]:
        found.unused.append(f"These variables of {source.file} are not passed on: {listed(rest, 50)}.")


def _take_hooks(settings: list[Source], counting: list[Source], found: Adopted) -> None:
    """A file that is not trusted can turn the project's hooks off, but not the user's."""

    def are_off(deciding: list[Source]) -> bool:
        return (
            next((each.given["disableAllHooks"] for each in deciding[::-1] if "disableAllHooks" in each.given), 0)
            is True
        )

    sections: list[tuple[Path, dict[str, Any], dict[str, str]]] = []
    for source in counting:
        deciding = {"user": counting, "project": settings, "managed": [source]}[source.scope]
        sections += [] if are_off(deciding) else [(source.file, source.table("hooks"), {})]
    for plugin in [] if are_off(counting) else found.plugins:
        sections += ((*each, plugin.variables) for each in plugin.sections("hooks", "hooks/hooks.json", found))
    for file, given, variables in sections:
        if taken := hooks.translated(given, file, variables, found):
            found.layers[file]["hooks"] = taken


def _take_servers(workspace: Path, folders: list[Path], settings: list[Source], found: Adopted) -> None:
    state = servers.UsersState(folders)
    of_plugins = [
        servers.Entry(f"plugin_{plugin.name}_{entry.name}", entry.given, file, plugin.variables)
        for plugin in found.plugins
        for file, section in plugin.sections("mcpServers", ".mcp.json", found)
        for entry in servers.entries(section, file)
    ]
    of_project = []
    for file in (folder / ".mcp.json" for folder in folders if (folder / ".mcp.json").is_file()):
        try:
            listed_here = servers.entries(table(read_object(file), "mcpServers"), file)
        except UsageError as error:
            found.left_out.append(f"Left out: {error}")
            continue
        if any(not servers.is_turned_off(each, settings, state) for each in listed_here) and found.counts(file):
            of_project += listed_here

    variables = {**found.users_variables, **found.projects_variables, "CLAUDE_PROJECT_DIR": str(workspace)}
    by_name = {entry.name: entry for entry in (*of_plugins, *state.everywhere(), *of_project, *state.here())}
    for name, entry in by_name.items():
        if not servers.is_turned_off(entry, settings, state) and (
            server := servers.translated(entry, variables, found)
        ):
            found.layers[entry.file].setdefault("mcp_servers", {})[name] = server
