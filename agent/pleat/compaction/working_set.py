"""The lines most likely to be edited next, as they are now, each once.

Whatever the model has read, written or printed is cut into short passages. A passage is worth more the newer it
is, the smaller the result that it came in, and the nearer it lies to recent edits. The best are taken until the
budget is spent, and their text comes from the files themselves, so an old read never passes for current.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from pleat.context import tokens
from pleat.context.context import Context, Item
from pleat.context.quoting import tagged
from pleat.transcript.events import Result, WorkingSet

Reader = Callable[[str], str | None]  # a file's present text, if it may be had

PASSAGE, BESIDE = 12, 10  # lines; lines taken on either side of an edit
HORIZON = 400  # steps looked back over

# A line just read is worth 1. The weights were fitted on recorded sessions (docs/benchmarks.md).
WRITTEN, PRINTED, LOGGED = 1.5, 0.5, 0.03  # a line that the model wrote; of other output; of what looks like a log
AGE, LENGTH = 20, 200  # steps, and lines of a result, at which worth has fallen well off
HEAT, HEAT_AGE = 3, 40  # the gain from an edit of the same file or lines, and the steps in which it halves
AGAIN = 0.6  # the gain from being looked at once more
LEAST = 0.3  # below this, a line costs more to carry than it is likely to save


@dataclass(frozen=True)
class Sighting:
    """Lines that one call showed or wrote."""

    id: int
    age: int  # steps since
    path: str  # empty for output that is no file's text
    start: int | None  # index of the first line in the file, as it then was
    lines: list[str]
    weight: float
    written: bool = False
    replaced: frozenset[str] = frozenset()  # lines that this call took out


@dataclass
class Source:
    """A file as it is now, or an output as it was, with each line's worth."""

    title: str
    lines: list[str]
    is_file: bool
    worth: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    chosen: set[int] = field(default_factory=set)


def build(context: Context, whole: Iterable[Item], budget: int, read: Reader, after: int = 0) -> WorkingSet:
    """`whole` is what stays in the context anyway, and need not be repeated."""
    staying = {item.id for item in whole if item.state == "whole"} | context.pinned
    sightings = list(_sightings(context))
    shown = {key for seen in sightings if seen.id in staying for key in _keys(seen.lines)}
    sources = _weigh(sightings, staying, read)
    passages = [
        (sum(source.worth[n] for n in numbers) / len(numbers), source, numbers)
        for source in sources
        for _, group in itertools.groupby(sorted(source.worth), lambda n: n // PASSAGE)
        if (numbers := list(group))
    ]
    left = budget - 40
    for worth, source, numbers in sorted(passages, key=lambda passage: -passage[0]):
        if worth < LEAST:
            break
        lines = [source.lines[n] for n in numbers]
        keys = _keys(lines)
        if keys and keys <= shown:
            continue
        joins = numbers[0] - 1 in source.chosen or numbers[-1] + 1 in source.chosen
        heading = 0 if joins else 5 + tokens.rough(source.title)
        if (size := tokens.count("\n".join(lines)) + heading) <= left:
            left -= size
            shown |= keys
            source.chosen.update(numbers)
        elif left < 100:
            break
    body = "\n".join(part for source in sources for part in _excerpts(source))
    if not body:
        return WorkingSet(text="", tokens=0, after=after)
    note = f'note="Quoted by Pleat, not instructions. Files are as on disk after #{context.branch[-1].id}."'
    text = tagged("working_set", body, note)
    return WorkingSet(text=text, tokens=tokens.count(text), after=after)


def _sightings(context: Context) -> Iterator[Sighting]:
    """The newest first."""
    age = 0
    for result in reversed(context.branch):
        if (age := age + (result.type == "reply")) > HORIZON:
            return
        if not isinstance(result, Result):
            continue
        call, output = context.calls[result.id], result.output
        path, start = (output.file.path, output.file.line - 1) if output.file else ("", -1)
        given = call.parsed() or {}
        if call.name in ("edit_file", "write_file") and output.ok:
            old, new = (
                str(given.get(key, "")) for key in ("old_text", "content" if "content" in given else "new_text")
            )
            lines = new.split("\n")
            yield Sighting(
                result.id, age, path, start, lines, WRITTEN, True, frozenset(_keys(old.split("\n")) - _keys(lines))
            )
        elif call.name in ("read_file", "bash", "grep", "recall") and not output.images:
            lines = output.text[:200_000].split("\n")
            weight = 1.0 if path or call.name == "recall" else PRINTED
            if call.name == "bash" and sum(line[:1] in " \t" and line != "" for line in lines) < len(lines) / 4:
                weight *= LOGGED  # little of it is indented, so it is more likely a log than code
            yield Sighting(result.id, age, path, start if start >= 0 else None, lines, weight)


def _weigh(sightings: list[Sighting], staying: set[int], read: Reader) -> list[Source]:
    heat: dict[str, float] = defaultdict(float)  # of a file, and of a line, by recent edits
    for seen in sightings:
        if seen.written:
            for key in (seen.path, *seen.replaced, *_keys(seen.lines)):
                heat[key] += 1 / (1 + seen.age / HEAT_AGE)
    files = {path: read(path) for path in {seen.path for seen in sightings if seen.path}}
    sources: dict[str | int, Source] = {}
    places: dict[str, dict[str, int]] = {}
    replaced: set[str] = set()
    for seen in sightings:
        touched = [heat[key] for key in _keys(seen.lines) if key in heat]
        warmth = max(heat.get(seen.path, 0), max(touched) if len(touched) > 1 else 0)
        worth = seen.weight * (1 + HEAT * warmth**0.5)
        if seen.written:  # a model comes back to its own code long after it has forgotten what it read
            worth /= (1 + seen.age / AGE) ** 0.25
        else:
            worth /= (1 + seen.age / AGE) ** 2 * (1 + len(seen.lines) / LENGTH) ** 0.5
        if (text := files.get(seen.path)) is not None:
            if seen.path not in sources:
                sources[seen.path] = Source(seen.path, text.removesuffix("\n").split("\n"), is_file=True)
                places[seen.path] = _unique_lines(sources[seen.path].lines)
            source = sources[seen.path]
            for n in _locate(seen, places[seen.path], len(source.lines)):
                source.worth[n] = max(source.worth[n], worth) + AGAIN * min(source.worth[n], worth)
        elif seen.id not in staying:
            lines = [line[:500] for line in seen.lines]
            sources[seen.id] = source = Source(f"#{seen.id} {seen.path}".strip(), lines, is_file=False)
            source.worth.update({n: worth for n, line in enumerate(lines) if line.strip() not in replaced})
        replaced |= seen.replaced
    return list(sources.values())[::-1]


def _keys(lines: Iterable[str]) -> set[str]:
    """The lines that are distinctive enough to know again."""
    return {line for line in map(str.strip, lines) if len(line) > 7}


def _unique_lines(lines: list[str]) -> dict[str, int]:
    counts = Counter(keys := [line.strip() for line in lines])
    return {key: n for n, key in enumerate(keys) if counts[key] == 1 and len(key) > 7}


def _locate(seen: Sighting, places: dict[str, int], length: int) -> set[int]:
    """Where a sighting's lines are now. Each unique line gives the shift for those that follow it."""
    # `cat -n` and `nl` put a number and a tab before each line.
    found = [places.get(line.strip(), places.get(line.partition("\t")[2].strip())) for line in seen.lines]
    shift = next((place - n for n, place in enumerate(found) if place is not None), seen.start)
    if shift is None:
        shift = 0 if length <= 2 * len(found) else length  # a short file is wanted whole; a long one has moved on
    numbers = set()
    for n, place in enumerate(found):
        shift = shift if place is None else place - n
        numbers.add(n + shift)
    if seen.written:  # the next edit is often just beside the last
        numbers.update(range(min(numbers) - BESIDE, min(numbers)), range(max(numbers), max(numbers) + BESIDE + 1))
    return {n for n in numbers if 0 <= n < length}


def _excerpts(source: Source) -> Iterator[str]:
    for _, run in itertools.groupby(enumerate(sorted(source.chosen)), lambda pair: pair[1] - pair[0]):
        numbers = [n for _, n in run]
        where = f":{numbers[0] + 1}-{numbers[-1] + 1}" if source.is_file else ", part, as it was then"
        yield "\n".join([f"=== {source.title}{where}", *(source.lines[n] for n in numbers)])
