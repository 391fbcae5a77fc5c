"""Following lines through a file's versions, so that each hunk of the whole diff knows the steps that made it."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pleat.views.review import Cause
from pleat_tools.support.diffs import count_shared_start

CONTEXT = 2  # unchanged lines around a hunk
MOST_COMPARED = 20_000  # lines between the first change and the last; more are one hunk


@dataclass(frozen=True)
class Origin:
    """The step that wrote a line."""

    event_id: int  # The line has been there since this event.
    number: int  # of the step among its file's
    cause: Cause = field(compare=False)
    written_by: "Origin | None" = None  # The step only removed the line's neighbours, and this one wrote it.


@dataclass(frozen=True)
class Block:
    """Lines of the old file that gave way to lines of the new."""

    old: range
    new: range


@dataclass(frozen=True)
class _State:
    lines: list[bytes]
    origins: list[Origin | int]  # A line that is still the first version's has its index there.
    removals: dict[int, Origin]  # by that index


class Blame:
    """The steps that wrote each line of one file. Give it the file's versions in order."""

    def __init__(self, first: bytes) -> None:
        lines = first.splitlines()
        self._first = self._now = _State(lines, list(range(len(lines))), {})
        self._seen = {hash(first): self._first}
        self._steps: list[Origin] = []

    def add(self, content: bytes, origin: Origin) -> None:
        """Take in the file's next version, and credit the lines that it changed to `origin`."""
        self._steps.append(origin)
        if known := self._seen.get(hash(content)):
            self._now = self._return_to(known, origin.event_id)
            return
        lines, origins, removals = content.splitlines(), list(self._now.origins), dict(self._now.removals)
        for block in reversed(find_changed_blocks(self._now.lines, lines)):
            replaced = slice(block.old.start, block.old.stop)
            removals |= {each: origin for each in origins[replaced] if isinstance(each, int)}
            took_back = not block.new and any(isinstance(each, Origin) for each in origins[replaced])
            origins[replaced] = [origin] * len(block.new)
            if took_back:
                self._mark_gap(block.old.start, origin, origins, removals)
        self._now = self._seen[hash(content)] = _State(lines, origins, removals)

    def list_hunks(self) -> Iterator[tuple[Block, str, list[Origin]]]:
        """Yield each hunk of the whole diff: its lines with their context, its text, and its steps, the latest last."""
        old, new = self._first.lines, self._now.lines
        groups = self._group_blocks()
        taken = 0  # No line is in two hunks.
        for n, (group, origins) in enumerate(groups):
            first, last = group[0], group[-1]
            before = min(first.old.start - taken, CONTEXT)
            after = min(len(old) - last.old.stop, CONTEXT)
            if n + 1 < len(groups):
                next_group, _ = groups[n + 1]
                gap = next_group[0].old.start - last.old.stop
                after = min(after, (gap + 1) // 2)
            whole = Block(
                range(first.old.start - before, last.old.stop + after),
                range(first.new.start - before, last.new.stop + after),
            )
            taken = whole.old.stop
            yield whole, _format_hunk(whole, group, old, new), origins

    def _group_blocks(self) -> list[tuple[list[Block], list[Origin]]]:
        """Return the blocks of each hunk, with the steps that made them.

        Changes that lie close together are one hunk only if the same steps made them, so each can be reverted alone.
        """
        groups: list[tuple[list[Block], list[Origin]]] = []
        for block in find_changed_blocks(self._first.lines, self._now.lines):
            origins = self._list_origins(block)
            if groups:
                last_group, last_origins = groups[-1]
                is_near = block.old.start - last_group[-1].old.stop < 2 * CONTEXT
                if is_near and origins == last_origins:
                    last_group.append(block)
                    continue
            groups.append(([block], origins))
        return groups

    def find_cause_of_line(self, index: int) -> Cause | None:
        """Return what wrote a line of the last version, or None if the first version had it."""
        origin = self._now.origins[index]
        return (origin.written_by or origin).cause if isinstance(origin, Origin) else None

    def _mark_gap(self, at: int, origin: Origin, origins: list[Origin | int], removals: dict[int, Origin]) -> None:
        """Credit `origin` with removing, at the index `at`, lines that an earlier step wrote.

        Those leave no trace in the whole diff, so what is left of their hunk bears the mark.
        """
        before = origins[at - 1] if at else -1
        after = origins[at] if at < len(origins) else len(self._first.lines)
        if isinstance(before, Origin):
            origins[at - 1] = replace(origin, written_by=before.written_by or before)
        elif isinstance(after, Origin):
            origins[at] = replace(origin, written_by=after.written_by or after)
        else:
            removals |= dict.fromkeys(range(before + 1, after), origin)

    def _list_origins(self, block: Block) -> list[Origin]:
        """Return the steps that wrote a block's new lines or removed its old ones, the latest last."""
        found = {self._now.origins[n] for n in block.new} | {self._now.removals.get(n, 0) for n in block.old}
        found |= {each.written_by for each in found if isinstance(each, Origin) and each.written_by}
        origins = (each for each in found if isinstance(each, Origin))
        return sorted(origins, key=lambda each: (each.event_id, each.number)) or self._steps[-1:]

    def _return_to(self, known: _State, event_id: int) -> _State:
        """Return an earlier state, with the lines that have come back dated to `event_id`.

        After a redo or a `git stash pop`, lines keep their authors. But they are new to any check.
        """
        present = {*self._now.origins, *self._now.removals.values()}
        earlier = {*known.origins, *known.removals.values()} - present
        renewed = {each: replace(each, event_id=event_id) for each in earlier if isinstance(each, Origin)}
        origins = [renewed.get(each, each) if isinstance(each, Origin) else each for each in known.origins]
        return _State(known.lines, origins, {n: renewed.get(each, each) for n, each in known.removals.items()})


def find_changed_blocks(old: list[bytes], new: list[bytes]) -> list[Block]:
    """Return the places where two lists of lines differ.

    Most steps change one place, so the ends that are alike are left out before the slow comparison.
    """
    start = count_shared_start(old, new)
    end = count_shared_start(old[start:][::-1], new[start:][::-1])
    gone, come = old[start : len(old) - end], new[start : len(new) - end]
    if not gone and not come:
        return []
    if not gone or not come or len(gone) + len(come) > MOST_COMPARED:
        return [Block(range(start, start + len(gone)), range(start, start + len(come)))]
    found = []
    for tag, old_from, old_to, new_from, new_to in difflib.SequenceMatcher(None, gone, come).get_opcodes():
        if tag != "equal":
            found.append(Block(range(start + old_from, start + old_to), range(start + new_from, start + new_to)))
    return found


def _format_hunk(whole: Block, group: list[Block], old: list[bytes], new: list[bytes]) -> str:
    """Return the unified diff of a group of blocks. `whole` spans them and their context."""
    rows, at = [], whole.old.start
    for block in group:
        rows += [b" " + line for line in old[at : block.old.start]]
        rows += [b"-" + old[n] for n in block.old]
        rows += [b"+" + new[n] for n in block.new]
        at = block.old.stop
    rows += [b" " + line for line in old[at : whole.old.stop]]
    heading = f"@@ -{_format_span(whole.old)} +{_format_span(whole.new)} @@\n"
    return heading + b"\n".join(rows).decode(errors="replace")


def _format_span(span: range) -> str:
    """Return a span as a hunk's heading has it, such as "3,2". An empty one has the number of the line before it."""
    first = span.start + 1 if span else span.start
    return f"{first},{len(span)}"
