"""Short notes for the model. Each has a kind, by which Pleat knows what it has already said."""

import itertools
import math
import os
from pathlib import Path

from pleat.compaction import truncate
from pleat.config.schema import Mode, Thresholds
from pleat.context import tokens
from pleat.context.context import Context
from pleat.context.journal import Journal
from pleat.context.quoting import escaped, tagged
from pleat.transcript.events import Change, Reminder, Reply, Result, Rewind, Todo
from pleat_tools.shell.jobs import Job, Shell
from pleat_tools.support import files
from pleat_tools.support.text import listed, one_line

STALE_STEPS = 15
CLOCK_SLACK = 0.001  # seconds; the time of an event is rounded
WIDE_SEARCH = 12  # results with no edit, most of them from different files
_MODE_NOTES = {
    "plan_on": "[Plan mode is on: nothing can be changed. Answer a question as usual. For a change, look into it, "
    "then end with the heading `# Plan` and a plan for the user to approve.]",
    "plan_off": "[Plan mode is off: you may make changes.]",
}


def add(journal: Journal, kind: str, text: str) -> None:
    text = truncate.cut_middle(journal.mask(text), max(journal.context.setup.window // 16, 500), journal.next_id)
    journal.record(Reminder(kind=kind, text=text, tokens=tokens.count(text)))


def tell_mode(journal: Journal, mode: Mode) -> None:
    """Say that plan mode is on while no such note is in view, and say once that it is off."""
    was_planning = is_planning(journal.context)
    if was_planning != (mode == "plan"):
        kind = "plan_off" if was_planning else "plan_on"
        add(journal, kind, _MODE_NOTES[kind])


def is_planning(context: Context) -> bool:
    """Whether the model has last been told that plan mode is on."""
    return [kind for kind in _list_kinds_in_view(context) if kind in _MODE_NOTES][-1:] == ["plan_on"]


def tell_restored_files(journal: Journal) -> None:
    """Pass on the notes of the undos that have come since the last reply."""
    notes: list[str] = []
    for event in reversed(journal.context.branch):
        if isinstance(event, Reply) or (isinstance(event, Reminder) and event.kind == "restored"):
            break
        if isinstance(event, Rewind) and event.note:
            notes.insert(0, event.note)
    if notes:
        add(journal, "restored", "\n".join(notes))


def tell_changed_files(journal: Journal, root: Path) -> None:
    """Name the files in view that have changed since, other than by a call that is known to have changed them."""
    context = journal.context
    known_at = {name: item.event.time for item in context.items.values() for name in item.files_shown}
    oldest = min(known_at.values(), default=math.inf)
    for event in itertools.takewhile(lambda event: event.time >= oldest, reversed(context.branch)):
        if event.type in ("reply", "result"):  # Nearly all are, and this runs at every step.
            continue
        if isinstance(event, Rewind) or (isinstance(event, Reminder) and event.kind == "changed"):
            known_at = {name: max(time, event.time) for name, time in known_at.items()}
            break
        if isinstance(event, Change):
            for name in known_at.keys() & (set(event.paths) - set(event.doubtful)):
                known_at[name] = max(known_at[name], event.time)
    prefix = f"{root}/"
    paths = {name: name if name.startswith("/") else prefix + name for name in known_at}
    changed = [name for name, time in known_at.items() if files.is_changed_since(paths[name], time + CLOCK_SLACK)]
    gone = {name: f"{name} (deleted)" for name in changed if not os.path.lexists(paths[name])}
    # A file that is gone seems to change whenever its folder does.
    if news := [gone.get(name, name) for name in changed if name not in gone or not _was_told_gone(name, context)]:
        add(journal, "changed", f"[These files have changed on disk since you saw them: {escaped(listed(news, 20))}]")


def _was_told_gone(name: str, context: Context) -> bool:
    """Return whether a note has named a file as deleted since the model last saw it."""
    for item in reversed(context.items.values()):
        if name in item.files_shown:
            break
        if isinstance(item.event, Reminder) and f" {name} (deleted)" in item.event.text:
            return True
    return False


def tell_branch(journal: Journal, branch: str) -> None:
    """Name the git branch, if it is not the one that the system prompt or a note in view names."""
    told = [kind.removeprefix("branch ") for kind in _list_kinds_in_view(journal.context) if kind.startswith("branch ")]
    if branch and branch != [journal.context.setup.branch, *told][-1]:
        add(journal, f"branch {branch}", f"[The git branch is now {escaped(branch)}.]")


def tell_new_shell(journal: Journal, shell: Shell) -> None:
    """Name the variables that a resumed shell has lost. They are not saved, as they may hold secrets."""
    for event in reversed(journal.context.branch):
        if isinstance(event, Reminder) and event.kind == "new_shell":
            return
        if isinstance(event, Result) and event.output.command:
            if lost := [name for name in event.output.shell_state if name not in shell.state]:
                text = f"[The shell is not as your last command left it. Back to their defaults: {listed(lost, 12)}]"
                add(journal, "new_shell", text)
            return


def tell_job_news(journal: Journal, jobs: list[Job]) -> None:
    """Tell of the jobs that have ended, and of what the sandbox has refused any job."""
    for number, job in enumerate(jobs, 1):
        if job.proxy and (refusals := job.proxy.take_refusals()):
            add(journal, "job", f"[Job {number}: {' '.join(refusals)}]")
        if job.watch and (failed_writes := job.watch.take_notes()):
            add(journal, "job", f"[Job {number}: {' '.join(failed_writes)}]")
        if job.ended.is_set() and not job.end_is_known:
            job.end_is_known = True
            last_lines = tokens.tail("\n".join(journal.mask(job.read_recent_output()).split("\n")[-20:]), 400)
            printed = tagged("quoted", last_lines) if last_lines else ""
            add(
                journal,
                "job",
                f"[Job {number} has ended: {job.state}. It was: {one_line(job.command, 80)}]\n{printed}".strip(),
            )


def remind_of_todo_list(journal: Journal, steps_left: int) -> None:
    """Remind the model of a todo list that it has long left alone, and of its budget."""
    context = journal.context
    if not (waiting := context.todo_list.open_items):
        return
    steps = 0
    for event in reversed(context.branch):
        if isinstance(event, Todo) or (isinstance(event, Reminder) and event.kind == "todo"):
            break
        steps += isinstance(event, Reply)
    if steps >= STALE_STEPS:
        used = f"{tokens.short(context.tokens)} of {tokens.short(context.setup.capacity)}"
        text = (
            f"[The todo list has {len(waiting)} open items and no update for {steps} steps. "
            f"{steps_left} steps are left. The context holds {used} tokens, and is compacted before it is full.]"
        )
        add(journal, "todo", text)


def suggest_subagents(journal: Journal, thresholds: Thresholds) -> None:
    """Suggest a subagent once the context is past its threshold. At "auto", only in a wide search."""
    context = journal.context
    share = 0.7 if thresholds.subagent_isolate == "auto" else thresholds.subagent_isolate
    if context.tokens <= context.setup.window * share or "subagents" in _list_kinds_in_view(context):
        return
    latest = [item.event for item in context.items.values() if isinstance(item.event, Result)][-WIDE_SEARCH:]
    is_searching = len(latest) == WIDE_SEARCH and not any(result.output.diffs for result in latest)
    is_wide = len({result.output.file.path for result in latest if result.output.file}) >= WIDE_SEARCH * 0.75
    if thresholds.subagent_isolate != "auto" or (is_searching and is_wide):
        add(journal, "subagents", "[The context is filling up. Hand wide searches to the task tool.]")


def _list_kinds_in_view(context: Context) -> list[str]:
    return [
        item.event.kind
        for item in context.items.values()
        if item.kind == "reminder" and isinstance(item.event, Reminder)
    ]
