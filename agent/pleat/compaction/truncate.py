"""Each thing is measured as it enters the context, and truncated if it is too big for its share."""

import json
import re
from collections.abc import Iterable

from pleat.context import lines, tokens
from pleat.transcript.events import Call, Reply, Result, User
from pleat_tools.support.text import one_line
from pleat_tools.support.values import FileView, Image, Output

RESULT_LIMIT, FILE_LIMIT = 10_000, 24_000  # tokens of one result, however large the window
_ERROR = re.compile(r"(?i:\b(?:error|failed|failure|fatal|panic)\b)|(?:Error|Exception)\b|\bFAIL\b|^E {2,}")


def error_lines(text: str, most: int) -> list[str]:
    found: dict[str, None] = {}
    for line in text.split("\n"):
        if len(found) < most and _ERROR.search(line, 0, 1000):
            found[one_line(line, 200)] = None
    return list(found)


def middle(text: str, budget: int, id: int, file: FileView | None = None, start: int = 0) -> str | None:
    """A text's head, error lines and tail, and how to get the rest. None if all of it fits.

    The text stands at the offset `start` of what `recall` gives for the id.
    """
    if len(text) <= budget * 4 and tokens.count(text) <= budget:
        return None
    budget = max(budget - 60, 40)
    head, tail = tokens.head(text, int(budget * 0.55)), tokens.tail(text, int(budget * 0.3))
    # On line ends, unless a line is so long that nothing would be left.
    head = head[: head.rfind("\n")] if head.rfind("\n") > len(head) // 2 else head
    tail = tail.partition("\n")[2] if 0 <= tail.find("\n") < len(tail) // 2 else tail
    middle = text[len(head) : len(text) - len(tail)]
    how, errors = f"recall(id={id}, offset={start + len(head)})", ""
    if file and file.line:
        how += f" or read_file with offset={file.line + head.count(chr(10)) + 1}"
    elif not _is_code(text):
        errors = tokens.head("\n".join(error_lines(middle, 20)), int(budget * 0.15))
    mark = f"[cut #{id}: {len(middle):,} characters ({middle.count(chr(10)):,} lines) are left out; get them with {how}"
    return f"{head}\n{mark}. Their error lines:\n{errors}]\n{tail}" if errors else f"{head}\n{mark}]\n{tail}"


def _is_code(text: str) -> bool:
    """Code that a command printed is worth as much as a file, and its `raise` statements are no errors."""
    start = text[:40_000]
    return lines.looks_like_code(start) and not re.search(r"(?m)^(Traceback|E  |FAIL|--- FAIL|error)", text[-200_000:])


def size(text: str, calls: Iterable[Call] = (), images: Iterable[Image] = ()) -> int:
    """Of one message. A call's arguments count as a template shows them, without JSON's escapes."""
    for call in calls:
        values = (call.parsed() or {}).items()
        text += f" {call.name} " + " ".join(f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in values)
    return tokens.MESSAGE + tokens.count(text) + tokens.IMAGE * len(tuple(images))


def reply(draft: Reply) -> Reply:
    reasoning = tokens.count(draft.reasoning)
    return draft.model_copy(update={"tokens": size(draft.text, draft.calls) + reasoning, "thought_tokens": reasoning})


def result(id: int, call_id: str, output: Output, share: int, note: str = "") -> Result:
    """`id` is the one that the event is about to get. `note` is added for the model alone."""
    text = output.report or output.text
    shorter = middle(text, min(share, FILE_LIMIT if output.file or _is_code(text) else RESULT_LIMIT), id, output.file)
    shown = "\n\n".join(filter(None, [shorter or text, note]))
    return Result(
        call_id=call_id,
        output=output,
        shown=None if shown == output.text else shown,
        cut=shorter is not None,
        tokens=size(shown, images=output.images),
    )


def user(id: int, draft: User, share: int, note: str = "") -> User:
    whole = "\n\n".join(filter(None, [draft.text, draft.attached]))
    shorter = middle(whole, share, id)
    shown = "\n\n".join(filter(None, [shorter or whole, note]))
    measured = {"cut": shorter is not None, "tokens": size(shown, images=draft.images)}
    return draft.model_copy(update={"shown": None if shown == draft.text else shown, **measured})
