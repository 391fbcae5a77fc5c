"""What a recorded reply needs in view, and what a model would fetch first if that were missing.

A reply needs the old text of each of its edits, and a line that shows each uncommon name that it writes.
"""

import functools
import re
from collections.abc import Callable

from pleat.context import lines
from pleat.replay.recorded_disk import RecordedDisk, list_edits
from pleat.transcript.events import Call
from pleat_tools.support.values import FileView, Output

MARGIN = 30  # lines that a look-up fetches on either side
MOST_CALLS = 4  # in one step of look-ups
MOST_USES = 40  # latest uses of a name, of which any shows it well enough
BESIDE = 12  # characters on either side of a name that make a use of it
_NAME = re.compile(r"[A-Za-z_]\w{7,}", re.ASCII)


class Needs:
    def __init__(self, disk: RecordedDisk) -> None:
        self._disk = disk
        self._seen: set[str] = set()
        self._sources: dict[str, str] = {}  # for each name, the text that last showed it
        self._uses: dict[str, tuple[str, ...]] = {}
        self.edits = 0
        self.edits_in_view = 0

    def note(self, text: str, is_source: bool = False) -> None:
        """Take in something that the session has shown. A look-up can fetch only from a source."""
        self._seen.update(map(str.strip, text.split("\n")))
        for name, use in _find_uses(text):
            if use not in (known := self._uses.get(name, ())):
                self._uses[name] = (use, *known[:MOST_USES])
            if is_source:
                self._sources[name] = text

    def look_ups(self, step: list[tuple[Call, Output]], in_view: Callable[[], str] | None) -> list[Output]:
        """Return the results of the extra step that would come before this one, or none if nothing is missing.

        `in_view` gives the request's text. It is None for a context that is never compacted.
        """
        edits: list[tuple[str, str]] = []
        for call, output in step:
            edits += [(path, old) for path, old, _ in list_edits(call, output) if self._was_seen(old)]
        if not in_view:
            self.edits += len(edits)
            self.edits_in_view += len(edits)
            return []
        names = self._list_names_written(step)
        request = in_view() if edits or names else ""
        lost = [(path, old) for path, old in edits if not _is_mostly_in(_list_long_lines(old), request)]
        self.edits += len(edits)
        self.edits_in_view += len(edits) - len(lost)

        found: list[Output] = []
        for path, old in lost:
            if not _is_mostly_in(_list_long_lines(old), "\n".join(each.text for each in found)):
                text = self._disk.read(path) or ""
                first, part = _cut_excerpt(text if old in text else text + old, old)
                found.append(Output(text=part, file=FileView(path=path, line=first + 1)))
        for name in names:
            if not self._has_a_use(request, name) and not any(name in each.text for each in found):
                _, excerpt = _cut_excerpt(self._sources[name], name)
                found.append(Output(text=excerpt[:8000], command=f"grep {name}"))
        return found[:MOST_CALLS]

    def _list_names_written(self, step: list[tuple[Call, Output]]) -> list[str]:
        """Return the uncommon names that a step writes and that a source has shown, each once and in order."""
        names = []
        for call, output in step:
            names += [name for name, _ in _find_uses(_extract_written_text(call, output)) if name in self._sources]
        return list(dict.fromkeys(names))

    def _has_a_use(self, request: str, name: str) -> bool:
        """Return whether a request shows any known use of a name.

        One search finds the name. Its uses are then looked for only beside it, which is much quicker.
        """
        places = (found.start() for found in re.finditer(name, request))
        beside = (request[max(at - BESIDE, 0) : at + len(name) + BESIDE] for at in places)
        return any(use in text for text in beside for use in self._uses[name])

    def _was_seen(self, old: str) -> bool:
        return _is_mostly_in(_list_long_lines(old), self._seen)


def _extract_written_text(call: Call, output: Output) -> str:
    """Return the text that a call wrote: its command, or the new text of its edits."""
    return output.command or "\n".join(new for _, _, new in list_edits(call, output))


@functools.lru_cache(4096)
def _find_uses(text: str) -> list[tuple[str, str]]:
    """Return each long compound name in a text, with its use: the name and the characters beside it."""
    uses = []
    for line in text.split("\n"):
        for word in _NAME.finditer(line):
            if lines.is_compound(word[0]):
                use = line[max(word.start() - BESIDE, 0) : word.end() + BESIDE].strip()
                uses.append((word[0], use))
    return uses


def _list_long_lines(text: str) -> list[str]:
    """Return a text's stripped lines that are long enough to recognise it by."""
    return [line for line in map(str.strip, text.split("\n")) if len(line) >= 12]


def _is_mostly_in(wanted: list[str], present: str | set[str]) -> bool:
    """Return whether at least nine in ten of the wanted lines are present. It is False if none is wanted."""
    return bool(wanted) and sum(line in present for line in wanted) >= 0.9 * len(wanted)


def _cut_excerpt(text: str, part: str) -> tuple[int, str]:
    """Return the lines around `part` in a text, after the index of the first of them."""
    line = text.count("\n", 0, max(text.find(part), 0))
    first = max(line - MARGIN, 0)
    return first, "\n".join(text.split("\n")[first : line + part.count("\n") + MARGIN + 1])
