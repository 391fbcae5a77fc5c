"""What the model has read and written lately, and how likely each part is to be wanted next."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from pleat.compaction import pasted, seams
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

Reason = Literal["read", "read again", "edited", "pasted", "still run", "named"]


@dataclass
class Sighting:
    """Some lines that one call or message showed or wrote."""

    id: int  # of the result or the message
    reason: Reason
    text: str
    recency: float  # It starts at 1 and fades with each step. It is 0 for other work than the present.
    worth: float  # of each of its lines in a passage
    path: str = ""  # The call said that they are this file's.
    start: int | None = None  # The call said that they begin at this index.
    is_quotable: bool = False  # If no file holds the lines, they are still true as they were shown.

    @property
    def lines(self) -> tuple[str, ...]:
        return lines.strip_lines(self.text)


def list_sightings(context: Context, weights: Weights) -> list[Sighting]:
    """Return the code that the model has seen lately, the newest first. It fades with each step."""
    found: list[Sighting] = []
    age = requests = 0
    is_same_work = True
    is_committed = False
    changed_since: set[str] = set()  # what later calls have changed: paths, or a command's account of them
    recent_words: set[str] = set()  # of the commands that have run since
    for event in reversed(context.branch):
        recency = 0.5 ** (age / weights.half_life) if is_same_work else 0
        if event.type == "reply":
            age += 1
        elif isinstance(event, User):
            found += _list_pasted_code(event, 0 if requests else recency)
            if not event.steers:
                requests += 1
                is_same_work = is_same_work and seams.continues_the_work(event, context)
        elif isinstance(event, Result):
            is_committed |= bool(event.output.commits)
            found += _list_edits(event, recency, is_committed)
            found += _list_helpers(event, recent_words)
            found += _list_reads(event, recency, changed_since)
            changed_since.update(event.output.diffs, filter(None, [event.output.file_effects]))
            if age < HELPER_STEPS and requests < 2:
                recent_words.update(re.findall(r"[\w-]+(?:\.\w+)?", event.output.command[:2000]))
        if age > HORIZON:
            break
    _raise_what_was_fetched_again(found, context)
    return found


def _raise_what_was_fetched_again(found: list[Sighting], context: Context) -> None:
    """Keep from fading what the present work has needed twice. One more read of what other work saw proves nothing."""
    shown: set[str] = set()
    for sighting in reversed([each for each in found if each.recency and each.worth]):
        keys, event = lines.select_keys(sighting.lines), context.events[sighting.id]
        if isinstance(event, Result) and event.is_look_up and len(keys & shown) > len(keys) / 2:
            sighting.reason, sighting.worth = "read again", 1
        shown |= keys


def _list_pasted_code(message: User, recency: float) -> Iterator[Sighting]:
    for text in filter(lines.is_source_code, pasted.fold(message).removed):
        yield Sighting(message.id, "pasted", text, recency, recency, is_quotable=True)


def _list_edits(result: Result, recency: float, is_committed: bool) -> Iterator[Sighting]:
    """Yield the new lines of each hunk that a call made. Once they are committed, only their names matter."""
    worth = 0 if is_committed else recency
    for path, diff in result.output.diffs.items():
        for hunk in diffs.parse_hunks(diff[: lines.MOST_CHARACTERS]):
            yield Sighting(result.id, "edited", "\n".join(hunk.new), recency, worth, path, hunk.start)


def _list_helpers(result: Result, recent_words: set[str]) -> Iterator[Sighting]:
    """Yield the short scripts that a call wrote outside the project, if the latest commands name them."""
    output = result.output
    # What a command wrote to the scratch folder may have no diff, so it is also taken from the command itself.
    scripts = {found[1]: found[0] for found in _SCRATCH_SCRIPT.finditer(output.command)}
    for path, diff in output.diffs.items():
        if path.startswith("/") and diff.startswith("@@ -0,0"):
            scripts.setdefault(path, "\n".join(diffs.parse_hunks(diff)[0].new))
    for path, text in scripts.items():
        if text.count("\n") < LONGEST_HELPER and recent_words & {PurePath(path).name, PurePath(path).stem}:
            known_path = path if path in output.diffs else ""
            yield Sighting(result.id, "still run", text, 0, WANTED, known_path, 0, is_quotable=True)


def _list_reads(result: Result, recency: float, changed_since: set[str]) -> Iterator[Sighting]:
    """Yield the code that a call showed, whichever tool printed it. A log matters only for the names in it."""
    output, file = result.output, result.output.file
    if output.diff or output.images or output.refused or output.instructs or output.report:
        return
    text = (result.shown if result.cut and result.shown else output.text)[: lines.MOST_CHARACTERS]
    start = file.line - 1 if file and file.line else None
    if start is None and not lines.looks_like_code(text):
        yield Sighting(result.id, "read", text, recency, worth=0)
        return
    is_outdated = file.path in changed_since if file else bool(output.command and changed_since)
    is_quotable = (bool(file) or lines.is_source_code(text)) and not is_outdated
    yield Sighting(result.id, "read", text, recency, recency, file.path if file else "", start, is_quotable)
