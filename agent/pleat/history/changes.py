"""Making a change's event out of what the store holds for it. It blocks, so call it in a thread."""

import re
from collections.abc import Callable, Collection

from pleat.history.edits import Edits
from pleat.history.repositories.comparison import GitComparison
from pleat.history.repositories.trace import GitActivity
from pleat.history.storage.layout import Layout, format_name, parse_refs_name
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import ABSENT, Version
from pleat.transcript.events import Change, Checkpoint, GitChange

_GIT_SETTINGS = re.compile(r"config|(hooks|info)/(?!refs$).+")  # In a git folder, these are files like any other.


def build_change(
    checkpoint: Checkpoint,
    snapshots: Snapshots,
    read_trace: Callable[[], GitActivity] | None = None,
    was_cut_short: bool = False,
    explained: dict[str, Version] | None = None,
    replaced: Collection[str] = (),
) -> Change:
    """Return what has changed since a checkpoint. With no `read_trace`, Pleat itself made the changes.

    `explained` has what other changes have left meanwhile, which two snapshots would credit to this one too.
    `replaced` names the git folders that an undo has put back as folders of files.
    """
    layout = snapshots.layout
    after, unfinished = _take_closing_snapshot(checkpoint, snapshots)
    edits = Edits(snapshots, checkpoint.snapshot, after, checkpoint.observed, checkpoint.paths)

    names = set(edits.differences)
    if checkpoint.paths is None and not checkpoint.observed:
        names = {name for name in names if checkpoint.above or not layout.is_above(name)}
        names -= {name for name, left in (explained or {}).items() if left.matches(edits.read_after(name) or ABSENT)}
    if checkpoint.paths is None:
        git_folders = {parse_refs_name(name) or layout.find_git_folder(name) for name in names}
    else:
        git_folders = set(map(parse_refs_name, checkpoint.paths))  # Only an undo names these.
    folders = sorted(filter(None, git_folders))

    comparison = GitComparison(edits, read_trace() if read_trace and folders else None)
    git_changes = _find_git_changes(folders, comparison, replaced)
    wholes = tuple(layout.find_whole_folder(each.folder) for each in git_changes if each.whole)
    files = {name for name in names if _is_listed(name, layout, wholes, by_a_file_tool=not folders)}
    if checkpoint.actor and checkpoint.actor.kind == "undo":  # A worktree that has come back stays whole in a redo.
        files = {name for name in files if ".git/worktrees/" not in name}

    is_job = checkpoint.actor.kind == "job" if checkpoint.actor else not checkpoint.command
    if checkpoint.observed:
        doubtful = unfinished
    elif was_cut_short or (is_job and checkpoint.paths is None):
        doubtful = files
    else:
        doubtful = {name for folder in folders for name in comparison.list_checked_out_by_others(folder)}
    if was_cut_short and not checkpoint.observed:
        git_changes = tuple(each.model_copy(update={"doubtful": each.moved or ("HEAD",)}) for each in git_changes)

    listed = {format_name(name, old, new or ABSENT): name for name, old, new, _ in edits.writes if name in files}
    paths = (*sorted(listed), *(format_name(layout.find_whole_folder(each.folder)) for each in git_changes))
    return Change(
        before=checkpoint.snapshot,
        after=after,
        paths=paths,
        doubtful=tuple(sorted(shown for shown, name in listed.items() if name in doubtful)),
        git=git_changes,
        observed=checkpoint.observed,
        actor=checkpoint.actor if paths else None,
    )


def _take_closing_snapshot(checkpoint: Checkpoint, snapshots: Snapshots) -> tuple[str, set[str]]:
    """Snapshot what a checkpoint covers. Return its id, and the paths whose observed writes were never seen to end."""
    if checkpoint.observed:
        with snapshots.opened() as store:
            unfinished = set(store.list_unfinished(checkpoint.snapshot))
        return snapshots.take(unfinished), unfinished
    if checkpoint.paths is None:
        return snapshots.take_whole(checkpoint.above, checkpoint.generated), set()
    return snapshots.take(checkpoint.paths), set()


def _find_git_changes(
    folders: list[str], comparison: GitComparison, replaced: Collection[str]
) -> tuple[GitChange, ...]:
    """Return the change in each git folder that has one. A `replaced` folder has changed as a whole."""
    changes = []
    for folder in folders:
        if folder in replaced:
            changes.append(GitChange(folder=folder, whole=True))
        elif change := comparison.find_change_in(folder):
            changes.append(change)
    return tuple(changes)


def _is_listed(name: str, layout: Layout, wholes: tuple[str, ...], by_a_file_tool: bool) -> bool:
    """Return whether a change lists a path as a file. What git manages is not listed so.

    `wholes` are the git folders that have changed as a whole.
    """
    if parse_refs_name(name) or f"{name}/".startswith(wholes):
        return False
    repository = layout.find_repository(name)
    if not repository or by_a_file_tool:
        return True
    return bool(_GIT_SETTINGS.fullmatch(name.removeprefix(repository)))
