"""Finding where the lines that the model has seen are now, by their content."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Protocol

from pleat.compaction.working_set.seen_lines import SeenLines
from pleat.context import lines

SAMPLES = 6  # lines of an output that are searched for, to find the files that it came from


class Disk(Protocol):
    """The files, as far as the model could read them without asking."""

    def read(self, name: str) -> str | None:
        """A file's present text. It is empty if the file is gone, and None if it may not be read."""

    def holding(self, wanted: list[str]) -> list[str]:
        """The names of the files that hold any of some lines."""


@dataclass(eq=False)
class Source:
    """A file as it is now, or else an output as it was."""

    title: str
    text: str
    is_file: bool
    seen: dict[int, SeenLines] = field(default_factory=dict)  # each line that was seen, with its best use

    @functools.cached_property
    def rows(self) -> list[str]:
        return self.text.split("\n")

    @functools.cached_property
    def bare(self) -> tuple[str, ...]:
        return lines.bare(self.text) if len(self.text) <= lines.MOST_CHARACTERS else tuple(map(str.strip, self.rows))

    def credit(self, n: int, use: SeenLines) -> None:
        if n not in self.seen or use.worth > self.seen[n].worth:
            self.seen[n] = use


Place = tuple[Source, int]


def locate(uses: list[SeenLines], disk: Disk) -> list[Source]:
    """Credit each line where it stands now. Output that no file holds becomes a source of its own."""
    unnamed = (each for each in uses if each.start is None and each.worth)
    samples = [line for each in unnamed for line in _samples(each)]
    names = [*(each.path for each in uses if each.path), *(disk.holding(samples) if samples else ())]
    texts = {name: disk.read(name) for name in dict.fromkeys(names)}
    files = {name: Source(name, text.removesuffix("\n"), True) for name, text in texts.items() if text is not None}
    places: dict[str, list[Place]] = defaultdict(list)
    for file in files.values():
        for n, line in enumerate(file.bare):
            if len(line) >= lines.SHORTEST_KEY:
                places[line].append((file, n))

    outputs = []
    replaced: set[str] = set()
    for use in uses:
        home = files.get(use.path)
        found = _align(use, places, home)
        for source, n in set(found.values()):
            source.credit(n, use)
        if not home and len(found) < len(use.lines) / 2:
            output = Source(f"#{use.id} {use.path}".strip(), use.text, is_file=False)
            for n, line in enumerate(use.lines):
                if n not in found and line not in replaced:
                    output.credit(n, use)
            outputs.append(output)
        replaced |= use.replaced
    return [source for source in (*outputs[::-1], *list(files.values())[::-1]) if source.seen]


def _samples(use: SeenLines) -> list[str]:
    long_lines = [line for line in use.lines if 16 <= len(line) <= 200]
    return long_lines[:: max(len(long_lines) // SAMPLES, 1)]


def _align(use: SeenLines, places: dict[str, list[Place]], home: Source | None) -> dict[int, Place]:
    """Where each of a use's lines is. A line follows the one before it if it can, and is looked up if not."""
    found: dict[int, Place] = {}
    seen = use.lines
    source, at = (home, use.start) if home and use.start is not None else (None, 0)
    for n, line in enumerate(seen):
        follows = source is not None and at < len(source.bare) and source.bare[at] == line
        if not follows and line in places and (options := [p for p in places[line][:20] if home in (None, p[0])]):
            following = seen[n + 1 : n + 2]
            options.sort(key=lambda place: (_next_line(place) != following, place[0] is not source, abs(place[1] - at)))
            if len(options) == 1 or _next_line(options[0]) == following or options[0][0] is source:
                (source, at), follows = options[0], True
        # In a file that the call named, a line that is gone stands for whatever has taken its place.
        if source and (follows or (source is home and at < len(source.bare))):
            found[n] = (source, at)
        at += 1
    return found


def _next_line(place: Place) -> tuple[str, ...]:
    source, n = place
    return source.bare[n + 1 : n + 2]
