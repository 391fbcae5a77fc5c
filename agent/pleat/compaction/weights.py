"""The numbers that are fitted to recorded sessions. Those elsewhere are limits, or round rules of thumb."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Weights:
    """Fitted by benchmarks/fit.py."""

    rewrite_loss: float = 20_000  # input tokens that a rewrite at a seam is taken to cost, in look-ups and lost thought
    most_unfoldable: float = 9000  # tokens of placeholders and answers, past which a summary is written
    working_set: float = 10_000  # its most tokens
    half_life: float = 8  # steps in which a line of code loses half of its worth
    single_lines: float = 0.5  # the share of the working set that is kept for lines that show how a name is used


FITTED = Weights()
