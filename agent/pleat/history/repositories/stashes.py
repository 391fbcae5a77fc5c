"""All worktrees share one list of stashes, so a `git stash pop` in one can take the user's stash from another."""

import contextlib
import re

from pleat.history.git import GitError
from pleat.history.git_refs import GitRefs, get_current_ref, parse_stash_id
from pleat.history.timeline import Entry
from pleat_tools.support.text import one_line

TOOK_A_STASH = "A command took a stash of another branch"
_MADE_ON = re.compile("^(WIP on|On) ")


def put_back_foreign(entry: Entry, own_branch: str) -> list[str]:
    """Restore each stash of another branch that a change has removed, and return a sentence on each. It blocks."""
    sentences = []
    for change in entry.change.git:
        old, new = (refs or {} for refs in entry.edits.read_refs(change.folder))
        own = {own_branch, *(get_current_ref(refs).removeprefix("refs/heads/") for refs in (old, new))}
        removed = [name for name in change.moved if parse_stash_id(name) and name in old and name not in new]
        for name in removed:
            if name in change.doubtful or _MADE_ON.sub("", old[name]).partition(":")[0] in own:
                continue
            with contextlib.suppress(GitError):
                GitRefs(entry.edits.snapshots.layout.path(change.folder)).move(name, "", old[name])
                sentences.append(
                    f"{TOOK_A_STASH} (“{one_line(old[name], 50)}”). Pleat has put that stash back. "
                    "If the command applied it, its changes are in this worktree, and are not part of this task"
                )
    return sentences
