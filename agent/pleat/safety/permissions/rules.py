"""Permission rules, and whether one names a tool, a command or a path."""

import difflib
import re
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from pleat.errors import UsageError
from pleat_tools.sandbox.network import addresses
from pleat_tools.shell import syntax
from pleat_tools.shell.syntax import UNKNOWN, Words
from pleat_tools.support.globs import matches
from pleat_tools.support.workspace import Workspace

Rules = tuple[str, ...]


def list_arguments(rules: Rules, kind: str) -> list[str]:
    """Return the arguments of the rules of one kind: for "bash", the rule `bash(git push)` gives "git push"."""
    return [found[1].strip() for rule in rules if (found := re.fullmatch(rf"{kind}\((.*)\)", rule))]


def names_tool(rules: Rules, tool: str) -> bool:
    """Return whether one of some rules names a whole tool. `mcp__SERVER` names every tool of that server."""
    for rule in rules:
        if "(" in rule:
            continue
        if fnmatchcase(tool, rule) or (rule.startswith("mcp__") and fnmatchcase(tool, f"{rule}__*")):
            return True
    return False


def names_path(rules: Rules, kind: str, path: Path, workspace: Workspace, to_allow: bool = False) -> bool:
    """Return whether one of the `read` or `write` rules, as `kind` says, names a path.

    A relative pattern allows only inside the workspace, but denies anywhere, and denies all under a folder.
    """
    name = workspace.name(path)
    for pattern in list_arguments(rules, kind):
        pattern = re.sub("^~", lambda _: str(Path.home()), pattern).rstrip("/")
        is_absolute = pattern.startswith("/")
        if to_allow and not is_absolute and not workspace.is_inside(path):
            continue
        subject = PurePath(path if is_absolute else name)
        places = [subject] if to_allow else [subject, *subject.parents]
        if any(matches(workspace.normalize_name(place), workspace.normalize_name(pattern)) for place in places):
            return True
    return False


def split_prefix(prefix: str) -> Words:
    """Return the words of a rule's command prefix, without a wildcard at its end."""
    prefix = re.sub(r"[ :]?\*$", "", prefix)  # Other agents write a prefix as `git push:*`.
    try:
        return tuple(shlex.split(prefix))
    except ValueError:
        return tuple(prefix.split())


def might_be(words: Words, prefix: str) -> bool:
    """Return whether a simple command might be what a rule's prefix names.

    `git push` is also `sudo /usr/bin/git -C x push`, and `git $VERB`.
    """
    program, *wanted = split_prefix(prefix) or ("",)
    if not program or words[0] == UNKNOWN:
        return True
    for start, word in enumerate(syntax.list_possible_programs(words)):
        rest = words[start + 1 :]
        is_the_program = PurePath(word).name == PurePath(program).name
        if is_the_program and (rest[:1] == (UNKNOWN,) or all(each in rest for each in wanted)):
            return True
        if any(fits_wildcards(" ".join((name, *rest)), prefix) for name in (word, PurePath(word).name)):
            return True
    return False


def fits_wildcards(command: str, pattern: str) -> bool:
    """Return whether a pattern has a * and fits a command.

    In a deny or an ask rule, * stands for any text: `mkfs*` is also `mkfs.ext4`.
    """
    only_stars = re.sub(r"[\[?]", r"[\g<0>]", pattern)
    forms = (only_stars, f"{only_stars} *")
    return "*" in pattern and any(fnmatchcase(text, form) for form in forms for text in (command, f" {command} "))


def refuse_unmatchable(rules: Rules, tools: Iterable[str], to_allow: bool = False) -> None:
    """Raise UsageError for a rule that can never match, as such a deny rule would be trusted in vain."""
    names = list(tools)
    for rule in rules:
        if fault := find_fault(rule, names, to_allow):
            raise UsageError(f"The permission rule {rule!r} can never match: {fault}.")


def find_fault(rule: str, tools: list[str], to_allow: bool = False) -> str:
    """Return why a rule can never match, or an empty text if it can."""
    kind, _, argument = rule.removesuffix(")").partition("(")
    if not argument:
        if rule.startswith("mcp") or any(fnmatchcase(tool, rule) for tool in tools):
            return ""
        close = difflib.get_close_matches(rule.lower(), tools, 1, 0.5)
        if close:
            return f"there is no such tool; did you mean {close[0]}"
        return "there is no such tool"
    if odd := next((character for character in rule if not character.isprintable()), None):
        return f"it holds the invisible character U+{ord(odd):04X}"
    if kind == "net":
        return _find_host_fault(argument)
    if kind in ("read", "write"):
        if argument.strip().startswith(("../", "$")):
            return "a path starts in the workspace, at / or at ~"
        return ""
    return _find_command_fault(rule, argument, to_allow)


def _find_host_fault(argument: str) -> str:
    """Return why the argument of a `net` rule can never match, or an empty text."""
    try:
        _, port = addresses.split(argument)
    except ValueError:
        return "it names a host, or HOST:PORT, with no scheme and no path"
    return "a port is at most 65535" if port.isdecimal() and int(port) > 65535 else ""


def _find_command_fault(rule: str, argument: str, to_allow: bool) -> str:
    """Return why a rule whose argument is a command can never match, or an empty text."""
    if odd := next((character for character in rule if character in "‘’“”–—"), None):
        return f"it holds the typographic {odd}"
    words = split_prefix(argument.strip())
    if any("*" in word for word in words):
        return "an allow rule names a command's first words, so * may stand only at its end" if to_allow else ""
    command = shlex.join(words) if "'" in argument else " ".join(words)
    if words and syntax.parse(command).parts[:1] != (words,):
        return "a rule names the first words of one simple command, with no operator, redirection or variable"
    return ""
