"""Naming each key of Claude Code's settings that Pleat does not act on."""

import re
from collections.abc import Iterator
from typing import Any

from pleat.config.claude_code.sources import Remarks, Source
from pleat_tools.support.text import listed

HONOURED = {
    "hooks", "disableAllHooks", "env", "enabledPlugins", "claudeMdExcludes",
    "disabledMcpjsonServers", "deniedMcpServers", "allowedMcpServers", "permissions.deny", "permissions.ask",
    "sandbox.filesystem.denyRead", "sandbox.filesystem.denyWrite", "sandbox.network.deniedDomains",
    "sandbox.allowUnsandboxedCommands",
}  # fmt: skip
_GROUPS = ("permissions", "sandbox", "sandbox.filesystem", "sandbox.network")
_OBJECTS = (*_GROUPS, "hooks", "env", "enabledPlugins")
# A key that is not known yet is taken for a guard by its name.
_HOLDS_BACK = re.compile(
    r"(^|\.)(deny|denied|block|strict|allowManaged|availableModels|credentials|skillOverrides)|^permissions\.dis"
)


def name_unused_keys(source: Source, remarks: Remarks) -> None:
    """Add remarks on the keys of a file that Pleat does not act on. Those that look like limits are warned of."""
    rest = {key: value for key, value in _flatten_keys(source.given) if key not in HONOURED}
    if rest.get("permissions.defaultMode") == "plan":
        del rest["permissions.defaultMode"]
    guards = [key for key, value in rest.items() if value and _HOLDS_BACK.search(key)]
    misshapen = (
        key for key, value in _flatten_keys(source.given) if key in _OBJECTS and value and not isinstance(value, dict)
    )
    for key in misshapen:
        remarks.left_out.append(f"{key} in {source.file} is left out: it should be an object, in braces.")
    if guards:
        remarks.left_out.append(f"These limits of {source.file} do not hold in Pleat: {listed(guards, 50)}.")
    if others := [key for key in rest if key not in guards]:
        remarks.unused.append(f"These keys of {source.file} are not used: {listed(others, 200)}.")


def _flatten_keys(given: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each key with its value. Those inside a known group get dotted names, such as `permissions.deny`."""
    for name, value in given.items():
        if prefix + name in _GROUPS and isinstance(value, dict):
            yield from _flatten_keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
