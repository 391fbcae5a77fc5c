"""The parts that a working set can be made of, each with its worth: passages, and single lines for the map."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from pleat.compaction.working_set import passages
from pleat.compaction.working_set.sightings import Sighting
from pleat.compaction.working_set.sources import Source
from pleat.context import lines
from pleat_tools.support.text import one_line

OUTLINE = 0.5  # A definition's first line is worth this many times a line of its body.
NAME = 8.0  # This weighs a line that shows how a name is used, against the sightings of that name.
NAME_AGE = 40  # A sighting of a name has lost half of its weight after this many steps.
NAME_DECAY = 1.0
NAME_WRITTEN = 2.0  # A name that the model wrote counts this many times one that it read.
FINISHED_NAME = 0.1  # A name that was last seen in finished work keeps this share of its weight.
NAME_LENGTH = 30  # Each of a result's names counts for much less once there are more than this.
MENTIONED = 5.0  # A definition gains this factor if the task, the todo list or the summary names it.
LONGEST_LINE = 500
LONGEST_MAP_LINE = 140


_WORD = re.compile(r"\w{4,}")
_DEFINED_NAME = re.compile(r"(\w+)\s*(?:[(:={<]|struct|interface)")


@dataclass(frozen=True)
class Excerpt:
    worth: float  # This is the mean over its lines.
    source: Source
    numbers: range
    definition: int | None = None  # The first line of its definition is shown with it.
    is_map: bool = False
    name: str = ""  # A line of the map is there to show this name.

    @property
    def text(self) -> str:
        if self.is_map:
            return one_line(self.source.bare[self.numbers[0]], LONGEST_MAP_LINE)
        return "\n".join(row[:LONGEST_LINE] for row in self.source.rows[self.numbers.start : self.numbers.stop])

    @property
    def keys(self) -> set[str]:
        """Its distinctive lines, but for those that the model has never seen."""
        return lines.keys(self.source.bare[n] for n in self.numbers if n in self.source.worth)

    @property
    def edited(self) -> int:
        return max(self.source.edited.get(n, 0) for n in self.numbers) if self.source.edited else 0


def ranked(sources: list[Source], sightings: list[Sighting], task: str, least: float) -> list[Excerpt]:
    """The best come first. Passages that were edited are all there, because one may be needed to correct old text."""
    mentioned = set(_WORD.findall(task))
    found = [
        *(each for source in sources for each in _passages(source, mentioned)),
        *_name_lines(sources, sightings, least),
    ]
    wanted = (each for each in found if each.worth >= least or (each.edited and not each.is_map))
    return sorted(wanted, key=lambda each: -each.worth)


def _passages(source: Source, mentioned: set[str]) -> Iterator[Excerpt]:
    for start, end, definition in passages.of(source.text):
        seen = [n for n in range(start, end) if n in source.worth and source.bare[n]]
        if not seen:
            continue
        # A file's definition is shown whole. Of anything else, only what was seen is shown.
        if source.is_file and definition is not None:
            filled = [n for n in range(start, end) if source.bare[n]]
        else:
            filled = [n for n in range(seen[0], seen[-1] + 1) if source.bare[n]]
        worth = sum(source.worth[n] for n in seen) / len(filled)
        name = _DEFINED_NAME.search(source.bare[definition]) if definition is not None else None
        if (name and name[1] in mentioned) or (start == 0 and PurePath(source.title).stem in mentioned):
            worth *= MENTIONED
        last = filled[-1] if filled[-1] + 3 < end else end - 1
        yield Excerpt(worth, source, range(filled[0], last + 1), definition)
        if definition is not None and definition in source.worth and start <= definition:
            yield Excerpt(source.worth[definition] * OUTLINE, source, range(definition, definition + 1), is_map=True)


def _name_lines(sources: list[Source], sightings: list[Sighting], least: float) -> Iterator[Excerpt]:
    """For each name that is likely to be written, the line that defines it, or else the best line that uses it."""
    scores: dict[str, float] = defaultdict(float)
    for each in sightings:
        names = _names(each.text)
        weight = NAME * (NAME_WRITTEN if each.reason == "edited" else 1) * (1 + each.age / NAME_AGE) ** -NAME_DECAY
        weight *= FINISHED_NAME if each.is_finished else 1
        weight /= (1 + len(names) / NAME_LENGTH) ** 0.5
        for name in names:
            scores[name] += weight
    wanted = {name for name, score in scores.items() if score >= least}
    best: dict[str, tuple[tuple[bool, int], Source, int]] = {}
    for source in sources:
        if wanted.isdisjoint(_names(source.text)):
            continue
        for n in source.worth:
            line = source.bare[n]
            for name in wanted & _line_names(line):
                rank = (passages.is_definition(line), -source.cause[n].age)
                if name not in best or rank > best[name][0]:
                    best[name] = (rank, source, n)
    for name, (_, source, n) in best.items():
        yield Excerpt(scores[name], source, range(n, n + 1), is_map=True, name=name)


_names = functools.lru_cache(1024)(lines.names)


@functools.lru_cache(20_000)
def _line_names(line: str) -> set[str]:
    return lines.names(line[: LONGEST_MAP_LINE - 10])
