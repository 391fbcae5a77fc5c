"""The calls inside one of Codex's scripts, such as `text(await tools.exec_command({cmd: "ls"}))`. Nothing is run."""

import functools
import json
import re
from typing import Any

from tree_sitter import Node

from pleat_tools.editing.syntax_errors import parser_for
from pleat_tools.shell.syntax import walk

DEEPEST = 10  # values inside values, or names of names


def calls_in(script: str) -> list[tuple[str, Any]]:
    """Each tool's name and its argument. What only a run would tell stays as it is written."""
    nodes = list(walk(parser_for("javascript", "language").parse(script.encode(errors="replace")).root_node))
    constants = {
        _source(node.child_by_field_name("name")): node.child_by_field_name("value")
        for node in nodes
        if node.type == "variable_declarator"
    }
    calls = []
    for node in (node for node in nodes if node.type == "call_expression"):
        if name := re.fullmatch(r"tools\.(\w+)", _source(node.child_by_field_name("function"))):
            arguments = node.child_by_field_name("arguments")
            calls.append(
                (name[1], _value(next(iter(arguments.named_children), None) if arguments else None, constants))
            )
    return calls


def _value(node: Node | None, constants: dict[str, Node | None], depth: int = 0) -> Any:
    if not node or depth > DEEPEST:
        return _source(node)
    inner = functools.partial(_value, constants=constants, depth=depth + 1)
    match node.type:
        case "string" | "template_string":
            return "".join(map(_unescaped, node.named_children))
        case "identifier" | "shorthand_property_identifier" if _source(node) in constants:
            return inner(constants[_source(node)])
        case "object":
            fields = (
                (each.child_by_field_name("key") or each, each.child_by_field_name("value") or each)
                for each in node.named_children
            )
            return {_source(key).strip("\"'"): inner(value) for key, value in fields}
    return _source(node)


def _unescaped(piece: Node) -> str:
    if piece.type != "escape_sequence":
        return _source(piece)
    try:
        return str(json.loads(f'"{_source(piece)}"'))
    except ValueError:
        return _source(piece)[1:]  # such as \' or \`


def _source(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""
