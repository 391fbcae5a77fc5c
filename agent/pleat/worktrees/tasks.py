"""A Markdown checklist as tasks, and the record of those that have been started."""

import hashlib
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from pleat.config import paths
from pleat.errors import UsageError
from pleat.masking.secrets import mask_by_form
from pleat_tools.support import files
from pleat_tools.support.text import one_line
from pleat_tools.support.values import ToolError

MOST_TASKS = 50  # Each is a process, even while it is queued.
LARGEST_FILE = 1 << 20  # bytes
LONGEST_TASK = 100_000  # bytes, as it is passed on a command line

_BOX = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+\[(?P<tick>[ xX]?)\]\s+(?P<text>\S.*)")
_MAY_BE_A_KEY = re.compile(r"(?=.*\d).{8,}|.{20,}")
_UNTIL = re.compile(r"(?:[-*+]\s+)?until:\s*(`?)(?P<command>.*?)\1\s*", re.I)


@dataclass(frozen=True)
class Task:
    text: str
    until: str = ""  # its own check

    @property
    def title(self) -> str:
        return one_line(self.text.partition("\n")[0], 100)

    @property
    def name(self) -> str:
        """The name of its worktree and its branch, which may be pushed. The same words always give the same name."""
        harmless = " ".join(word for word in mask_by_form(self.title).split() if not _MAY_BE_A_KEY.fullmatch(word))
        words = re.findall(r"[a-z0-9]+", harmless.lower())
        digest = hashlib.sha256(" ".join(self.text.split()).encode()).hexdigest()[:5]
        return f"{'-'.join(words[:4])[:24].rstrip('-') or 'task'}-{digest}"


def read_tasks(file: Path) -> list[Task]:
    """Return the unticked items of a checklist, each once. Raise UsageError if the file has no checklist."""
    try:
        if files.measure_regular_file(file) > LARGEST_FILE:
            raise UsageError(f"{file} is over the limit of {LARGEST_FILE >> 20} MB for a list of tasks.")
        rows = files.load_text(file).replace("\0", "").splitlines()
    except (OSError, ToolError) as error:
        raise UsageError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}") from error
    items = list(_find_items(SyntaxTreeNode(MarkdownIt().parse("\n".join(rows))), rows))
    if not items:
        raise UsageError(f"{file} has no checklist. Write each task as a line such as `- [ ] Add tax`.")
    tasks = {task.name: task for is_ticked, task in items if not is_ticked}
    if len(tasks) > MOST_TASKS:
        raise UsageError(f"{file} has {len(tasks)} unticked items, and at most {MOST_TASKS} are started at a time.")
    for task in tasks.values():
        if len(task.text.encode()) > LONGEST_TASK:
            raise UsageError(f"The task “{task.title}” is over {LONGEST_TASK:,} bytes. Put its details in a file.")
    return list(tasks.values())


def parse_task(text: str) -> Task:
    """Return the task that the user has typed. A line after the first may give its check."""
    title, *details = text.replace("\0", "").strip().split("\n")
    return _build_task(title, details)


def _find_items(node: SyntaxTreeNode, rows: list[str]) -> Iterator[tuple[bool, Task]]:
    """Yield each outermost checklist item under a node, with whether it is ticked. An inner one is part of its text."""
    for child in node.children:
        box = _BOX.fullmatch(rows[child.map[0]]) if child.type == "list_item" and child.map else None
        if box and child.map:
            details = textwrap.dedent("\n".join(rows[child.map[0] + 1 : child.map[1]])).split("\n")
            yield bool(box["tick"].strip()), _build_task(box["text"], details)
        else:
            yield from _find_items(child, rows)


def _build_task(title: str, details: list[str]) -> Task:
    """Return the task of an item's first line and its indented ones, of which an `until:` line is its check."""
    until, text, is_in_code = "", [title], False
    for row in details:
        if row.lstrip().startswith("```"):
            is_in_code = not is_in_code
        if not is_in_code and (found := _UNTIL.fullmatch(row.strip())):
            if until or not found["command"]:
                raise UsageError(f"The task “{one_line(title, 60)}” needs exactly one command after `until:`.")
            until = found["command"]
        else:
            text.append(row)
    return Task("\n".join(text).strip(), until)


def locate_record(root: Path) -> Path:
    """Return the store that has, by name, each task of a repository that has been started."""
    return paths.ensure_shared_folder(paths.map_to_checkout(root)) / "tasks.json"
