"""Layer 3: the user or the model asks for a compaction. It is layer 2, whether or not it would pay."""

from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import auto
from pleat.context.context import Context
from pleat.transcript.events import Compaction


async def compact_now(compactor: Compactor, focus: str) -> Compaction | None:
    """Compact at the user's wish. Return None if there is nothing new to compact."""
    return await auto.compact(compactor, "user", focus)


def request(compactor: Compactor, focus: str, keep: str) -> None:
    """Note that the model has asked for a compaction. It waits, as other calls of the step may still be running."""
    earlier_focus, earlier_keep = compactor.requested or ("", "")
    compactor.requested = (f"{earlier_focus} {focus}".strip(), f"{earlier_keep} {keep}".strip())


async def compact_if_requested(compactor: Compactor) -> None:
    requested, compactor.requested = compactor.requested, None
    if requested:
        await auto.compact(compactor, "tool", *requested)


def preview(compactor: Compactor) -> Context:
    """Return the context as a compaction would leave it, but for the summary."""
    branch = compactor.context.branch
    draft = auto.draft(compactor, "(The model will write the summary.)", "user")
    return Context.of([*branch, draft.model_copy(update={"id": compactor.journal.next_id, "parent": branch[-1].id})])
