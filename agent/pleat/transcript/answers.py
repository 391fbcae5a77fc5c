"""Answers to the questions that a session asks its user."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pleat.transcript.live import Question


@dataclass(frozen=True)
class Answer:
    yes: bool
    always: bool = False  # The question's rules are remembered for this project.
    note: str = ""  # The model is told this.


Asker = Callable[[Question], Awaitable[Answer]]


async def always_yes(question: Question) -> Answer:
    return Answer(True)


async def nobody_there(question: Question) -> Answer:
    return Answer(False, note="This needs the user's approval, and nobody can be asked (run with --yes to allow it).")
