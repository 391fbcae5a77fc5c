"""What an item becomes when it is folded."""

from pleat.compaction import pasted, truncate
from pleat.context.context import Context, Item
from pleat.context.quoting import escaped
from pleat.transcript.events import Call, Reminder, Replacement, Reply, Result, User
from pleat_tools.support.text import listed, one_line, plural

LONGEST_TALK = 160  # characters between calls that stay whole
LONGEST_CALL = 240  # characters of arguments; a step with a longer call becomes a note
LONGEST_FACT = 300  # characters of a path, a commit's subject or an error line
SHORT_RESULT = 40  # tokens; such a result says more than its placeholder would


def fold_item(item: Item, context: Context) -> Replacement | None:
    """Return an item's folded form, or None if it has none that is shorter."""
    if item.state == "folded":
        return None
    event = item.event
    whole_size = context.original(event).tokens if item.state == "abridged" else item.tokens
    match event:
        case Result() if whole_size > SHORT_RESULT or item.message.images:
            folded = _replace_text(item, _describe_result(event, context.calls[event.id]))
        case Reply():
            folded = _fold_reply(event)
        case Reminder():
            folded = _replace_text(item, _clip(event.text, event.id))
        case User() if (parts := pasted.fold(event)).removed:
            text = "\n\n".join(filter(None, [parts.text, parts.attached]))
            folded = Replacement(
                id=item.id, text=text, tokens=truncate.count_message_tokens(text, images=item.message.images)
            )
        case _:
            return None
    return folded if folded.tokens < whole_size else None


def describe_call(call: Call) -> str:
    """Return a call's name and subject. Of a script, that is its first and its last line."""
    subject = str((call.parsed() or {}).get(call.subject_name, ""))
    return f"{call.name} {abbreviate(subject)}".strip()


def abbreviate(command: str) -> str:
    """Return a command in one line. A script that edits files often ends with the command that tests them."""
    rows = command.strip().split("\n")
    if len(rows) == 1:
        return one_line(rows[0], LONGEST_CALL)
    return f"{one_line(rows[0], 60)} … {one_line(rows[-1], 100)}"


def describe_outcome(result: Result) -> str:
    """Return how a call came out: its summary, what it changed and committed, and why it failed."""
    output = result.output
    text = output.summary or plural(output.text.count("\n") + 1, "line")
    if output.changed or output.edits:
        text += f". Changed {output.changed or listed(list(output.edits), 6)}"
    if output.deleted:
        text += f". Deleted {output.deleted}"
    if output.commits:
        text += f". Committed {listed([one_line(commit, LONGEST_FACT) for commit in output.commits], 15)}"
    if not output.ok:
        key_lines = truncate.find_error_lines(output.text, 2) or [one_line(output.text.strip(), LONGEST_FACT)]
        text += f". Failed: {' | '.join(key_lines)}"
    return text


def write_digest(steps: list[Item]) -> str:
    """Return the one line that is left of the steps of a finished request."""
    outputs = [item.event.output for item in steps if isinstance(item.event, Result)]
    changed = dict.fromkeys(path for output in outputs for path in output.diffs)
    read = dict.fromkeys(output.file.path for output in outputs if output.file and output.file.path not in changed)
    commits = [one_line(commit, LONGEST_FACT) for output in outputs for commit in output.commits]
    jobs = [f"{output.summary}: {abbreviate(output.command)}" for output in outputs if output.job]
    facts = {
        "Read": listed(list(read), 8),
        "Changed": listed(list(changed), 20),
        "Committed": listed(commits, 15),
        "In the background,": listed(jobs),
    }
    text = plural(len(outputs), "earlier call")
    text += "".join(f". {label} {names}" for label, names in facts.items() if names)
    return f"[folded #{steps[0].id} to #{steps[-1].id}: {text}]\n"


def _describe_result(result: Result, call: Call) -> str:
    # A command is named just above, so it is not said twice.
    about = call.name if result.output.command else describe_call(call)
    return f"[folded #{result.id}: {about}, {describe_outcome(result)}]"


def _fold_reply(reply: Reply) -> Replacement:
    """Drop a reply's reasoning. Its calls stay exactly as they were made, or else go: a model imitates its own."""
    if any(len(call.arguments) > LONGEST_CALL for call in reply.calls):
        note = f"[folded #{reply.id}: you called {escaped('; '.join(map(describe_call, reply.calls)))}]"
        return Replacement(id=reply.id, text=note, tokens=truncate.count_message_tokens(note), is_note=True)
    text = _clip(reply.text, reply.id) if reply.calls else reply.text  # An answer to the user stays.
    return Replacement(
        id=reply.id, text=text, calls=reply.calls, tokens=truncate.count_message_tokens(text, reply.calls)
    )


def _replace_text(item: Item, text: str) -> Replacement:
    return Replacement(id=item.id, text=text, tokens=truncate.count_message_tokens(text))


def _clip(text: str, id: int) -> str:
    return text if len(text) <= LONGEST_TALK else f"{text[: LONGEST_TALK - 40]}… [folded #{id}]"
