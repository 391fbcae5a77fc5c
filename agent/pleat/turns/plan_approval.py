"""The choice with which a plan ends."""

import re
from dataclasses import dataclass

from pleat.transcript.answers import EDIT_PLAN, Asker
from pleat.transcript.live import Question

BUILD = "Build it"
BUILD_COMPACTED = "Build it from a compacted context"
KEEP_PLANNING = "Keep planning"


@dataclass(frozen=True)
class Decision:
    message: str = ""  # The turn goes on with this message. With none, it ends.
    builds: bool = False
    compacts: bool = False


def is_plan(answer: str, request: str) -> bool:
    """Return whether an answer is a plan. The model is told to head one with that word.

    For a model that forgets, numbered steps count too, unless the user has asked a question.
    """
    if re.search(r"(?im)^\W*(\w+ )?plan\b|\bplan\W*:\W*$", answer):
        return True
    return not request.rstrip().endswith(("?", "？")) and bool(re.search(r"(?m)^\W*1[.)] ", answer))


async def decide(plan: str, ask: Asker) -> Decision:
    """Ask what becomes of a plan. Only a choice builds it: a typed "yes" may answer the model's own question."""
    options = (BUILD, BUILD_COMPACTED, EDIT_PLAN, KEEP_PLANNING)
    answer = await ask(Question("What next?", plan, "markdown", kind="plan", options=options))
    if answer.edited:
        return Decision(f"Build this version of the plan:\n\n{answer.edited}", builds=True)
    if answer.choice in (BUILD, BUILD_COMPACTED):
        return Decision("Build it.", builds=True, compacts=answer.choice == BUILD_COMPACTED)
    if answer.choice in ("", EDIT_PLAN, KEEP_PLANNING):
        return Decision()
    return Decision(answer.choice)
