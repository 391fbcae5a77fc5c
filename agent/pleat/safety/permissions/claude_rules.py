"""The deny and ask rules in Claude Code's settings. They can only hold the agent back, so they need no trust."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from pleat.config.claude_code.sources import Source, as_list
from pleat.extensions import claude_names
from pleat.safety.permissions import rules
from pleat_tools.support.text import listed

_KINDS = {"Bash": "bash", "Read": "read", "Edit": "write", "Write": "write", "MultiEdit": "write", "WebFetch": "net"}
_ON_AN_ARGUMENT = re.compile(r"\w+:(true|false)|timeout:\d+")  # as in Bash(run_in_background:true)
_ALSO_NAMES = {"Edit": "write_file", "Read": "grep"}  # There, these stand for every tool that edits, or that reads.


def adopt_rules(files: list[Source], root: Path, left_out: list[str]) -> dict[str, list[str]]:
    """Return the "deny" and "ask" rules of some files in Pleat's form.

    A sentence is added to `left_out` for those that have no such form.
    """
    found: dict[str, list[str]] = {"deny": [], "ask": []}
    for source in files:
        folder = source.file.parents[1]
        faulty: dict[tuple[str, str], list[str]] = defaultdict(list)  # by verdict and fault
        for verdict, theirs in _list_rules(source):
            ours = translate_rule(theirs, None if folder == root else folder)
            if fault := _find_fault(ours[0]):
                faulty[verdict, fault].append(theirs)
                continue
            found[verdict] += ours
            if verdict == "deny":  # There, a file that may not be read may not be edited either.
                found[verdict] += (f"write({path})" for path in rules.list_arguments(tuple(ours), "read"))
        for rule in _translate_sandbox_limits(source, root, faulty):
            if fault := rules.find_fault(rule, []):
                faulty["deny", fault].append(rule)
            else:
                found["deny"].append(rule)
        for (verdict, fault), names in faulty.items():
            left_out.append(f"The {verdict} rule {listed(names, 50)} of {source.file} is left out: {fault}.")
    return found


def _find_fault(rule: str) -> str:
    """Return why a translated rule could never match, or an empty text."""
    if re.match(r"[A-Z]\w*\(|mcp__.*\(|\w+\(!", rule):
        return "Pleat has no rule of that kind"
    return rules.find_fault(rule, list(claude_names.TOOLS))


def _list_rules(source: Source) -> list[tuple[str, str]]:
    """Return a file's deny and ask rules, each after its verdict."""
    permissions = source.table("permissions")
    return [(verdict, str(rule)) for verdict in ("deny", "ask") for rule in as_list(permissions.get(verdict))]


def _translate_sandbox_limits(source: Source, root: Path, faulty: dict[tuple[str, str], list[str]]) -> list[str]:
    """Return deny rules for the limits in a file's `sandbox` section, and add to `faulty` those that have none.

    That section's paths are ordinary ones: /x is at the root.
    """
    sandbox, files = source.table("sandbox"), source.table("sandbox", "filesystem")
    allowed = [_expand_path(each, root) for each in as_list(files.get("allowRead"))]
    denied: dict[str, Any] = {"read": [], "write": files.get("denyWrite")}
    for each in as_list(files.get("denyRead")):
        has_exceptions = any(path.is_relative_to(_expand_path(each, root)) for path in allowed)
        if has_exceptions:
            faulty["deny", "allowRead makes exceptions to it"].append(str(each))
        else:
            denied["read"].append(str(each))
    denied["net"] = source.table("sandbox", "network").get("deniedDomains")
    found = []
    for kind, subjects in denied.items():
        for subject in as_list(subjects):
            argument = re.sub("^/(?=/)", "", str(subject))
            found.append(f"{kind}({argument})")
    if sandbox.get("allowUnsandboxedCommands") is False:
        found.append("outside(*)")
    return found


def _expand_path(path: object, root: Path) -> Path:
    return root / os.path.expanduser(str(path))  # noqa: PTH111


def translate_rule(rule: str, folder: Path | None = None) -> list[str]:
    """Return one of Claude Code's rules as Pleat's: `Bash(git push:*)` gives `bash(git push:*)`.

    `folder` is the one that holds the settings, if that is not the workspace.
    """
    name, _, argument = rule.strip().removesuffix(")").partition("(")
    if name == "NotebookEdit":
        name, argument = "Edit", "*.ipynb" if argument in ("", "*") else argument
    if argument in ("", "*"):
        tool = next((ours for ours, theirs in claude_names.TOOLS.items() if name in theirs), name)
        return [tool, _ALSO_NAMES[name]] if name in _ALSO_NAMES else [tool]
    if not (kind := _KINDS.get(name)) or _ON_AN_ARGUMENT.fullmatch(argument):
        return [rule]  # It has no form here, and is reported.
    if kind in ("bash", "net"):
        return [f"{kind}({argument.removeprefix('domain:')})"]
    path = re.sub(r"^\.?/", "", argument)  # There, /x is in the project and //x is at the root.
    is_in_folder = folder and "/" in path.rstrip("/") and not path.startswith(("/", "~"))
    return [f"{kind}({path})", f"{kind}({folder}/{path})"] if is_in_folder else [f"{kind}({path})"]
