"""The bill of a made-up day, on Claude's cache. A change that makes it worse must show here."""

import pytest

from pleat.config.schema import ContextCompact
from pleat.replay.simulate import Run, Score
from replay.made_up import day


async def score(settings, window):
    run = Run(settings, window, Score())
    await run.play(day(), "claude-opus-5-5")
    return run.score


@pytest.mark.parametrize(
    ("window", "cost", "look_ups", "rewrites"),
    [(128_000, 0.25, 3, 12), pytest.param(32_000, 0.27, 3, 30, marks=pytest.mark.slow)],
)
async def test_the_day_costs_no_more_than_it_did(window, cost, look_ups, rewrites):
    compacted, never = await score(ContextCompact(), window), await score(None, window)
    assert compacted.cost / never.cost <= cost
    assert compacted.look_ups <= look_ups
    assert compacted.rewrites <= rewrites
