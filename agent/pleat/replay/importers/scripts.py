"""The calls inside one of Codex's scripts, such as `text(await tools.exec_command({cmd: "ls"}))`. Nothing is run."""

import functools
import json
import re
from typing import Any

from tree_sitter import Node

from pleat_tools.editing.syntax_errors import load_parser
from pleat_tools.shell.syntax import walk

DEEPEST = 10  # values inside values, or names of names


def parse_calls(script: str) -> list[tuple[str, Any]]:
    """Return the tool's name and the argument of each call in a script.

    What only a run would tell stays as it is written.
    """
    nodes = list(walk(load_parser("javascript", "language").parse(script.encode(errors="replace")).root_node))
    constants = {
        _read_source(node.child_by_field_name("name")): node.child_by_field_name("value")
        for node in nodes
        if node.type == "variable_declarator"
    }
    calls = []
    for node in nodes:
        if node.type != "call_expression":
            continue
        if name := re.fullmatch(r"tools\.(\w+)", _read_source(node.child_by_field_name("function"))):
            arguments = node.child_by_field_name("arguments")
            first = next(iter(arguments.named_children), None) if arguments else None
            calls.append((name[1], _evaluate(first, constants)))
    return calls


def _evaluate(node: Node | None, constants: dict[str, Node | None], depth: int = 0) -> Any:
    """Return a string or an object as a Python value, following `constants`. For any other node, its source."""
    if not node or depth > DEEPEST:
        return _read_source(node)
    inner = functools.partial(_evaluate, constants=constants, depth=depth + 1)
    match node.type:
        case "string" | "template_string":
            return "".join(map(_unescape, node.named_children))
        case "identifier" | "shorthand_property_identifier" if _read_source(node) in constants:
            return inner(constants[_read_source(node)])
        case "object":
            fields = {}
            for field in node.named_children:
                key = field.child_by_field_name("key") or field
                value = field.child_by_field_name("value") or field
                fields[_read_source(key).strip("\"'")] = inner(value)
            return fields
    return _read_source(node)


def _unescape(piece: Node) -> str:
    """Return the text of one piece of a string, with an escape sequence decoded."""
    if piece.type != "escape_sequence":
        return _read_source(piece)
    try:
        return str(json.loads(f'"{_read_source(piece)}"'))
    except ValueError:
        return _read_source(piece)[1:]  # such as \' or \`


def _read_source(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""
