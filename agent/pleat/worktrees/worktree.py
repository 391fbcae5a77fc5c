"""One worktree: making it, returning to it, and removing it once nothing would be lost."""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pleat.config import paths
from pleat.errors import PleatError, UsageError
from pleat.history import git
from pleat.history.git import Git, GitError
from pleat.history.storage.generated import classify_folder
from pleat.history.storage.layout import Layout
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.store import SnapshotError
from pleat.history.storage.versions import describe_without_content
from pleat.history.timeline import FileHistory, Files, Timeline
from pleat.transcript import storage
from pleat_tools.sandbox import overlays
from pleat_tools.support import files
from pleat_tools.support.text import one_line
from pleat_tools.support.workspace import repository_root

NAME = re.compile(r"[A-Za-z0-9][\w-]{0,59}")
INCLUDE_FILE = ".worktreeinclude"


@dataclass(frozen=True)
class Worktree:
    top: Path
    checkout: Path  # the top of the user's own, from which it was made
    base: str  # the branch that it came from

    @classmethod
    def holding(cls, folder: Path) -> "Worktree | None":
        top, record = paths.worktree_record(folder)
        return cls(top, Path(record["checkout"]), record["base"]) if record else None

    @property
    def branch(self) -> str:
        return _branch_of(self.top.name)

    @property
    def git(self) -> Git:
        return Git(self.top)

    @property
    def is_set_up(self) -> bool:
        return bool(paths.worktree_record(self.top)[1].get("is_set_up"))

    def mark_as_set_up(self) -> None:
        self._record(is_set_up=True)

    def _record(self, **facts: object) -> None:
        with paths.editing_store(self.top.with_name(paths.WORKTREE_RECORDS)) as records:
            records[self.top.name] |= facts

    @property
    def is_merging(self) -> bool:
        return self.git.succeeds("rev-parse", "--verify", "--quiet", "MERGE_HEAD")

    def new_files(self) -> list[str]:
        """Those that git neither tracks nor ignores, other than an install's or a cache's."""
        return self._without_installs(self.git.names("ls-files", "-z", "--others", "--exclude-standard"))

    def list_ignored_work(self, record: Files) -> list[str]:
        """Return the files that git ignores and so no merge brings along, though they may be a job's whole result.

        Those do not count that came with the worktree, that the set-up wrote, or that are an install's or a cache's.
        """
        made_at = paths.worktree_record(self.top)[1].get("settled_at", 0)
        ignored = self.git.names("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        newer = [name for name in ignored if name in record or (self.top / name).lstat().st_ctime > made_at]
        return self._without_installs(
            [name for name in newer if not _is_from_set_up(self.top / name, record.get(name))]
        )

    def _without_installs(self, names: list[str]) -> list[str]:
        folders = {folder for name in names for folder in Path(name).parents[:-1]}
        made = {each for each in folders if classify_folder([path.name for path in (self.top / each).iterdir()])}
        return [name for name in names if made.isdisjoint(Path(name).parents)]

    def list_included(self) -> list[str]:
        """Return the checkout's ignored files that `.worktreeinclude` names."""
        return _list_included(self.checkout)

    def list_changed_submodules(self) -> list[str]:
        """Return those with uncommitted changes."""
        rows = self.git.names("status", "-z", "--porcelain=v2", "--ignore-submodules=none", "--no-renames")
        return [row.split(" ", 8)[8] for row in rows if re.match(r"1 .. S.(M.|.U) ", row)]

    def has_uncommitted_work(self) -> bool:
        changed = self.git("status", "--porcelain", "--untracked-files=no", "--ignore-submodules=none")
        return bool(changed or self.new_files() or self.is_merging)

    def is_merged(self, record: Files) -> bool:
        """No merge brings along the commits of a repository inside it, such as a submodule."""
        base = f"refs/heads/{self.base}"
        links = (row.split("\t", 1)[1] for row in self.git.names("ls-files", "-z", "--stage") if row[:6] == "160000")
        has_submodules = any((self.top / name / ".git").exists() for name in links)
        tips_are_in = all(self.git.is_ancestor(tip, base) for tip in ("HEAD", f"refs/heads/{self.branch}"))
        return (
            tips_are_in
            and not has_submodules
            and not self.has_uncommitted_work()
            and not self.list_ignored_work(record)
        )


@contextlib.contextmanager
def entered(root: Path, name: str, transcripts: Path, tell: Callable[[str], None]) -> Iterator[Path]:
    """Yields the folder that corresponds to `root` in the worktree of that name, which is made if there is none."""
    name, root = name or os.urandom(3).hex(), paths.in_checkout(root)
    if not NAME.fullmatch(name):
        raise UsageError(f"{one_line(name, 40)} cannot name a worktree. Use up to 60 letters, digits, - and _.")
    if not (checkout := repository_root(root)):
        raise UsageError(f"A worktree needs a git repository, and {root} is in none.")
    top = paths.worktrees(root) / name
    records = top.with_name(paths.WORKTREE_RECORDS)
    with contextlib.ExitStack() as stack:
        with paths.editing_store(records) as known:  # Its lock keeps other sessions from making or removing one.
            lock = stack.enter_context(in_use(top))
            if not (top / ".git").exists():
                base = _make(checkout, top, known.get(name, {}).get("base"))
                known[name] = {"checkout": str(checkout), "base": base, "settled_at": time.time()}
            elif name not in known:  # The record was lost.
                known[name] = {"checkout": str(checkout), "base": _branch_at(checkout)}
        worktree = Worktree.holding(top)
        assert worktree
        inner = top / root.relative_to(checkout)
        try:
            yield inner
        finally:
            # BlockingIOError: another session is still in it.
            with contextlib.suppress(BlockingIOError), paths.editing_store(records):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _removed(worktree, inner, transcripts):
                    tell(f"The worktree {name} had no unmerged work, and is removed.")
                else:
                    tell(f"Unmerged work stays in {top}\nTo go on there: pleat attach {name}")


@contextlib.contextmanager
def in_use(top: Path) -> Iterator[IO[str]]:
    """While this lock is held, no other session removes the worktree."""
    with top.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield lock


def _branch_of(name: str) -> str:
    return f"pleat-{name}"


def _branch_at(checkout: Path) -> str:
    try:
        Git(checkout)("rev-parse", "--verify", "HEAD")
        return Git(checkout).text("symbolic-ref", "HEAD").removeprefix("refs/heads/")
    except GitError:
        raise UsageError(f"A worktree starts from a branch that has a commit, and {checkout} is on none.") from None


def _make(checkout: Path, top: Path, earlier_base: str | None) -> str:
    """Returns the branch that it comes from. If its folder was deleted, its own branch may still hold work."""
    run, branch = Git(checkout), _branch_of(top.name)
    if run.succeeds("rev-parse", "--verify", "--quiet", f"refs/heads/{branch}"):
        base = earlier_base or _branch_at(checkout)
        run.succeeds("worktree", "remove", str(top))  # Git may still list it.
        run("worktree", "add", "--quiet", str(top), branch)
    else:
        base = _branch_at(checkout)
        run("worktree", "add", "--quiet", "--no-track", "-b", branch, str(top), "HEAD")
    _copy_included(checkout, top)
    return base


def _list_included(checkout: Path) -> list[str]:
    if not (checkout / INCLUDE_FILE).is_file():
        return []
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as patterns:  # Git reads only LF and CRLF, in UTF-8.
        print(*files.load_text(checkout / INCLUDE_FILE, "replace").splitlines(), sep="\n", file=patterns, flush=True)
        named = Git(checkout).names("ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns.name}")
    return sorted(git.ignored(checkout, named))


def _copy_included(checkout: Path, top: Path) -> None:
    for name in _list_included(checkout):
        if not name.endswith("/") and (top / name).parent.resolve().is_relative_to(top):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(checkout / name, top / name, follow_symlinks=False)


def _removed(worktree: Worktree, workspace: Path, transcripts: Path) -> bool:
    with contextlib.suppress(PleatError, OSError):  # In any doubt, it stays.
        if worktree.is_merged(_read_record(workspace, worktree.top, transcripts)):
            Git(worktree.checkout)("worktree", "remove", "--force", str(worktree.top))
            Git(worktree.checkout)("branch", "--delete", "--force", worktree.branch)
            overlays.remove(paths.scratch(workspace))
    return not worktree.top.exists()


def _read_record(workspace: Path, top: Path, transcripts: Path) -> Files:
    """Return what the sessions of a worktree have written there, named from its top."""
    record: Files = {}
    with contextlib.closing(Snapshots(Layout(workspace), paths.project(workspace))) as snapshots:
        for path in sorted(transcripts.glob("transcript_*.jsonl")):
            if (header := storage.header_of(path)) and header.workspace == str(workspace):
                timeline = Timeline(storage.read(path)[0], snapshots)
                with contextlib.suppress(SnapshotError):  # Past their age, the files count by their times alone.
                    record |= timeline.trace_files(timeline.entries)
    return {os.path.relpath(workspace / name, top): history for name, history in record.items()}


def _is_from_set_up(path: Path, history: FileHistory | None) -> bool:
    if not history or not all(step.entry and step.entry.actor.kind == "setup" for step in history.steps):
        return False
    return describe_without_content(path.lstat()).matches(history.last) or path.is_symlink()
