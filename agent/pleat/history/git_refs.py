"""Reading and moving the refs of one git folder, through git, so that every way of storing them works."""

import contextlib
import os
import re
from pathlib import Path

from pleat.history.git import Git, GitError

HEAD = "HEAD"
STASH = "refs/stash"
# Each ref has its object's id. HEAD has the name of its branch, unless it is detached.
# Each stash counts as a ref of its own, "refs/stash ID", and has its message.
Refs = dict[str, str]

_FORMAT = "--format=%(refname) %(objectname)"
_UNDER_WAY = ("CHERRY_PICK_HEAD", "REVERT_HEAD")
_REASON = ("-m", "pleat: undo")


def parse_stash_id(name: str) -> str:
    """Return the id in a stash's name, "refs/stash ID". It is empty for any other ref."""
    return name.partition(" ")[2]


def get_current_ref(refs: Refs) -> str:
    """Return the ref that a commit would move: the current branch, or a detached HEAD."""
    head = refs.get(HEAD, "")
    return head if head.startswith("refs/") else HEAD


class GitRefs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._git = Git(Path("/"), {"GIT_DIR": str(folder)})

    def read(self) -> Refs | None:
        """Return the refs, or None if this is no repository.

        Remote branches are left out: they say what is so at the server.
        """
        try:
            rows = [line.split(" ") for line in self._read_lines("for-each-ref", _FORMAT)]
            refs = {name: id for name, id in rows if not name.startswith("refs/remotes/")}
            if (self._folder / "reftable").is_dir():  # Elsewhere these are files, and go with the index.
                rows = [
                    line.split(" ")
                    for line in self._read_lines("for-each-ref", "--include-root-refs", _FORMAT, *_UNDER_WAY)
                ]
                refs |= {row[0]: row[1] for row in rows}
            if refs.pop(STASH, None):
                refs |= {f"{STASH} {id}": message for id, message in reversed(self._list_stashes())}
            try:
                refs[HEAD] = self._read_lines("symbolic-ref", HEAD)[0]
            except GitError:
                refs[HEAD] = self._read_lines("rev-parse", HEAD)[0]
        except GitError:
            return None
        return refs

    def move(self, name: str, old: str, new: str) -> None:
        """Move a ref from `old` to `new`.

        An empty value is no ref. It fails if a branch or a tag is no longer at `old`.
        """
        id = parse_stash_id(name)
        if id and new:
            self._restore_stash(id, new)
        elif id:
            self._drop_stash(id)
        elif name == HEAD and new.startswith("refs/"):
            self._git("symbolic-ref", *_REASON, HEAD, new)
        elif name == HEAD:
            self._git("update-ref", *_REASON, "--no-deref", HEAD, new)
        elif new:
            self._git("update-ref", *_REASON, name, new, old)
        else:
            self._git("update-ref", *_REASON, "-d", name, old)

    def list_checked_out(self) -> dict[str, Path]:
        """Return the branches that any worktree is on, each with that worktree's folder."""
        with contextlib.suppress(GitError):
            rows = (
                line.partition(" ") for line in self._read_lines("for-each-ref", "--format=%(refname) %(worktreepath)")
            )
            return {name: Path(folder) for name, _, folder in rows if folder}
        return {}

    def list_missing(self, ids: set[str]) -> set[str]:
        """Return those of some objects that the repository lacks."""
        with contextlib.suppress(GitError):
            found = self._git("cat-file", "--batch-check", given="\n".join(ids).encode()).decode()
            return set(re.findall(r"(?m)^(.*) missing$", found))
        return ids

    def list_packed(self, pack_index: bytes) -> set[str]:
        """Return the objects that the content of a pack's .idx file lists."""
        with contextlib.suppress(GitError):
            return set(re.findall(r"(?m)^\d+ (\w+)", self._git("show-index", given=pack_index).decode()))
        return set()

    def list_commits(self, reached_from: str, but_not: set[str], *options: str) -> list[str]:
        """Return the short id and the subject of each commit that `reached_from` leads to, the newest first.

        Commits that any of `but_not` leads to are left out.
        """
        return self._read_log(reached_from, but_not, "--format=%h %s", *options).splitlines()

    def has_pushed_since(self, time: int) -> bool:
        """Return whether the reflog of a remote's branch has a push at or after a time in seconds."""
        latest_push = ("--walk-reflogs", "--remotes", "--grep-reflog=^update by push", "--max-count=1")
        with contextlib.suppress(GitError):
            entry = self._git.text("log", *latest_push, "--date=unix", "--format=%gd")
            return any(int(pushed) >= time for pushed in re.findall(r"@\{(\d+)\}", entry))
        return False

    def list_changed_files(self, reached_from: str, but_not: set[str]) -> set[str]:
        """Return the files changed by the commits that `reached_from` leads to and none of `but_not` does.

        They are named from the top of the work tree.
        """
        options = ("--format=", "--name-only", "-z", "-m", "--no-renames", "--root")
        return set(self._read_log(reached_from, but_not, *options).split("\0")) - {""}

    def _read_log(self, reached_from: str, but_not: set[str], *options: str) -> str:
        """Return the log of the commits that `reached_from` leads to and none of `but_not` does, or "" on failure."""
        with contextlib.suppress(GitError):
            ends = "\n".join([reached_from, *(f"^{id}" for id in but_not)]).encode()
            log = self._git("log", "--ignore-missing", "--max-count=1000", "--stdin", *options, given=ends)
            return log.decode(errors="replace")
        return ""

    def _read_lines(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._git(*arguments)).split("\n")[:-1]

    def _list_stashes(self) -> list[tuple[str, str]]:
        """Return the id and the message of each stash, the newest first."""
        rows = (
            line.partition(" ") for line in self._read_lines("log", "--walk-reflogs", "--format=%H %gs", STASH, "--")
        )
        return [(id, message or "stash") for id, _, message in rows]

    def _restore_stash(self, id: str, message: str) -> None:
        """Put a stash back in its old place, under the stashes that were made after it."""
        has_any = STASH in self._read_lines("for-each-ref", "--format=%(refname)", STASH)
        stashes = self._list_stashes() if has_any else []
        if has_any and not stashes:  # Its reflog has expired. Git would log no update to the value that it has.
            self._git("update-ref", "-d", STASH)
        times = self._read_lines("log", "--no-walk=unsorted", "--format=%ct", id, *(each for each, _ in stashes), "--")
        later = [stash for stash, time in zip(stashes, times[1:], strict=False) if int(time) > int(times[0])]
        for each, _ in later:
            self._drop_stash(each)
        for each, words in [(id, message), *reversed(later)]:
            self._git("update-ref", "--create-reflog", "-m", words, STASH, each)

    def _drop_stash(self, id: str) -> None:
        ids = [each for each, _ in self._list_stashes()]
        if ids == [id]:
            self._git("update-ref", "-d", STASH)
        elif id in ids:
            self._git("reflog", "delete", "--updateref", "--rewrite", f"{STASH}@{{{ids.index(id)}}}")
