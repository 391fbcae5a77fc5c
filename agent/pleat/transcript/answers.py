"""Answers to the questions that a session asks its user."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pleat.transcript.live import Question

EDIT_PLAN = "Edit the plan, then build it"  # For this option, a front end answers with the edited plan.


@dataclass(frozen=True)
class Answer:
    yes: bool
    always: bool = False  # The question's rules are remembered for this project.
    note: str = ""  # for the model
    everywhere: bool = False  # With `always`, they are remembered for every project.
    choice: str = ""  # one of the question's options, or the user's own words
    edited: str = ""  # the plan as the user has rewritten it
    ticked: tuple[int, ...] | None = None  # the items of an undo; with none, yes is all and no is the question's own
    cancels: bool = False  # An undo is not to happen at all.


Asker = Callable[[Question], Awaitable[Answer]]


async def decline_unasked(question: Question) -> Answer:
    """Answer no to any question. This is the asker of a session that has no user to ask."""
    return Answer(False, note="This needs the user's approval, and nobody can be asked (run with --yes to allow it).")
