"""The git of a merge. All that can go wrong happens in the worktree, and the user's branch only moves forward.

It blocks, so call it in a thread. The agent may have written what git would run. So no hook runs here, and the
steps that need filters and merge drivers are taken in the sandbox.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pleat.errors import PleatError
from pleat.history.git import Git, GitError
from pleat.worktrees.worktree import Worktree
from pleat_tools.shell.jobs import Enclosure
from pleat_tools.support.text import listed

_DIFFERING = ("diff", "-z", "--name-only", "--no-renames")
_SOMEBODY = {f"GIT_{role}_{part}": "pleat" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


@dataclass
class Branches:
    worktree: Worktree
    environment: dict[str, str]  # It may name the author, or the agent that signs.
    enclosure: Enclosure
    enclose_checkout: Callable[[Path], Enclosure] = lambda top: Enclosure()

    def commit_all(self, message: str) -> None:
        """Commit all uncommitted work, if there is any. This also ends a merge whose conflicts are settled."""
        if not self.worktree.has_uncommitted_work():
            return
        self._stage_all(self._sandboxed)
        if self.worktree.is_merging:
            self._git("commit", "--quiet", "--no-edit", "--cleanup=strip")
        elif not self._git.succeeds("diff", "--cached", "--quiet"):
            self._git("commit", "--quiet", "--message", message)

    def draft_commit(self) -> str:
        """Return all of the work as one commit. No ref moves, and the index stays as it is."""
        base = self._read_base_commit()
        heads = ["HEAD", "MERGE_HEAD"] if self.worktree.is_merging else ["HEAD"]
        start = self._git.text("merge-base", base, *heads)
        index = Path(self._git.text("rev-parse", "--absolute-git-dir"), "index")
        draft = index.with_name(f"index-{os.urandom(4).hex()}")
        variables = {**self.environment, **self.enclosure.variables, "GIT_INDEX_FILE": str(draft), **_SOMEBODY}
        git = Git(self.worktree.top, variables, self.enclosure.prefix)
        try:
            with draft.open("xb") as file:
                file.write(index.read_bytes())
            os.utime(draft, ns=(0, index.stat().st_mtime_ns))  # Git trusts an entry only if it is older than the index.
            self._stage_all(git)
            return git.text("commit-tree", "--no-gpg-sign", "-p", start, "-m", "Draft", git.text("write-tree"))
        finally:
            draft.unlink(missing_ok=True)

    def list_own_commits(self) -> list[str]:
        """Return the ids of the commits that the base branch lacks, without merges, the oldest first."""
        return self._git.text("rev-list", "--no-merges", "--reverse", "HEAD", f"^{self._read_base_commit()}").split()

    def list_commit_hooks(self) -> list[Path]:
        """Return the files of those hooks that can reject a commit."""
        folder = self.worktree.top / self._git.find_hooks_folder()
        hooks = (folder / name for name in ("pre-commit", "prepare-commit-msg", "commit-msg"))
        return [hook for hook in hooks if os.access(hook, os.X_OK)]

    def has_hooks_in_settings(self) -> bool:
        return any(key.startswith("hook.") for key in self._git.read_settings())

    def stage_all_on_base(self) -> str:
        """Detach HEAD where the work began, with all of the work staged. Returns what `return_to` takes."""
        self._stage_all(self._sandboxed)
        head = self._git.text("rev-parse", "--symbolic-full-name", "HEAD")
        if head == "HEAD":
            head = self._git.text("rev-parse", "HEAD")
        self._git("update-ref", "--no-deref", "HEAD", self._git.text("merge-base", self._read_base_commit(), "HEAD"))
        return head

    def return_to(self, head: str) -> None:
        """Point HEAD at a branch or a commit again. The index and the files stay as they are."""
        if head.startswith("refs/"):
            self._git("symbolic-ref", "HEAD", head)
        else:
            self._git("update-ref", "--no-deref", "HEAD", head)

    def take_in_base(self) -> str:
        """Merge the base branch into the worktree, and return that branch's commit.

        Conflicts are left in the files, and the merge is left to be committed.
        """
        base = self._read_base_commit()
        try:
            self._sandboxed(
                "merge", "--quiet", "--no-commit", "--ff", "--no-autostash", "-m", f"Merge {self._base}", base
            )
        except GitError:
            if not self._list_unmerged():
                raise
        return base

    def start_again_from(self, commit: str, base: str) -> None:
        """Move a worktree that has no work to a commit, and have it count as made from the branch `base`."""
        self._sandboxed("reset", "--quiet", "--keep", commit)
        self.worktree.update_record(base=base)

    def list_conflicts(self) -> list[str]:
        """Return the files of a merge that neither an edit without markers nor `git add` or `git rm` has settled."""
        if not self.worktree.is_merging:
            return []
        unlike_ours, unlike_theirs = (set(self._git.names(*_DIFFERING, side)) for side in ("HEAD", "MERGE_HEAD"))
        edited = unlike_ours & unlike_theirs
        unmerged, theirs = self._list_unmerged(), self._git("rev-parse", "MERGE_HEAD").strip()
        # Any file may show markers as an example. Those of this merge name its commit.
        markers = {name: rb"(<{7}|>{7}) " if name in unmerged else b">>>>>>> " + theirs for name in edited}
        with_markers = {name for name, marker in markers.items() if _has_line(self.worktree.top / name, marker)}
        return sorted(with_markers | (unmerged - edited))

    def list_changed_files(self) -> list[str]:
        """Return all the files that a merge would bring in, named from the top of the repository."""
        since = self._git.text("merge-base", self._read_base_commit(), "HEAD")
        return [*self._git.names(*_DIFFERING, since), *self.worktree.list_new_files()]

    def list_news_of_base(self) -> list[str]:
        """Return the files that the base branch has changed since this branch last took it in."""
        return self._git.names(*_DIFFERING, f"HEAD...{self._read_base_commit()}")

    def has_news_for(self, base: str) -> bool:
        """Return whether HEAD has commits that the commit `base` lacks."""
        return not self._git.is_ancestor("HEAD", base)

    @contextlib.contextmanager
    def keep_head_on_failure(self) -> Iterator[None]:
        """Put HEAD back if the block fails, so that a squash that does not land loses no commit."""
        head = self._git.text("rev-parse", "HEAD")
        try:
            yield
        except PleatError:
            self._git("update-ref", "-m", "Nothing was merged", "HEAD", head)
            raise

    def read_last_message(self) -> str:
        return self._git.text("log", "-1", "--first-parent", "--no-merges", "--format=%B")

    def build_result_on(self, base: str, squash_message: str = "") -> str:
        """Return the commit for the base branch to move to: HEAD if that is a fast-forward, or else a new merge.

        A merge has that branch as its first parent, as git's would. With a `squash_message`, the result is one
        ordinary commit with all of the work. HEAD moves to the result.
        """
        if not self._git.is_ancestor(base, "HEAD"):
            raise PleatError(f"Nothing was merged: this branch lacks some of {self._base}. /merge again.")
        if squash_message:
            return self._replace_head([base], squash_message)
        head, parents = self._git.text("rev-parse", "HEAD"), self._list_parents("HEAD")
        oldest_own = self._git.text("rev-list", "--first-parent", "HEAD", f"^{base}").split()[-1]
        if self._list_parents(oldest_own)[:1] == [base]:
            return head  # a fast-forward
        work = parents[0] if parents[1:] == [base] else head
        return self._replace_head([base, work], f"Merge branch '{self.worktree.branch}'")

    def _replace_head(self, parents: list[str], message: str) -> str:
        """Make a commit that has HEAD's files and these parents, move HEAD to it, and return its id."""
        head = self._git.text("rev-parse", "HEAD")
        options = [word for parent in parents for word in ("-p", parent)]
        if self._git.text("config", "--type=bool", "--default=false", "commit.gpgSign") == "true":
            options.append("-S")
        commit = self._git.text("commit-tree", *options, "-m", message, f"{head}^{{tree}}")
        self._git("update-ref", "-m", message.partition("\n")[0], "HEAD", commit, head)
        return commit

    def move_base(self, old: str, new: str) -> None:
        """Move the base branch from the commit `old` to `new`.

        Where it is checked out, the files follow. It is refused if that would overwrite any work in hand.
        """
        if self._read_base_commit() != old:
            raise PleatError(f"{self._base} has moved meanwhile, so it was left as it is. Try again.")
        if not (folder := self._find_checkout_of_base()):
            self._git("branch", "--force", self._base, new)
            return
        with contextlib.closing(self.enclose_checkout(folder)) as enclosure:
            there = Git(folder, {**self.environment, **enclosure.variables}, enclosure.prefix)
            self._move_checkout(there, folder, old, new)

    def _move_checkout(self, there: Git, folder: Path, old: str, new: str) -> None:
        """Move the base branch and the files of its checkout in `folder`, both or neither."""
        there.succeeds("update-index", "-q", "--refresh")
        if in_the_way := self._list_in_the_way(there, folder, old, new):
            raise PleatError(
                f"Nothing was changed, because you have uncommitted work in {folder}: {listed(in_the_way)}."
            )
        there("read-tree", "-m", "-u", old, new)
        try:
            there("update-ref", "-m", f"pleat: {self.worktree.branch}", f"refs/heads/{self._base}", new, old)
        except GitError:
            there("read-tree", "-m", "-u", new, old)
            raise

    def is_pushed(self, commit: str) -> bool:
        """Return whether the base branch's upstream has a commit."""
        return self._git.is_ancestor(commit, f"{self._base}@{{upstream}}")

    def suggest_revert_command(self, old: str, new: str) -> str:
        """Return the git command that reverts a merge, or an empty text if the base branch is still at `new`."""
        if self._read_base_commit() == new:
            return ""
        if not self._git.is_ancestor(new, self._read_base_commit()):
            raise PleatError(f"Nothing was undone, as {self._base} no longer has the merge {new[:7]}.")
        parents = self._list_parents(new)
        if len(parents) > 1 and parents[0] == old:
            return f"git revert -m 1 {new[:10]}"
        return f"git revert {old[:10]}..{new[:10]}"

    def _stage_all(self, git: Git) -> None:
        """Stage every change and new file, but for installs. Raise a PleatError if a commit would leave work out."""
        new = self.worktree.list_new_files()
        if nested := [name for name in new if name.endswith("/")]:
            raise PleatError(
                f"Nothing was merged or pushed: {listed(nested)} is a repository of its own, "
                "whose files git would leave out. Remove its .git, or make it a submodule, or ignore it."
            )
        if submodules := self.worktree.list_changed_submodules():
            raise PleatError(
                f"Nothing was merged or pushed: the submodule {listed(submodules)} has changes "
                "that no commit here would hold. Commit and push them there, or take them back."
            )
        git("add", "--update")
        if new:
            names = b"\0".join(map(os.fsencode, new))
            git("--literal-pathspecs", "add", "--pathspec-from-file=-", "--pathspec-file-nul", given=names)

    @property
    def _git(self) -> Git:
        return Git(self.worktree.top, self.environment)

    @property
    def _sandboxed(self) -> Git:
        return Git(self.worktree.top, {**self.environment, **self.enclosure.variables}, self.enclosure.prefix)

    @property
    def _base(self) -> str:
        return self.worktree.base

    def _list_parents(self, commit: str) -> list[str]:
        return self._git.text("rev-parse", f"{commit}^@").split()

    def _read_base_commit(self) -> str:
        try:
            return self._git.text("rev-parse", "--verify", f"refs/heads/{self._base}")
        except GitError:
            raise PleatError(f"The branch {self._base}, which this worktree came from, is gone.") from None

    def _list_unmerged(self) -> set[str]:
        return {row.split("\t", 1)[1] for row in self._git.names("ls-files", "-z", "--unmerged")}

    def _find_checkout_of_base(self) -> Path | None:
        for entry in self._git.text("worktree", "list", "--porcelain").split("\n\n"):
            first, *rest = entry.split("\n")
            if f"branch refs/heads/{self._base}" in rest:
                return Path(first.removeprefix("worktree "))
        return None

    def _list_in_the_way(self, there: Git, folder: Path, old: str, new: str) -> list[str]:
        """Return the uncommitted work in `folder` that a move from `old` to `new` would overwrite.

        Git would name only the first, and would overwrite a file that it ignores.
        """
        if there.succeeds("rev-parse", "--verify", "--quiet", "MERGE_HEAD"):
            return ["a merge is under way there"]
        in_hand = {*there.names(*_DIFFERING), *there.names(*_DIFFERING, "--cached")}
        moved = set(there.names(*_DIFFERING, old, new))
        added = set(there.names(*_DIFFERING, "--diff-filter=A", old, new))
        places = {str(place) for name in added for place in (Path(name), *Path(name).parents[:-1])}
        files = {name for name in places if (folder / name).is_file() or (folder / name).is_symlink()}
        folders = (name for name in added if (folder / name).is_dir())
        full = {name for name in folders if there("--literal-pathspecs", "ls-files", "--others", "--", name)}
        return sorted((in_hand & moved) | (files - (moved - added)) | full)


def _has_line(path: Path, start: bytes) -> bool:
    """Return whether a file has a line that begins with the pattern `start`."""
    return path.is_file() and bool(re.search(b"(?m)^" + start, path.read_bytes()))
