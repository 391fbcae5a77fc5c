"""The user's own words, chosen to fit the brief. They are left out by #id, never reworded."""

import re

from pleat import tokens
from pleat.compaction.quoting import tagged
from pleat.context import Context
from pleat.events import Reply, User

SHORT = 400  # tokens; a longer message is taken for a paste once its request is finished
_RULE = re.compile(
    r"\b(always|never|must|do not|don['’]?t|from now on|rules?|remember|only|avoid|make sure|ensure|keep|prefer"
    r"|forbidden|important|every|under no|at all times|constraints?|nie|niemals|immer|jamais|toujours|nunca|siempre)\b"
    r"|不要|不能|不得|不准|必须|务必|禁止|永远|始终|一律|记住|规则|以后|只能|只用|别|必ず|絶対",
    re.I,
)
_SENTENCES = re.compile(r"\n+|(?<=[.!?])\s+|(?<=[。！？])")


def section(context: Context, kept: set[int], budget: int) -> str:
    """Every message of the user's on this branch, but for those that stay in the context themselves."""
    status = _statuses(context)
    said = [event for event in context.branch if isinstance(event, User) and event.id not in kept]
    if not said:
        return ""
    forms: dict[int, str] = {}
    sizes: dict[int, int] = {}

    def offer(message: User, text: str, limit: float) -> None:
        """Take a fuller form of a message, if there is room for it."""
        if text and len(text) > len(forms.get(message.id, "")) and len(text) <= limit * 4:
            extra = (size := tokens.count(text) + 16) - sizes.get(message.id, 0)
            if size <= limit and sum(sizes.values()) + extra <= budget:
                forms[message.id], sizes[message.id] = text, size

    first, rest = said[0], said[:0:-1]
    live = [message for message in rest if status[message.id] == "in progress"]
    for message in (first, *live):
        offer(message, message.text, share := budget * 0.35)
        if message.id not in forms:
            offer(message, _abridged(message, int(share) - 60), share)
    # Rules from both ends inwards: the early ones set the terms, the late ones correct them.
    for message in (m for pair in zip(said, said[::-1], strict=True) for m in pair):
        if message.id not in forms and (rules := _rules(message)):
            offer(message, message.text if len(message.text) < len(rules) + 120 else rules, SHORT)
    # What is short is cheap, and may be a rule in words that the pattern does not know.
    for message in sorted(rest, key=lambda message: len(message.text) // 100):
        offer(message, message.text, SHORT + 16)
    for message in rest[:20]:
        if len(message.text) > SHORT:
            offer(message, _abridged(message, SHORT // 2), SHORT)

    parts = [
        tagged("user_message", forms[m.id], f'id="#{m.id}" status="{status[m.id]}"', verbatim=True)
        for m in said
        if m.id in forms
    ]
    if absent := [f"#{message.id}" for message in said if message.id not in forms]:
        earlier = f" and {len(absent) - 30} before them" if len(absent) > 30 else ""
        parts.append(f"Other messages, to recall by id: {' '.join(absent[-30:])}{earlier}.")
    return tagged("user_words", "\n".join(parts), verbatim=True)


def _statuses(context: Context) -> dict[int, str]:
    """A request is finished once the model has ended a turn after it."""
    status: dict[int, str] = {}
    pending: list[int] = []
    for event in context.branch:
        if isinstance(event, User):
            status[event.id] = "in progress"
            pending.append(event.id)
        elif isinstance(event, Reply) and not event.calls and event.ending == "done":
            status |= dict.fromkeys(pending[:-1], "answered along with a later message") | dict.fromkeys(
                pending[-1:], "finished"
            )
            pending.clear()
    return status


def _rules(message: User, most: int = SHORT - 60) -> str:
    sentences = [s for s in _SENTENCES.split(message.text[:200_000]) if len(s) < 500 and _RULE.search(s)]
    text = tokens.head(" […] ".join(dict.fromkeys(sentences)), most)
    return f"{text} [rest in #{message.id}]" if text else ""


def _abridged(message: User, budget: int) -> str:
    """People put the request before or after a paste, and rules anywhere."""
    head, tail = tokens.head(message.text, budget * 2 // 5), tokens.tail(message.text, budget // 4)
    if len(head) + len(tail) >= len(message.text):
        return message.text
    middle = message.model_copy(
        update={"text": message.text[max(len(head) - 200, 0) : len(message.text) - len(tail) + 200]}
    )
    return f"{head}\n[…] {_rules(middle, budget // 3) or f'[rest in #{message.id}]'}\n{tail}"
