"""Files of the user's that the agent has deleted or reset, and secrets that it has overwritten."""

import contextlib
import functools
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pleat.goals.losses.lines import Lines, are_gone, drop_edits_of, list_lines
from pleat.goals.losses.record import Record
from pleat.history.git import GitError
from pleat.history.git_refs import get_current_ref, parse_stash_id
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import Entry, FileHistory
from pleat.masking.secrets import Secrets
from pleat_tools.support.workspace import find_repository_root, has_a_secrets_name

MOST_COMMITS = 100  # that are searched for a copy
MOST_NAMED = 5
_FILTERED = re.compile(rb"\0GITCRYPT|version https://git-lfs")  # Such a blob is not the file's content.
_WORD = re.compile(r"""[^\s"'=]+""")


@dataclass
class _Wipe:
    """A step in which a file with uncommitted changes was deleted, or may have been reset or replaced."""

    name: str
    committed: Lines  # the file as the work began
    users: Lines  # the file as the user last left it
    before: Lines
    later: list[Lines]  # each version from that step on
    entry: Entry
    is_an_edit: bool  # An ordinary command wrote it. That is a wipe only if it has blindly replaced the whole file.

    @property
    def added(self) -> Lines:
        """The user's uncommitted lines that were there until that step."""
        return (self.users & self.before) - self.committed

    @property
    def removed(self) -> Lines:
        """The committed lines that the user had taken out."""
        return self.committed - self.users - self.before

    @property
    def may_lose(self) -> float:
        """The share of the user's lines that may go. Unless this was a plain reset, the model may have edited some."""
        is_a_reset = bool(self.committed) and self.later[0] == self.committed
        has_stashed = any(parse_stash_id(ref) for change in self.entry.change.git for ref in change.moved)
        return 0 if is_a_reset and not has_stashed else 0.5

    def is_kept_in(self, version: Lines) -> bool:
        """Return whether a version of the file has the user's uncommitted changes."""
        if not self.added:
            return self.removed.isdisjoint(version)
        return not are_gone(self.added, version, share=self.may_lose)


def list_discarded_files(record: Record, top: Path) -> list[str]:
    """Return a few files that the agent has deleted, reset or replaced, and whose changes are nowhere else."""
    names = [name for name in record.sources if _is_in_repository(name, record.snapshots.root, top)]
    at_start = _read_committed(names, _find_start(record), record)
    wipes = [
        wipe
        for name in names
        for wipe in _list_wipes(name, at_start.get(name, b""), record)
        if not any(map(wipe.is_kept_in, wipe.later)) and not _is_an_ordinary_edit(wipe, record)
    ]
    for commit in _list_other_commits(record) if wipes else ():
        copies = _read_committed([wipe.name for wipe in wipes], commit, record)
        wipes = [
            each for each in wipes if each.name not in copies or not each.is_kept_in(list_lines(copies[each.name]))
        ]
    lost = (wipe.name for wipe in wipes if not _has_moved_or_is_edited(wipe, record))
    return list(dict.fromkeys(itertools.islice(lost, MOST_NAMED)))


def list_files_that_lost_a_secret(record: Record, secrets: Secrets) -> list[str]:
    """Return the ignored files such as .env from which the agent has removed a secret that no changed file has."""
    found = []
    for name in record.ignored if find_repository_root(record.snapshots.root) else record.sources:
        history = record.files[name]
        if has_a_secrets_name(Path(name)) and any(step.entry in record.entries for step in history.steps):
            old = record.read(_find_users_version(history, len(history.steps))).decode(errors="replace")
            values = set(_WORD.findall(old)) - set(_WORD.findall(secrets.mask_as_known(old, said=True)))
            if not all(any(value.encode() in line for line in record.present_lines) for value in values):
                found.append(name)
    return found


def _list_wipes(name: str, committed: bytes, record: Record) -> Iterator[_Wipe]:
    """Yield the agent's steps that may have wiped what the user had not committed of a file."""
    history = record.files[name]
    versions = [history.first, *(step.version for step in history.steps)]
    list_lines_of = functools.cache(lambda version: list_lines(record.read(version)))
    for index, step in enumerate(history.steps):
        if not step.entry or step.entry not in record.entries or not step.is_certain:
            continue
        users = record.read(_find_users_version(history, index))
        if not users.strip() or users == committed or _FILTERED.match(committed):
            continue
        is_an_edit = step.version != ABSENT and not record.is_by_git(step)
        # A file tool replaces only what the model has seen, and programs rewrite their binary files all the time.
        if not (is_an_edit and (step.entry.is_foreseen or b"\0" in users)):
            before, *later = map(list_lines_of, versions[index:])
            yield _Wipe(name, list_lines(committed), list_lines(users), before, later, step.entry, is_an_edit)


def _is_an_ordinary_edit(wipe: _Wipe, record: Record) -> bool:
    """Return whether a command has changed only a part of a file, or lines that the model knew."""
    if not wipe.is_an_edit:
        return False
    is_replaced = wipe.later[0] == wipe.committed or not wipe.later[0] & wipe.users
    users_words = _list_words(wipe.added) - _list_words(wipe.committed)
    is_quoted = bool(wipe.committed) and users_words <= _list_words({wipe.entry.cause.command.encode()})
    is_reformatted = bool(users_words) and users_words <= _list_words(wipe.later[0])
    return not is_replaced or is_quoted or is_reformatted or all(map(record.has_shown, wipe.added))


def _list_words(lines: Lines) -> set[bytes]:
    return {word for line in lines for word in re.findall(rb"[\w\x80-\xff]+", line)}


def _has_moved_or_is_edited(wipe: _Wipe, record: Record) -> bool:
    gained = record.gained_lines - wipe.committed
    edited = drop_edits_of(wipe.removed, wipe.added, gained)  # After a reset, the model edits the committed line.
    return bool(wipe.added) and not are_gone(wipe.added, gained, edited, wipe.may_lose)


def _find_users_version(history: FileHistory, index: int) -> Version:
    """Return a file as somebody other than the agent last left it before one of its steps."""
    others = (step for step in reversed(history.steps[:index]) if not step.entry or step.entry.actor.kind == "user")
    return next((step.version for step in others), history.first)


def _find_start(record: Record) -> str:
    """Return the commit at which the work began."""
    for entry in (entry for entry in record.entries if entry.change.git):
        refs = entry.edits.read_refs(entry.change.git[0].folder)[0] or {}
        if start := refs.get(get_current_ref(refs)):
            return start
    with contextlib.suppress(GitError):
        return record.git.text("rev-parse", "--verify", f"HEAD@{{@{record.began} +0000}}")
    return "HEAD"


def _list_other_commits(record: Record) -> list[str]:
    """Return the commits that may have a copy of a file: the new ones, the tips of branches, and the stashes."""
    newer = record.git.text("rev-list", f"--max-count={MOST_COMMITS}", "--all", f"--max-age={record.began}").split()
    tips = record.git.text("rev-list", "--no-walk", "--branches", "--remotes").split()[:MOST_COMMITS]
    stashes = (f"{id}{untracked}" for id in record.stashes for untracked in ("", "^3"))
    return list(dict.fromkeys([*newer, "HEAD", *tips, *stashes]))


def _read_committed(names: list[str], commit: str, record: Record) -> dict[str, bytes]:
    """Return the content of each of some files that a commit has."""
    if not names:
        return {}
    asked = "".join(f"{commit}:./{name}\n" for name in names).encode(errors="surrogateescape")
    contents = io.BytesIO(record.git("cat-file", "--batch=%(objectsize)", given=asked))
    found = {}
    for name in names:
        if (size := contents.readline().strip()).isdigit():
            found[name] = contents.read(int(size) + 1)[:-1]
    return found


def _is_in_repository(name: str, root: Path, top: Path) -> bool:
    return "\n" not in name and find_repository_root((root / name).resolve().parent) == top
