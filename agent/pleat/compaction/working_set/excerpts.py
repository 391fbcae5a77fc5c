"""The parts that a working set can be made of: passages, and single lines that show how a name is used."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pleat.compaction.weights import Weights
from pleat.compaction.working_set import passages
from pleat.compaction.working_set.seen_lines import WANTED, SeenLines
from pleat.compaction.working_set.sources import Source
from pleat.context import lines

LONGEST_SINGLE_LINE = 140
_DEFINED_NAME = re.compile(r"(\w+)\s*(?:[(:={<]|struct|interface)")


@dataclass(frozen=True)
class Excerpt:
    worth: float  # the mean over its lines
    source: Source
    numbers: range
    definition: int | None = None  # the first line of the definition that it lies in
    name: str = ""  # It is a single line, and is there to show this name.

    @property
    def text(self) -> str:
        if self.name:
            return self.source.bare[self.numbers[0]]
        return "\n".join(self.source.rows[self.numbers.start : self.numbers.stop])

    @property
    def keys(self) -> set[str]:
        """Its distinctive lines, but for those that the model has never seen."""
        return lines.keys(self.source.bare[n] for n in self.numbers if n in self.source.seen)


def best_passages(sources: list[Source], named: set[str]) -> list[Excerpt]:
    return sorted((each for source in sources for each in _passages(source, named)), key=lambda each: -each.worth)


def _passages(source: Source, named: set[str]) -> Iterator[Excerpt]:
    for start, end, definition in passages.of(source.text):
        if not (seen := [n for n in range(start, end) if n in source.seen and source.bare[n]]):
            continue
        # A file's definition is shown whole. Of anything else, only what was seen is shown.
        is_whole = source.is_file and definition is not None
        filled = [n for n in (range(start, end) if is_whole else range(seen[0], seen[-1] + 1)) if source.bare[n]]
        worth = sum(source.seen[n].worth for n in seen) / len(filled)
        name = _DEFINED_NAME.search(source.bare[definition]) if is_whole and definition is not None else None
        worth = WANTED if name and name[1] in named else worth
        last = filled[-1] if filled[-1] + 3 < end else end - 1
        if worth:
            yield Excerpt(worth, source, range(filled[0], last + 1), definition)


def best_lines(sources: list[Source], uses: list[SeenLines], weights: Weights) -> list[Excerpt]:
    """For each name that is likely to be written, the line that defines it, or else the latest that uses it."""
    scores: dict[str, float] = defaultdict(float)
    for each in uses:
        names = _names(each.text)
        for name in names:
            scores[name] += 0.5 ** (each.age / weights.half_life) / len(names) ** 0.5
    best: dict[str, tuple[tuple[bool, int], Source, int]] = {}
    for source in sources:
        for n, use in source.seen.items():
            line = source.bare[n]
            for name in _names(line) if len(line) <= LONGEST_SINGLE_LINE else ():
                rank = (passages.is_definition(line), -use.age)
                if rank > best[name][0] if name in best else name in scores:
                    best[name] = (rank, source, n)
    found = (Excerpt(scores[name], source, range(n, n + 1), name=name) for name, (_, source, n) in best.items())
    return sorted(found, key=lambda each: (-each.worth, each.name))


_names = functools.lru_cache(1 << 16)(lines.names)
