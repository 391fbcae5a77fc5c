"""Stashes and branches whose changes are gone."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pleat.goals.losses.lines import Lines, are_gone, list_changed
from pleat.goals.losses.record import Record
from pleat.history.git import MOST_PATHSPECS, ONLY_NAMES, Git, GitError
from pleat.history.git_refs import HEAD, parse_stash_id

_PATCH = ("--patch", "--unified=0", "--no-ext-diff", "--no-textconv", "--full-index")


class Loss(NamedTuple):
    what: str
    remedy: str  # a command


def find_lost_refs(record: Record, top: Path) -> Iterator[Loss]:
    """Yield each stash that is left or dropped without its changes in the files, and each branch that lost commits."""
    for ref, old in _list_first_values(record).items():
        if id := parse_stash_id(ref):
            is_the_users = bool(old)
            if is_the_users == (id in record.stashes) or _is_applied(id, record, Git(top)):
                continue
            if is_the_users:
                yield Loss(f"dropped your stash {id[:7]}", f"git stash store {id[:7]}")
            else:
                yield Loss(f"left changes in the stash {id[:7]}", f"git stash apply {id[:7]}")
        elif _is_a_tip(ref, old) and _has_lost_commits(old, record):
            name = ref.removeprefix("refs/heads/")
            yield Loss(f"dropped commits of {name}, up to {old[:7]}", f"git branch {name}-kept {old[:7]}^0")


def _is_a_tip(ref: str, value: str) -> bool:
    """Return whether a ref was a branch or a detached HEAD."""
    return bool(value) and (ref.startswith("refs/heads/") or (ref == HEAD and not value.startswith("refs/")))


def _list_first_values(record: Record) -> dict[str, str]:
    """Return each ref that the agent has moved, with the value that it had before. A new one had ""."""
    found: dict[str, str] = {}
    for entry in record.entries:
        for change in entry.change.git:
            if not change.whole:
                old = entry.edits.read_refs(change.folder)[0] or {}
                found = {name: old.get(name, "") for name in change.moved} | found
    return found


def _has_lost_commits(old: str, record: Record) -> bool:
    """Return whether a branch's old commits are gone with their changes. A rebase, an amend or a squash keeps those."""

    def list_changes(verb: str, *arguments: str, paths: Sequence[str] = ()) -> Lines:
        return list_changed(record.git("--literal-pathspecs", verb, *_PATCH, "--format=", *arguments, "--", *paths))

    if not (dropped := list_changes("log", "--ignore-missing", old, "--not", "--all")):
        return False
    with contextlib.suppress(GitError):  # An orphan branch has no commit in common with HEAD.
        dropped &= list_changes("diff", f"HEAD...{old}")  # This leaves out what the branch itself took back.
    still_here = dropped - (list_changes("diff", "HEAD", old) & list_changes("diff", "-R", old))  # or in the files
    newer = ("--all", "--cc", f"--max-age={record.began}", f"^{old}")
    names = record.git.names("log", *ONLY_NAMES, "--format=", old, "--not", "--all", "--")[:MOST_PATHSPECS]
    present = record.present_lines | record.list_lines_of(record.snapshots.read_present(names).values())
    in_files = {b"+" + line for line in present}  # Git's diff leaves out those that it no longer tracks.
    edited = list_changes("log", *newer, paths=names)
    return are_gone(dropped, still_here | list_changes("log", *newer) | in_files, edited)


def _is_applied(stash: str, record: Record, git: Git) -> bool:
    """Return whether the files have a stash's changes, or had them before they were edited."""
    patch = git("stash", "show", "--patch", "--binary", "--include-untracked", "--no-ext-diff", stash)
    applies = functools.partial(git.succeeds, "apply", "--check", given=patch)
    # With no context, the reverse of a deletion applies anywhere.
    if applies("--reverse") or (applies("--reverse", "-C0", "--unidiff-zero") and not applies()):
        return True
    by_git = (list(filter(record.is_by_git, history.steps)) for history in record.files.values())
    left_by_git = record.list_lines_of(steps[-1].version for steps in by_git if steps)
    added = {line[1:] for line in list_changed(patch) if line.startswith(b"+")}
    return bool(added) and added <= left_by_git and not applies()
