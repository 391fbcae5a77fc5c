"""The brief's record: lists of facts that code takes from the transcript, whatever the summary says."""

from pleat.compaction import placeholders
from pleat.context import tokens
from pleat.context.context import Context, Item
from pleat.transcript.events import Change, Reply, Result, Rewind, User
from pleat_tools.shell.outcomes import find_last_outcome
from pleat_tools.support.text import one_line

HORIZON = 2000  # events that are looked back over
MOST_COMMANDS = 3  # of those with an outcome, such as tests, and of the others


def format_list(title: str, entries: list[str], budget: int, separator: str = "\n") -> str:
    """Return a titled list of the first entries that fit in `budget` tokens, or an empty string if none does."""
    taken: list[str] = []
    for entry in entries:
        budget -= tokens.count(entry) + 1
        if budget < 0:
            break
        taken.append(entry)
    if not taken:
        return ""
    if len(taken) < len(entries):
        taken.append(f"and {len(entries) - len(taken)} more")
    return f"{title}:{separator[-1]}{separator.join(taken)}"


def list_files_and_commands(context: Context, budget: int) -> list[str]:
    """Return the lists of files changed and read, of commits and of commands."""
    results = [event for event in reversed(context.branch[-HORIZON:]) if isinstance(event, Result)]
    # The list may be cut short, so the model's edits come before what a test run or a build left behind.
    edited = {path for result in results for path in result.output.diffs}
    changed = sorted(_list_changed_files(context), key=lambda path: path not in edited)
    viewed = dict.fromkeys(result.output.file.path for result in results if result.output.file)
    only_read = viewed.keys() - set(changed)
    commits = [commit for result in results for commit in reversed(result.output.commits)]
    return [
        format_list("Files changed", changed, budget, ", "),
        format_list("Files read", [path for path in viewed if path in only_read], budget // 3, ", "),
        format_list("Commits, newest first", [one_line(each, placeholders.LONGEST_FACT) for each in commits], budget),
        format_list("Commands, newest first", _describe_commands(results), budget // 2),
    ]


def list_recent_replies(dropped: list[Item], turns: int, budget: int) -> str:
    """Return the list of what the assistant said in the last turns. The user's side is in their own words."""
    said = []
    for item in reversed(dropped):
        reply = item.event
        if turns == 0:
            break
        if isinstance(reply, User):
            turns -= 1
        elif isinstance(reply, Reply) and reply.text.strip():
            text = one_line(reply.text, 160) if reply.calls else tokens.head(reply.text, budget // 2)
            said.append(f"#{reply.id} {text}")
    return format_list("The assistant said, newest first", said, budget)


def _list_changed_files(context: Context) -> list[str]:
    """Return the paths of the files that the session has changed, the latest first."""
    paths: list[str] = []
    for event in reversed(context.branch):
        if isinstance(event, Change):
            paths += event.in_short
        elif isinstance(event, Rewind) and event.change and event.left in (None, event.parent):
            paths += event.change.in_short  # The files went back, and the conversation did not.
        elif isinstance(event, Result) and event.output.file and event.output.diff:
            paths.append(event.output.file.path)  # A workspace may have no record of changes.
    return [path for path in dict.fromkeys(paths) if not path.endswith("/")]


def _describe_commands(newest_first: list[Result]) -> list[str]:
    """Return a line for the latest run of a few commands. An outcome is given only if no file has changed since."""
    last_change = next((each.id for each in newest_first if each.output.diffs or each.output.file_effects), 0)
    latest: dict[str, Result] = {}
    for result in newest_first:
        if result.output.command and not result.output.file and not result.output.job:
            latest.setdefault(result.output.command, result)
    telling = [result for result in latest.values() if find_last_outcome(result.output.text)]
    others = [result for result in latest.values() if not find_last_outcome(result.output.text)]
    described = []
    for result in sorted([*telling[:MOST_COMMANDS], *others[:MOST_COMMANDS]], key=lambda result: -result.id):
        ending = f"→ {result.output.summary}" if result.id >= last_change else "(files have changed since)"
        described.append(f"#{result.id} {placeholders.abbreviate(result.output.command)} {ending}")
    return described
