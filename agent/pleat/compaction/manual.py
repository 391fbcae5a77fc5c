"""Layer 3: the user or the model asks for a compaction. It is layer 2, whether or not it would pay."""

from pleat.compaction import auto
from pleat.compaction.compactor import Compactor
from pleat.context.context import Context
from pleat.transcript.events import Compaction


async def for_the_user(compactor: Compactor, focus: str) -> Compaction | None:
    return await auto.compact(compactor, "user", focus)


def request(compactor: Compactor, focus: str) -> None:
    """The `compact` tool only leaves a request, because the other calls of its step may still be running."""
    compactor.requested_focus = f"{compactor.requested_focus or ''} {focus}".strip()


async def compact_if_requested(compactor: Compactor) -> None:
    focus, compactor.requested_focus = compactor.requested_focus, None
    if focus is not None:
        await auto.compact(compactor, "tool", focus)


def preview(compactor: Compactor) -> Context:
    """The context as a compaction would leave it, but for the summary."""
    branch = compactor.context.branch
    draft = auto.draft(compactor, "(The model will write the summary.)", "user")
    return Context.of([*branch, draft.model_copy(update={"id": compactor.journal.next_id, "parent": branch[-1].id})])
