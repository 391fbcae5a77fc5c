"""The changes that a merge, a rebase or a pull has brought in. Their commits existed before, so they are no work."""

import functools
import re

from pleat.history.git import ONLY_NAMES, Git, GitError
from pleat.history.git_refs import get_current_ref
from pleat.history.repositories.commits import read_reflog
from pleat.history.review.scopes import read_files_at
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.versions import ABSENT, Version
from pleat.history.timeline import Entry, Files

MOST_REFS = 2000  # on one command line
_COMMIT = re.compile(r"[0-9a-f]{40,}")


def start_after_merges(files: Files, snapshots: Snapshots) -> None:
    """Start each file's history at the last version that a merge has brought, if any has. It blocks."""
    read_merged = functools.cache(lambda entry: _read_merged_versions(entry, snapshots))
    for name, history in files.items():
        written: set[bytes] = set()  # A merge of the agent's own branch only brings one of these back.
        for step in history.steps:
            merged = read_merged(step.entry).get(name) if step.entry and step.entry.change.git else None
            if merged and merged.content not in written:
                history.first = merged
            elif step.entry:
                written.add(step.version.content)


def _read_merged_versions(entry: Entry, snapshots: Snapshots) -> dict[str, Version]:
    """Return the committed version of each file that a change has taken from others' commits."""
    try:
        head, names = _list_merged_files(entry, Git(snapshots.root))
        committed = read_files_at(head, snapshots.root, list(names)) if names else {}
    except GitError:
        return {}
    merged = {name: committed[name] for name in names & committed.keys()}
    return {name: snapshots.keep(mode, content) if mode else ABSENT for name, (mode, content) in merged.items()}


def _list_merged_files(entry: Entry, git: Git) -> tuple[str, set[str]]:
    """Return the HEAD that a change left, and the files that only commits from before that change have altered."""
    folder = entry.change.git[0].folder
    before, after = (refs or {} for refs in entry.edits.read_refs(folder))
    old, new = (refs.get(get_current_ref(refs), "") for refs in (before, after))
    if not old or not new or old == new:
        return new, set()

    def list_touched(*revisions: str) -> set[str]:
        return set(git.names("log", *ONLY_NAMES, "--format=", "-c", "--ignore-missing", *revisions, "--"))

    known = list(dict.fromkeys(filter(_COMMIT.fullmatch, before.values())))[:MOST_REFS]
    merged = list_touched(new, "--not", old) - list_touched(new, "--not", old, *known, "--remotes")
    if own := [id for id, _ in read_reflog(entry, folder, git)]:  # These may be on a remote by now.
        merged -= list_touched("--no-walk", *own)
    return new, merged.intersection(git.names("diff", *ONLY_NAMES, old, new, "--"))
