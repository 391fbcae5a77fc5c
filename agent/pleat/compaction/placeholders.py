"""What an item becomes when it is folded."""

import json
from typing import Any

from pleat.compaction import truncate
from pleat.context.context import Context, Item
from pleat.transcript.events import Call, Reminder, Replacement, Reply, Result
from pleat_tools.support.text import listed, one_line, plural

LONGEST_TEXT = 120  # characters of a call's subject, and of talk between calls
SHORT_RESULT = 40  # tokens; such a result says more than its placeholder would
LONGEST_ARGUMENT = 60  # characters of any other argument


def placeholder(result: Result, call: Call) -> str:
    """What a call was about, and how it came out."""
    # A command is in its call, just above, so it is not said twice.
    about = call.name if result.output.command else name_of(call)
    return f"[folded #{result.id}: {about}, {outcome_of(result)}]"


def name_of(call: Call) -> str:
    return f"{call.name} {call.subject()}".strip()


def outcome_of(result: Result) -> str:
    output = result.output
    text = output.summary or plural(output.text.count("\n") + 1, "line")
    if output.changed or output.edits:
        text += f". Changed {output.changed or listed(list(output.edits), 6)}"
    if output.deleted:
        text += f". Deleted {output.deleted}"
    if output.commits:
        text += f". Committed {listed([one_line(commit, 70) for commit in output.commits], 15)}"
    if not output.ok:
        key_lines = truncate.error_lines(output.text, 2) or [one_line(output.text.strip()[:400], 160)]
        text += f". Failed: {' | '.join(key_lines)}"
    return text


def digest(steps: list[Item]) -> str:
    """What is left of the steps of a finished request."""
    outputs = [item.event.output for item in steps if isinstance(item.event, Result)]
    changed = dict.fromkeys(path for output in outputs for path in output.diffs)
    read = dict.fromkeys(output.file.path for output in outputs if output.file and output.file.path not in changed)
    commits = [one_line(commit, 70) for output in outputs for commit in output.commits]
    lists = {"Read": listed(list(read), 8), "Changed": listed(list(changed), 20), "Committed": listed(commits, 15)}
    failed = sum(not output.ok for output in outputs)
    told = f", {failed} failed" * bool(failed) + "".join(f". {verb} {names}" for verb, names in lists.items() if names)
    return f"[folded #{steps[0].id} to #{steps[-1].id}: {plural(len(outputs), 'earlier call')}{told}]\n"


def folded(item: Item, context: Context) -> Replacement | None:
    """An item's folded form; None if it has none, or that would be no shorter."""
    if item.state == "folded" or item.kind not in ("result", "reply", "reminder"):
        return None
    unfolded = context.original(item.event).tokens if item.state == "abridged" else item.tokens
    if item.kind == "result" and unfolded <= SHORT_RESULT and not item.message.images:
        return None
    event = item.event
    calls: tuple[Call, ...] = ()
    if isinstance(event, Result):
        text = placeholder(event, context.calls[event.id])
    elif isinstance(event, Reminder):
        text = _clipped(event.text, event.id)
    else:
        assert isinstance(event, Reply)
        text = _clipped(event.text, event.id) if event.calls else event.text  # an answer to the user stays
        calls = tuple(_folded_call(call, event.id) for call in event.calls)
    size = truncate.size(text, calls)
    return Replacement(id=item.id, text=text, calls=calls, tokens=size) if size < unfolded else None


def _clipped(text: str, id: int) -> str:
    return text if len(text) <= LONGEST_TEXT + 40 else f"{text[:LONGEST_TEXT]}… [folded #{id}]"


def _folded_call(call: Call, id: int) -> Call:
    def short(key: str, value: Any) -> Any:
        if not isinstance(value, str) or len(value) <= LONGEST_ARGUMENT:
            return value
        if key == call.subject_name:
            return _clipped(value, id)
        return f"[folded #{id}: {plural(len(value.splitlines()), 'line')}]"

    given = call.parsed() or {}
    folded = {key: short(key, value) for key, value in given.items()}
    return call if folded == given else call.model_copy(update={"arguments": json.dumps(folded, ensure_ascii=False)})
