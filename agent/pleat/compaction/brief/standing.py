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

LONGEST_TALK = 4  # turns of questions between a plan and the start of the work
SHORTEST_PLAN = 60  # characters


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
    turns = _turns(context)
    return [*skills, *_plans(turns, budget.plan), *_attachments(context, _lead_up(turns), kept, budget)]


def _lead_up(turns: list[_Turn]) -> list[_Turn]:
    """The talk that led to the present work: the latest turns, and the last talk that was followed by changes."""
    chosen = set(range(len(turns))[-2:])
    starts_of_work = [n for n in range(1, len(turns)) if turns[n].changed_files and not turns[n - 1].changed_files]
    for end in (*starts_of_work[-1:], len(turns) - 1):
        talk = itertools.takewhile(lambda n: not turns[n].changed_files, range(end - 1, -1, -1))
        chosen |= {end, *itertools.islice(talk, LONGEST_TALK)}
    return [turn for n, turn in enumerate(turns) if n in chosen]


def _plans(turns: list[_Turn], budget: int) -> list[str]:
    """A short message such as "yes, go ahead" means nothing without the plan. That is the longest answer before it."""
    lead_up = {turn.message.id for turn in _lead_up(turns)}
    answered = [
        (turn.answer, following.message)
        for turn, following in itertools.pairwise(turns)
        if turn.answer and turn.message.id in lead_up and (not turn.changed_files or following is turns[-1])
    ]
    parts: dict[int, str] = {}
    for answer, reply in sorted(answered, key=lambda pair: -len(pair[0].text))[:3]:
        if budget > 100 and len(answer.text) > max(len(reply.text), SHORTEST_PLAN):
            text = truncate.middle(answer.text, budget, answer.id) or answer.text
            budget -= tokens.count(text)
            parts[answer.id] = tagged("earlier_answer", text, f'id="#{answer.id}" followed_by="#{reply.id}"')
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


def _attachments(context: Context, lead_up: list[_Turn], kept: set[int], budget: Budget) -> list[str]:
    """What came with the request in progress may be the task itself, so it keeps the room that it had on arrival."""
    status = statuses(context)
    messages = [event for event in context.branch if isinstance(event, User)]
    in_progress = [message for message in messages if status[message.id] == "in progress"]
    room = budget.message - sum(tokens.count(message.text) for message in in_progress) if in_progress else 0
    room = max(room, budget.plan)
    wanted = {turn.message.id for turn in lead_up} | {message.id for message in in_progress}
    parts = []
    for message in reversed([message for message in messages if message.id in wanted]):
        if message.attached and not message.is_skill and message.id not in kept:
            offset, allowed = len(message.text) + 2, max(room, budget.lists * 2)
            text = truncate.middle(message.attached, allowed, message.id, start=offset) or message.attached
            room -= tokens.count(text)
            parts.append(tagged("quoted", unquoted(text), f'with="#{message.id}"'))
            if room <= 0:
                break
    return parts[::-1]
