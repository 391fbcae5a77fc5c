"""Putting files and refs back, as a change that is itself recorded and so can be taken back."""

import asyncio
from collections.abc import Callable, Collection, Iterable

from pleat.history.changes import build_change
from pleat.history.recorder import ChangeRecorder, run_uninterrupted
from pleat.history.storage.layout import build_refs_name
from pleat.history.storage.restoring import Group, restore
from pleat.transcript.events import Actor, Change, Checkpoint

Failures = dict[str, str]  # the names of what could not go back, each with the reason


async def put_back(
    recorder: ChangeRecorder,
    groups: list[Group],
    began: float,
    git_folders: Iterable[str] = (),
    replaced: Collection[str] = (),
    then: Callable[[Failures], None] = lambda failures: None,
) -> tuple[Failures, Change]:
    """Restore some files, and return the change for the caller to record.

    `then` may move the refs of the `git_folders` once the files are back, and add to the failures. Those that are
    `replaced` go back as files.
    """
    snapshots = recorder.snapshots
    paths = [name for group in groups for name in group]
    paths += [name for folder in git_folders for name in (build_refs_name(folder), f"{folder}index")]
    before = await asyncio.to_thread(snapshots.take, paths)
    actor = Actor(kind="undo", title="an undo")
    checkpoint = recorder.open(Checkpoint(snapshot=before, paths=tuple(dict.fromkeys(paths)), actor=actor)).checkpoint

    def act() -> tuple[Failures, Change]:
        failures = restore(groups, snapshots, began)
        then(failures)
        return failures, build_change(checkpoint, snapshots, replaced=replaced)

    return await run_uninterrupted(act)
