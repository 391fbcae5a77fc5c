"""The deny rules in Claude Code's settings. They can only forbid, so they count without being trusted."""

import re
from pathlib import Path

from pleat.config.json_files import read_object
from pleat.config.other_agents import CLAUDE_SETTINGS_FILES
from pleat.errors import UsageError
from pleat.extensions import claude_names
from pleat.safety import rules

_KINDS = {"Bash": "bash", "Read": "read", "Edit": "write", "Write": "write", "WebFetch": "net"}


def denied(folders: list[Path], left_out: list[str]) -> list[str]:
    """The rules in Pleat's form. A sentence is added to `left_out` for each that has none."""
    found = []
    for file in (folder / name for folder in dict.fromkeys(folders) for name in CLAUDE_SETTINGS_FILES):
        for theirs in _listed_in(file, left_out):
            ours = _translated(theirs)
            if fault := rules.fault_of(ours, list(claude_names.TOOLS)):
                left_out.append(f"The deny rule {theirs} of {file} is left out: {fault}.")
            else:
                found.append(ours)
    return found


def _listed_in(file: Path, left_out: list[str]) -> list[str]:
    try:
        permissions = read_object(file).get("permissions") if file.is_file() else None
    except UsageError as error:
        left_out.append(f"Any deny rules in this file do not hold: {error}")
        return []
    listed = permissions.get("deny") if isinstance(permissions, dict) else None
    return [str(rule) for rule in listed] if isinstance(listed, list) else []


def _translated(rule: str) -> str:
    name, _, argument = rule.strip().removesuffix(")").partition("(")
    if not argument:
        return next((ours for ours, theirs in claude_names.TOOLS.items() if name in theirs), name)
    if name not in _KINDS:
        return f"{name}:{argument}"  # No tool has this name, so it is reported.
    if name != "Bash":
        argument = re.sub(r"^(domain:|\.?/)", "", argument)  # There, /x is in the project and //x is at the root.
    return f"{_KINDS[name]}({argument})"
