"""What the model has read and written lately, and how likely each part is to be wanted again.

The weights were fitted on recorded sessions; see docs/benchmarks.md.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from pleat.context import lines
from pleat.context.context import Context
from pleat.transcript.events import Result, Todo, User
from pleat_tools.support import diffs

HORIZON = 400  # This many steps are looked back over.

READ = 1.0  # A line of code that the model read is worth this.
WRITTEN = 8.0  # So is a line that it wrote.
LOGGED = 0.015  # So is a line of what looks like a log. Code is code, whichever tool printed it.
COOLED = 0.06  # A commit, a finished todo item or a new request leaves earlier edits this share of their worth.
READ_COOLED = 0.5  # The first two leave what was read of the same files this share.
FRESH = 6.0  # Code that was just read for the present request gains this factor, because it is yet to be used.
FRESH_STEPS = 10
MISSED = 4.0  # Text that had to be fetched again gains this factor, and ages this many times more slowly.
HELPER = 30.0  # A line of a script that the model wrote, and still runs, is worth this.

AGE = 30  # After this many steps, what was read has lost three quarters of its worth.
READ_DECAY = 4.0
WRITTEN_DECAY = 0.25  # A model comes back to its own code long after it has forgotten what it read.
LENGTH = 120  # The lines of a result that is longer than this are worth much less each.
HEAT = 3.0  # This is the gain from a fresh edit of the same file, or of the same lines.
HEAT_AGE = 40  # That gain halves in this many steps.
LONGEST_HELPER = 120

_SCRATCH_SCRIPT = re.compile(
    r"""cat > ?"?(?P<path>(?:/tmp|\$TMPDIR)/[\w./-]+)"? ?<< ?['"]?(?P<end>\w+)['"]?\n.+?\n(?P=end)$""",
    re.S | re.M,
)

Reason = Literal["read", "edited", "read again", "still run"]


@dataclass
class Sighting:
    """Some lines that one call showed or wrote."""

    id: int  # This is the event that has them in view, for as long as it is whole.
    age: int  # This many steps have passed since.
    reason: Reason
    text: str
    weight: float
    path: str = ""  # The call said that they are this file's.
    start: int | None = None  # The call said that they begin at this index.
    replaced: frozenset[str] = frozenset()  # An edit took these lines out.
    is_finished: bool = False  # It belongs to work that has since been committed, or ticked off.
    worth: float = 0  # Each line is worth this, all things considered.

    @property
    def lines(self) -> tuple[str, ...]:
        return lines.bare(self.text)

    @property
    def effective_age(self) -> float:
        """Text that had to be fetched again ages more slowly."""
        return self.age / MISSED if self.reason == "read again" else self.age


def weighed(context: Context) -> list[Sighting]:
    """The newest come first."""
    found = list(_sightings(context))
    heat: dict[str, float] = defaultdict(float)  # Recent edits warm their files and their lines.
    for edit in (each for each in found if each.reason == "edited"):
        for key in (edit.path, *edit.replaced, *lines.keys(edit.lines)):
            heat[key] += edit.weight / WRITTEN / (1 + edit.age / HEAT_AGE)
    for each in found:
        touched = [heat[key] for key in heat.keys() & each.lines]
        warmth = max(heat.get(each.path, 0), max(touched) if len(touched) > 1 else 0)
        each.worth = each.weight * (1 + HEAT * warmth**0.5) * _what_age_leaves(each)
    return found


def _what_age_leaves(sighting: Sighting) -> float:
    if sighting.reason == "edited":
        return float((1 + sighting.age / AGE) ** -WRITTEN_DECAY)
    return float((1 + sighting.effective_age / AGE) ** -READ_DECAY * (1 + len(sighting.lines) / LENGTH) ** -0.5)


def _sightings(context: Context) -> Iterator[Sighting]:
    age = 0
    is_finished = False  # A commit or a finished todo item has come since.
    finished_files: set[str] = set()
    is_this_turn = True
    done_later: int | None = None
    last_run: dict[str, int] = {}  # Each word of a later command has the age of the latest command that held it.
    for event in reversed(context.branch):
        if event.type == "reply" and (age := age + 1) > HORIZON:
            return
        if event.type == "user" and isinstance(event, User) and not event.steers:
            is_this_turn = False
        if event.type == "todo" and isinstance(event, Todo):
            done = len(event.plan.items) - len(event.plan.open_items)
            is_finished = is_finished or (done_later is not None and done_later > done)
            done_later = done
        if event.type != "result" or not isinstance(event, Result):
            continue
        output = event.output
        is_finished = is_finished or bool(output.commits)
        for path, diff in output.diffs.items():
            yield from _edits(event.id, age, path, diff, is_finished, is_this_turn)
            if is_finished:
                finished_files.add(path)
        yield from _helpers(event, last_run, is_finished)
        if not output.diff and not (output.images or output.refused or output.instructs or output.report):
            shown = _shown(event, age)
            if is_finished and shown.path in finished_files:
                shown.is_finished = True
                shown.weight *= READ_COOLED
            elif is_this_turn and shown.weight >= READ and shown.effective_age < FRESH_STEPS:
                shown.weight *= FRESH
            yield shown
        for word in set(re.findall(r"[\w-]+(?:\.\w+)?", output.command[:2000])):
            last_run.setdefault(word, age)


def _edits(id: int, age: int, path: str, diff: str, is_finished: bool, is_this_turn: bool) -> Iterator[Sighting]:
    weight = WRITTEN * (1 if is_this_turn and not is_finished else COOLED)
    for hunk in diffs.hunks(diff[: lines.MOST_CHARACTERS]):
        replaced = frozenset(lines.keys(map(str.strip, hunk.old)) - lines.keys(map(str.strip, hunk.new)))
        yield Sighting(id, age, "edited", "\n".join(hunk.new), weight, path, hunk.start, replaced, is_finished)


def _helpers(result: Result, last_run: dict[str, int], is_finished: bool) -> Iterator[Sighting]:
    """Short files that the model created, and that its later commands name. Finished project files are no helpers."""
    output = result.output
    created = {
        path: "\n".join(diffs.hunks(diff)[0].new) for path, diff in output.diffs.items() if diff.startswith("@@ -0,0")
    }
    # No snapshot covers the scratch folder, so what a command wrote there is taken from the command itself.
    created |= {found["path"]: found[0] for found in _SCRATCH_SCRIPT.finditer(output.command)}
    for path, text in created.items():
        name, is_scratch = PurePath(path), path.startswith(("/", "$"))
        age = last_run.get(name.name, last_run.get(name.stem) if is_scratch else None)
        if age is not None and text.count("\n") < LONGEST_HELPER and (is_scratch or not is_finished):
            is_in_diffs = path in output.diffs
            yield Sighting(result.id, age, "still run", text, HELPER, path if is_in_diffs else "", 0)


def _shown(result: Result, age: int) -> Sighting:
    output, file = result.output, result.output.file
    text = output.text[: lines.MOST_CHARACTERS]
    weight = READ if lines.looks_like_code(text) else LOGGED
    sighting = Sighting(result.id, age, "read", text, weight, file.path if file else "")
    if file and file.line:
        sighting.weight = READ
        sighting.start = file.line - 1
    if result.is_look_up:
        sighting.reason = "read again"
        sighting.weight = MISSED
    return sighting
