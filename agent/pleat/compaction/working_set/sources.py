"""Finding where the lines that the model has seen are now, by their content."""

import functools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pleat.compaction.working_set.sightings import Sighting
from pleat.context import lines

SAMPLES = 6  # lines of an output that are searched for, to find the files that it came from
MOST_CANDIDATES = 20  # places that are weighed for a line that stands in many


class Disk(Protocol):
    """The files, as far as the model could read them without asking."""

    def read(self, name: str) -> str | None:
        """Return a file's present text: empty if the file is gone, and None if it may not be read."""

    def find_files_with(self, wanted: list[str]) -> list[str]:
        """Return the names of the files that hold any of some lines."""


@dataclass(eq=False)
class Source:
    """A file as it is now, or else an output as it was."""

    title: str
    text: str
    is_file: bool
    seen: dict[int, Sighting] = field(default_factory=dict)  # by the index of a line, its sighting of most worth

    @functools.cached_property
    def rows(self) -> list[str]:
        return self.text.split("\n")

    @functools.cached_property
    def stripped_rows(self) -> tuple[str, ...]:
        if len(self.text) <= lines.MOST_CHARACTERS:
            return lines.strip_lines(self.text)
        return tuple(map(str.strip, self.rows))

    def mark_seen(self, index: int, sighting: Sighting) -> None:
        if index not in self.seen or sighting.worth > self.seen[index].worth:
            self.seen[index] = sighting


class Place(NamedTuple):
    source: Source
    row: int

    @property
    def line(self) -> str | None:
        """The line that stands here, or None past the end."""
        rows = self.source.stripped_rows
        return rows[self.row] if self.row < len(rows) else None

    @property
    def next(self) -> "Place":
        return Place(self.source, self.row + 1)


def locate(sightings: list[Sighting], disk: Disk) -> list[Source]:
    """Return the files that hold the sighted lines now, with those lines marked as seen.

    Quotable output that no file holds becomes a source of its own.
    """
    files = _read_files(sightings, disk)
    places: dict[str, list[Place]] = defaultdict(list)
    for file in files.values():
        for row, line in enumerate(file.stripped_rows):
            if len(line) >= lines.SHORTEST_KEY:
                places[line].append(Place(file, row))

    outputs = []
    for sighting in sightings:
        home = files.get(sighting.path)
        found = _align(sighting, places, home)
        for place in found.values():
            place.source.mark_seen(place.row, sighting)
        if sighting.is_quotable and not home and len(found) < len(sighting.lines) / 2:
            seen = {row: sighting for row in range(len(sighting.lines)) if row not in found}
            outputs.append(Source(f"#{sighting.id} {sighting.path}".strip(), sighting.text, is_file=False, seen=seen))
    return [source for source in (*reversed(outputs), *reversed(files.values())) if source.seen]


def _read_files(sightings: list[Sighting], disk: Disk) -> dict[str, Source]:
    """Return the files that the sightings name, and those that a search finds for the others."""
    names = [sighting.path for sighting in sightings if sighting.path]
    samples = [line for each in sightings if each.start is None and each.worth for line in _sample_lines(each)]
    if samples:
        names += disk.find_files_with(samples)
    files = {}
    for name in dict.fromkeys(names):
        if (text := disk.read(name)) is not None:
            files[name] = Source(name, text.removesuffix("\n"), is_file=True)
    return files


def _sample_lines(sighting: Sighting) -> list[str]:
    long_lines = [line for line in sighting.lines if 16 <= len(line) <= 200]
    return long_lines[:: max(len(long_lines) // SAMPLES, 1)]


def _align(sighting: Sighting, places: dict[str, list[Place]], home: Source | None) -> dict[int, Place]:
    """Return where each sighted line stands now, by its index in the sighting.

    A line is expected just after the one before it, and is looked up if it is not there. `home` is the file that the
    call named. There, a line that is gone stands for whatever has taken its place.
    """
    found: dict[int, Place] = {}
    seen = sighting.lines
    expected = Place(home, sighting.start) if home and sighting.start is not None else None
    for n, line in enumerate(seen):
        if line in places and (not expected or expected.line != line):
            candidates = [place for place in places[line][:MOST_CANDIDATES] if home in (None, place.source)]
            following = seen[n + 1] if n + 1 < len(seen) else None
            expected = _choose_place(candidates, following, expected) or expected
        if not expected:
            continue
        if expected.line == line or (expected.source is home and expected.line is not None):
            found[n] = expected
        expected = expected.next
    return found


def _choose_place(candidates: list[Place], following: str | None, expected: Place | None) -> Place | None:
    """Return the likeliest of the places that hold a line, or None if nothing tells them apart."""
    if len(candidates) == 1:
        return candidates[0]
    with_same_next_line = [place for place in candidates if place.next.line == following]
    if not expected:
        return next(iter(with_same_next_line), None)
    in_same_file = [place for place in candidates if place.source is expected.source]
    return min(
        with_same_next_line or in_same_file,
        key=lambda place: (place.source is not expected.source, abs(place.row - expected.row)),
        default=None,
    )
