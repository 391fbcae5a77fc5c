"""The git of a merge. All that can go wrong happens in the worktree, and the user's branch only moves forward.

It blocks, so call it in a thread. No hook runs, since the agent may have written what a hook would run.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pleat.errors import PleatError
from pleat.safety.git import Git, GitError
from pleat.worktrees.worktree import Worktree
from pleat_tools.support.text import listed

_MARKER = re.compile(rb"(?m)^(<{7}|>{7}) ")


@dataclass
class Branches:
    worktree: Worktree
    environment: dict[str, str]  # It may name the author, or the agent that signs.

    def commit_all(self, message: str) -> None:
        """This also ends a merge whose conflicts are settled."""
        if not self.worktree.has_uncommitted_work():
            return
        self._git("add", "--update")
        if new := self.worktree.new_files():
            names = b"\0".join(map(os.fsencode, new))
            self._git("--literal-pathspecs", "add", "--pathspec-from-file=-", "--pathspec-file-nul", given=names)
        if self.worktree.is_merging:
            self._git("commit", "--quiet", "--no-edit", "--cleanup=strip")
        elif not self._git.succeeds("diff", "--cached", "--quiet"):
            self._git("commit", "--quiet", "--message", message)

    def take_in_base(self) -> str:
        """Returns the base branch's commit. Conflicts are left in the files."""
        base = self._base_commit()
        try:
            self._git("merge", "--quiet", "--no-edit", "--ff", "--no-autostash", "-m", f"Merge {self._base}", base)
        except GitError:
            if not self._unmerged():
                raise
        return base

    def conflicts(self) -> list[str]:
        """The files that are not settled. One that git has no markers for is settled by `git add` or `git rm`."""
        if not self.worktree.is_merging:
            return []
        stages = self._unmerged()
        changed = {*stages, *self._git.names("diff", "-z", "--name-only", "HEAD")}
        in_both = set(self._git.names("diff", "-z", "--name-only", "MERGE_HEAD")) & changed
        return sorted(name for name in {*in_both, *stages} if self._is_open(name, stages.get(name)))

    def has_news_for(self, base: str) -> bool:
        return not self._git.is_ancestor("HEAD", base)

    def result_on(self, base: str) -> str:
        """The commit for the base branch to move to. A merge has that branch as its first parent, as git's would."""
        head, parents = self._git.text("rev-parse", "HEAD"), self._parents("HEAD")
        oldest_own = self._git.text("rev-list", "--first-parent", "HEAD", f"^{base}").split()[-1]
        if self._parents(oldest_own)[:1] == [base]:
            return head  # a fast-forward
        work = parents[0] if parents[1:] == [base] else head
        message = f"Merge branch '{self.worktree.branch}'"
        is_signed = self._git.text("config", "--type=bool", "--default=false", "commit.gpgSign") == "true"
        merge = self._git.text("commit-tree", *["-S"] * is_signed, "-p", base, "-p", work, "-m", message, "HEAD^{tree}")
        self._git("update-ref", "-m", message, "HEAD", merge, head)
        return merge

    def move_base(self, old: str, new: str) -> None:
        """Where it is checked out, the files follow. Git refuses if that would overwrite any work in hand."""
        if self._base_commit() != old:
            raise PleatError(f"{self._base} has moved meanwhile, so it was left as it is. Try again.")
        if not (folder := self._where_base_is_checked_out()):
            self._git("branch", "--force", self._base, new)
            return
        there = Git(folder, self.environment)
        if in_the_way := self._in_the_way(there, folder, old, new):
            raise PleatError(f"You have uncommitted work in {folder}, so it was left as it is: {listed(in_the_way)}.")
        there.succeeds("update-index", "-q", "--refresh")
        there("read-tree", "-m", "-u", old, new)
        try:
            there("update-ref", "-m", f"pleat: {self.worktree.branch}", f"refs/heads/{self._base}", new, old)
        except GitError:
            there("read-tree", "-m", "-u", new, old)
            raise

    def how_to_revert(self, old: str, new: str) -> str:
        """Nothing, while the base branch is still where the merge left it."""
        if self._base_commit() == new:
            return ""
        parents = self._parents(new)
        return (
            f"git revert -m 1 {new[:10]}" if parents[1:] and parents[0] == old else f"git revert {old[:10]}..{new[:10]}"
        )

    @property
    def _git(self) -> Git:
        return Git(self.worktree.top, self.environment)

    @property
    def _base(self) -> str:
        return self.worktree.base

    def _parents(self, commit: str) -> list[str]:
        return self._git.text("rev-parse", f"{commit}^@").split()

    def _base_commit(self) -> str:
        try:
            return self._git.text("rev-parse", "--verify", f"refs/heads/{self._base}")
        except GitError:
            raise PleatError(f"The branch {self._base}, which this worktree came from, is gone.") from None

    def _unmerged(self) -> dict[str, set[str]]:
        """Each with its stages: 2 is ours, and 3 is theirs."""
        found: dict[str, set[str]] = {}
        for about, name in (row.split("\t", 1) for row in self._git.names("ls-files", "-z", "--unmerged")):
            found.setdefault(name, set()).add(about[-1])
        return found

    def _is_open(self, name: str, stages: set[str] | None) -> bool:
        path = self.worktree.top / name
        if path.is_symlink() or not path.is_file():
            return bool(stages)
        content = path.read_bytes()
        had_no_markers = stages is not None and (not stages >= {"2", "3"} or b"\0" in content)
        return had_no_markers or bool(_MARKER.search(content))

    def _where_base_is_checked_out(self) -> Path | None:
        for entry in self._git.text("worktree", "list", "--porcelain").split("\n\n"):
            first, *rest = entry.split("\n")
            if f"branch refs/heads/{self._base}" in rest:
                return Path(first.removeprefix("worktree "))
        return None

    def _in_the_way(self, there: Git, folder: Path, old: str, new: str) -> list[str]:
        """Git would name only the first, and would overwrite a file that it ignores."""
        if there.succeeds("rev-parse", "--verify", "--quiet", "MERGE_HEAD"):
            return ["a merge is under way there"]
        differing = ("diff", "-z", "--name-only", "--no-renames")
        in_hand = {*there.names(*differing), *there.names(*differing, "--cached")}
        added = there.names(*differing, "--diff-filter=A", old, new)
        places = {str(place) for name in added for place in (Path(name), *Path(name).parents[:-1])}
        present = {name for name in places if (folder / name).is_file() or (folder / name).is_symlink()}
        moved = set(there.names(*differing, old, new))
        return sorted((in_hand & moved) | (present - (moved - set(added))))
