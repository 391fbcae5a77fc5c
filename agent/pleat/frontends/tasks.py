"""Starting each task as a detached session in a worktree of its own, and discarding one."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pleat.config import paths
from pleat.config.schema import Settings
from pleat.errors import PleatError
from pleat.frontends import attaching
from pleat.transcript import sessions, status
from pleat.transcript.sessions import Listing
from pleat.worktrees import tasks, worktree
from pleat.worktrees.tasks import Task
from pleat_tools.support import locks


def start_once(task: Task, root: Path, options: Sequence[str], until: str = "") -> bool:
    """Start a task with these command-line options. Return False if it has been started before.

    `until` is its check unless it has its own. Raise PleatError with the cause if its session does not start.
    """
    record = tasks.locate_record(root)
    with locks.hold(record.with_suffix(".lock")):
        if task.name in paths.read_store(record):
            return False
        command = [sys.executable, "-P", "-m", "pleat", *options, "--detach", "--queue", f"--worktree={task.name}"]
        if check := task.until or until:
            command.append(f"--until={check}")
        done = subprocess.run([*command, "--", task.text], stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise PleatError(f"“{task.title}” did not start. {done.stderr.decode(errors='replace').strip()[-600:]}")
        paths.update_store(record, task.name, True)
    return True


def discard(listing: Listing, settings: Settings) -> str:
    """End a session, and delete its worktree and branch if it has them. Return a sentence that says so."""
    attaching.stop(listing.path.name, settings)
    discarded = [listing]
    if own := worktree.Worktree.find_holding(Path(listing.workspace)):
        discarded = list(sessions.list_in_folder(settings, own.top))  # Their work goes too.
        if any(each.started > listing.started for each in discarded):
            raise PleatError("A later session has worked in that worktree. Discard that one instead.")
        worktree.discard(own, Path(listing.workspace))
        with paths.edit_store(tasks.locate_record(Path(listing.workspace))) as started:
            started.pop(own.top.name, None)  # So its list can start it again.
    for each in discarded:
        ended = status.read(each.path)
        status.write(each.path, ended.model_copy(update={"is_discarded": True, "keeps_question": False}))
    return f"Discarded. Its transcript stays, as session {listing.id}."
