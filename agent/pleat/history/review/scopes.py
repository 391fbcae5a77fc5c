"""What a review covers: the session, one turn, or all since a branch or a commit."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from pleat.errors import UsageError
from pleat.history.git import ONLY_NAMES, Git, GitError
from pleat.transcript.events import Event, User
from pleat_tools.support.text import one_line
from pleat_tools.support.workspace import find_repository_root


@dataclass(frozen=True)
class Scope:
    title: str
    events: list[Event]  # those that it covers
    is_one_turn: bool = False  # Files are shown as that turn left them.
    base: str = ""  # the commit to compare with


def parse_scope(words: str, events: list[Event], root: Path) -> Scope:
    """Return the scope that the words after /diff name: "session", "turn", "#12", "base", a branch or a commit."""
    if words in ("", "session"):
        return Scope("This session", events)
    if words == "turn" or re.fullmatch(r"#\d{1,9}", words):
        return _find_turn(words, events)
    if not find_repository_root(root):
        raise UsageError("This folder is not in a git repository. Name a turn, as `turn` or #ID, or nothing.")
    candidates = _list_base_branches(root) if words == "base" else [words]
    for name in candidates:
        with contextlib.suppress(GitError):
            commit = Git(root).text("merge-base", "--end-of-options", name, "HEAD")
            return Scope(f"Since {re.sub('^refs/(remotes|heads)/', '', name)}", events, base=commit)
    raise UsageError(f"{one_line(words, 40)} is not `turn`, the #ID of a message, or a branch or commit before HEAD.")


def _list_base_branches(root: Path) -> list[str]:
    """Return the branches that "base" may mean, the likeliest first. The last is HEAD, for what is uncommitted."""
    usual = ["main", "master", "HEAD"]
    remote = Git(root).text("for-each-ref", "--format=%(symref)", "refs/remotes/origin/HEAD")
    return [remote, *usual] if remote else usual


def _find_turn(words: str, events: list[Event]) -> Scope:
    """Return the scope of the last turn for "turn", or of the turn that a message began for its "#ID"."""
    starts = [
        n for n, event in enumerate(events) if isinstance(event, User) and not event.steers and not event.question
    ]
    chosen = starts[-1:] if words == "turn" else [n for n in starts if events[n].id == int(words[1:])]
    if not chosen:
        raise UsageError("No such turn. /rewind lists your messages.")
    end = next((n for n in starts if n > chosen[0]), len(events))
    return Scope(f"Turn #{events[chosen[0]].id}", events[chosen[0] : end], is_one_turn=True)


def read_files_at(commit: str, root: Path, more: list[str]) -> dict[str, tuple[int, bytes]]:
    """Return the mode and the content in a commit of each file that may differ from it now, and of `more`.

    A file that the commit lacks has (0, b"").
    """
    git = Git(root)
    differing = git.names("diff", *ONLY_NAMES, "--ignore-submodules", commit, "--")
    untracked = git.names("ls-files", "-z", "--others", "--exclude-standard")
    names = {*differing, *untracked, *more}
    blobs, submodules = {}, {}
    for row in git("ls-tree", "-rz", commit).split(b"\0")[:-1]:
        about, path = row.split(b"\t", 1)
        mode, kind, id = about.split()
        name = os.fsdecode(path)
        if mode == b"160000":
            submodules[f"{name}/"] = id
        elif kind == b"blob" and name in names:
            blobs[name] = (int(mode, 8), id)
    found = {name: (0, b"") for name in names if not name.endswith("/")}
    found |= _read_blobs(git, blobs)
    for folder, its_commit in submodules.items():
        if inside := [name.removeprefix(folder) for name in more if name.startswith(folder)]:
            with contextlib.suppress(GitError, OSError):  # It may be gone, or lack that commit.
                old = read_files_at(its_commit.decode(), root / folder, inside)
                found |= {folder + name: old[name] for name in inside}
    return found


def _read_blobs(git: Git, blobs: dict[str, tuple[int, bytes]]) -> dict[str, tuple[int, bytes]]:
    """Return each file's mode and content, given its mode in git and its blob's id."""
    # For each blob, git prints a line that ends with its size, then its content and a line end.
    output = git("cat-file", "--batch", given=b"".join(id + b"\n" for _, id in blobs.values()))
    found = {}
    at = 0
    for name, (mode, _) in blobs.items():
        start = output.index(b"\n", at) + 1
        end = start + int(output[at:start].split()[-1])
        found[name] = (mode | 0o777 if stat.S_ISLNK(mode) else mode, output[start:end])
        at = end + 1
    return found
