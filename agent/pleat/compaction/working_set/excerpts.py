"""The parts that a working set can be made of, each with its worth."""

from collections.abc import Iterator
from dataclasses import dataclass

from pleat.compaction.working_set import passages
from pleat.compaction.working_set.sightings import WANTED
from pleat.compaction.working_set.sources import Source
from pleat.context import lines


@dataclass(frozen=True)
class Excerpt:
    worth: float  # the mean over its lines
    source: Source
    numbers: range
    definition: int | None = None  # the first line of the definition that it lies in

    @property
    def text(self) -> str:
        return "\n".join(self.source.rows[self.numbers.start : self.numbers.stop])

    @property
    def keys(self) -> set[str]:
        """Its distinctive lines, but for those that the model has never seen."""
        return lines.select_keys(self.source.stripped_rows[n] for n in self.numbers if n in self.source.seen)


def rank_passages(sources: list[Source], named: set[str]) -> list[Excerpt]:
    """Return the passages that are worth anything, the best first. `named` has the definitions that are asked for."""
    found = (excerpt for source in sources for excerpt in _list_passages(source, named))
    return sorted(found, key=lambda excerpt: -excerpt.worth)


def _list_passages(source: Source, named: set[str]) -> Iterator[Excerpt]:
    rows = source.stripped_rows
    for start, end, definition in passages.split(source.text):
        seen = [n for n in range(start, end) if n in source.seen and rows[n]]
        if not seen:
            continue
        # A file's definition is shown whole. Of anything else, only what was seen is shown.
        if source.is_file and definition is not None:
            shown = [n for n in range(start, end) if rows[n]]
            is_named = passages.find_defined_name(rows[definition]) in named
        else:
            shown = [n for n in range(seen[0], seen[-1] + 1) if rows[n]]
            is_named = False
        worth = WANTED if is_named else sum(source.seen[n].worth for n in seen) / len(shown)
        stop = shown[-1] + 1 if shown[-1] + 3 < end else end  # With its blank lines, it joins the next passage.
        if worth:
            yield Excerpt(worth, source, range(shown[0], stop), definition)
