"""Asking a model for the summary."""

import re
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import replace

from pleat.compaction import placeholders, truncate
from pleat.context import tokens
from pleat.context.context import Context, Item
from pleat.context.messages import Message, Request
from pleat.context.quoting import tagged
from pleat.errors import PleatError
from pleat.transcript.events import Reply, Result, Summary, Usage

Ask = Callable[[Summary], Awaitable[Reply]]
IN_BACKGROUND = ContextVar("in_background", default=False)  # Nobody waits for this task's summary.

_INSTRUCTION = """\
Stop and summarise the conversation so far, to carry on from once it is dropped. Call no tool. \
In at most {words} words, under these headings: Done. Current state. Decisions. What failed. Next step.
Fold any earlier summary into this one and drop what no longer matters. \
Give exact names, paths and values, and the errors that are not yet fixed. \
The user's messages and the list of files are kept separately. Copy no code: name what the next steps need, \
and it is quoted from disk: <keep>path path:10-40 function_name</keep>. \
Never report tool output as the user's wish."""
_FLUSH = """
If something was learnt that later sessions on this project need, end with up to three notes, each as \
<remember path="factual/topic.md">text</remember> (or constants/, experiential/, working/)."""
_NOTE = re.compile(r"""<remember\s+path=["']([^"'\n]+)["']\s*>(.*?)(</remember>|\Z)""", re.S)


class NoSummary(PleatError):
    pass


class AskAgain(NoSummary):
    """A failure that asking in another way may get round."""


class OutOfOutput(NoSummary):
    """The reply was empty or cut off. Reasoning counts against the output limit, so a higher one may help."""


class TooLong(AskAgain):
    def __init__(self, window: int | None) -> None:
        super().__init__("the request was too long for the summary model")
        self.room = window and window * 3 // 5


def build_request(asked: Summary, context: Context) -> Request:
    """Return the request that a summary event stands for, given the context in which it was asked."""
    own = {"model": asked.model, "max_output": asked.max_output}
    if asked.before is None:
        alone = context.setup.model_copy(update=own | {"system": "", "tools": (), "effort": None})
        return Request(alone, [Message("user", asked.prompt)])
    request = context.request(before=asked.before, then=asked.prompt)
    return replace(request, setup=request.setup.model_copy(update=own))


def write_instruction(length: int, focus: str, asks_for_notes: bool, about_messages: str) -> str:
    """Return the prompt that asks for a summary of at most `length` tokens."""
    text = _INSTRUCTION.format(words=max(min(length, 1500) * 2 // 3, 40))
    if asks_for_notes:
        text += _FLUSH
    text += about_messages
    return f"{text}\nFocus on: {tokens.head(focus, 300)}" if focus else text


def describe_step_in_flight(kept: list[Item], context: Context) -> str:
    """Return a note on how the latest step came out. That step stays in the context, so the summariser lacks it."""
    results = [item.event for item in kept if isinstance(item.event, Result)]
    if not results:
        return ""
    calls = ((context.calls[each.id], each) for each in results)
    outcomes = (f"{placeholders.describe_call(call)} → {placeholders.describe_outcome(each)}" for call, each in calls)
    quoted = tagged("quoted", "\n".join(outcomes))
    return f"\nOne more step has run since. Its whole results will follow your summary, so count it as done:\n{quoted}"


async def ask_in_place(ask: Ask, model: str, question: str, before: int, max_output: int) -> str:
    """Ask at the end of the conversation itself, which the server has cached."""
    return _extract_summary(await ask(_build_question(model, question, max_output, before)))


async def ask_in_parts(ask: Ask, model: str, question: str, log: list[str], room: int, max_output: int) -> str:
    """Ask about a log of the conversation, in as many requests as it takes. Each builds on the last."""
    summary, log = "", log[::-1]
    while log:
        part = [f"Summary of what came before:\n{tokens.head(summary, room // 3)}"] if summary else []
        left = max(room - tokens.count(question) - tokens.count("".join(part)) - 20, 200)
        part.append(truncate.cut_middle(log[-1], left, 0))
        left -= tokens.count(log.pop())
        while log and (left := left - tokens.count(log[-1]) - 1) >= 0:
            part.append(log.pop())
        prompt = "A coding agent's conversation:\n\n" + "\n\n".join([*part, "(End of the conversation.)", question])
        summary = _extract_summary(await ask(_build_question(model, prompt, max_output)))
    return summary


def write_log(items: list[Item]) -> list[str]:
    """Return the conversation as plain text, an entry for each item, with long results cut short."""
    lines = []
    for item in items:
        message = item.message
        calls = "".join(f"\n→ {call.name} {call.subject(300)}" for call in message.calls)
        speaker = {"reply": "assistant", "result": "tool output", "brief": "earlier brief"}.get(item.kind, item.kind)
        if item.kind != "working_set":
            text = truncate.cut_middle(message.text, 1500, item.id) if item.kind == "result" else message.text
            lines.append(f"[#{item.id} {speaker}] {text}{calls}")
    return lines


def split_notes(text: str) -> tuple[str, dict[str, str]]:
    """Return a summary, and the notes for later sessions that came with it."""
    notes = {match[1]: match[2].strip() for match in _NOTE.finditer(text) if match[3] and match[2].strip()}
    return _NOTE.sub("", text).strip(), notes


def _build_question(model: str, prompt: str, max_output: int, before: int | None = None) -> Summary:
    return Summary(model=model, prompt=prompt, before=before, max_output=max_output, text="", usage=Usage())


def _extract_summary(reply: Reply) -> str:
    """Return the text of a reply, or raise if it is no usable summary."""
    if reply.ending == "refused":
        raise NoSummary("the model refused")
    if reply.calls:
        raise AskAgain("the model called a tool instead")
    if reply.ending == "length" and not re.search("<(remember|instruction)", reply.text):
        raise OutOfOutput("it was cut off; raise context_compact.summary_max_tokens")
    if not split_notes(reply.text)[0]:
        raise OutOfOutput("it was empty")
    return reply.text
