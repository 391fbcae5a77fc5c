"""The refs of a git folder, stored as if they were one file."""

import json
import stat
from pathlib import Path

from pleat.history.git_refs import HEAD, GitRefs
from pleat.history.storage.store import Store
from pleat.history.storage.versions import ABSENT, Version


def save_refs(git_folder: Path, store: Store) -> Version:
    """Store a git folder's refs as if they were one file. With no repository there, that file is absent."""
    refs = GitRefs(git_folder).read() if (git_folder / HEAD).exists() else None
    return store.add_bytes(stat.S_IFREG, json.dumps(refs).encode()) if refs else ABSENT
