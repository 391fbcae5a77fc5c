"""Signs that the work has destroyed something of which git has no other copy. All of it blocks."""

import contextlib
import functools
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pleat.config import paths
from pleat.goals.check_result import Check
from pleat.goals.own_files import Work, trace
from pleat.history.git import Git, GitError
from pleat.history.git_refs import get_current_ref, parse_stash_id
from pleat.history.showing import list_ignored_changes, sort_files
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import FileHistory, Step
from pleat.masking.secrets import Secrets
from pleat_tools.sandbox import git_commands
from pleat_tools.support.text import listed
from pleat_tools.support.workspace import find_repository_root, has_a_secrets_name

MOST_COMMITS = 100  # that are searched for a copy
Lines = set[bytes]
_PATCH = ("--patch", "--unified=0", "--no-ext-diff", "--no-textconv")
_FILTERED = re.compile(rb"\0|version https://git-lfs")  # Such a blob is not the file's content.
_WORD = re.compile(r"""[^\s"'=]+""")


def doubt_losses(passed: Check, work: Work, secrets: Secrets) -> Check | None:
    """Return a failure if the work has lost a stash, a branch's commits, uncommitted changes or a secret."""
    if not (top := find_repository_root(work[-1][0].snapshots.root)):
        return None
    losses = _Losses(work, top)
    for find in (losses.find_in_stashes, losses.find_in_branches):
        with contextlib.suppress(GitError):
            if found := list(find()):
                commands = listed([f"`{command}`" for _, command in found])
                advice = f"That may be the user's work. Bring it back with {commands}."
                return Check(False, f"the work has {listed([what for what, _ in found], 3)}", passed.output, advice)
    with contextlib.suppress(GitError):
        for what, names in (
            ("discarded what was not committed of", losses.list_discarded_files()),
            ("removed a secret from", losses.list_files_robbed_of(secrets)),
        ):
            if names:  # The model may never have seen that text, so only the user can bring it back.
                outcome = f"the work has {what} {listed(names, 5)}. /rewind can bring that back"
                return Check(False, outcome, passed.output, is_undecided=True)
    return None


class _Losses:
    def __init__(self, work: Work, top: Path) -> None:
        timeline, began = work[-1]
        self._snapshots = timeline.snapshots
        self._top = top
        self._git = Git(self._snapshots.root)
        entries = (entry for timeline, began in work for entry in timeline.list_entries(began))
        self._entries = dict.fromkeys(entry for entry in entries if entry.actor.is_the_agent)
        self._began = int(min(event.time for timeline, began in work for event in timeline.events if event.id >= began))
        # What the agent wrote in the turns before the goal is not the user's.
        earlier = timeline.trace_files(timeline.list_entries(-1, began)) if len(work) == 1 else None
        self._files = trace(work, earlier)

    def find_in_stashes(self) -> Iterator[tuple[str, str]]:
        """Yield each stash that is left or dropped without its changes in the files, and the command to mend that."""
        stashes = {parse_stash_id(name): bool(old) for name, old in self._first_refs.items() if parse_stash_id(name)}
        for id, is_the_users in stashes.items():
            if is_the_users == (id in self._stashes) or self._is_applied(id):
                continue
            if is_the_users:
                yield f"dropped your stash {id[:7]}", f"git stash store {id[:7]}"
            else:
                yield f"left changes in the stash {id[:7]}", f"git stash apply {id[:7]}"

    def find_in_branches(self) -> Iterator[tuple[str, str]]:
        """Yield each branch whose commits are gone with their changes, and the command to mend that.

        After a rebase, an amend or a squash, their changes are in newer commits.
        """
        for ref, old in self._first_refs.items():
            if not old or not ref.startswith("refs/heads/"):
                continue
            if not (patch := self._git("log", *_PATCH, "--format=", old, "--not", "--all", "--")):
                continue
            newer = self._git("log", *_PATCH, "--format=", "--all", "--cc", f"--max-age={self._began}", "--")
            lacking = self._git("diff", *_PATCH, "HEAD", old, "--")
            lines = _list_added(patch) & _list_added(self._git("diff", *_PATCH, f"HEAD...{old}", "--"))
            if _is_mostly_gone(lines, (lines - _list_added(lacking)) | _list_added(newer) | self._present_lines):
                name = ref.removeprefix("refs/heads/")
                yield f"dropped commits of {name}, up to {old[:7]}", f"git branch {name}-kept {old[:7]}^0"

    def list_discarded_files(self) -> list[str]:
        """Return the files that the agent has deleted or reset with git, and whose lines are nowhere else."""
        users_lines = {}
        for name in sort_files(self._files, self._snapshots).sources:
            if (found := self._find_wipe(self._files[name])) and self._is_in_this_repository(name):
                users_lines[name] = found
        commits = self._list_commits_with_copies() if users_lines else []
        for name, content in self._read_committed(list(users_lines), commits[:1]):
            lines, later = users_lines[name]
            users_lines[name] = (set() if _FILTERED.search(content) else lines - _list_lines(content), later)
        lost = {name: lines for name, (lines, later) in users_lines.items() if _is_mostly_gone(lines, later)}
        for name, content in self._read_committed(list(lost), commits[1:]):
            if name in lost and not _is_mostly_gone(lost[name], _list_lines(content)):
                del lost[name]
        return [name for name, lines in lost.items() if _is_mostly_gone(lines, self._present_lines)]

    def list_files_robbed_of(self, secrets: Secrets) -> list[str]:
        """Return the ignored files such as .env that have lost a secret. A worktree has only copies of them."""
        if paths.find_worktree_record(self._snapshots.root)[1]:
            return []
        robbed = []
        for name in list_ignored_changes(self._files, self._snapshots):
            history = self._files[name]
            if has_a_secrets_name(Path(name)) and any(step.entry in self._entries for step in history.steps):
                old = self._read(_find_users_version(history, len(history.steps))).decode(errors="replace")
                values = set(_WORD.findall(old)) - set(_WORD.findall(secrets.mask_as_known(old, said=True)))
                present = b"\n".join(self._present_lines).decode(errors="replace") if values else ""
                if any(value not in present for value in values):
                    robbed.append(name)
        return robbed

    def _find_wipe(self, history: FileHistory) -> tuple[Lines, Lines] | None:
        """Return the user's lines in a file as the agent first deleted or reset it, and those of all later versions."""
        for index, step in enumerate(history.steps):
            if step.entry in self._entries and step.is_certain and (step.version == ABSENT or _is_by_git(step)):
                before = history.steps[index - 1].version if index else history.first
                lines = self._list_lines_of([_find_users_version(history, index)]) & self._list_lines_of([before])
                if (later := self._list_lines_of(each.version for each in history.steps[index:])) >= lines:
                    continue
                return lines, later
        return None

    def _is_applied(self, stash: str) -> bool:
        """Return whether the files have a stash's changes, or had them before they were edited."""
        git = Git(self._top)
        patch = git("stash", "show", "--patch", "--binary", "--include-untracked", "--no-ext-diff", stash)
        applies = functools.partial(git.succeeds, "apply", "--check", given=patch)
        # With no context, the reverse of a deletion applies anywhere.
        if applies("--reverse") or (applies("--reverse", "-C0", "--unidiff-zero") and not applies()):
            return True
        by_git = ([step for step in history.steps if _is_by_git(step)] for history in self._files.values())
        left_by_git = self._list_lines_of(steps[-1].version for steps in by_git if steps)
        lines = _list_added(patch)
        return bool(lines) and lines <= left_by_git and not applies()

    def _list_commits_with_copies(self) -> list[str]:
        """Return the commit at which the work began, and then the others that may have a copy of a file."""
        start = self._git.text("rev-parse", "--verify", "HEAD")
        with contextlib.suppress(GitError):
            start = self._git.text("rev-parse", "--verify", f"HEAD@{{@{self._began} +0000}}")
        for entry in [entry for entry in self._entries if entry.change.git][:1]:  # The reflog has whole seconds.
            refs = entry.edits.read_refs(entry.change.git[0].folder)[0] or {}
            start = refs.get(get_current_ref(refs), start)
        most = f"--max-count={MOST_COMMITS}"
        newer = self._git.text("rev-list", most, "--all", f"--max-age={self._began}").split()
        tips = self._git.text("rev-list", "--no-walk", "--branches", "HEAD").split()[:MOST_COMMITS]
        stashes = (f"{id}{untracked}" for id in self._stashes for untracked in ("", "^3"))
        return list(dict.fromkeys([start, *newer, *tips, *stashes]))

    def _read_committed(self, names: list[str], commits: list[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each file with its content in each of the commits that has it."""
        for commit in commits if names else ():
            asked = "".join(f"{commit}:./{name}\n" for name in names).encode(errors="surrogateescape")
            contents = io.BytesIO(self._git("cat-file", "--batch=%(objectsize)", given=asked))
            for name in names:
                if (size := contents.readline().strip()).isdigit():
                    yield name, contents.read(int(size) + 1)[:-1]

    def _is_in_this_repository(self, name: str) -> bool:
        return "\n" not in name and find_repository_root((self._snapshots.root / name).resolve().parent) == self._top

    def _list_lines_of(self, versions: Iterable[Version]) -> Lines:
        return {line for version in versions for line in _list_lines(self._read(version))}

    def _read(self, version: Version) -> bytes:
        return self._snapshots.read(version) if version.is_file and version.coverage == "kept" else b""

    @functools.cached_property
    def _present_lines(self) -> Lines:
        """The lines that the changed files have now. The work may have moved some from one file to another."""
        names = sort_files(self._files, self._snapshots).sources + list_ignored_changes(self._files, self._snapshots)
        return self._list_lines_of(self._snapshots.read_present(names).values())

    @functools.cached_property
    def _stashes(self) -> list[str]:
        return self._git.text("stash", "list", "--format=%H").split()

    @functools.cached_property
    def _first_refs(self) -> dict[str, str]:
        """Each ref that the agent has moved, with the value that it had before. A new one had ""."""
        found: dict[str, str] = {}
        for entry in self._entries:
            for change in entry.change.git:
                old = entry.edits.read_refs(change.folder)[0] or {}
                found = {name: old.get(name, "") for name in change.moved} | found
        return found


def _find_users_version(history: FileHistory, index: int) -> Version:
    """Return a file as somebody other than the agent last left it before one of its steps."""
    others = (step for step in reversed(history.steps[:index]) if not step.entry or step.entry.actor.kind == "user")
    return next((step.version for step in others), history.first)


def _is_by_git(step: Step) -> bool:
    return bool(step.entry and git_commands.may_check_out(step.entry.cause.command))


def _is_mostly_gone(lines: Lines, present: Lines) -> bool:
    return len(lines - present) > len(lines) / 2


def _list_lines(content: bytes) -> Lines:
    return {line.strip() for line in content.splitlines()} - {b""}


def _list_added(patch: bytes) -> Lines:
    return _list_lines(b"\n".join(re.findall(rb"(?m)^ ?\+(?!\+\+ )\+?(.*)", patch)))
