"""Answers to the questions that a session asks its user."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pleat.transcript.live import Question

REACTION_SECONDS = 0.15  # Nobody answers faster than this, so such keys were meant for something else.
READING_SECONDS = 0.6  # An enter on its own says less than a typed key, so it counts only after this.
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


def map_keys(question: Question) -> dict[str, tuple[str, Answer]]:
    """Return each key that answers a question, with its label and its answer."""
    if question.kind in ("choice", "plan"):
        return {str(n): (option, Answer(True, choice=option)) for n, option in enumerate(question.options, 1)}
    keys = {"y": ("once" if question.kind == "network" else "yes", Answer(True)), "n": ("no", Answer(False))}
    if question.rules and question.kind == "network":
        keys["a"] = ("always here", Answer(True, always=True))
        keys["e"] = ("always everywhere", Answer(True, always=True, everywhere=True))
    elif question.rules:
        keys["a"] = (f"always here: {', '.join(question.rules)}", Answer(True, always=True))
    return keys


def interpret(question: Question, said: str) -> Answer:
    """Return the answer that the user has typed: an option, one of the keys, or else their own words."""
    if said in question.options and question.kind == "choice":  # Among 2, 4 and 8, a typed 2 is not the second.
        return Answer(True, choice=said)
    keys, key = map_keys(question), {"yes": "y", "no": "n", "always": "a"}.get(said.lower(), said.lower())
    if key in keys:
        return keys[key][1]
    is_open = question.kind in ("choice", "plan")
    return Answer(True, choice=said) if is_open else Answer(False, note=f"The user said: {said}")
