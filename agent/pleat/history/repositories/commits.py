"""The commits that a command made: how large each is, and whether it took in what does not belong in git."""

import contextlib
import functools
import io
import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from pleat.history import file_kinds
from pleat.history.git import Git, GitError
from pleat.history.repositories import archives
from pleat.history.storage.generated import classify_folder
from pleat.history.storage.snapshots import read_time
from pleat.history.timeline import Entry
from pleat.masking.secrets import Secrets
from pleat.views import diff_lines
from pleat_tools.support.diffs import count_shared_start
from pleat_tools.support.text import listed, plural
from pleat_tools.support.workspace import ENV_FILE

HUGE = 5 << 20  # bytes
MOST_EXAMINED = 20  # commits of one command
MOST_SEARCHED = 64 << 20  # bytes of a commit's files that are searched for secrets
SECRET = "a secret"
UNREAD = "an archive that could not be searched for secrets"
TOO_MUCH = "too much to search for secrets"
VARIABLES = "a file of variables, which may be private"
OF_SECRETS = (SECRET, UNREAD, TOO_MUCH, VARIABLES)
CONFLICT_MARKERS = "conflict markers"
_DIFF = ("diff-tree", "-r", "--root", "--no-commit-id", "--no-ext-diff", "--no-textconv")


@dataclass(frozen=True)
class Commit:
    title: str  # its short id and its subject
    size: str = ""
    concerns: tuple[str, ...] = ()


def list_new_commits(entry: Entry, secrets: Secrets) -> list[Commit]:
    """Return the commits that a change added to the reflog of HEAD."""
    layout = entry.edits.snapshots.layout
    found: list[Commit] = []
    for folder in (each.folder for each in entry.change.git):
        git = Git(Path("/"), {"GIT_DIR": str(layout.path(folder))})
        top = layout.path(layout.top if folder.startswith("../") else folder.partition(".git/")[0])
        for id, subject in read_reflog(entry, folder, git):
            commit = Commit(f"{id[:7]} {subject}")
            with contextlib.suppress(GitError):
                if len(found) < MOST_EXAMINED:
                    commit = Commit(commit.title, *examine_commit(id, git, top, secrets))
            found.append(commit)
    return found


def read_reflog(entry: Entry, folder: str, git: Git) -> list[tuple[str, str]]:
    """Return the id and the subject of each commit made during a change, the oldest first.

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
    for id, time, subject in re.findall(
        r"(?m)^(\w+) HEAD@\{(\d+)\} (?:commit|revert|rebase \(continue)[^:\n]*: (.*)", log
    ):
        if id in known or int(time) < began:
            break
        if int(time) <= entry.change.time:
            found.append((id, subject))
    return found[::-1]


def describe_secret(id: str, git: Git, top: Path, secrets: Secrets) -> str:
    """Return a phrase such as "commit 1a2b3c4 includes a secret (.env)", or "" if the commit has none."""
    opening = f"commit {id[:7]} includes"
    _, concerns = examine_commit(id, git, top, secrets, opening)
    return next((each for each in concerns if each.startswith(f"{opening} {SECRET}")), "")


def describe_known_secret(ids: list[str], git: Git, holds_a_secret: Callable[[str], bool]) -> str:
    """Return a phrase if any of some commits or merges adds a text that holds a secret, in its files or its message."""
    if not ids:
        return ""
    options = ("--no-walk=unsorted", "--stdin", "--format=%x00%H%n%B", "--patch", "--cc", "--unified=0", "--root")
    log = git("log", *options, "--no-textconv", "--no-ext-diff", given="\n".join(ids).encode()).decode(errors="replace")
    for commit in f"\n{log}".split("\n\0")[1:]:
        message, *patches = commit.partition("\n")[2].split("\ndiff --")
        parts = {patch.partition("\n")[0]: "\n".join(re.findall(r"(?m)^\++(.*)", patch)) for patch in patches}
        for heading, added in {"": message, **parts}.items():
            if any(map(holds_a_secret, itertools.chain([added], _read_lfs_files(added, git)))):
                place = re.sub(r'^(git .* "?b/|cc "?)|"$', "", heading) or "in its message"
                return f"commit {commit[:7]} includes {SECRET} ({place})"
    return ""


def _read_lfs_files(added: str, git: Git) -> Iterator[str]:
    """Yield the text of each file, other than a huge one, that some added lines point to in Git LFS."""
    if ids := re.findall(r"(?m)^oid sha256:([0-9a-f]{64})$", added):
        folder = Path(git.text("rev-parse", "--path-format=absolute", "--git-common-dir"), "lfs/objects")
        for path in (folder / id[:2] / id[2:4] / id for id in ids):
            if path.is_file() and path.stat().st_size <= HUGE:
                yield path.read_text(errors="replace")


def examine_commit(id: str, git: Git, top: Path, secrets: Secrets, opening: str = "") -> tuple[str, tuple[str, ...]]:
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
    huge = [name for name in blobs if size_of[name] > HUGE]
    searched = [name for name in blobs if size_of[name] <= HUGE]
    total = sum(size_of[name] for name in searched)
    patches = _read_patches(id, git, [*made_by_tools, *huge]) if total <= MOST_SEARCHED else {}
    binary = {name: blobs[name] for name in searched if any("\ufffd" in row for row in patches.get(name, ()))}
    packed_secrets, unread = _search_archives(binary, git, secrets)
    with_secrets = [*_find_secrets(id, git, searched, patches, secrets), *packed_secrets]
    taken = {
        "installed or built files": made_by_tools,
        "a huge file": [f"{name}, {size_of[name] >> 20:,} MB" for name in huge],
        TOO_MUCH: [f"{total >> 20:,} MB"] if total > MOST_SEARCHED else [],
        UNREAD: unread,
        SECRET: with_secrets,
        VARIABLES: [name for name in searched if _is_an_env_file(name) and name not in with_secrets],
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


def _read_patches(id: str, git: Git, left_out: list[str]) -> dict[str, list[str]]:
    """Return the rows of a commit's patch for each file, also for one that git takes for binary."""
    paths = (f":(exclude,literal){name}" for name in left_out)
    patch = git(*_DIFF, "-p", "-U0", "--text", "--diff-filter=d", id, "--", *paths).decode(errors="replace")
    parts = (part.split("\n") for part in re.split(r'\n\+\+\+ "?b/', patch)[1:])
    return {name.rstrip('\t"'): rows for name, *rows in parts}


def _adds_conflict_markers(rows: list[str]) -> bool:
    return all(any(row.startswith(f"+{sign * 7} ") for row in rows) for sign in "<>")


def _find_secrets(
    id: str, git: Git, names: list[str], patches: dict[str, list[str]], secrets: Secrets
) -> Iterator[str]:
    """Yield the places where a commit adds a secret to these files, such as ".env" or "app.py, line 3"."""
    for part, text in (("its message", git.text("log", "-1", "--format=%B", id)), ("a file's name", "\n".join(names))):
        if secrets.mask_as_known(text) != text or secrets.find_pasted(text):
            yield f"in {part}"
    for name, rows in patches.items():
        added = "\n".join(row[1:] for row in rows if row[:1] == "+")
        is_binary = "\0" in added  # There, only a known secret counts, as noise can have a secret's form.
        masked = secrets.mask_as_known(added, is_binary)
        for pasted in () if is_binary or file_kinds.is_of_tests(name) else secrets.find_pasted(added):
            masked = masked.replace(pasted, "")
        if masked != added:
            line = _find_line(rows, count_shared_start(added.split("\n"), masked.split("\n")))
            yield name if _is_an_env_file(name) else f"{name}, line {line}"


def _is_an_env_file(name: str) -> bool:
    return bool(ENV_FILE.fullmatch(PurePath(name).name))


def _search_archives(blobs: dict[str, bytes], git: Git, secrets: Secrets) -> tuple[list[str], list[str]]:
    """Return the names of the compressed files that hold a known secret, and of those that cannot be read whole."""
    with_secrets: list[str] = []
    unread: list[str] = []
    if not blobs:
        return with_secrets, unread
    contents = io.BytesIO(git("cat-file", "--batch=%(objectsize)", given=b"\n".join([*blobs.values(), b""])))
    room = MOST_SEARCHED
    for name in blobs:
        size = int(contents.readline())
        unpacked = archives.unpack(contents.read(size + 1)[:size], room)
        room -= len(unpacked.content)
        text = unpacked.content.decode(errors="replace")
        if secrets.mask_as_known(text, said=True) != text:
            with_secrets.append(name)
        elif not unpacked.is_whole:
            unread.append(name)
    return with_secrets, unread


def _find_line(rows: list[str], index: int) -> int:
    """Return the number in its file of one of a patch's added lines."""
    numbers = [line.number for line in diff_lines.parse("\n".join(rows)) if line.sign == "+"]
    return numbers[min(index, len(numbers) - 1)]
