"""The changes that a merge, a rebase or a pull has brought in. Their commits existed before, so they are no work."""

import contextlib
import re

from pleat.history.git import ONLY_NAMES, Git, GitError
from pleat.history.git_refs import get_current_ref
from pleat.history.review.scopes import read_files_at
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import Entry

MOST_REFS = 2000  # on one command line
_COMMIT = re.compile(r"[0-9a-f]{40,}")


def find_merged_versions(entries: list[Entry], snapshots: Snapshots) -> dict[str, Version]:
    """Return the committed version of each file that some changes have taken from others' commits. It blocks."""
    versions: dict[str, Version] = {}
    for entry in (entry for entry in entries if entry.change.git):
        with contextlib.suppress(GitError):
            head, names = _list_merged_files(entry, Git(snapshots.root))
            committed = read_files_at(head, snapshots.root, list(names)) if names else {}
            for name in names & committed.keys():
                mode, content = committed[name]
                versions[name] = snapshots.keep(mode, content) if mode else ABSENT
    return versions


def _list_merged_files(entry: Entry, git: Git) -> tuple[str, set[str]]:
    """Return the HEAD that a change left, and the files that only commits from before that change have altered."""
    before, after = (refs or {} for refs in entry.edits.read_refs(entry.change.git[0].folder))
    old, new = (refs.get(get_current_ref(refs), "") for refs in (before, after))
    if not old or not new or old == new:
        return new, set()

    def list_touched(*others: str) -> set[str]:
        return set(git.names("log", *ONLY_NAMES, "--format=", "-c", "--ignore-missing", new, "--not", *others, "--"))

    known = list(dict.fromkeys(filter(_COMMIT.fullmatch, before.values())))[:MOST_REFS]
    merged = list_touched(old) - list_touched(old, *known, "--remotes")
    return new, merged.intersection(git.names("diff", *ONLY_NAMES, old, new, "--"))
