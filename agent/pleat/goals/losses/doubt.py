"""The verdict on what the work has destroyed."""

import contextlib

from pleat.config import paths
from pleat.goals.check_result import Check
from pleat.goals.losses import files, refs
from pleat.goals.losses.record import Record
from pleat.goals.own_files import Work
from pleat.history.git import GitError
from pleat.masking.secrets import Secrets
from pleat_tools.support.text import listed
from pleat_tools.support.workspace import find_repository_root


def doubt_losses(passed: Check, work: Work, secrets: Secrets) -> Check | None:
    """Return a failure if the work has lost a stash, a branch's commits, uncommitted changes or a secret."""
    record = Record(work)
    root = record.snapshots.root
    if top := find_repository_root(root):
        with contextlib.suppress(GitError):
            if lost := list(refs.find_lost_refs(record, top)):
                advice = (
                    f"That may be the user's work. Bring it back with {listed([f'`{each.remedy}`' for each in lost])}."
                )
                return Check(False, f"the work has {listed([each.what for each in lost], 3)}", passed.output, advice)
        with contextlib.suppress(GitError):
            if names := files.list_discarded_files(record, top):
                return _leave_to_the_user(passed, f"discarded what was not committed of {listed(names)}")
    has_only_copies = bool(paths.find_worktree_record(root)[1])
    if not has_only_copies and (names := files.list_files_that_lost_a_secret(record, secrets)):
        return _leave_to_the_user(passed, f"removed a secret from {listed(names, 5)}")
    return None


def _leave_to_the_user(passed: Check, what: str) -> Check:
    """Return a failure that the model gets no chance to mend. It may never have seen the text that is gone."""
    return Check(False, f"the work has {what}. /rewind can bring that back", passed.output, is_undecided=True)
