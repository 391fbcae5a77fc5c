"""What a review covers: the session, one turn, or all since a branch or a commit."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from pleat.errors import UsageError
from pleat.history.git import Git, GitError
from pleat.transcript.events import Event, User
from pleat_tools.support.text import one_line
from pleat_tools.support.workspace import repository_root


@dataclass(frozen=True)
class Scope:
    title: str
    events: list[Event]  # those that it covers
    is_one_turn: bool = False  # Files are shown as that turn left them.
    base: str = ""  # the commit to compare with


def named(words: str, events: list[Event], root: Path) -> Scope:
    if words in ("", "session"):
        return Scope("This session", events)
    if words == "turn" or re.fullmatch(r"#\d{1,9}", words):
        return _turn(words, events)
    if not repository_root(root):
        raise UsageError("This folder is in no git repository. Name a turn, as `turn` or #ID, or nothing.")
    for name in _base_branches(root) if words == "base" else [words]:
        with contextlib.suppress(GitError):
            commit = Git(root).text("merge-base", "--end-of-options", name, "HEAD")
            return Scope(f"Since {re.sub('^refs/(remotes|heads)/', '', name)}", events, base=commit)
    raise UsageError(f"{one_line(words, 40)} is not `turn`, the #ID of a message, or a branch or commit before HEAD.")


def _base_branches(root: Path) -> list[str]:
    """With none of the usual ones, what is not yet committed."""
    remote = Git(root).text("for-each-ref", "--format=%(symref)", "refs/remotes/origin/HEAD")
    return [*filter(None, [remote]), "main", "master", "HEAD"]


def _turn(words: str, events: list[Event]) -> Scope:
    starts = [
        n for n, event in enumerate(events) if isinstance(event, User) and not event.steers and not event.question
    ]
    chosen = starts[-1:] if words == "turn" else [n for n in starts if events[n].id == int(words[1:])]
    if not chosen:
        raise UsageError("No such turn. /rewind lists your messages.")
    end = next((n for n in starts if n > chosen[0]), len(events))
    return Scope(f"Turn #{events[chosen[0]].id}", events[chosen[0] : end], is_one_turn=True)


def read_files_at(commit: str, root: Path, more: list[str]) -> dict[str, tuple[int, bytes]]:
    """The mode and the content in a commit of each file that may differ from it now. Both are empty for a new one."""
    git = Git(root)
    differing = git.names(
        "diff", "-z", "--name-only", "--relative", "--no-renames", "--ignore-submodules", commit, "--"
    )
    untracked = git.names("ls-files", "-z", "--others", "--exclude-standard")
    names = {*differing, *untracked, *more}
    entries = [row.split(b"\t", 1) for row in git("ls-tree", "-rz", commit).split(b"\0")[:-1]]
    blobs = {name: about.split() for about, path in entries if (name := os.fsdecode(path)) in names}
    blobs = {name: about for name, about in blobs.items() if about[1] == b"blob"}
    output, at = git("cat-file", "--batch", given=b"".join(about[2] + b"\n" for about in blobs.values())), 0
    found = {name: (0, b"") for name in names if not name.endswith("/")}
    for name, about in blobs.items():
        start = output.index(b"\n", at) + 1
        at = start + int(output[at:start].split()[-1]) + 1
        mode = int(about[0], 8)
        found[name] = (mode | 0o777 if stat.S_ISLNK(mode) else mode, output[start : at - 1])
    submodules = {f"{os.fsdecode(path)}/": about.split()[2] for about, path in entries if about.startswith(b"160000")}
    for folder, its_commit in submodules.items():
        if inside := [name.removeprefix(folder) for name in more if name.startswith(folder)]:
            with contextlib.suppress(GitError, OSError):  # It may be gone, or lack that commit.
                old = read_files_at(its_commit.decode(), root / folder, inside)
                found |= {folder + name: old[name] for name in inside}
    return found
