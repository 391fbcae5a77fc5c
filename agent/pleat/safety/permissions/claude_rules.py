"""The deny and ask rules in Claude Code's settings. They can only hold the agent back, so they need no trust."""

import re
from pathlib import Path

from pleat.config.json_files import read_object
from pleat.config.other_agents import CLAUDE_SETTINGS_FILES
from pleat.errors import UsageError
from pleat.extensions import claude_names
from pleat.safety.permissions import rules

_KINDS = {"Bash": "bash", "Read": "read", "Edit": "write", "Write": "write", "WebFetch": "net"}
_ALSO_NAMES = {"Edit": "write_file", "Read": "grep"}  # There, these stand for every tool that edits, or that reads.


def adopted(folders: list[Path], root: Path, left_out: list[str]) -> dict[str, list[str]]:
    """The rules under "deny" and "ask", in Pleat's form. A sentence is added to `left_out` for each that has none."""
    found: dict[str, list[str]] = {"deny": [], "ask": []}
    for folder in dict.fromkeys(folders):
        for file in (folder / name for name in CLAUDE_SETTINGS_FILES):
            for verdict, theirs in _listed_in(file, left_out):
                ours = _translated(theirs, None if folder == root else folder)
                if fault := rules.fault_of(ours[0], list(claude_names.TOOLS)):
                    left_out.append(f"The {verdict} rule {theirs} of {file} is left out: {fault}.")
                    continue
                found[verdict] += ours
                if verdict == "deny":  # There, a file that may not be read may not be edited either.
                    found[verdict] += (f"write({path})" for path in rules.arguments_of(tuple(ours), "read"))
    return found


def _listed_in(file: Path, left_out: list[str]) -> list[tuple[str, str]]:
    try:
        permissions = read_object(file).get("permissions") if file.is_file() else None
    except UsageError as error:
        left_out.append(f"Any deny rules in this file do not hold: {error}")
        return []
    if not isinstance(permissions, dict):
        return []
    lists = {verdict: permissions.get(verdict) for verdict in ("deny", "ask")}
    return [(verdict, str(rule)) for verdict, listed in lists.items() if isinstance(listed, list) for rule in listed]


def _translated(rule: str, folder: Path | None) -> list[str]:
    """`folder` is the one that holds the settings, if that is not the workspace."""
    name, _, argument = rule.strip().removesuffix(")").partition("(")
    if not argument:
        tool = next((ours for ours, theirs in claude_names.TOOLS.items() if name in theirs), name)
        return [tool, _ALSO_NAMES[name]] if name in _ALSO_NAMES else [tool]
    if not (kind := _KINDS.get(name)):
        return [f"{name}:{argument}"]  # No tool has this name, so it is reported.
    if kind in ("bash", "net"):
        return [f"{kind}({argument.removeprefix('domain:')})"]
    path = re.sub(r"^\.?/", "", argument)  # There, /x is in the project and //x is at the root.
    is_in_folder = folder and "/" in path.rstrip("/") and not path.startswith(("/", "~"))
    return [f"{kind}({path})", f"{kind}({folder}/{path})"] if is_in_folder else [f"{kind}({path})"]
