"""Settings that a project already has for other agents: its MCP servers and its hooks.

Both start programs, so a file counts only once the user has trusted it.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from pleat.config.json_files import read_object
from pleat.config.merging import unset_variables
from pleat.config.schema import HookEvent, HookGroup, McpServer, Section
from pleat.config.trust import is_trusted
from pleat.errors import UsageError
from pleat_tools.support.workspace import repository_root

CLAUDE_SETTINGS_FILES = (".claude/settings.json", ".claude/settings.local.json")
_SERVER_FILE = ".mcp.json"


@dataclass
class Adopted:
    layers: dict[Path, dict[str, Any]] = field(default_factory=dict)  # the settings of each trusted file
    untrusted: list[Path] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # sentences on what is not used, and why


def adopt(root: Path) -> Adopted:
    found = Adopted()
    for folder in dict.fromkeys((repository_root(root) or root, root)):
        names = () if folder == Path.home().resolve() else (_SERVER_FILE, *CLAUDE_SETTINGS_FILES)
        for file in (folder / name for name in names if (folder / name).is_file()):
            try:
                given = read_object(file)
            except UsageError as error:
                found.left_out.append(f"Left out: {error}")
                continue
            section = given.get("mcpServers" if file.name == _SERVER_FILE else "hooks")
            if not section or not isinstance(section, dict):
                continue
            if not is_trusted(file):
                found.untrusted.append(file)
                found.left_out.append(f"{file} can start programs, and is left out. Read it, then run `pleat trust`.")
            elif file.name == _SERVER_FILE:
                found.layers[file] = {"mcp_servers": _servers(section, file, found.left_out)}
            else:
                found.layers[file] = {"hooks": _hooks(section, file, found.left_out)}
    return found


def _servers(given: dict[str, Any], file: Path, left_out: list[str]) -> dict[str, Any]:
    servers = {}
    for name, entry in given.items():
        known = (
            {key: value for key, value in entry.items() if key in McpServer.model_fields}
            if isinstance(entry, dict)
            else {}
        )
        unset = unset_variables(json.dumps(known))
        if fault := (f"${unset[0]} is not set" if unset else _fault(McpServer, known)):
            left_out.append(f"The MCP server {name} of {file} is left out: {fault}.")
        else:
            servers[name] = known
    return servers


def _hooks(given: dict[str, Any], file: Path, left_out: list[str]) -> dict[str, Any]:
    hooks: dict[str, list[Any]] = defaultdict(list)
    for event, groups in given.items():
        for group in groups if isinstance(groups, list) else [groups]:
            entries = group.get("hooks") if isinstance(group, dict) else None
            for hook in entries if isinstance(entries, list) else [None]:
                single = {"matcher": group.get("matcher") or "", "hooks": [hook]} if hook else {}
                if fault := _fault(HookGroup, single) if event in get_args(HookEvent) else "Pleat has no such event":
                    left_out.append(f"A {event} hook of {file} is left out: {fault}.")
                else:
                    hooks[event].append(single)
    return dict(hooks)


def _fault(kind: type[Section], given: dict[str, Any]) -> str:
    try:
        kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{first['loc'][-1] if first['loc'] else 'it'} {re.sub('^(Value error, |Input )', '', first['msg'])}"
    return ""
