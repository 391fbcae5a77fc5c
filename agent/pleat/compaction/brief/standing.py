"""Instructions that the user did not type: a skill in use, a plan that they agreed to, a file that they attached."""

import itertools
from dataclasses import dataclass

from pleat.compaction import pasted, truncate
from pleat.compaction.brief.user_messages import find_statuses
from pleat.compaction.budget import Budget
from pleat.context import tokens
from pleat.context.context import Context
from pleat.context.quoting import tagged, unquoted
from pleat.transcript.events import Change, Event, Reply, Result, User

LONGEST_TALK = 4  # turns of questions between a plan and the start of the work
SHORTEST_PLAN = 60  # characters
MOST_PLANS = 3


@dataclass
class _Turn:
    message: User
    answer: Reply | None = None
    changed_files: bool = False


def list_skills_in_use(context: Context, budget: int) -> list[tuple[Event, str]]:
    """Return the events that brought the newest skills, as many as fit in `budget` tokens, each with its text."""
    found: dict[str, Event] = {}
    for event in reversed(context.instructing):
        text = event.attached if isinstance(event, User) else context.original(event).message.text
        if text not in found and (size := tokens.rough(text)) <= budget:
            budget -= size
            found[text] = event
    return [(event, text) for text, event in reversed(found.items())]


def quote_skills(context: Context, kept_ids: set[int], budget: Budget) -> list[str]:
    """Return the brief's section for each skill in use that does not stay in the context itself."""
    skills = list_skills_in_use(context, budget.skills)
    return [tagged("skill", text, f'id="#{event.id}"') for event, text in skills if event.id not in kept_ids]


def quote_plans(context: Context, budget: Budget) -> list[str]:
    """Return the brief's sections for the longest answers that led to the present work.

    A short message such as "yes, go ahead" means nothing without the plan before it.
    """
    turns = _list_turns(context)
    lead_up = _find_lead_up(turns)
    plans: list[tuple[Reply, User]] = []
    for turn, following in itertools.pairwise(turns):
        was_talk_or_latest = not turn.changed_files or following is turns[-1]
        if turn.answer and turn.message.id in lead_up and was_talk_or_latest:
            plans.append((turn.answer, following.message))
    plans.sort(key=lambda pair: -len(pair[0].text))

    room = budget.plan
    sections: dict[int, str] = {}
    for plan, response in plans[:MOST_PLANS]:
        if room > 100 and len(plan.text) > max(len(response.text), SHORTEST_PLAN):
            text = truncate.cut_middle(plan.text, room, plan.id)
            room -= tokens.count(text)
            sections[plan.id] = tagged("earlier_answer", text, f'id="#{plan.id}" followed_by="#{response.id}"')
    return [sections[id] for id in sorted(sections)]


def quote_attachments(context: Context, kept_ids: set[int], budget: Budget) -> list[str]:
    """Return the brief's sections for what came with the messages that led to the present work. Logs and code fold.

    What came with the request in progress may be the task itself, so it keeps the room that it had on arrival.
    """
    statuses = find_statuses(context)
    messages = [event for event in context.branch if isinstance(event, User)]
    in_progress = [message for message in messages if statuses[message.id] == "in progress"]
    room = budget.plan
    if in_progress:
        room = max(room, budget.message - sum(tokens.count(pasted.fold(each).text) for each in in_progress))
    wanted = _find_lead_up(_list_turns(context)) | {message.id for message in in_progress}
    sections: list[str] = []
    for message in reversed(messages):
        if room <= 0:
            break
        if message.id in wanted - kept_ids and message.attached and not message.is_skill:
            attached, offset = pasted.fold(message).attached, len(message.text) + 2
            text = truncate.cut_middle(attached, max(room, budget.lists * 2), message.id, start=offset)
            room -= tokens.count(text)
            sections.insert(0, tagged("quoted", unquoted(text), f'with="#{message.id}"'))
    return sections


def _list_turns(context: Context) -> list[_Turn]:
    turns: list[_Turn] = []
    for event in context.branch:
        if isinstance(event, User) and not (event.steers and turns):
            turns.append(_Turn(event))
        elif turns and isinstance(event, Reply) and not event.calls:
            turns[-1].answer = event
        elif turns and isinstance(event, Change | Result):
            turns[-1].changed_files |= bool(event.paths if isinstance(event, Change) else event.output.diff)
    return turns


def _find_lead_up(turns: list[_Turn]) -> set[int]:
    """Return the ids of the messages that led to the present work.

    These began the last two turns, the turn in which files last began to change, and the talk just before either.
    """
    if not turns:
        return set()
    chosen = turns[-2:]
    starts_of_work = [n for n in range(1, len(turns)) if turns[n].changed_files and not turns[n - 1].changed_files]
    for end in (*starts_of_work[-1:], len(turns) - 1):
        before = reversed(turns[max(end - LONGEST_TALK, 0) : end])
        chosen += [turns[end], *itertools.takewhile(lambda turn: not turn.changed_files, before)]
    return {turn.message.id for turn in chosen}
