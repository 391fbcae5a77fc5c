"""Single lines that show how a name is spelt and used. They cost far less than the passages around them."""

import functools
from collections import defaultdict

from pleat.compaction.working_set import passages
from pleat.compaction.working_set.sightings import Sighting
from pleat.compaction.working_set.sources import Place, Source
from pleat.context import lines, quoting, tokens

LONGEST = 140  # characters
NUMBER_TOKENS = 2

_find_names = functools.lru_cache(1 << 16)(lines.find_names)


def choose(sources: list[Source], sightings: list[Sighting], shown: str, budget: int) -> list[Place]:
    """Return a line for each name in use that the text `shown` lacks, as many as fit in `budget` tokens."""
    known, places = lines.find_names(shown), _find_best_places(sources)
    chosen = []
    for name in _rank_names(sightings):
        if name in known or name not in places:
            continue
        line = places[name].line or ""
        budget -= tokens.rough(line) + NUMBER_TOKENS
        if budget < 0:
            break
        chosen.append(places[name])
        known |= _find_names(line)
    return chosen


def _rank_names(sightings: list[Sighting]) -> list[str]:
    """Return the names of the present work, first those seen often and lately. A short text counts for more."""
    scores: dict[str, float] = defaultdict(float)
    for sighting in sightings:
        if sighting.recency:
            names = _find_names(sighting.text)
            for name in names:
                scores[name] += sighting.recency / len(names) ** 0.5
    return sorted(scores, key=lambda name: (-scores[name], name))


def _find_best_places(sources: list[Source]) -> dict[str, Place]:
    """Return for each name the seen line that defines it, or else the latest one that uses it."""
    candidates = []
    for source in sources:
        for row, sighting in source.seen.items():
            line = source.stripped_rows[row]
            if len(line) <= LONGEST and _find_names(line) and not quoting.claims_authority(line):
                candidates.append(((passages.is_definition(line), sighting.id), Place(source, row), line))
    candidates.sort(key=lambda candidate: candidate[0], reverse=True)
    best: dict[str, Place] = {}
    for _, place, line in candidates:
        for name in _find_names(line):
            best.setdefault(name, place)
    return best
