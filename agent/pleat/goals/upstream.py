"""The changes that a merge, a rebase or a pull has brought in. Their commits existed before, so they are no work."""

import contextlib
import re

from pleat.history.git import ONLY_NAMES, Git, GitError
from pleat.history.git_refs import get_current_ref
from pleat.history.repositories.commits import read_reflog
from pleat.history.review.scopes import read_files_at
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import ABSENT
from pleat.history.timeline import Entry, Files

MOST_REFS = 2000  # on one command line
_COMMIT = re.compile(r"[0-9a-f]{40,}")


def start_after_merges(files: Files, entries: list[Entry], snapshots: Snapshots) -> None:
    """Start each file's history at the last version that one of some changes has merged, if any has. It blocks."""
    git = Git(snapshots.root)
    committed: set[str] = set()  # by the agent. A later merge or rebase may only bring its own edit back.
    for entry in (entry for entry in entries if entry.change.git):
        with contextlib.suppress(GitError):
            if own := [id for id, _ in read_reflog(entry, entry.change.git[0].folder, git)]:
                committed |= _list_touched(git, "--no-walk", *own)
            head, names = _list_merged_files(entry, git)
            if not (names := (names - committed) & files.keys()):
                continue
            for name, (mode, content) in read_files_at(head, snapshots.root, list(names)).items():
                if name in names:
                    files[name].first = snapshots.keep(mode, content) if mode else ABSENT


def _list_merged_files(entry: Entry, git: Git) -> tuple[str, set[str]]:
    """Return the HEAD that a change left, and the files that only commits from before that change have altered."""
    folder = entry.change.git[0].folder
    before, after = (refs or {} for refs in entry.edits.read_refs(folder))
    old, new = (refs.get(get_current_ref(refs), "") for refs in (before, after))
    if not old or not new or old == new:
        return new, set()

    known = list(dict.fromkeys(filter(_COMMIT.fullmatch, before.values())))[:MOST_REFS]
    merged = _list_touched(git, new, "--not", old) - _list_touched(git, new, "--not", old, *known, "--remotes")
    return new, merged.intersection(git.names("diff", *ONLY_NAMES, old, new, "--"))


def _list_touched(git: Git, *revisions: str) -> set[str]:
    return set(git.names("log", *ONLY_NAMES, "--format=", "-c", "--ignore-missing", *revisions, "--"))
