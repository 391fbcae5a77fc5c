"""Layer 2: summarise the context, and rebuild it as two messages. These are the brief and an acknowledgement."""

import asyncio
import contextlib
from typing import Literal

from pleat.compaction import policy, selection, summary, truncate
from pleat.compaction.brief import user_messages, writer
from pleat.compaction.brief.user_messages import UserMessages
from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import micro
from pleat.context import tokens
from pleat.context.context import Context, Item
from pleat.errors import PleatError, TranscriptError
from pleat.transcript.events import Compaction, Instructions, ReadySummary
from pleat.transcript.live import CompactionStarted
from pleat_tools.support.text import listed

Trigger = Literal["auto", "overflow", "tool", "user", "handover"]
MOST_NOTES = 3  # notes for later sessions, from one summary


def prepare_summary(compactor: Compactor) -> asyncio.Future[None]:
    """Start a summary in the background. One that fails is not tried again before the next rewrite."""
    has_failed = compactor.failed_after == compactor.context.last_fold_event_id
    if not compactor.preparing or (compactor.preparing.done() and not has_failed):
        compactor.preparing = asyncio.create_task(_record_ready_summary(compactor))
    return asyncio.shield(compactor.preparing)


async def _record_ready_summary(compactor: Compactor) -> None:
    context = compactor.context
    summary.IN_BACKGROUND.set(True)
    try:
        focus = await compactor.before("auto", "") if compactor.before else ""
        dropped, kept = selection.split_for_summary(context)
        text, instructions = await _summarise(compactor, dropped, kept, focus)
        through = max(item.id for item in dropped if item.kind != "brief")
        compactor.journal.record(ReadySummary(text=text, through=through, instructions=instructions))
    except PleatError:  # If a summary is needed after all, it is asked for again.
        compactor.failed_after = context.last_fold_event_id


async def compact(
    compactor: Compactor, trigger: Trigger = "auto", focus: str = "", keep: str = ""
) -> Compaction | None:
    """Replace the conversation with a brief, and return that event. Return None if there is nothing to gain.

    One event at the very end makes the change, so an interrupt leaves the old context or the new.
    """
    journal, context = compactor.journal, compactor.context
    dropped, kept = selection.split_for_summary(context)
    if all(item.kind in ("brief", "working_set") for item in dropped):
        return None
    if journal.file:
        journal.file.sync()
    was_asked_for = trigger in ("tool", "user", "handover")
    await _settle_background_summary(compactor, cancel=was_asked_for)
    if (ready := context.ready_summary) and not was_asked_for:
        drafting = asyncio.to_thread(draft, compactor, ready.text, trigger, "", ready.instructions, ready.through)
        return journal.record(await drafting)

    if compactor.before:
        focus = await compactor.before(trigger, focus)
    journal.emit(CompactionStarted(context.tokens))
    instructions, warning = None, ""
    try:
        text, instructions = await _summarise(compactor, dropped, kept, focus)
    except TranscriptError:
        raise
    except PleatError as error:
        text = writer.write_stand_in_summary(context, dropped, compactor.budget.summary)
        warning = f"No summary ({str(error).rstrip('.')}). The brief has the model's latest replies instead."
    if keep:
        text += f"\n<keep>{keep}</keep>"
    compaction = await asyncio.to_thread(draft, compactor, text, trigger, warning, instructions)
    if not was_asked_for and compaction.tokens >= sum(item.tokens for item in dropped):
        return None
    return journal.record(compaction)


async def _settle_background_summary(compactor: Compactor, cancel: bool) -> None:
    """Cancel a summary that is being written in the background, or else wait for it."""
    task = compactor.preparing
    if not task or task.done() or (compactor.context.ready_summary and not cancel):
        return
    compactor.journal.emit(CompactionStarted(compactor.context.tokens))
    if cancel:
        task.cancel()
    await asyncio.wait([task])


def draft(
    compactor: Compactor,
    text: str,
    trigger: Trigger,
    warning: str = "",
    instructions: Instructions | None = None,
    through: int | None = None,
) -> Compaction:
    """Return the compaction that the summary `text` gives, unrecorded. The steps after the id `through` only fold."""
    context, budget = compactor.context, compactor.budget
    dropped, kept = selection.split_for_summary(context, through)
    kept_ids = {item.id for item in kept}
    instructions = instructions or UserMessages(context, kept_ids, budget).carried
    brief = writer.write_brief(
        compactor.journal, compactor.settings, budget, dropped, text, instructions, compactor.list_jobs()
    )
    size = truncate.count_message_tokens(brief.text) + truncate.count_message_tokens(writer.ACKNOWLEDGEMENT)

    foldable = [item for item in selection.list_foldable(context, budget) if item.id in kept_ids]
    fold = micro.draft_deep_fold(foldable, context)
    pinned = [context.original(pin) for pin in context.pins.values() if pin.target not in kept_ids]
    whole, staying = micro.measure_after([*pinned, *kept], fold)
    # Even a small context must come out smaller.
    spare = min(sum(item.tokens for item in dropped) * policy.MOST_LEFT_SHARE * 0.9, budget.after_fold - staying) - size
    working_set = compactor.choose_working_set(int(min(budget.working_set, spare)), whole, text)
    if any(item.kind == "result" for item in kept):
        working_set = working_set.model_copy(update={"after": selection.find_working_set_place(context)})
    return Compaction(
        trigger=trigger,
        brief=brief.text,
        acknowledgement=writer.ACKNOWLEDGEMENT,
        summary=text,
        kept=tuple(item.id for item in kept if item.id not in fold.dropped),
        replacements=fold.replacements,
        working_set=working_set if working_set.text else None,
        facts=brief.identifiers,
        facts_kept=brief.identifiers_kept,
        identifiers=brief.added,
        instructions=instructions,
        left_out=brief.left_out,
        warning=f"{warning} {_describe_messages_leaving(context, brief)}".strip(),
        tokens=size,
        before=context.tokens,
        after=context.size_with(size + staying + working_set.tokens),
    )


def _describe_messages_leaving(context: Context, brief: writer.Brief) -> str:
    """Return a warning that names the user's messages which this brief is the first to leave out, if any."""
    gone_before = context.brief.left_out if context.brief else ()
    leaving = [f"#{id}" for id in brief.left_out if id not in gone_before]
    if not leaving:
        return ""
    return (
        f"Your messages no longer all fit. These are now left out, or only quoted: {listed(leaving)}. "
        "The model can recall them, and /pin #ID keeps one in view."
    )


async def _summarise(
    compactor: Compactor, dropped: list[Item], kept: list[Item], focus: str
) -> tuple[str, Instructions]:
    """Return a summary, and the standing instructions that its writer chose from the user's older messages."""
    context, budget = compactor.context, compactor.budget
    messages = UserMessages(context, {item.id for item in kept}, budget)
    about_messages = messages.write_question()
    question = summary.write_instruction(budget.summary, focus, compactor.remember is not None, about_messages)
    question += summary.describe_step_in_flight(kept, context)
    window = context.setup.window
    max_output = min(compactor.settings.summary_max_tokens, window // 4)
    try:
        answer = await _ask(compactor, question, dropped, kept, max_output)
    except summary.OutOfOutput:
        answer = await _ask(compactor, question, dropped, kept, min(max_output * 4, window // 3))
    instructions = messages.update_instructions(answer) if about_messages else messages.carried
    text, notes = summary.split_notes(user_messages.remove_quotations(answer))
    if compactor.remember:
        for name, note in list(notes.items())[:MOST_NOTES]:
            await compactor.remember(name, note)

    # A summary that is too long loses its middle, because its end says what comes next.
    saved_id = context.last_summary.id if context.last_summary else 0
    return truncate.cut_middle(text, budget.summary, saved_id), instructions


async def _ask(compactor: Compactor, question: str, dropped: list[Item], kept: list[Item], max_output: int) -> str:
    """Ask at the end of the cached conversation if that fits, and otherwise about a log of it, in parts."""
    context, setup = compactor.context, compactor.context.setup
    model = compactor.summary_model() or setup.model

    def room_in_window() -> int:
        return int((context.setup.window * 0.95 - max_output) / context.scale)

    needed = context.fixed + context.estimate - sum(item.tokens for item in kept) + tokens.count(question)
    if model == setup.model and needed <= room_in_window():
        with contextlib.suppress(summary.AskAgain):
            return await summary.ask_in_place(compactor.ask, model, question, kept[0].id if kept else 0, max_output)
    room, log = room_in_window(), summary.write_log(dropped)
    while True:
        try:
            return await summary.ask_in_parts(compactor.ask, model, question, log, room, max_output)
        except summary.TooLong as error:
            room = min(room // 2, error.room or room)
            if room < 500:
                raise
