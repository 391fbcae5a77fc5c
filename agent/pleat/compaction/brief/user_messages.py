"""The user's own messages in the brief. They are kept whole, quoted exactly, or left out by #id. None is reworded.

While they fit, all stay whole. Past that the summariser chooses the standing instructions, and this code checks each
quotation against the transcript. Whatever it says, the newest messages stay whole, as many as fit. Older ones go
first, so a rule never stays while the message that withdrew it goes.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pleat.compaction import pasted, truncate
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
        self._statuses = find_statuses(context)
        self._all = {event.id: event for event in context.branch if isinstance(event, User)}
        self._said = [message for message in self._all.values() if message.id not in kept]
        self.carried = context.brief.instructions if context.brief else Instructions()

    def write_question(self) -> str:
        """Return what to ask the summariser about standing instructions: nothing, while every message still fits."""
        unreviewed = [message for message in self._said if message.id >= self.carried.since]
        fitting = {message.id for message in self._take_newest(unreviewed, self._count_room(self.carried.quotes))}
        if len(fitting) == len(unreviewed):
            return ""
        # Messages have no #id in the conversation, and those that an earlier brief dropped are not there at all.
        dropped = set(self._context.brief.left_out if self._context.brief else ())
        lines: list[str] = []
        room = self._budget.user_messages // 3
        for message in sorted(unreviewed, key=lambda message: (message.id in fitting, -message.id)):
            if message.id in dropped:
                line = tagged("user_message", self._fit_text(message), f'id="#{message.id}"', verbatim=True)
            elif message.id in self._context.items:
                line = f"#{message.id} starts: {one_line(message.text, 40)}"
            else:
                continue
            if (size := tokens.count(line)) <= room:
                room -= size
                lines.append(line)
        return "\n".join([_QUESTION, *lines])

    def update_instructions(self, answer: str) -> Instructions:
        """Return the standing instructions after a summariser's answer. Words that the user never said are ignored."""
        named = [quote for id, words in _INSTRUCTION.findall(answer) if (quote := self._find_quote(int(id), words))]
        quotes = list(dict.fromkeys([*self.carried.quotes, *named]))
        has_withdrawals = False
        for id, by, saying, words in _WITHDRAWAL.findall(answer):
            rule, withdrawal = self._find_quote(int(id), words), self._find_quote(int(by), saying)
            if rule and withdrawal and withdrawal.id > rule.id:
                has_withdrawals = True
                quotes = _withdraw(quotes, rule.id, words, withdrawal)
        if not (named or has_withdrawals or _NOTHING_TO_ADD.search(answer)):
            return self.carried
        # Half of the room stays free, so that the next compactions need not ask again.
        whole = self._take_newest(self._said, self._count_room(quotes) // 2)
        since = whole[0].id if whole else self._said[-1].id + 1
        ordered = sorted(quotes, key=lambda quote: (quote.id, self._all[quote.id].text.find(quote.text)))
        return Instructions(quotes=tuple(ordered), since=max(since, self.carried.since))

    def write_section(self, instructions: Instructions) -> UserSection:
        """Return the brief's <user_words>: the newest messages whole, and the standing instructions of the rest."""
        if not self._said:
            return UserSection("", ())
        quotes = list(instructions.quotes)
        while quotes and self._count_room(quotes) < self._budget.user_messages // 4:
            quotes.pop(0)
        unreviewed = [message for message in self._said if message.id >= instructions.since]
        newest = {message.id for message in self._take_newest(unreviewed, self._count_room(quotes))}
        parts, left_out, absent = [], [], []
        for message in self._said:
            if message.id in newest:
                text, status = self._fit_text(message), self._statuses[message.id]
            else:
                text = "\n[…]\n".join(quote.text for quote in quotes if quote.id == message.id)
                status = "standing instruction"
            if text:
                attributes = f'id="#{message.id}" status="{status}"{_format_question(message)}'
                parts.append(tagged("user_message", text, attributes, verbatim=True))
            else:
                absent.append(f"#{message.id}")
            if text.strip() != pasted.fold(message).text.strip():
                left_out.append(message.id)
        if absent:
            earlier = f" and {len(absent) - 30} before them" if len(absent) > 30 else ""
            parts.append(f"Other messages, to recall by id: {' '.join(absent[-30:])}{earlier}.")
        return UserSection(tagged("user_words", "\n".join(parts), verbatim=True), tuple(left_out))

    def _count_room(self, quotes: Iterable[Quote]) -> int:
        """Return the tokens that some quotations leave for whole messages."""
        return self._budget.user_messages - sum(tokens.count(quote.text) + TAG_TOKENS for quote in quotes)

    def _take_newest(self, messages: list[User], room: int) -> list[User]:
        """Return the last messages, as many as fit. The request in progress may take what it took on arrival."""
        used = 0
        for count, message in enumerate(reversed(messages)):
            used += tokens.count(self._fit_text(message) + _format_question(message)) + TAG_TOKENS
            in_progress = self._statuses[message.id] == "in progress"
            allowed = max(room, int(self._budget.message * 1.1)) if in_progress else room
            if used > allowed:
                return messages[len(messages) - count :]
        return messages

    def _fit_text(self, message: User) -> str:
        """Return a message's text for the brief: logs and code folded, and cut if it was too long on arrival."""
        text = pasted.fold(message).text
        if self._statuses[message.id] == "in progress":
            return truncate.cut_middle(text, self._budget.message, message.id)
        # The model never saw all of such a message, and it must not crowd out all before it.
        was_too_long = message.cut and message.text not in (message.shown or "")
        if was_too_long and (text == message.text or tokens.count(text) > self._budget.message):
            return truncate.cut_middle(text, ENDS_TOKENS, message.id)
        return text

    def _find_quote(self, id: int, words: str) -> Quote | None:
        """Return the paragraph of message `id` that holds some words. Enough words find it under a wrong id too."""
        if not words.split():
            return None
        pattern = re.compile(r"\s+".join(map(re.escape, words.split())))
        others = list(self._all.values())[::-1] if len(words) >= 20 else []
        for message in filter(None, [self._all.get(id), *others]):
            if found := pattern.search(message.text):
                return Quote(id=message.id, text=_widen_quote(message.text, found.start(), found.end()))
        return None


def remove_quotations(answer: str) -> str:
    """Return a summariser's answer without its quotations of the user."""
    for pattern in (_INSTRUCTION, _WITHDRAWAL, _NOTHING_TO_ADD):
        answer = pattern.sub("", answer)
    return answer.strip()


def find_statuses(context: Context) -> dict[int, str]:
    """Return the status of each message of the user's, by id. It is finished once the model has ended a turn."""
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


def _format_question(message: User) -> str:
    """Return the attribute that names the question which a message answers: "the second" means nothing alone."""
    return f" your_question={one_line(message.question, SHORT)!r}" if message.question else ""


def _widen_quote(text: str, start: int, end: int) -> str:
    """Return the message, paragraph or line around a quotation, so that the sentences that limit it come along."""
    if len(text) <= SHORT:
        return text.strip()
    for separator in ("\n\n", "\n"):
        first = text.rfind(separator, 0, start) + 1
        last = (text + separator).find(separator, end)
        if (last - first) - (end - start) <= SHORT:
            return text[first:last].strip()
    return text[max(start - SHORT // 2, 0) : end + SHORT // 2].strip()


def _withdraw(quotes: list[Quote], id: int, words: str, withdrawal: Quote) -> list[Quote]:
    """Return the quotations without the withdrawn `words` of message `id`.

    A quotation goes if all of it was withdrawn. If only a part was, it stays, and the withdrawal is added beside it.
    """
    gone = "".join(words.split())
    left = [quote for quote in quotes if quote.id != id or "".join(quote.text.split()) not in gone]
    partly = any(quote.id == id and gone in "".join(quote.text.split()) for quote in left)
    return [*left, withdrawal] if partly and withdrawal not in left else left
