"""Finding the syntax error that a write has brought into a file."""

import ast
import functools
import importlib
import json
import tomllib
import warnings
from pathlib import Path

from tree_sitter import Language, Parser

from pleat_tools.support.text import one_line

LARGEST = 1 << 20  # bytes that a grammar is run on
# For each grammar's package and function, its files. C++'s also reads the headers of C.
_GRAMMARS = {
    ("typescript", "language_typescript"): ".ts .mts .cts",
    ("typescript", "language_tsx"): ".tsx",
    ("javascript", "language"): ".js .mjs .cjs .jsx",
    ("go", "language"): ".go",
    ("rust", "language"): ".rs",
    ("java", "language"): ".java",
    ("c", "language"): ".c",
    ("cpp", "language"): ".h .cc .cpp .cxx .hh .hpp .hxx",
}


def find_new_error(path: Path, old: bytes | None, new: bytes) -> str:
    """Describe a syntax error that `new` has and `old` did not, or return "". `old` is None for a new file."""
    grammar = next((names for names, suffixes in _GRAMMARS.items() if path.suffix in suffixes.split()), None)
    if not grammar:
        return "" if old is not None and _find_first_error(path, old) else _find_first_error(path, new)
    if old is None and grammar[0] in ("c", "cpp"):
        return ""  # Macros trip these grammars in half of all sound files, so only a comparison tells anything.
    # A grammar may not know a macro or a recent feature. What it stumbled over before is no news.
    before, after = (_find_faulty_lines(grammar, data) for data in (old or b"", new))
    added = (f"near line {n}: {one_line(line, 120)}" for n, line in after.items() if line not in before.values())
    return next(added, "") if len(after) > len(before) else ""


def _find_first_error(path: Path, data: bytes) -> str:
    """Return the first syntax error in Python, JSON or TOML. Sound data and other kinds of file give ""."""
    try:
        match path.suffix:
            case ".py":
                with warnings.catch_warnings(action="ignore"):
                    ast.parse(data)
            case ".json" | ".ipynb":
                json.loads(data)
            case ".toml":
                tomllib.loads(data.decode("utf-8-sig"))
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})"
    except (ValueError, RecursionError) as error:
        return str(error)
    return ""


def _find_faulty_lines(grammar: tuple[str, str], data: bytes) -> dict[int, str]:
    """Return the lines with syntax errors, by number. Only innermost errors count, as they place a fault best."""
    if len(data) > LARGEST:
        return {}
    lines = data.split(b"\n")
    found = {}
    stack = [load_parser(*grammar).parse(data).root_node]
    while stack:
        node = stack.pop()
        if faulty := [child for child in node.children if child.has_error]:
            stack += reversed(faulty)
        elif node.has_error:
            row = data.count(b"\n", 0, node.start_byte)
            found[row + 1] = lines[row].decode(errors="replace").strip()
    return found


@functools.cache
def load_parser(package: str, function: str) -> Parser:
    """Return the tree-sitter parser for the grammar that `tree_sitter_PACKAGE.FUNCTION()` gives."""
    return Parser(Language(getattr(importlib.import_module(f"tree_sitter_{package}"), function)()))
