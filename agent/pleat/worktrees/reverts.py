"""Finding work that takes back the base branch's newer commits, as a squash by `git reset --soft main` does."""

import contextlib

from pleat.history.git import GitError
from pleat.worktrees.worktree import Worktree


def list_reverted_files(worktree: Worktree, draft: str, last_merged: str) -> list[str]:
    """Return the files in which the commit `draft` undoes all that the base has gained during the work. It blocks.

    The work began at `last_merged`, or if there is none, where the worktree's branch was made.
    """
    git, base = worktree.git, f"{draft}^"

    def list_changed(old: str, new: str) -> set[str]:
        return set(git.names("diff", "-z", "--name-only", "--no-renames", "--ignore-submodules", old, new))

    def read_lines(commit: str, name: str) -> set[bytes]:
        with contextlib.suppress(GitError):  # That commit may lack the file.
            return set(git("cat-file", "blob", f"{commit}:{name}").splitlines())
        return set()

    tips = git.text("reflog", "--format=%H", f"refs/heads/{worktree.branch}", "--").split()
    if not (start := last_merged or "".join(tips[-1:])) or not git.is_ancestor(start, base):
        return []
    reverted = []
    for name in sorted(list_changed(start, base) & list_changed(base, draft)):
        at_start, in_base, now = (read_lines(commit, name) for commit in (start, base, draft))
        gained, lost = in_base - at_start, at_start - in_base
        if (gained or lost) and gained.isdisjoint(now) and lost <= now:
            reverted.append(name)
    return reverted
