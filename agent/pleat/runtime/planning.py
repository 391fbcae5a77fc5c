"""The choice with which a plan ends."""

import re
from dataclasses import dataclass

from pleat.transcript.answers import EDIT_PLAN, Asker
from pleat.transcript.live import Question

BUILD = "Build it"
BUILD_COMPACTED = "Build it from a compacted context"
KEEP_PLANNING = "Keep planning"

_AGREEMENT = re.compile(
    r"(?:\W*\b(?:y|yes|yep|yeah|ok|okay|sure|please|go|ahead|do|it|build|that|proceed|lgtm|looks|good|approved?))+\W*",
    re.I,
)


@dataclass(frozen=True)
class Decision:
    message: str = ""  # The turn goes on with this message. With none, it ends.
    builds: bool = False
    compacts: bool = False


def is_agreement(text: str) -> bool:
    """Whether a message says yes and nothing else."""
    return len(text) < 60 and bool(_AGREEMENT.fullmatch(text))


async def decide(plan: str, ask: Asker) -> Decision:
    """A plain yes, as `--yes` gives, chooses nothing: plan mode ends only when a person says so."""
    options = (BUILD, BUILD_COMPACTED, EDIT_PLAN, KEEP_PLANNING)
    answer = await ask(Question("What next?", plan, "markdown", kind="plan", options=options))
    if answer.edited:
        return Decision(f"Build this version of the plan:\n\n{answer.edited}", builds=True)
    if answer.choice in (BUILD, BUILD_COMPACTED):
        return Decision("Build it.", builds=True, compacts=answer.choice == BUILD_COMPACTED)
    if answer.choice in ("", EDIT_PLAN, KEEP_PLANNING):
        return Decision()
    return Decision(answer.choice, builds=is_agreement(answer.choice))
