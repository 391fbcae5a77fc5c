"""What the model has read and written lately, and how likely each part is to be wanted next."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from pleat.compaction.weights import Weights
from pleat.context import lines
from pleat.context.context import Context
from pleat.transcript.events import Result, User
from pleat_tools.support import diffs

WANTED = math.inf  # the worth of what the next work has named, and of a script that is still run
HORIZON = 300  # steps that are looked back over
LONGEST_HELPER = 120  # lines
HELPER_STEPS = 30  # steps since its last run within which a script is still in use

_SCRATCH_SCRIPT = re.compile(r"""(?ms)cat > ?"?((?:/tmp|\$TMPDIR)/[\w./-]+)"? ?<< ?['"]?(\w+)['"]?\n.+?\n\2$""")

Reason = Literal["read", "edited", "still run", "named"]


@dataclass
class SeenLines:
    """Some lines that one call showed or wrote."""

    id: int  # of the result
    age: int  # in steps
    reason: Reason
    text: str
    worth: float  # of each line
    path: str = ""  # The call said that they are this file's.
    start: int | None = None  # The call said that they begin at this index.
    replaced: frozenset[str] = frozenset()  # An edit took these lines out.

    @property
    def lines(self) -> tuple[str, ...]:
        return lines.bare(self.text)


def weighed(context: Context, weights: Weights) -> Iterator[SeenLines]:
    """The newest come first."""
    age = requests = 0
    is_finished = False  # A commit or a new request has followed the edits.
    commands: set[str] = set()  # the words of the latest ones
    for event in reversed(context.branch):
        if event.type == "reply" and (age := age + 1) > HORIZON:
            return
        if event.type == "user" and isinstance(event, User) and not event.steers:
            is_finished, requests = True, requests + 1
        if event.type != "result" or not isinstance(event, Result):
            continue
        output = event.output
        is_finished |= bool(output.commits)
        worth = 0.5 ** (age / weights.half_life)
        for path, diff in output.diffs.items():
            for hunk in diffs.hunks(diff[: lines.MOST_CHARACTERS]):
                replaced = frozenset(lines.keys(map(str.strip, hunk.old)) - lines.keys(map(str.strip, hunk.new)))
                text = "\n".join(hunk.new)
                yield SeenLines(event.id, age, "edited", text, 0 if is_finished else worth, path, hunk.start, replaced)
        yield from _helpers(event, age, commands)
        if not output.diff and not (output.images or output.refused or output.instructs or output.report):
            yield _shown(event, age, worth)
        if age < HELPER_STEPS and requests < 2:
            commands.update(re.findall(r"[\w-]+(?:\.\w+)?", output.command[:2000]))


def _helpers(result: Result, age: int, commands: set[str]) -> Iterator[SeenLines]:
    """Short scripts that the model wrote outside the project, and that its latest commands name."""
    output = result.output
    new = {path: diff for path, diff in output.diffs.items() if diff.startswith("@@ -0,0") and path.startswith("/")}
    created = {path: "\n".join(diffs.hunks(diff)[0].new) for path, diff in new.items()}
    # No snapshot covers the scratch folder, so what a command wrote there is taken from the command itself.
    created |= {found[1]: found[0] for found in _SCRATCH_SCRIPT.finditer(output.command)}
    for path, text in created.items():
        if text.count("\n") < LONGEST_HELPER and commands & {PurePath(path).name, PurePath(path).stem}:
            yield SeenLines(result.id, age, "still run", text, WANTED, path if path in output.diffs else "", 0)


def _shown(result: Result, age: int, worth: float) -> SeenLines:
    """Code is code, whichever tool printed it. A log is worth nothing, but for the names in it."""
    file, text = result.output.file, ((result.cut and result.shown) or result.output.text)[: lines.MOST_CHARACTERS]
    start = file.line - 1 if file and file.line else None
    is_code = start is not None or lines.looks_like_code(text)
    return SeenLines(result.id, age, "read", text, worth if is_code else 0, file.path if file else "", start)
