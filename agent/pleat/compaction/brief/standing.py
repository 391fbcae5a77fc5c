"""Instructions that the user did not type: a skill in use, a plan that they agreed to, a file that they attached."""

import itertools
from dataclasses import dataclass

from pleat.compaction import truncate
from pleat.compaction.brief.user_messages import statuses
from pleat.compaction.budget import Budget
from pleat.context import tokens
from pleat.context.context import Context
from pleat.context.quoting import tagged, unquoted
from pleat.transcript.events import Change, Event, Reply, Result, User

SHORTEST_PLAN = 60  # An answer of fewer characters proposes nothing.


@dataclass
class _Turn:
    message: User
    answer: Reply | None = None
    changed_files: bool = False


def skills_in_use(context: Context, budget: int) -> list[tuple[Event, str]]:
    """The events that brought skills, each with its text. The newest are taken first, and each skill once."""
    found: dict[str, Event] = {}
    for event in reversed(context.instructing):
        text = event.attached if isinstance(event, User) else context.original(event).message.text
        if text not in found and (size := tokens.rough(text)) <= budget:
            budget -= size
            found[text] = event
    return [(event, text) for text, event in reversed(found.items())]


def sections(context: Context, kept: set[int], budget: Budget) -> list[str]:
    """The brief's sections for all three kinds, but for what stays in the context itself."""
    skills = [
        tagged("skill", text, f'id="#{event.id}"')
        for event, text in skills_in_use(context, budget.skills)
        if event.id not in kept
    ]
    return [*skills, *_plans(context, budget.plan), *_attachments(context, kept, budget)]


def _plans(context: Context, budget: int) -> list[str]:
    """A short message such as "yes, go ahead" means nothing without the answer that it replies to.

    The answer before the latest message is kept, and so is the last one that changed nothing and led to changes.
    """
    turns = _turns(context)
    replies = [
        (turn, turn.answer, following)
        for turn, following in itertools.pairwise(turns)
        if turn.answer and len(turn.answer.text) > max(len(following.message.text), SHORTEST_PLAN)
    ]
    proposals = [reply for reply in replies if not reply[0].changed_files]
    acted_on = [reply for reply in proposals if reply[2].changed_files]
    latest = [reply for reply in replies[-1:] if reply[2] is turns[-1]]
    parts: dict[int, str] = {}
    for _, answer, following in (*(acted_on or proposals)[-1:], *latest):
        if answer.id not in parts and budget > 100:
            text = truncate.middle(answer.text, budget, answer.id) or answer.text
            budget -= tokens.count(text)
            parts[answer.id] = tagged("proposal", text, f'id="#{answer.id}" answered_by="#{following.message.id}"')
    return [parts[id] for id in sorted(parts)]


def _turns(context: Context) -> list[_Turn]:
    turns: list[_Turn] = []
    for event in context.branch:
        if isinstance(event, User) and not (event.steers and turns):
            turns.append(_Turn(event))
        elif turns and isinstance(event, Reply) and not event.calls:
            turns[-1].answer = event
        elif turns and isinstance(event, Change | Result):
            turns[-1].changed_files |= bool(event.paths if isinstance(event, Change) else event.output.diff)
    return turns


def _attachments(context: Context, kept: set[int], budget: Budget) -> list[str]:
    """What came with the request in progress may be the task itself, so it keeps the room that it had on arrival."""
    status = statuses(context)
    messages = [event for event in context.branch if isinstance(event, User)]
    in_progress = [message for message in messages if status[message.id] == "in progress"]
    room = budget.message - sum(tokens.count(message.text) for message in in_progress) if in_progress else 0
    parts = []
    for message in reversed(in_progress or messages[-1:]):
        if message.attached and not message.is_skill and message.id not in kept:
            offset = len(message.text) + 2
            text = (
                truncate.middle(message.attached, max(room, budget.lists * 2), message.id, start=offset)
                or message.attached
            )
            room -= tokens.count(text)
            parts.append(tagged("quoted", unquoted(text), f'with="#{message.id}"'))
            if room <= 0:
                break
    return parts[::-1]
