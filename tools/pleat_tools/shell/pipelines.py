"""A pipeline's exit status is its last program's. So in `pytest | tail`, a filter hides how the tests came out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

from tree_sitter import Node

from pleat_tools.shell import syntax
from pleat_tools.shell.syntax import UNKNOWN, Words

SEARCHERS = ("grep", "egrep", "rg")  # At the end of a pipeline, the exit status of one is the answer.
_SIGPIPE = 141
_FILTERS = ("head", "tail", "tee", "cat", "cut", "sort", "uniq", "sed", "tr", "wc", "yes", *SEARCHERS)


@dataclass(frozen=True)
class _Stage:
    words: Words
    start: int  # in bytes
    end: int

    @property
    def program(self) -> str:
        return PurePath(self.words[0]).name


def list_readers(command: str, writer: Words) -> list[Words]:
    """Return the simple commands through which a command line pipes the output of `writer`."""
    for stages in _list_pipelines(syntax.build_tree(command)):
        words = [stage.words for stage in stages]
        if writer in words[:-1]:
            return words[words.index(writer) + 1 :]
    return []


def expose_statuses(command: str) -> str:
    """Rewrite each pipeline that ends in filters, so that it also fails if a program before them does.

    What the filters leave unread is discarded, so that `head` does not end those programs early.
    """
    root = syntax.build_tree(command)
    if root.has_error or "PIPESTATUS" in command or any(node.type == "heredoc_redirect" for node in syntax.walk(root)):
        return command
    insertions: list[tuple[int, str]] = []
    for stages in _list_pipelines(root):
        workers = [number for number, stage in enumerate(stages) if stage.program not in _FILTERS]
        if workers and (filters := stages[workers[-1] + 1 :]) and filters[-1].program not in SEARCHERS:
            *earlier, last = (f"PIPESTATUS[{number - workers[0]}]" for number in workers)
            # An earlier program gets SIGPIPE when the next has read all that it wants.
            tests = [*(f"{each} && {each} != {_SIGPIPE} ? {each}" for each in earlier), f"{last} ? {last}", "$?"]
            first_failure = " : ".join(tests)
            insertions.append((stages[workers[0]].start, " ( "))
            insertions.append((filters[0].start, "{ "))
            insertions.append(
                (filters[-1].end, f"; set -- $?; cat >/dev/null; exit $1; }}; exit $(({first_failure})) )")
            )
    source = command.encode()
    for position, text in sorted(insertions, reverse=True):
        source = source[:position] + text.encode() + source[position:]
    return source.decode()


def _list_pipelines(node: Node) -> Iterator[list[_Stage]]:
    """Yield the stages of each pipeline, but for those in `$(…)`, which are run for their output."""
    if node.type in ("command_substitution", "process_substitution"):
        return
    stages: list[_Stage] = []
    is_piped = False
    for part in _flatten(node):
        if part.type in ("|", "|&"):
            is_piped = True
        elif part.type == "file_redirect" and stages:
            stages[-1] = replace(stages[-1], end=part.end_byte)
        elif part.is_named and part.type != "comment":
            if stages and not is_piped:
                yield stages
                stages = []
            words = syntax.list_words(part) if part.type == "command" else (UNKNOWN,)
            stages.append(_Stage(words, part.start_byte, part.end_byte))
            is_piped = False
            yield from _list_pipelines(part)
    if stages:
        yield stages


def _flatten(node: Node) -> Iterator[Node]:
    """Yield a node's commands, redirections and operators in a row. Around `2>&1`, the grammar groups them wrongly."""
    for child in node.children:
        if child.type in ("pipeline", "list", "redirected_statement", "negated_command"):
            yield from _flatten(child)
        else:
            yield child
