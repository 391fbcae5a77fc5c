"""Finding the notes that answer a question. A question often shares no word with its note, so a model chooses."""

import logging
import re
from collections.abc import Awaitable, Callable

from pleat.context import ranking, tokens
from pleat.context.quoting import tagged
from pleat.errors import PleatError
from pleat_tools.support.text import one_line

MOST = 5
LINE_WIDTH = 160
INDEX_TOKENS = 12_000  # Where the index would be longer, the notes that match by their words are offered first.

# Given a system prompt and a question, this returns the fast model's answer.
Consult = Callable[[str, str], Awaitable[str]]

_TASK = f"""\
These are a coding agent's notes on a project, one a line. Given a query, answer with only the numbers of the \
{MOST} notes most likely to help, the best first."""


async def find(notes: dict[str, str], query: str, consult: Consult, room: int = INDEX_TOKENS) -> list[str]:
    """Return the names of the notes most likely to answer a query, the best first.

    If the model fails, or chooses too few, the search by words fills the places.
    """
    by_words = ranking.rank_texts(notes, query, len(notes))
    if len(notes) <= MOST:
        return by_words
    rows = {name: f"{name.removeprefix('/memories/')}: {one_line(text, LINE_WIDTH)}" for name, text in notes.items()}
    offered = []
    for name in dict.fromkeys([*by_words, *notes]):
        room -= tokens.rough(rows[name]) + 2
        if room >= 0:
            offered.append(name)
    offered.sort()  # The index is then the same from one search to the next, and can be cached.
    index = "\n".join(f"{number} {rows[name]}" for number, name in enumerate(offered, 1))
    try:
        answer = await consult(f"{_TASK}\n{tagged('quoted', index)}", f"Query: {query}")
    except PleatError:
        logging.getLogger(__name__).exception("No notes were chosen.")
        answer = ""
    numbers = (int(number) for number in re.findall(r"\b\d{1,4}\b", answer))
    chosen = [offered[number - 1] for number in numbers if 1 <= number <= len(offered)]
    return list(dict.fromkeys([*chosen, *by_words]))[:MOST]
