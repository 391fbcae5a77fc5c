"""One worktree: making it, returning to it, and removing it once nothing would be lost."""

import contextlib
import fcntl
import itertools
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
from pleat.history import file_kinds, git
from pleat.history.git import Git, GitError
from pleat.history.storage.generated import classify_folder
from pleat.history.storage.layout import Layout
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.store import SnapshotError
from pleat.history.storage.versions import describe_without_content
from pleat.history.timeline import FileHistory, Files, Timeline
from pleat.safety import hook_files
from pleat.transcript import storage
from pleat.worktrees import submodules
from pleat_tools.sandbox import overlays
from pleat_tools.support import files, locks
from pleat_tools.support.text import listed, one_line
from pleat_tools.support.workspace import find_repository_root

NAME = re.compile(r"[A-Za-z0-9][\w-]{0,59}")
INCLUDE_FILE = ".worktreeinclude"


@dataclass(frozen=True)
class Worktree:
    top: Path
    checkout: Path  # the top of the user's own, from which it was made
    base: str  # the branch that it came from

    @classmethod
    def find_holding(cls, folder: Path) -> "Worktree | None":
        """Return the worktree of Pleat's that a folder lies in, or None."""
        top, record = paths.find_worktree_record(folder)
        return cls(top, Path(record["checkout"]), record["base"]) if record else None

    @property
    def branch(self) -> str:
        return paths.name_branch(self.top.name)

    @property
    def git(self) -> Git:
        return Git(self.top)

    @property
    def is_set_up(self) -> bool:
        return bool(paths.find_worktree_record(self.top)[1].get("is_set_up"))

    @property
    def missing(self) -> list[str]:
        """Sentences on how it differed from its checkout when it was made."""
        return list(paths.find_worktree_record(self.top)[1].get("missing", []))

    def list_missing_installs(self) -> list[str]:
        return [name for name in list_installs(self.checkout) if not (self.top / name).exists()]

    @property
    def made_at(self) -> float:
        return paths.find_when_worktree_was_made(self.top)

    def mark_as_set_up(self) -> None:
        self.update_record(is_set_up=True, dependencies=self._digest_dependencies())

    def has_new_dependencies(self) -> bool:
        """Return whether a manifest or a lock file has changed since `worktree.setup` ran."""
        return paths.find_worktree_record(self.top)[1].get("dependencies") != self._digest_dependencies()

    def _digest_dependencies(self) -> str:
        names = filter(file_kinds.DEPENDENCIES.search, self.git.names("ls-files", "-z"))
        return files.digest(b"\0".join((self.top / name).read_bytes() for name in names if (self.top / name).is_file()))

    def update_record(self, **facts: object) -> None:
        with paths.edit_store(self.top.with_name(paths.WORKTREE_RECORDS)) as records:
            records[self.top.name] |= facts

    @property
    def is_merging(self) -> bool:
        return self.git.succeeds("rev-parse", "--verify", "--quiet", "MERGE_HEAD")

    def list_new_files(self) -> list[str]:
        """Return the files that git neither tracks nor ignores, other than an install's or a cache's."""
        return self._drop_installs(self.git.names("ls-files", "-z", "--others", "--exclude-standard"))

    def list_ignored_work(self, record: Files) -> list[str]:
        """Return the files that git ignores and so no merge brings along, though they may be a job's whole result.

        Those do not count that came with the worktree, that the set-up wrote, that are an install's or a cache's,
        or that are a test run's report.
        """
        made_at = self.made_at
        ignored: list[str] = []
        for folder in (".", *submodules.list_filled(self.top)):
            names = Git(self.top / folder).names("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
            ignored += (os.path.normpath(f"{folder}/{name}") for name in names)
        ignored = [name for name in ignored if not file_kinds.TEST_REPORT.search(name)]
        newer = [name for name in ignored if name in record or (self.top / name).lstat().st_ctime > made_at]
        return self._drop_installs([name for name in newer if not _is_from_set_up(self.top / name, record.get(name))])

    def list_folders_left_out(self) -> list[str]:
        """Return the folders, other than installs and caches, that no commit holds and that git does not ignore."""
        untracked = self.git.names("ls-files", "-z", "--others", "--exclude-standard", "--directory")
        found = []
        for name in untracked:
            if not name.endswith("/"):
                continue
            for folder, folders, names in os.walk(self.top / name):
                if classify_folder([*folders, *names]):
                    folders.clear()
                else:
                    found.append(os.path.relpath(folder, self.top))
        return found

    def reveal_hidden_edits(self, record: Files) -> None:
        """Have git look again at each file that the agent has written, if git was told to take it as unchanged."""
        flagged = (row[2:] for row in self.git.names("ls-files", "-z", "-v") if row[0] in "hsS" and row[2:] in record)
        hidden = [name for name in flagged if not _is_only_set_up(record[name])]
        if not hidden:
            return
        for option in ("--no-assume-unchanged", "--no-skip-worktree"):
            self.git("update-index", option, "-z", "--stdin", given=b"\0".join(map(os.fsencode, hidden)) + b"\0")

    def _drop_installs(self, names: list[str]) -> list[str]:
        """Return the names that lie in no folder of an install or a cache."""
        folders = {folder for name in names for folder in Path(name).parents[:-1]}
        made = {each for each in folders if classify_folder([path.name for path in (self.top / each).iterdir()])}
        return [name for name in names if made.isdisjoint(Path(name).parents)]

    def list_included(self) -> list[str]:
        """Return the checkout's ignored files that `.worktreeinclude` names."""
        return _list_included(self.checkout)

    def list_changed_submodules(self) -> list[str]:
        """Return the submodules that have uncommitted changes."""
        rows = self.git.names("status", "-z", "--porcelain=v2", "--ignore-submodules=none", "--no-renames")
        return [row.split(" ", 8)[8] for row in rows if re.match(r"1 .. S.(M.|.U) ", row)]

    def has_uncommitted_work(self) -> bool:
        changed = self.git("status", "--porcelain", "--untracked-files=no", "--ignore-submodules=none")
        return bool(changed or self.list_new_files() or self.is_merging)

    def list_no_longer_tracked(self, commit: str) -> list[str]:
        """Return the files that a commit of the work deletes and that are still here, as after `git rm --cached`."""
        deleted = ("diff", "-z", "--name-only", "--no-renames", "--diff-filter=D", f"refs/heads/{self.base}...{commit}")
        return [name for name in self.git.names(*deleted) if _is_a_file_by_that_name(self.top / name)]

    def list_abandoned_commits(self) -> list[str]:
        """Return the commits that were left behind on a detached HEAD. Only this worktree's reflog keeps them."""
        moves = self.git.text("reflog", "--format=%gs", "HEAD")
        # The newest move comes first. A checkout straight after another has only looked at a commit.
        left = dict.fromkeys(re.findall(r"(?m)^checkout: moving from ([0-9a-f]{40,64}) to .*\n(?!checkout:)", moves))
        unnamed = (id for id in left if self.git.text("rev-list", "-1", id, "--not", "--glob=refs/*", "HEAD"))
        return [id for id in unnamed if "+" in self.git.text("cherry", "HEAD", id)]  # It may have been cherry-picked.

    def is_merged(self, record: Files) -> bool:
        """Return whether the base branch has all of the work, so that removing the worktree would lose nothing."""
        base = f"refs/heads/{self.base}"
        self.reveal_hidden_edits(record)
        tips_are_in = all(self.git.is_ancestor(tip, base) for tip in ("HEAD", f"refs/heads/{self.branch}"))
        return (
            tips_are_in
            and not submodules.list_with_own_commits(self.top, self.checkout)
            and not self.has_uncommitted_work()
            and not self.list_abandoned_commits()
            and not self.list_ignored_work(record)
        )


def has_installs(top: Path) -> bool:
    """Return whether a folder has installed packages at its top, in a virtual environment too."""
    return any(classify_folder([each.name for each in path.glob("*")]) == "install" for path in top.iterdir())


def list_installs(checkout: Path) -> list[str]:
    """Return the installs at a checkout's top that a worktree would lack. A virtual environment works from there."""
    contents = {path.name: [each.name for each in path.glob("*")] for path in checkout.iterdir() if path.is_dir()}
    installs = (name for name, names in contents.items() if classify_folder(names) == "install")
    return sorted(name for name in installs if "pyvenv.cfg" not in contents[name])


@contextlib.contextmanager
def enter_worktree(
    root: Path, name: str, transcripts: Path, tell: Callable[[str], None], only_looks: bool = False
) -> Iterator[Path]:
    """Yield the folder that corresponds to `root` in the worktree of that name, which is made if there is none.

    Raise UsageError if a session is in it, unless this `only_looks`. The last to leave removes the worktree, unless
    it has unmerged work.
    """
    name = name or os.urandom(3).hex()
    root = paths.map_to_checkout(root)
    if not NAME.fullmatch(name):
        raise UsageError(f"{one_line(name, 40)} cannot name a worktree. Use up to 60 letters, digits, - and _.")
    if not (checkout := find_repository_root(root)):
        raise UsageError(f"A worktree needs a git repository, and {root} is not in one.")
    top = paths.find_worktrees_folder(root) / name
    records = top.with_name(paths.WORKTREE_RECORDS)
    with contextlib.ExitStack() as stack:
        with paths.edit_store(records) as known:  # Its lock keeps other sessions from making or removing one.
            lock = stack.enter_context(hold_lock(top))
            if not only_looks:
                stack.enter_context(claim(top))
            if not (top / ".git").exists():
                base, missing = _make_worktree(checkout, top, known.get(name, {}).get("base"))
                known[name] = {"checkout": str(checkout), "base": base, "settled_at": time.time(), "missing": missing}
            elif name not in known:  # The record was lost.
                known[name] = {"checkout": str(checkout), "base": _read_current_branch(checkout)}
        worktree = Worktree.find_holding(top)
        assert worktree
        inner = top / root.relative_to(checkout)
        try:
            yield inner
        finally:
            # BlockingIOError: another session is still in it.
            with contextlib.suppress(BlockingIOError), paths.edit_store(records):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                worktree = Worktree.find_holding(top) or worktree  # An undo of a merge may have changed its base.
                if _remove_if_merged(worktree, inner, transcripts):
                    tell(f"The worktree {name} had no unmerged work, and is removed.{_clear_scratch(inner)}")
                else:
                    left_out = _describe_left_out(worktree, inner, transcripts)
                    tell(f"Unmerged work stays in {top}{left_out}\nTo continue there: pleat attach {name}")


@contextlib.contextmanager
def hold_lock(top: Path) -> Iterator[IO[str]]:
    """Hold a shared lock on a worktree, so that no other session removes it."""
    with top.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield lock


@contextlib.contextmanager
def claim(top: Path) -> Iterator[None]:
    """Be the one session that works in a worktree. Raise UsageError if another does."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locks.hold_if_free(top.with_suffix(".session")))
        except BlockingIOError:
            name = top.name
            raise UsageError(
                f"A session is in the worktree {name}. `pleat attach {name}` shows it, and `pleat stop {name}` ends it."
            ) from None
        yield


def discard(worktree: Worktree, workspace: Path) -> None:
    """Delete a worktree and its branch, whatever they hold. Raise UsageError if a session is in it."""
    checkout = Git(worktree.checkout)
    with paths.edit_store(worktree.top.with_name(paths.WORKTREE_RECORDS)), claim(worktree.top):
        if worktree.top.exists():
            checkout("worktree", "remove", "--force", str(worktree.top))
        else:
            checkout.succeeds("worktree", "remove", str(worktree.top))  # Git may still list it.
        if checkout.succeeds("rev-parse", "--verify", "--quiet", f"refs/heads/{worktree.branch}"):
            checkout("branch", "--delete", "--force", worktree.branch)
        overlays.remove(paths.get_scratch_folder(workspace))


def _read_current_branch(checkout: Path) -> str:
    Git(checkout)("rev-parse", "--git-dir")  # If git refuses the repository, its own reason is the one to give.
    try:
        Git(checkout)("rev-parse", "--verify", "HEAD")
        return Git(checkout).text("symbolic-ref", "HEAD").removeprefix("refs/heads/")
    except GitError:
        raise UsageError(
            f"A worktree starts from a branch. In {checkout}, check out a branch that has a commit."
        ) from None


def _make_worktree(checkout: Path, top: Path, earlier_base: str | None) -> tuple[str, list[str]]:
    """Make a worktree at `top`. Return the branch that it comes from, and sentences on what it lacks.

    If the folder of an earlier one was deleted, its branch may hold work, and is checked out again.
    """
    run, branch = Git(checkout), paths.name_branch(top.name)
    is_filtered = False
    if run.succeeds("rev-parse", "--verify", "--quiet", f"refs/heads/{branch}"):
        base = earlier_base or _read_current_branch(checkout)
        run.succeeds("worktree", "remove", str(top))  # Git may still list it.
        run("worktree", "add", "--quiet", str(top), branch)  # The agent may have written a filter's script there.
    else:
        base = _read_current_branch(checkout)
        add = ("worktree", "add", "--quiet", "--no-track", "-B", branch, str(top), "HEAD")
        if not _has_a_filter_of_its_own(checkout):
            with contextlib.suppress(GitError):  # A filter may be in a virtual environment, where Pleat does not look.
                run(*add, filtered=True)
                is_filtered = True
        if not is_filtered:
            run(*add)
    missing = []
    if not is_filtered and (filters := git.list_filters(run.read_settings())):
        missing.append(f"Its files are as git stores them, without the filter {listed(filters)}.")
    missing += submodules.fill_submodules(top, checkout)
    _copy_included(checkout, top)
    _copy_hooks(checkout, top)
    if run("status", "--porcelain", "--untracked-files=no", "--ignore-submodules=dirty"):
        missing.append("The checkout's uncommitted changes are not in it.")
    return base, missing


def _has_a_filter_of_its_own(checkout: Path) -> bool:
    """Return whether git would run one of the project's files, which the agent may have written, to check it out."""
    settings = Git(checkout).read_settings()
    commands = (value for key, value in settings.items() if re.fullmatch(r"filter\..*\.(smudge|process)", key))
    return any(hook_files.list_files_run_by(command, checkout) for command in commands)


def _copy_hooks(checkout: Path, top: Path) -> None:
    """Copy the checkout's hooks if the worktree lacks them. Tools such as husky keep them where git ignores them."""
    name = Git(checkout).find_hooks_folder()
    is_in_the_project = ".git" not in Path(name).parts and (top / name).resolve().is_relative_to(top)
    if is_in_the_project and (checkout / name).is_dir() and not os.path.lexists(top / name):
        shutil.copytree(checkout / name, top / name, symlinks=True)


def _list_included(checkout: Path) -> list[str]:
    """Return the checkout's ignored files that `.worktreeinclude` names."""
    if not (checkout / INCLUDE_FILE).is_file():
        return []
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as patterns:  # Git reads only LF and CRLF, in UTF-8.
        print(*files.load_text(checkout / INCLUDE_FILE, "replace").splitlines(), sep="\n", file=patterns, flush=True)
        named = Git(checkout).names("ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns.name}")
    return sorted(git.find_ignored(checkout, named))


def _copy_included(checkout: Path, top: Path) -> None:
    for name in _list_included(checkout):
        if not name.endswith("/") and (top / name).parent.resolve().is_relative_to(top):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(checkout / name, top / name, follow_symlinks=False)


def _remove_if_merged(worktree: Worktree, workspace: Path, transcripts: Path) -> bool:
    """Remove a worktree and its branch if nothing would be lost. Return whether it is gone."""
    with contextlib.suppress(PleatError, OSError):  # In any doubt, it stays.
        if worktree.is_merged(_read_record(workspace, worktree.top, transcripts)):
            Git(worktree.checkout)("worktree", "remove", "--force", str(worktree.top))
            Git(worktree.checkout)("branch", "--delete", "--force", worktree.branch)
    return not worktree.top.exists()


def _describe_left_out(worktree: Worktree, workspace: Path, transcripts: Path) -> str:
    """Return a line for each kind of work that no merge would include, or "" if there is none."""
    lines = ""
    with contextlib.suppress(PleatError, OSError):
        if names := worktree.list_ignored_work(_read_record(workspace, worktree.top, transcripts)):
            lines += f"\nNo merge includes these files, because git ignores them: {listed(names, 5)}"
        if ids := [id[:7] for id in worktree.list_abandoned_commits()]:
            lines += f"\nNo merge includes these commits, because they are on no branch: {listed(ids, 5)}"
    return lines


def _clear_scratch(workspace: Path) -> str:
    """Remove a worktree's caches. Returns a sentence on what commands have left in /tmp, which stays."""
    scratch = paths.get_scratch_folder(workspace)
    names = sorted(path.name for path in (scratch / "tmp").glob("*") if _has_content(path))
    if not names:
        overlays.remove(scratch)
        return ""
    for path in scratch.iterdir():
        if path.name != "tmp":
            overlays.remove(path)
    return f"\nWhat its commands left in /tmp stays in {scratch / 'tmp'}: {listed(names, 5)}"


def _has_content(path: Path) -> bool:
    """Return whether a path is, or holds at any depth, a file that is not empty."""
    return any(each.is_file() and each.stat().st_size for each in itertools.chain([path], path.rglob("*")))


def _read_record(workspace: Path, top: Path, transcripts: Path) -> Files:
    """Return what the sessions of a worktree have written there, named from its top."""
    record: Files = {}
    with contextlib.closing(Snapshots(Layout(workspace), paths.ensure_project_folder(workspace))) as snapshots:
        for path in storage.list_of_workspace(workspace, transcripts):
            timeline = Timeline(storage.read(path)[0], snapshots)
            with contextlib.suppress(SnapshotError):  # Past their age, the files count by their times alone.
                record |= timeline.trace_files(timeline.entries)
    return {os.path.relpath(workspace / name, top): history for name, history in record.items()}


def _is_a_file_by_that_name(path: Path) -> bool:
    """Return whether a file is there, and not only through a linked folder or under a name in another case."""
    return path.is_file() and path.parent.resolve() == path.parent and path in path.parent.iterdir()


def _is_only_set_up(history: FileHistory) -> bool:
    """Return whether nothing but `worktree.setup` has changed a file."""
    return all(step.entry and step.entry.actor.kind == "setup" for step in history.steps)


def _is_from_set_up(path: Path, history: FileHistory | None) -> bool:
    """Return whether a file is still as `worktree.setup` left it."""
    if not history or not _is_only_set_up(history):
        return False
    return describe_without_content(path.lstat()).matches(history.last) or path.is_symlink()
