"""Taking back one hunk. It is recorded as an undo is, so /redo brings it back."""

import asyncio
import re
import stat
import time

from pleat.context.journal import Journal
from pleat.errors import PleatError, UsageError
from pleat.history.recorder import ChangeRecorder
from pleat.history.reverting import put_back
from pleat.history.review.builder import Located, ReviewBuilder
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import ABSENT, Version
from pleat.transcript.events import Rewind
from pleat_tools.support.text import one_line

_CHANGED_SINCE = "Those lines have changed since, so nothing was reverted."


async def revert_hunk(
    scope: str, key: str, builder: ReviewBuilder, journal: Journal, recorder: ChangeRecorder
) -> Rewind:
    """Take back the hunk with this key in a scope's review, and return the event that records it."""
    changes = await asyncio.to_thread(lambda: builder.find_changes(builder.parse_scope(scope)))
    found = next((each for each in changes.hunks if each.hunk.key == key), None)
    if not found:
        raise UsageError(_CHANGED_SINCE)
    snapshots = recorder.snapshots
    present = await asyncio.to_thread(snapshots.read_present, [found.name])
    target = await asyncio.to_thread(remove_hunks, [found], present[found.name], snapshots)
    failures, change = await put_back(recorder, [{found.name: target}], time.time())
    if failures:
        journal.record(change)
        raise PleatError(f"Could not revert {found.hunk.path}: {failures[found.name]}.")
    place, lines = found.hunk.place, [*found.hunk.added, *found.hunk.removed]
    first_line = journal.mask(lines[0] if lines else found.hunk.diff)
    note = f"[The user has reverted a change in {place}: {one_line(first_line, 120)}]"
    text = f"Reverted a change in {place}. /redo #{journal.next_id} brings it back."
    return journal.record(Rewind(text=text, left=journal.context.branch[-1].id, change=change, note=note))


def remove_hunks(hunks: list[Located], now: Version, snapshots: Snapshots) -> Version:
    """Return a file as it is now, less some of its hunks. Every other byte stays."""
    first, last = hunks[0].file.first, hunks[0].file.last
    blocks = [each.block for each in hunks if each.block]
    if first.coverage != "kept" or now.coverage != "kept" or now.is_folder:
        raise UsageError("No snapshot holds both versions of that file, so nothing was reverted.")
    if not blocks or ABSENT in (first, last) or stat.S_ISLNK(first.mode) or stat.S_ISLNK(now.mode):
        if not now.matches(last):
            raise UsageError(_CHANGED_SINCE)
        return first
    old, new, present = (snapshots.read(version).splitlines(keepends=True) for version in (first, last, now))
    ending = _find_line_ending(present[0] if present else b"\n")
    is_converted_since = len(old) > 1 and len(present) > 1 and ending != _find_line_ending(old[0])
    if is_converted_since:
        old = [re.sub(rb"\r?\n", ending, line) for line in old]
    for block in sorted(blocks, key=lambda block: -block.new.start):
        wanted = new[block.new.start : block.new.stop]
        start = block.new.start if now == last else _find_only_place(wanted, present)
        present[start : start + len(wanted)] = old[block.old.start : block.old.stop]
    # What was the last line may have no line end, and may now be followed by more.
    lines = [line if line.endswith((b"\n", b"\r")) else line + ending for line in present[:-1]]
    return snapshots.keep(now.mode, b"".join([*lines, *present[-1:]]))


def _find_only_place(wanted: list[bytes], lines: list[bytes]) -> int:
    """Return the index at which `wanted` stands in `lines`. Raise a UsageError unless there is exactly one."""
    places = [n for n in range(len(lines) + 1) if lines[n : n + len(wanted)] == wanted]
    if len(places) != 1 or not lines:
        raise UsageError(_CHANGED_SINCE)
    return places[0]


def _find_line_ending(line: bytes) -> bytes:
    return b"\r\n" if line.endswith(b"\r\n") else b"\n"
