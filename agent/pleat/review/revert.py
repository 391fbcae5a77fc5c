"""Taking back one hunk. It is recorded as an undo is, so /redo brings it back."""

import asyncio
import re
import stat

from pleat.errors import PleatError, UsageError
from pleat.journal import Journal
from pleat.review import builder, scopes
from pleat.review.builder import Located
from pleat.runtime import Runtime
from pleat.safety.changes.recorder import ChangeRecorder, uninterrupted
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, Version
from pleat.transcript.events import Change, Checkpoint, Rewind
from pleat_tools.support.text import one_line

_CHANGED_SINCE = "Those lines have changed since, so nothing was reverted."


async def hunk(scope: str, key: str, journal: Journal, changes: ChangeRecorder, runtime: Runtime) -> Rewind:
    await changes.record_pending()
    events, snapshots = list(journal.context.events.values()), runtime.snapshots
    located, _, _ = await asyncio.to_thread(
        lambda: builder.locate(scopes.named(scope, events, snapshots.root), events, runtime)
    )
    if not (found := next((each for each in located if each.hunk.key == key), None)):
        raise UsageError(_CHANGED_SINCE)
    before = await asyncio.to_thread(snapshots.take, [found.name])
    target = await asyncio.to_thread(_without, found, before, snapshots)
    checkpoint = changes.open(Checkpoint(snapshot=before, paths=(found.name,)))

    def act() -> tuple[dict[str, str], Change]:
        return snapshots.restore([{found.name: target}], snapshots.time_of(before)), changes.change_since(checkpoint)

    failures, change = await uninterrupted(act)
    if failures:
        journal.record(change)
        raise PleatError(f"Could not revert {found.hunk.path}: {failures[found.name]}.")
    place, lines = found.hunk.place, [*found.hunk.added, *found.hunk.removed]
    first_line = journal.mask(lines[0] if lines else found.hunk.diff)
    note = f"[The user has reverted a change in {place}: {one_line(first_line, 120)}]"
    text = f"Reverted a change in {place}. /redo #{journal.next_id} brings it back."
    return journal.record(Rewind(text=text, left=journal.context.branch[-1].id, change=change, note=note))


def _without(found: Located, snapshot: str, snapshots: Snapshots) -> Version:
    """The file as it is now, less the hunk. Every other byte stays."""
    now = snapshots.versions(snapshot, [found.name])[found.name]
    first, last, block = found.file.first, found.file.last, found.block
    if first.coverage != "kept" or now.coverage != "kept" or stat.S_ISDIR(now.mode):
        raise UsageError("No snapshot holds both versions of that file, so nothing was reverted.")
    if not block or ABSENT in (first, last) or stat.S_ISLNK(first.mode) or stat.S_ISLNK(now.mode):
        if now != last:
            raise UsageError(_CHANGED_SINCE)
        return first
    old, new, present = (snapshots.read(version).splitlines(keepends=True) for version in (first, last, now))
    wanted = new[block.new.start : block.new.stop]
    places = [n for n in range(len(present) + 1) if present[n : n + len(wanted)] == wanted]
    if now == ABSENT or (now != last and len(places) != 1):
        raise UsageError(_CHANGED_SINCE)
    start = block.new.start if now == last else places[0]
    restored = old[block.old.start : block.old.stop]
    if old and present and (ending := _ending(present[0])) != _ending(old[0]):  # The file has been converted since.
        restored = [re.sub(rb"\r?\n", ending, line) for line in restored]
    present[start : start + len(wanted)] = restored
    return snapshots.keep(now.mode, b"".join(present))


def _ending(line: bytes) -> bytes:
    return b"\r\n" if line.endswith(b"\r\n") else b"\n"
