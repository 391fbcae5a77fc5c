"""What compaction saves, and where it does not, on sessions that this repository holds: python benchmarks/cost.py

The real policy runs, as in `pleat simulate`, under the cache rules and list prices of Claude Opus 5.5.
"""

import asyncio

from harness import made_up

from pleat.config.schema import ContextCompact
from pleat.replay import simulate
from pleat.replay.importers import recording
from pleat.transcript.events import Event

LARGE, SMALL = 1_000_000, 32_000  # windows, in tokens


async def score(events: list[Event], settings: ContextCompact | None, window: int) -> simulate.Score:
    """Play a session in a window, and return its score. With no `settings`, nothing is compacted."""
    run = simulate.Run(settings, window, simulate.Score())
    await run.play(events, made_up.MODEL)
    return run.score


async def main() -> None:
    """Print a table of each session's bill with compaction, relative to its bill without."""
    sample = recording.load(recording.locate_sample()).events
    sessions = [
        ("A made-up day of twelve requests", made_up.day(), LARGE),
        ("Its first three requests", made_up.day(3), LARGE),
        ("Its first request alone", made_up.day(1), LARGE),
        ("The sample, forced to compact by a window of 32k", sample, SMALL),
    ]
    print("| session | steps | bill, where never compacting is 1 |\n|---|---|---|")
    for name, events, window in sessions:
        compacted, never = await score(events, ContextCompact(), window), await score(events, None, window)
        print(f"| {name} | {len(never.sizes)} | {compacted.cost / never.cost:.2f} |")


if __name__ == "__main__":
    asyncio.run(main())
