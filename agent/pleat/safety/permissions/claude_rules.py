"""The deny and ask rules in Claude Code's settings. They can only hold the agent back, so they need no trust."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from pleat.config.claude_code.sources import Source, items
from pleat.extensions import claude_names
from pleat.safety.permissions import rules
from pleat_tools.support.text import listed

_KINDS = {"Bash": "bash", "Read": "read", "Edit": "write", "Write": "write", "MultiEdit": "write", "WebFetch": "net"}
_ON_AN_ARGUMENT = re.compile(r"\w+:(true|false)|timeout:\d+")  # as in Bash(run_in_background:true)
_ALSO_NAMES = {"Edit": "write_file", "Read": "grep"}  # There, these stand for every tool that edits, or that reads.


def adopted(files: list[Source], root: Path, left_out: list[str]) -> dict[str, list[str]]:
    """The rules under "deny" and "ask", in Pleat's form. A sentence is added to `left_out` for those that have none."""
    found: dict[str, list[str]] = {"deny": [], "ask": []}
    for source in files:
        folder, faulty = source.file.parents[1], defaultdict[tuple[str, str], list[str]](list)
        for verdict, theirs in _listed_in(source):
            ours = translated(theirs, None if folder == root else folder)
            if fault := _fault_of(ours[0]):
                faulty[verdict, fault].append(theirs)
                continue
            found[verdict] += ours
            if verdict == "deny":  # There, a file that may not be read may not be edited either.
                found[verdict] += (f"write({path})" for path in rules.arguments_of(tuple(ours), "read"))
        for rule in _of_its_sandbox(source, root, faulty):
            (faulty["deny", fault] if (fault := rules.fault_of(rule, [])) else found["deny"]).append(rule)
        for (verdict, fault), names in faulty.items():
            left_out.append(f"The {verdict} rule {listed(names, 50)} of {source.file} is left out: {fault}.")
    return found


def _fault_of(rule: str) -> str:
    if re.match(r"[A-Z]\w*\(|mcp__.*\(|\w+\(!", rule):
        return "Pleat has no rule of that kind"
    return rules.fault_of(rule, list(claude_names.TOOLS))


def _listed_in(source: Source) -> list[tuple[str, str]]:
    return [
        (verdict, str(rule)) for verdict in ("deny", "ask") for rule in items(source.table("permissions").get(verdict))
    ]


def _of_its_sandbox(source: Source, root: Path, faulty: dict[tuple[str, str], list[str]]) -> list[str]:
    """Its paths are ordinary ones: /x is at the root."""
    sandbox, files = source.table("sandbox"), source.table("sandbox", "filesystem")
    allowed = [_place(each, root) for each in items(files.get("allowRead"))]
    denied: dict[str, Any] = {"read": [], "write": files.get("denyWrite")}
    for each in items(files.get("denyRead")):
        has_exceptions = any(path.is_relative_to(_place(each, root)) for path in allowed)
        (faulty["deny", "allowRead makes exceptions to it"] if has_exceptions else denied["read"]).append(str(each))
    denied["net"] = source.table("sandbox", "network").get("deniedDomains")
    found = [
        f"{kind}({re.sub('^/(?=/)', '', str(each))})"
        for kind, listed_ones in denied.items()
        for each in items(listed_ones)
    ]
    return found + ["outside(*)"] * (sandbox.get("allowUnsandboxedCommands") is False)


def _place(path: object, root: Path) -> Path:
    return root / os.path.expanduser(str(path))  # noqa: PTH111


def translated(rule: str, folder: Path | None = None) -> list[str]:
    """`folder` is the one that holds the settings, if that is not the workspace."""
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
