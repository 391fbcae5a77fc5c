"""What one look at a goal has found."""

from dataclasses import dataclass

from pleat.context.journal import Journal
from pleat_tools.support.values import Output

LONGEST_OUTPUT = 200_000


@dataclass(frozen=True)
class Check:
    passed: bool
    outcome: str
    output: str
    objection: str = ""  # The command passes, but the work may not be done. The agent is told this.
    is_undecided: bool = False  # There is no verdict, and the agent can do nothing about that.
    suspicion: str = ""  # Only a reader can tell whether this is a fault. The critic is told.


def keep_end_of(output: Output, journal: Journal) -> str:
    """Return as much of a command's output as a check keeps, with its secrets masked."""
    return journal.mask(output.text)[-LONGEST_OUTPUT:]
