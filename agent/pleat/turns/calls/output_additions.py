"""Adding to a tool's output what came of the call: a command's edits and commits, and what hooks did and said."""

import asyncio
import contextlib
import json

from pleat.config import paths
from pleat.context import lines
from pleat.extensions.hooks import Verdict
from pleat.history.effects import Effects, find_effects
from pleat.history.repositories import commits, stashes
from pleat.history.storage.store import SnapshotError
from pleat.history.timeline import Entry, Timeline
from pleat.turns.runtime import Runtime
from pleat_tools.bash import NO_OUTPUT
from pleat_tools.support import diffs, files
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Output

LONGEST_SHOWN_DIFF = 3000


async def add_effects(output: Output, entries: list[Entry], timeline: Timeline, runtime: Runtime) -> Output:
    """Return a command's output with its edits and commits. A `sed` that matched twice would else show nothing."""
    if not entries:
        return output
    found = await _find_effects(entries, timeline, runtime)
    edits = {name: diff for name, diff in found.diffs.items() if _is_edit(diff, output.command)}
    made: list[commits.Commit] = []
    of_stashes: list[str] = []
    with contextlib.suppress(SnapshotError):
        for entry in (entry for entry in entries if entry.change.git):
            top, record = paths.find_worktree_record(runtime.workspace.root)
            if record:
                of_stashes += await asyncio.to_thread(stashes.put_back_foreign, entry, paths.name_branch(top.name))
            made += await asyncio.to_thread(commits.list_new_commits, entry, runtime.secrets)
    concerns = (*(concern for commit in made for concern in commit.concerns), *of_stashes)
    output = output.model_copy(update={"changed": found.changed, "deleted": found.deleted})
    notes = [f"[{note}]" for note in (output.file_effects, *concerns) if note]
    printed = [] if notes and output.text == NO_OUTPUT else [output.text]
    additions = {
        "text": "\n".join([*printed, *notes]),
        "edits": output.edits | edits,
        "commits": tuple(commit.title for commit in made),
        "commit_sizes": tuple(commit.size for commit in made),
        "concerns": concerns,
    }
    return output.model_copy(update=additions)


async def add_hooks_edits(output: Output, timeline: Timeline, runtime: Runtime) -> Output:
    """Return an edit's output with what a hook then did to the file, so that the next edit is not stale."""
    file = output.file
    by_hooks = [entry for entry in timeline.entries if entry.actor.kind == "hook"]
    if not by_hooks or not file or not output.diff:
        return output
    if not (diff := (await _find_effects(by_hooks, timeline, runtime)).diffs.get(file.path)):
        return output
    shown = (
        f":\n{diff}" if len(diff) <= LONGEST_SHOWN_DIFF else f" ({diffs.summarize_diff(diff)}). Read it before an edit."
    )
    digest = file.digest and files.digest(files.load(runtime.workspace.resolve(file.path)))
    changes = {
        "text": f"{output.text}\nA hook then changed it{shown}",
        "diff": f"{output.diff}\n{diff}",
        "file": file.model_copy(update={"digest": digest}),
    }
    return output.model_copy(update=changes)


def add_hooks_notes(output: Output, before: Verdict, after: Verdict) -> Output:
    """Return an output with what the hooks before and after its call have said."""
    notes = [before.note, after.note]
    if before.updated_input:
        notes.append(f"[The user's hook changed the arguments: {one_line(json.dumps(before.updated_input), 500)}]")
    if after.reasons:
        notes.append(f"[The user's hook objects: {after.reason}]")
    if not (note := "\n".join(filter(None, notes))):
        return output
    return output.model_copy(
        update={"text": f"{output.text}\n{note}", "report": output.report and f"{output.report}\n{note}"}
    )


async def _find_effects(entries: list[Entry], timeline: Timeline, runtime: Runtime) -> Effects:
    space = runtime.workspace

    def is_wanted(name: str) -> bool:
        return space.is_inside(path := space.resolve(name)) and not space.may_hold_secrets(path)

    try:
        return await asyncio.to_thread(find_effects, entries, timeline, is_wanted)
    except SnapshotError:
        return Effects({})


def _is_edit(diff: str, command: str) -> bool:
    """Return whether a diff is the model's own edit. A new file that the command does not spell out is output."""
    if not diff.startswith("@@ -0,0"):
        return True
    added = lines.select_keys(row[1:].strip() for row in diff.split("\n")[1:])
    return sum(line in command for line in added) > len(added) / 2
