"""The commits that a command made: how large each is, and whether it took in what does not belong in git."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from pleat.history.git import Git, GitError
from pleat.history.storage.generated import classify_folder
from pleat.history.storage.snapshots import read_time
from pleat.history.timeline import Entry
from pleat.views import diff_lines
from pleat_tools.support.diffs import count_shared_start
from pleat_tools.support.text import listed, plural
from pleat_tools.support.workspace import ENV_FILE

HUGE = 5 << 20  # bytes
MOST_EXAMINED = 20  # commits of one command
MOST_SEARCHED = 1 << 20  # bytes of a commit's new lines that are searched for secrets
SECRET = "a secret"
CONFLICT_MARKERS = "conflict markers"
_DIFF = ("diff-tree", "-r", "--root", "--no-commit-id", "--no-ext-diff", "--no-textconv")


@dataclass(frozen=True)
class Commit:
    title: str  # its short id and its subject
    size: str = ""
    concerns: tuple[str, ...] = ()


def list_new_commits(entry: Entry, mask: Callable[[str], str]) -> list[Commit]:
    """Return the commits that a change added to the reflog of HEAD."""
    layout = entry.edits.snapshots.layout
    found: list[Commit] = []
    for folder in (each.folder for each in entry.change.git):
        git = Git(Path("/"), {"GIT_DIR": str(layout.path(folder))})
        top = layout.path(layout.top if folder.startswith("../") else folder.partition(".git/")[0])
        for id, subject in _read_reflog(entry, folder, git):
            commit = Commit(f"{id[:7]} {subject}")
            with contextlib.suppress(GitError):
                if len(found) < MOST_EXAMINED:
                    commit = Commit(commit.title, *examine_commit(id, git, top, mask))
            found.append(commit)
    return found


def _read_reflog(entry: Entry, folder: str, git: Git) -> list[tuple[str, str]]:
    """Return the id and the subject of each commit made since a change began, the oldest first.

    Git is asked, because reftable keeps no file for the reflog.
    """
    old, _ = entry.edits.read_refs(folder)
    known = set((old or {}).values())
    began = read_time(entry.change.before) // 1_000_000
    try:
        log = git.text("log", "--walk-reflogs", "--max-count=1000", "--date=unix", "--format=%H %gd %gs", "HEAD", "--")
    except GitError:
        return []
    found = []
    for id, time, subject in re.findall(r"(?m)^(\w+) HEAD@\{(\d+)\} commit[^:\n]*: (.*)", log):
        if id in known or int(time) < began:
            break
        found.append((id, subject))
    return found[::-1]


def examine_commit(
    id: str, git: Git, top: Path, mask: Callable[[str], str], opening: str = ""
) -> tuple[str, tuple[str, ...]]:
    """Return a commit's size in words, and a sentence on each kind of thing in it that does not belong in git."""
    fields = git(*_DIFF, "-z", "--raw", "--shortstat", id).split(b"\0")
    entries = {os.fsdecode(path): about.split() for about, path in zip(fields[::2], fields[1::2], strict=False)}
    lines = {sign: int(count) for count, sign in re.findall(r"(\d+) \w+\((.)\)", fields[-1].decode())}
    size = f"{plural(len(entries), 'file')}, +{lines.get('+', 0):,} −{lines.get('-', 0):,}"

    blobs, added = {}, []
    for name, about in entries.items():
        mode, blob, status = about[1], about[3], about[4]
        if status == b"D" or mode == b"160000":  # It is deleted, or a submodule.
            continue
        blobs[name] = blob
        if status == b"A":
            added.append(name)
    made_by_tools = _list_generated_folders(added, top)
    blobs = {name: blob for name, blob in blobs.items() if not name.startswith(tuple(made_by_tools))}
    sizes = git("cat-file", "--batch-check=%(objectsize)", given=b"".join(blob + b"\n" for blob in blobs.values()))
    size_of = dict(zip(blobs, map(int, sizes.split()), strict=True))
    searched = [name for name in blobs if size_of[name] <= MOST_SEARCHED]
    patches = _read_patches(id, git, [name for name in searched[:500] if not ENV_FILE.fullmatch(PurePath(name).name)])
    taken = {
        "installed or built files": made_by_tools,
        "a huge file": [f"{name}, {size >> 20:,} MB" for name, size in size_of.items() if size > HUGE],
        SECRET: list(_find_secrets(id, git, searched, patches, mask)),
        CONFLICT_MARKERS: [name for name, rows in patches.items() if _adds_conflict_markers(rows)],
    }
    opening = opening or f"Commit {id[:7]} includes"
    # A colon after the word "secret" would make the file's name look like one.
    return size, tuple(f"{opening} {what} ({listed(names, 5)})" for what, names in taken.items() if names)


def _list_generated_folders(names: list[str], top: Path) -> list[str]:
    """Return the outermost folders of installs or builds that hold any of these files, such as "node_modules/"."""

    @functools.cache
    def is_regenerable(folder: PurePath) -> bool:
        try:
            with os.scandir(top / folder) as children:
                return bool(classify_folder([child.name for child in children]))
        except OSError:
            return False

    outermost = (next(filter(is_regenerable, reversed(PurePath(name).parents[:-1])), None) for name in names)
    return [f"{folder}/" for folder in dict.fromkeys(outermost) if folder]


def _read_patches(id: str, git: Git, names: list[str]) -> dict[str, list[str]]:
    """Return the rows of a commit's patch for each of these files."""
    patch = git("--literal-pathspecs", *_DIFF, "-p", "-U0", id, "--", *names)[:MOST_SEARCHED] if names else b""
    parts = (part.split("\n") for part in patch.decode(errors="replace").split("\n+++ b/")[1:])
    return {name.rstrip("\t"): rows for name, *rows in parts}


def _adds_conflict_markers(rows: list[str]) -> bool:
    return all(any(row.startswith(f"+{sign * 7} ") for row in rows) for sign in "<>")


def _find_secrets(
    id: str, git: Git, names: list[str], patches: dict[str, list[str]], mask: Callable[[str], str]
) -> Iterator[str]:
    """Yield the places where a commit adds a secret to these files, such as ".env" or "app.py, line 3"."""
    for part, text in (("its message", git.text("log", "-1", "--format=%B", id)), ("a file's name", "\n".join(names))):
        if mask(text) != text:
            yield f"in {part}"
    yield from (name for name in names if ENV_FILE.fullmatch(PurePath(name).name))
    for name, rows in patches.items():
        added = "\n".join(row[1:] for row in rows if row[:1] == "+")
        if (masked := mask(added)) != added:
            line = _find_line(rows, count_shared_start(added.split("\n"), masked.split("\n")))
            yield f"{name}, line {line}"


def _find_line(rows: list[str], index: int) -> int:
    """Return the number in its file of one of a patch's added lines."""
    numbers = [line.number for line in diff_lines.parse("\n".join(rows)) if line.sign == "+"]
    return numbers[min(index, len(numbers) - 1)]
