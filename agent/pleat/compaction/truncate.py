"""Each thing is measured as it enters the context, and truncated if it is too big for its share."""

import json
from collections.abc import Iterable

from pleat.context import lines, tokens
from pleat.context.quoting import escaped
from pleat.transcript.events import Call, Reply, Result, User
from pleat_tools.support.text import one_line
from pleat_tools.support.values import FileView, Image, Output

RESULT_LIMIT, FILE_LIMIT = 10_000, 24_000  # tokens of one result, however large the window


def find_error_lines(text: str, most: int) -> list[str]:
    """Return the first distinct lines that speak of an error."""
    found: dict[str, None] = {}
    for line in text.split("\n"):
        if len(found) == most:
            break
        if lines.speaks_of_error(line):
            found[one_line(line, 300)] = None
    return list(found)


def cut_middle(text: str, budget: int, id: int, file: FileView | None = None, start: int = 0) -> str:
    """Return a text if it fits in `budget` tokens, and otherwise its head, error lines and tail.

    A mark says how to get the rest. The text stands at the offset `start` of what `recall` gives for the id.
    """
    if len(text) <= budget * 4 and tokens.count(text) <= budget:
        return text
    budget = max(budget - 60, 40)
    head, tail = tokens.head(text, int(budget * 0.55)), tokens.tail(text, int(budget * 0.3))
    # Both end on whole lines, unless a line is so long that little would be left.
    if head.rfind("\n") > len(head) // 2:
        head = head.rpartition("\n")[0]
    if 0 <= tail.find("\n") < len(tail) // 2:
        tail = tail.partition("\n")[2]
    middle = text[len(head) : len(text) - len(tail)]
    line_count = middle.count("\n")
    mark = f"cut #{id}: {len(middle):,} characters ({line_count:,} lines) are left out; "
    mark += f"get them with recall(id={id}, offset={start + len(head)})"
    if file and file.line:
        next_line = file.line + head.count("\n") + 1
        mark += f" or read_file with offset={next_line}"
    elif not lines.is_source_code(text) and (errors := "\n".join(find_error_lines(middle, 20))):
        mark += f". Their error lines:\n{tokens.head(errors, int(budget * 0.15))}"
    return f"{head}\n[{mark}]\n{tail}"


def count_message_tokens(text: str, calls: Iterable[Call] = (), images: Iterable[Image] = ()) -> int:
    """Return the tokens of one message. A call's arguments count as a template shows them, without JSON's escapes."""
    for call in calls:
        text += f" {call.name}"
        for key, value in (call.parsed() or {}).items():
            text += f" {key}={value if isinstance(value, str) else json.dumps(value)}"
    return tokens.MESSAGE + tokens.count(text) + tokens.IMAGE * len(tuple(images))


def measure_reply(draft: Reply) -> Reply:
    """Return a reply with its token counts filled in."""
    reasoning = tokens.count(draft.reasoning)
    return draft.model_copy(
        update={"tokens": count_message_tokens(draft.text, draft.calls) + reasoning, "thought_tokens": reasoning}
    )


def fit_result(id: int, call_id: str, output: Output, share: int, note: str = "") -> Result:
    """Return a call's result, cut to `share` tokens. `id` is the one that it will get. `note` is for the model."""
    whole = output.report or output.text
    limit = FILE_LIMIT if output.file or lines.is_source_code(whole) else RESULT_LIMIT
    fitted = cut_middle(whole, min(share, limit), id, output.file)
    shown = "\n\n".join(filter(None, [fitted, note]))
    return Result(
        call_id=call_id,
        output=output,
        shown=None if shown == output.text else shown,
        cut=fitted != whole,
        tokens=count_message_tokens(shown, images=output.images),
    )


def fit_message(id: int, draft: User, share: int, note: str = "") -> User:
    """Return a user's message, cut to `share` tokens. `id` is the one that it will get. `note` is for the model."""
    whole = "\n\n".join(filter(None, [draft.text, draft.attached]))
    fitted = cut_middle(whole, share, id)
    reminder = f"[In answer to your earlier question: {escaped(draft.question)}]" if draft.is_late else ""
    shown = "\n\n".join(filter(None, [reminder, fitted, note]))
    measured = {"cut": fitted != whole, "tokens": count_message_tokens(shown, images=draft.images)}
    return draft.model_copy(update={"shown": None if shown == draft.text else shown, **measured})
