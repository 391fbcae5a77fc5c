"""The user's own messages in the brief. They are kept whole, quoted exactly, or left out by #id. None is reworded.

While they fit, all stay whole. Past that the summariser chooses the standing instructions, and this code checks each
quotation against the transcript. Whatever it says, the newest messages stay whole, as many as fit. Older ones go
first, so a rule never stays while the message that withdrew it goes.
"""

import re
from dataclasses import dataclass

from pleat.compaction import truncate
from pleat.compaction.budget import Budget
from pleat.context import tokens
from pleat.context.context import Context
from pleat.context.quoting import tagged
from pleat.transcript.events import Instructions, Quote, Reply, User
from pleat_tools.support.text import one_line

TAG_TOKENS = 14  # around one message
SHORT = 600  # characters; such a message or paragraph is never quoted in part
ENDS_TOKENS = 300  # kept of the start and the end of a message that was too long on arrival

_QUESTION = """
The user's messages no longer all fit. After the summary, quote each instruction of theirs that still holds for \
later work, exactly and with the sentences that limit it: <instruction id="#12">the user's words</instruction>. \
Those marked "standing instruction" stay unless you name the later message that took one back: \
<withdrawn id="#12" by="#40" saying="the words in #40">the words in #12</withdrawn>. \
If there is nothing to add, write <instruction none/>."""
_INSTRUCTION = re.compile(r"""<instruction\s+id=["']?#?(\d+)["']?\s*>(.*?)</instruction>""", re.S)
_WITHDRAWAL = re.compile(
    r"""<withdrawn\s+id=["']?#?(\d+)["']?\s+by=["']?#?(\d+)["']?\s+saying=["'](.*?)["']\s*>(.*?)</withdrawn>""", re.S
)
_NOTHING_TO_ADD = re.compile(r"<instruction\s+none\s*/>")


@dataclass(frozen=True)
class UserSection:
    text: str
    left_out: tuple[int, ...]  # messages that are not in it whole


class UserMessages:
    """What the user has said on this branch, but for the messages that stay in the context themselves."""

    def __init__(self, context: Context, kept: set[int], budget: Budget) -> None:
        self._context = context
        self._budget = budget
        self._statuses = statuses(context)
        self._all = {event.id: event for event in context.branch if isinstance(event, User)}
        self._said = [message for message in self._all.values() if message.id not in kept]
        self.carried = context.brief.instructions if context.brief else Instructions()

    def question(self) -> str:
        """What to ask the summariser, which is nothing while every message still fits."""
        unreviewed = [message for message in self._said if message.id >= self.carried.since]
        fitting = {message.id for message in self._newest(unreviewed, self._room(self.carried.quotes))}
        if len(fitting) == len(unreviewed):
            return ""
        # Messages have no #id in the conversation, and those that an earlier brief dropped are not there at all.
        dropped = set(self._context.brief.left_out if self._context.brief else ())
        lines: list[str] = []
        room = self._budget.user_messages // 3
        for message in sorted(unreviewed, key=lambda message: (message.id in fitting, -message.id)):
            if message.id in dropped:
                line = tagged("user_message", _text(message), f'id="#{message.id}"', verbatim=True)
            elif message.id in self._context.items:
                line = f"#{message.id} starts: {one_line(message.text, 40)}"
            else:
                continue
            if (size := tokens.count(line)) <= room:
                room -= size
                lines.append(line)
        return "\n".join([_QUESTION, *lines])

    def review(self, answer: str) -> Instructions:
        """The standing instructions after a summariser's answer. What cannot be found in the transcript is ignored."""
        named = [quote for id, words in _INSTRUCTION.findall(answer) if (quote := self._verified(int(id), words))]
        quotes = list(dict.fromkeys([*self.carried.quotes, *named]))
        withdrawals = 0
        for id, by, saying, words in _WITHDRAWAL.findall(answer):
            rule, withdrawal = self._verified(int(id), words), self._verified(int(by), saying)
            if rule and withdrawal and withdrawal.id > rule.id:
                withdrawals += 1
                quotes = _without(quotes, rule.id, words, withdrawal)
        if not (named or withdrawals or _NOTHING_TO_ADD.search(answer)):
            return self.carried
        # Half of the room stays free, so that the next compactions need not ask again.
        whole = self._newest(self._said, self._room(tuple(quotes)) // 2)
        since = whole[0].id if whole else self._said[-1].id + 1
        ordered = sorted(quotes, key=lambda quote: (quote.id, self._all[quote.id].text.find(quote.text)))
        return Instructions(quotes=tuple(ordered), since=max(since, self.carried.since))

    def section(self, instructions: Instructions) -> UserSection:
        if not self._said:
            return UserSection("", ())
        quotes = list(instructions.quotes)
        while quotes and self._room(tuple(quotes)) < self._budget.user_messages // 4:
            quotes.pop(0)
        unreviewed = [message for message in self._said if message.id >= instructions.since]
        newest = {message.id for message in self._newest(unreviewed, self._room(tuple(quotes)))}
        parts, left_out, absent = [], [], []
        for message in self._said:
            quoted = [quote.text for quote in quotes if quote.id == message.id]
            text = self._shown(message) if message.id in newest else "\n[…]\n".join(quoted)
            status = self._statuses[message.id] if message.id in newest else "standing instruction"
            if text:
                attributes = f'id="#{message.id}" status="{status}"{_asked(message)}'
                parts.append(tagged("user_message", text, attributes, verbatim=True))
            else:
                absent.append(f"#{message.id}")
            if text.strip() != message.text.strip():
                left_out.append(message.id)
        if absent:
            earlier = f" and {len(absent) - 30} before them" if len(absent) > 30 else ""
            parts.append(f"Other messages, to recall by id: {' '.join(absent[-30:])}{earlier}.")
        return UserSection(tagged("user_words", "\n".join(parts), verbatim=True), tuple(left_out))

    def _room(self, quotes: tuple[Quote, ...]) -> int:
        return self._budget.user_messages - sum(tokens.count(quote.text) + TAG_TOKENS for quote in quotes)

    def _newest(self, messages: list[User], room: int) -> list[User]:
        """The last of some messages, as many as fit. The request in progress may take what it took on arrival."""
        used = 0
        for count, message in enumerate(reversed(messages)):
            used += tokens.count(self._shown(message) + _asked(message)) + TAG_TOKENS
            in_progress = self._statuses[message.id] == "in progress"
            if used > (max(room, int(self._budget.message * 1.1)) if in_progress else room):
                return messages[len(messages) - count :]
        return messages

    def _shown(self, message: User) -> str:
        if self._statuses[message.id] == "in progress":
            return truncate.middle(message.text, self._budget.message, message.id) or message.text
        return _text(message)

    def _verified(self, id: int, words: str) -> Quote | None:
        """The paragraph that holds some words. If the id is wrong, the words may still tell which message it is."""
        if not words.split():
            return None
        pattern = re.compile(r"\s+".join(map(re.escape, words.split())))
        others = list(self._all.values())[::-1] if len(words) >= 20 else []
        for message in filter(None, [self._all.get(id), *others]):
            if found := pattern.search(message.text):
                return Quote(id=message.id, text=_with_surroundings(message.text, found.start(), found.end()))
        return None


def without_choices(answer: str) -> str:
    """A summariser's answer without its quotations of the user."""
    for pattern in (_INSTRUCTION, _WITHDRAWAL, _NOTHING_TO_ADD):
        answer = pattern.sub("", answer)
    return answer.strip()


def statuses(context: Context) -> dict[int, str]:
    """A request is finished once the model has ended a turn after it."""
    found: dict[int, str] = {}
    pending: list[int] = []
    for event in context.branch:
        if isinstance(event, User):
            found[event.id] = "in progress"
            pending.append(event.id)
        elif isinstance(event, Reply) and not event.calls and event.ending == "done" and pending:
            found |= dict.fromkeys(pending, "answered along with a later message")
            found[pending[-1]] = "finished"
            pending.clear()
    return found


def _asked(message: User) -> str:
    """An answer such as "the second" means nothing without its question."""
    return f" your_question={one_line(message.question, SHORT)!r}" if message.question else ""


def _text(message: User) -> str:
    """The model never saw all of a paste that was too long on arrival, and it must not crowd out all before it."""
    was_truncated = message.cut and message.text not in (message.shown or "")
    return (was_truncated and truncate.middle(message.text, ENDS_TOKENS, message.id)) or message.text


def _with_surroundings(text: str, start: int, end: int) -> str:
    """The whole message, paragraph or line around a quotation, so that the sentences that limit it come along."""
    if len(text) <= SHORT:
        return text.strip()
    for separator in ("\n\n", "\n"):
        first = text.rfind(separator, 0, start) + 1
        last = after if (after := text.find(separator, end)) >= 0 else len(text)
        if (last - first) - (end - start) <= SHORT:
            return text[first:last].strip()
    return text[max(start - SHORT // 2, 0) : end + SHORT // 2].strip()


def _without(quotes: list[Quote], id: int, words: str, withdrawal: Quote) -> list[Quote]:
    """A quotation goes if all of it was withdrawn. If only a part was, the withdrawal is kept beside it."""
    gone = "".join(words.split())
    left = [quote for quote in quotes if quote.id != id or "".join(quote.text.split()) not in gone]
    partly = any(quote.id == id and gone in "".join(quote.text.split()) for quote in left)
    return [*left, withdrawal] if partly and withdrawal not in left else left
