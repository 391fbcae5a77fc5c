"""Fits compaction's weights to recorded sessions, and shows what each one earns.

python benchmarks/fit.py [--search | --ablate | --try "NAME=VALUE ..."] RECORDING...

It plays the recordings through the real policy, as `pleat simulate` does: on Claude's cache in a window of 128k, and
on a plain cache in one of 32k. With no option it scores the weights that Pleat ships with.
"""

import argparse
import asyncio
import dataclasses
import functools
import math
import statistics
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

from pleat.compaction.weights import FITTED, Weights
from pleat.config.schema import ContextCompact
from pleat.replay.importers import recording
from pleat.replay.simulate import Run, Score
from pleat.transcript.events import Event

WORLDS = {"claude-opus-5-5": 128_000, "plain": 32_000}
# Beside its tokens, a look-up takes the user's time and a rewrite takes the model's train of thought.
# One of either in a hundred steps counts as this many hundredths of the bill of never compacting.
LOOK_UP, REWRITE = 1.2, 2.0
FACTORS = (0.5, 0.7, 1.4, 2)
LEAST_GAIN = 0.003  # A smaller gain is noise: a fold that moves by one step changes as much.


@dataclasses.dataclass(frozen=True)
class Figures:
    cost: float
    look_ups: float
    rewrites: float

    @property
    def loss(self) -> float:
        return self.cost + LOOK_UP * self.look_ups + REWRITE * self.rewrites

    def __str__(self) -> str:
        return f"cost {self.cost:.3f}  look-ups {self.look_ups:5.1%}  rewrites {self.rewrites:4.1%}"


def build_ablations(weights: Weights) -> dict[str, Weights]:
    """Return, by each weight's name, the weights with that one made neutral."""
    neutral = {"rewrite_loss": 0, "single_lines": 0}
    return {
        name: dataclasses.replace(weights, **{name: neutral.get(name, math.inf)})
        for name in dataclasses.asdict(weights)
    }


@functools.cache
def load_events(file: Path) -> list[Event]:
    return recording.load(file).events


@functools.cache
def play(file: Path, model: str, weights: Weights | None) -> Score:
    """Play a recording on a model, and return its score. With no weights, nothing is compacted."""
    run = Run(ContextCompact() if weights else None, WORLDS[model], Score(), weights or FITTED)
    asyncio.run(run.play(load_events(file), model))
    return run.score


def measure(pool: Executor, files: list[Path], model: str, weights: Weights) -> Figures:
    """Return the cost, relative to never compacting, and the rates of look-ups and rewrites, over all files."""
    scores = list(pool.map(functools.partial(play, model=model, weights=weights), files))
    uncompacted = list(pool.map(functools.partial(play, model=model, weights=None), files))
    steps = sum(len(score.sizes) for score in scores)
    look_ups = sum(score.look_ups for score in scores)
    cost = sum(score.cost for score in scores) / sum(score.cost for score in uncompacted)
    return Figures(cost, look_ups / (steps - look_ups), sum(score.rewrites for score in scores) / steps)


def score(pool: Executor, files: list[Path], label: str, weights: Weights) -> float:
    """Print a row of figures for some weights, and return their mean loss over the models."""
    figures = [measure(pool, files, model, weights) for model in WORLDS]
    loss = statistics.geometric_mean(each.loss for each in figures)
    print(f"{loss:.4f}  {' | '.join(map(str, figures))}  {label}", flush=True)
    return loss


def search(pool: Executor, files: list[Path], best: Weights, least: float) -> Weights:
    """Return the best weights found, starting from `best`, whose loss is `least`.

    One weight at a time is scaled, until no change gains anything.
    """
    start = best
    for name, value in dataclasses.asdict(start).items():
        for tried in (float(f"{value * factor:.2g}") for factor in FACTORS):
            weights = dataclasses.replace(best, **{name: tried})
            if (loss := score(pool, files, f"{name}={tried:g}", weights)) < least * (1 - LEAST_GAIN):
                best, least = weights, loss
    return best if best == start else search(pool, files, best, least)


def main() -> None:
    """Score the shipped weights, and then run the trials, the removals or the search that were asked for."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--search", action="store_true", help="look for better weights, and print them")
    parser.add_argument("--ablate", action="store_true", help="remove each weight in turn")
    parser.add_argument("--try", dest="trials", action="append", default=[], metavar="CHANGES")
    parser.add_argument("files", nargs="+", type=Path, metavar="RECORDING")
    given = parser.parse_args()
    print(f"loss    {' | '.join(f'{model} in {window:,}'.ljust(41) for model, window in WORLDS.items())}")
    with ProcessPoolExecutor() as pool:
        shipped = score(pool, given.files, "as shipped", FITTED)
        for trial in given.trials:
            changes = {name: float(value) for name, value in (change.split("=") for change in trial.split())}
            score(pool, given.files, trial, dataclasses.replace(FITTED, **changes))
        if given.ablate:
            for name, weights in build_ablations(FITTED).items():
                loss = score(pool, given.files, f"without {name}", weights)
                print(f"{loss / shipped - 1:+.1%}")
        if given.search:
            print(search(pool, given.files, FITTED, shipped))


if __name__ == "__main__":
    main()
