"""The commits that a command made: how large each is, and whether it took in what does not belong in git."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from pleat.safety.git import Git, GitError
from pleat.safety.snapshots import scan
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.transcript.events import Change
from pleat_tools.support.text import listed, plural
from pleat_tools.support.workspace import ENV_FILE

HUGE = 5 << 20  # bytes
MOST_EXAMINED = 20  # commits of one command
MOST_SEARCHED = 1 << 20  # bytes of a commit's new lines that are searched for secrets
_DIFF = ("diff-tree", "-r", "--root", "--no-commit-id", "--no-ext-diff", "--no-textconv")


@dataclass(frozen=True)
class Commit:
    title: str  # its short id and its subject
    size: str = ""
    concerns: tuple[str, ...] = ()


def made_in(change: Change, snapshots: Snapshots, mask: Callable[[str], str]) -> list[Commit]:
    """Git's log of HEAD gains a line for each."""
    logs = {each.folder: f"{each.folder}logs/HEAD" for each in change.git}
    before, after = (snapshots.versions(snapshot, logs.values()) for snapshot in (change.before, change.after))
    found = []
    for folder, log in logs.items():
        added = snapshots.read(after[log])[before[log].size :] if after[log].coverage == "kept" else b""
        layout = snapshots.layout
        top = layout.path(layout.top if folder.startswith("../") else folder.partition(".git/")[0])
        for id, subject in re.findall(r"(?m)^\w+ (\w+) .*\tcommit[^:]*: (.*)", added.decode(errors="replace")):
            found.append(Commit(f"{id[:7]} {subject}"))
            with contextlib.suppress(GitError):
                if len(found) <= MOST_EXAMINED:
                    found[-1] = Commit(found[-1].title, *_examine(id, Git(layout.path(folder)), top, mask))
    return found


def _examine(id: str, git: Git, top: Path, mask: Callable[[str], str]) -> tuple[str, tuple[str, ...]]:
    fields = git(*_DIFF, "-z", "--raw", "--shortstat", id).split(b"\0")
    entries = {os.fsdecode(path): about.split() for about, path in zip(fields[::2], fields[1::2], strict=False)}
    lines = {sign: int(count) for count, sign in re.findall(r"(\d+) \w+\((.)\)", fields[-1].decode())}
    size = f"{plural(len(entries), 'file')}, +{lines.get('+', 0):,} −{lines.get('-', 0):,}"

    blobs = {name: about[3] for name, about in entries.items() if about[4] != b"D" and about[1] != b"160000"}
    made_by_tools = _folders_of_tools([name for name in blobs if entries[name][4] == b"A"], top)
    blobs = {name: blob for name, blob in blobs.items() if not name.startswith(tuple(made_by_tools))}
    sizes = git("cat-file", "--batch-check=%(objectsize)", given=b"".join(blob + b"\n" for blob in blobs.values()))
    size_of = dict(zip(blobs, map(int, sizes.split()), strict=True))
    taken = {
        "what an install or a build made": made_by_tools,
        "a huge file": [f"{name} ({size >> 20:,} MB)" for name, size in size_of.items() if size > HUGE],
        "a secret": list(_with_secrets(id, git, [name for name in blobs if size_of[name] <= MOST_SEARCHED], mask)),
    }
    return size, tuple(f"Commit {id[:7]} took in {what}: {listed(names, 5)}" for what, names in taken.items() if names)


def _folders_of_tools(names: list[str], top: Path) -> list[str]:
    @functools.cache
    def is_regenerable(folder: PurePath) -> bool:
        try:
            return scan.is_regenerable(os.listdir(top / folder))  # noqa: PTH208 (it is quicker)
        except OSError:
            return False

    outermost = (next(filter(is_regenerable, reversed(PurePath(name).parents[:-1])), None) for name in names)
    return [f"{folder}/" for folder in dict.fromkeys(outermost) if folder]


def _with_secrets(id: str, git: Git, names: list[str], mask: Callable[[str], str]) -> Iterator[str]:
    yield from (name for name in names if ENV_FILE.fullmatch(PurePath(name).name))
    others = [name for name in names[:500] if not ENV_FILE.fullmatch(PurePath(name).name)]
    patch = git("--literal-pathspecs", *_DIFF, "-p", "-U0", id, "--", *others)[:MOST_SEARCHED] if others else b""
    for part in patch.decode(errors="replace").split("\n+++ b/")[1:]:
        name, *rows = part.split("\n")
        added = "\n".join(row[1:] for row in rows if row[:1] == "+")
        if mask(added) != added:
            yield name.rstrip("\t")
