"""Attaching the files that a message names by @."""

import re
from collections.abc import Callable
from pathlib import Path

from pleat.context.quoting import tagged
from pleat.transcript.events import User
from pleat_tools import read_file
from pleat_tools.support.text import plural
from pleat_tools.support.values import Image, ToolError
from pleat_tools.support.workspace import Workspace

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+?)(?=[,.;:!?)]*(?:\s|$)))')


def attach_mentioned_files(
    text: str, workspace: Workspace, warn: Callable[[str], None], from_a_file: bool = False
) -> User:
    """Return a message with the files that it names by @. A project's own text can attach only the project's files."""
    attached: list[str] = []
    labels: list[str] = []
    images: list[Image] = []
    for name in dict.fromkeys(match[1] or match[2] for match in _MENTION.finditer(text)):
        try:
            path, first, limit = _place(name, workspace)
            if len(name) > 250 or not path.is_file():
                continue
            if workspace.is_hidden(path):
                raise ToolError("it may hold credentials")
            if from_a_file and (not workspace.is_inside(path) or workspace.is_unsearched(workspace.name(path))):
                raise ToolError("a command may attach only what the model could read unasked")
            output = read_file.read(path, workspace.name(path), first, limit)
        except (ToolError, OSError) as error:
            warn(f"@{name} is not attached: {error}")
            continue
        attached.append(tagged("quoted", output.text, f'file="{name}"'))
        is_cut = limit is None and output.summary.startswith("lines ")
        total = output.text.rpartition(output.summary)[2].partition(";")[0]
        labels.append(f"attached {path.name}: " + (f"cut to {output.summary}{total}" if is_cut else output.summary))
        images += output.images
    return User(text=text, attached="\n".join(attached), attachments=tuple(labels), images=tuple(images))


def _place(name: str, workspace: Workspace) -> tuple[Path, int, int | None]:
    """Return the file, and for a name such as cart.py#L10-20 the first line and how many."""
    ranged = re.fullmatch(r"(.+)#L(\d{1,9})(?:[-:]L?(\d{1,9}))?", name)
    if not ranged or workspace.resolve(name).exists():
        return workspace.resolve(name), 1, None
    first = max(int(ranged[2]), 1)
    return workspace.resolve(ranged[1]), first, max(int(ranged[3] or first) - first + 1, 1)


def attach_quoted(message: User, quoted: str) -> User:
    """Return a message with piped text as material to work on. With no prompt, that text is the prompt."""
    if not quoted:
        return message
    if not message.text:
        return message.model_copy(update={"text": quoted})
    attached = f"{message.attached}\n{tagged('quoted', quoted)}".strip()
    label = f"attached: {plural(len(quoted.splitlines()), 'line')}"
    return message.model_copy(update={"attached": attached, "attachments": (*message.attachments, label)})
