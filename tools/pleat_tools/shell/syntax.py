"""What a shell command is made of, by tree-sitter's bash grammar."""

import functools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

UNKNOWN = "\0"  # stands for a word whose value only the shell will know
SHELLS = ("sh", "bash", "zsh", "dash")
VIEWERS = ("cat", "sed", "head", "tail", "nl")
_WRAPPERS = ("sudo", "doas", "env", "xargs", "timeout", "nohup", "nice", "time", "command", "exec", "setsid", "stdbuf")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_REDIRECT_ONLY = re.compile(r"\d*[<>]&[\d-]|(\d*|&)>>? */dev/null")
_ON_ONE_LINE = ("command", "file_redirect", "redirected_statement")
_LINE_BREAK = re.compile(rb"(?:[ \t]|\\\n)*(?:#.*)?\n")

Words = tuple[str, ...]


@dataclass(frozen=True)
class ParsedCommand:
    parts: tuple[Words, ...]  # every simple command, those inside $(…), `bash -c` and `find -exec` too
    plain: bool  # it parsed, sets no variable and redirects to or from no file
    redirects: tuple[tuple[str, str], ...] = ()  # "read" or "write", and the file


@functools.lru_cache(64)
def parse(command: str) -> ParsedCommand:
    """Return a command line's simple commands and redirections, and whether it is plain."""
    root = build_tree(command)
    parts: list[Words] = []
    redirects: list[tuple[str, str]] = []
    plain = not root.has_error
    for node in walk(root):
        if node.type == "command":
            words = list_words(node)
            parts.append(words)
            for inner in _parse_inner_commands(words):
                parts += inner.parts
                redirects += inner.redirects
                plain &= inner.plain
        elif node.type == "file_redirect":
            plain &= bool(_REDIRECT_ONLY.fullmatch(_decode_source(node)))
            if target := node.child_by_field_name("destination"):
                is_read = _decode_source(node).lstrip("0123456789").startswith("<")
                redirects.append(("read" if is_read else "write", _unquote_word(target)))
        elif node.type == "heredoc_redirect":
            # Unless its delimiter is quoted, the shell runs what is in backticks. The grammar does not see that.
            delimiter = next((_decode_source(child) for child in node.children if child.type == "heredoc_start"), "")
            if not re.search(r"['\"\\]", delimiter) and re.search(r"`|\$\(", _decode_source(node)):
                parts.append((UNKNOWN,))
                plain = False
        elif node.type in ("variable_assignment", "function_definition", "declaration_command", "for_statement"):
            plain = False
        elif node.type in ("arithmetic_expansion", "expansion", "test_command", "c_style_for_statement"):
            plain = False  # each can assign, or evaluate text as code
    return ParsedCommand(tuple(parts), plain, tuple(redirects))


def build_tree(command: str) -> Node:
    """Parse a command line. The nodes have their places in it, in bytes.

    The grammar sometimes takes a whole line for more arguments of the line before, which would hide a program from
    the permission rules. Such a line break is replaced with a semicolon.
    """
    parser, source = Parser(Language(tree_sitter_bash.language())), bytearray(command.encode())
    while True:
        root = parser.parse(bytes(source)).root_node
        if not (missed := list(_find_missed_line_breaks(root, source))):
            return root
        for start, end in missed:
            source[start:end] = b";".ljust(end - start)


def _find_missed_line_breaks(root: Node, source: bytearray) -> Iterator[tuple[int, int]]:
    """Yield the span of each line break, with any comment, that stands between the parts of one simple command."""
    for node in walk(root) if b"\n" in source else ():
        if node.type in _ON_ONE_LINE:
            for part in [child for child in node.children if child.type != "comment"][:-1]:
                if found := _LINE_BREAK.match(source, part.end_byte):
                    yield found.span()


def list_possible_programs(words: Words) -> Words:
    """Return the words of a simple command that may name a program: the first, or all if that is a wrapper.

    `sudo` and `xargs` are such wrappers.
    """
    return words if PurePath(words[0]).name in _WRAPPERS else words[:1]


def find_viewed_file(command: str) -> str | None:
    """Return the one file that a command such as `sed -n 10,40p cart.py` prints, or None for other commands."""
    names = set()
    for program, *rest in parse(command).parts:
        if program not in VIEWERS or (program == "sed" and rest[:1] != ["-n"]):
            return None
        names |= {word for word in rest if not re.fullmatch(r"-.*|[+\d,$p; ]+", word)}
    return names.pop() if len(names) == 1 and UNKNOWN not in names else None


def walk(root: Node) -> Iterator[Node]:
    """Yield a node and all of its descendants, in the order of the source."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.children)


def _decode_source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def list_words(command: Node) -> Words:
    """Return a simple command's name and arguments, unquoted."""
    nodes = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    if command.parent and command.parent.type == "redirected_statement":
        # In `git >/dev/null push`, the grammar files `push` under the redirection.
        for redirect in command.parent.children_by_field_name("redirect"):
            nodes += redirect.children_by_field_name("destination")[1:]
    return tuple(map(_unquote_word, nodes)) or (UNKNOWN,)


def _unquote_word(node: Node) -> str:
    """Return a word without its quotes, or UNKNOWN if only the shell will know its value."""
    literal = ("command_name", "word", "number", "string", "string_content", "raw_string", "concatenation")
    if any(part.is_named and part.type not in literal for part in walk(node)):
        return UNKNOWN
    try:
        return "".join(shlex.split(_decode_source(node).replace("\\\n", "")))
    except ValueError:
        return UNKNOWN


def _parse_inner_commands(words: Words) -> Iterator[ParsedCommand]:
    """Yield the commands that this one runs through `find -exec`, `eval` or `sh -c`."""
    for n, word in enumerate(words[:-1]):
        rest = words[n + 1 :]
        if word in _FIND_ACTIONS:
            yield ParsedCommand((rest,), plain=True)
        elif word == "eval" and n == 0:
            yield ParsedCommand(((UNKNOWN,),), plain=False) if UNKNOWN in rest else parse(" ".join(rest))
        elif PurePath(word).name in SHELLS and len(rest) > 1 and re.fullmatch(r"-\w*c", rest[0]):
            yield ParsedCommand(((UNKNOWN,),), plain=False) if rest[1] == UNKNOWN else parse(rest[1])
