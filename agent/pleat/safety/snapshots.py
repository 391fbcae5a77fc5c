"""Snapshots of the workspace, in a shadow repository outside it. The user's own .git is never written."""

import contextlib
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from pleat import folders
from pleat.events import Change
from pleat.safety.git import Git, GitError
from pleat_tools import files
from pleat_tools.workspace import within

FOLDER_BYTES, FOLDER_FILES = 500 << 20, 100_000  # the most that one snapshot takes in
IGNORED_FILES = 200
KEEP_DAYS = 30
_NEVER = ("node_modules/", ".venv/", "__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/")
_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_ABSENT = ("000000", "0" * 40)

Entry = tuple[str, str]  # a mode and a blob


@dataclass(frozen=True)
class Snapshot:
    tree: str
    time: float
    skipped: frozenset[str]


@dataclass(frozen=True)
class Reversal:
    """How to take some changes back."""

    targets: dict[str, Entry]
    conflicts: list[str]  # changed by someone else since


class Snapshots:
    """Its methods block, so call them in a thread."""

    def __init__(self, root: Path, store: Path, left_out: Iterable[Path], environment: dict[str, str]) -> None:
        self.root, self._store = root, store
        self.skipped: dict[str, str] = {}  # what is too big, and why
        self._left_out = [path.relative_to(root) for path in left_out if within(path, root) and path != root]
        shadow = {"GIT_DIR": str(store), "GIT_WORK_TREE": str(root), "GIT_CONFIG_GLOBAL": os.devnull}
        plain = {name: value for name, value in environment.items() if not name.startswith("GIT_")}
        self._git = Git(root, {**plain, **shadow, "GIT_CONFIG_NOSYSTEM": "1", "GIT_LITERAL_PATHSPECS": "1"})
        self._closed = self._begun = False

    def take(self, also: Iterable[str] = ()) -> Snapshot:
        """`also` names files to take although they are ignored, because a tool is about to write them."""
        if within(Path.home().resolve(), self.root):
            raise GitError("the workspace holds the whole home folder")
        with self._locked():
            started = time.time()
            wanted = {*self._differing(), *(name for name in also if os.path.lexists(self.root / name))}
            wanted |= self._ignored_by_name()
            sizes = {name: size for name in wanted if (size := self._size(name)) is not None}
            self._skip_the_largest(sizes)
            self._note_private(sizes)
            # Removals go first, in case a file has become a folder or the reverse.
            for names, how in ((wanted - sizes.keys(), "--force-remove"), (sizes.keys(), "--remove")):
                if names:
                    self._git("update-index", "--add", "--replace", how, "-z", "--stdin", given=_joined(names))
            return Snapshot(self._git.text("write-tree"), started, frozenset(self.skipped))

    def since(self, before: Snapshot, also: Iterable[str] = ()) -> Change | None:
        after = self.take(also)
        if after.tree == before.tree:
            return None
        differences = self._differences(before.tree, after.tree)
        moved = {old[1] for old, new in differences.values() if new == _ABSENT}

        def was_there_unseen(name: str) -> bool:
            """It only looks new, having been too big or ignored. An undo must not delete it."""
            skipped = any(PurePath(name).is_relative_to(other) for other in before.skipped)
            with contextlib.suppress(OSError):
                return skipped or (
                    differences[name][1][1] not in moved and (self.root / name).lstat().st_ctime < before.time - 0.02
                )
            return skipped

        paths = [name for name, (old, _) in differences.items() if old != _ABSENT or not was_there_unseen(name)]
        day = int(time.time() // 86400)
        references = "".join(f"update refs/days/{day}/{tree} {tree}\n" for tree in (before.tree, after.tree))
        self._git("update-ref", "--stdin", given=references.encode())
        return Change(before=before.tree, after=after.tree, paths=tuple(map(_printable, paths))) if paths else None

    def reversal(self, changes: list[Change]) -> Reversal:
        targets: dict[str, Entry] = {}
        expected: dict[str, Entry] = {}
        conflicts = set()
        for change in changes:
            try:
                differences = self._differences(change.before, change.after)
            except GitError as error:
                raise GitError(f"The snapshots of that turn are gone; they are kept for {KEEP_DAYS} days.") from error
            paths = set(change.paths)
            for name, (old, new) in differences.items():
                if _printable(name) in paths:
                    if expected.get(name, old) != old:
                        conflicts.add(name)
                    targets.setdefault(name, old)
                    expected[name] = new
        targets = {name: entry for name, entry in targets.items() if entry != expected[name]}
        present = self._entries(self.take(targets).tree)
        conflicts |= {name for name in targets if present.get(name, _ABSENT) != expected[name]}
        targets = {name: entry for name, entry in targets.items() if present.get(name, _ABSENT) != entry}
        return Reversal(targets, sorted(conflicts & targets.keys()))

    def restore(self, targets: dict[str, Entry]) -> list[str]:
        """Put files back. Returns those that could not be."""
        failed, private = [], self._private()
        for name, entry in sorted(targets.items(), key=lambda pair: pair[1] != _ABSENT):
            try:
                self._put(self.root / name, entry, name in private)
            except OSError:
                failed.append(_printable(name))
        return failed

    def diff(self, changes: list[Change]) -> str:
        """From before the first change of each file to the file as it is now."""
        firsts: dict[str, str] = {}
        for change in changes:
            firsts = dict.fromkeys(change.paths, change.before) | firsts
        now, parts = self.take(firsts).tree, []
        for tree in dict.fromkeys(firsts.values()):
            names = [name for name, first in firsts.items() if first == tree]
            parts += [
                self._git.text("diff-tree", "-p", tree, now, "--", *names[n : n + 500])
                for n in range(0, len(names), 500)
            ]
        return re.sub(r"(?m)^(diff --git|index [0-9a-f]+\.\.).*\n", "", "\n".join(filter(None, parts)))

    def prune(self) -> None:
        """Drop old snapshots, at most once a day."""
        today, stamp = int(time.time() // 86400), self._store / "pruned"
        with self._locked():
            if stamp.exists() and stamp.stat().st_mtime > time.time() - 86400:
                return
            names = self._git.text("for-each-ref", "--format=%(refname)", "refs/days").split()
            if old := [name for name in names if int(name.split("/")[2]) < today - KEEP_DAYS]:
                self._git("update-ref", "--stdin", given="".join(f"delete {name}\n" for name in old).encode())
            if stamp.exists():
                self._git("prune", "--expire=1.day.ago")
            stamp.touch()

    def close(self) -> None:
        self._closed = True
        self._git.stop()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        with FileLock(self._store.with_suffix(".lock")):
            if self._closed:
                raise GitError("the session has ended")
            if not (self._store / "info/attributes").exists():
                self._git("init", "--quiet", "--template=", "--object-format=sha1")
                self._git("config", "core.compression", "1")
                self._git("hash-object", "-w", "--stdin")
                (self._store / "info").mkdir(exist_ok=True)
                # Bytes as they are, whatever the project's .gitattributes say.
                (self._store / "info/attributes").write_text("* -text -eol -filter -ident -working-tree-encoding\n")
            (self._store / "index.lock").unlink(missing_ok=True)  # with the lock held, it can only be a crash's
            yield

    def _differing(self) -> set[str]:
        literal = (re.sub(r"([\[\]*?\\ ])", r"\\\1", str(name)) for name in (*self._left_out, *self.skipped))
        options = [f"--exclude={pattern}" for pattern in (*_NEVER, *(f"/{name}" for name in literal))]
        if (own := self.root / ".git/info/exclude").is_file():
            options.append(f"--exclude-from={own}")
        while True:
            listed = self._git("ls-files", "-z", "--others", "--modified", "--exclude-standard", *options)
            names = set(map(os.fsdecode, listed.split(b"\0")[:-1]))
            if not (nested := [name for name in names if name.endswith("/")]):
                return names
            # git steps over a nested repository, unless the index already has an entry in it.
            seeds = _joined(f"100644 {_EMPTY_BLOB}\t{name}.pleat-seed" for name in nested)
            self._git("update-index", "--add", "--replace", "-z", "--index-info", given=seeds)

    def _ignored_by_name(self) -> set[str]:
        """Small ignored files outside ignored folders, such as .env, are often the only copy. Listed once."""
        if self._begun:
            return set()
        self._begun = True
        listed = self._git("ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-standard")
        names = [name for name in map(os.fsdecode, listed.split(b"\0")[:-1]) if not name.endswith("/")]
        small = [
            name for name in names if (self._size(name) or 0) < 1 << 20 and not within(Path(name), *self._left_out)
        ]
        return set(sorted(small, key=len)[:IGNORED_FILES])

    def _note_private(self, names: Iterable[str]) -> None:
        """git keeps only the executable bit, but a private file must not come back readable by all."""
        private = set()
        for name in names:
            with contextlib.suppress(OSError):
                private |= set() if (self.root / name).lstat().st_mode & 0o044 else {name}
        if private - (known := self._private()):
            folders.update_store(self._store / "private.json", "names", sorted(known | private))

    def _private(self) -> set[str]:
        return set(folders.read_store(self._store / "private.json").get("names", ()))

    def _size(self, name: str) -> int | None:
        """None for what git cannot hold."""
        path = self.root / name
        try:
            status = path.lstat()
        except OSError:
            return None
        if ".git" in path.parts[len(self.root.parts) :] or os.path.realpath(path.parent) != str(path.parent):
            return None
        usable = stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK))
        return status.st_size if usable else None

    def _skip_the_largest(self, sizes: dict[str, int]) -> None:
        for name in [name for name, size in sizes.items() if size > files.FILE_LIMIT]:
            self.skipped[name] = f"over {files.FILE_LIMIT >> 20} MB"
            del sizes[name]
        while sum(sizes.values()) > FOLDER_BYTES or len(sizes) > FOLDER_FILES:
            weights: Counter[PurePath] = Counter()
            for name, size in sizes.items():
                weights.update(dict.fromkeys(PurePath(name).parents[:-1], size + FOLDER_BYTES // FOLDER_FILES))
            if not weights:
                raise GitError(f"the workspace holds over {FOLDER_BYTES >> 20} MB or {FOLDER_FILES:,} files")
            most = max(weights.values())
            folder = max((f for f, weight in weights.items() if weight > most * 0.8), key=lambda f: len(f.parts))
            self.skipped[str(folder)] = f"past the limit of {FOLDER_BYTES >> 20} MB or {FOLDER_FILES:,} files"
            for name in [name for name in sizes if name.startswith(f"{folder}/")]:
                del sizes[name]

    def _differences(self, before: str, after: str) -> dict[str, tuple[Entry, Entry]]:
        fields = list(map(os.fsdecode, self._git("diff-tree", "-r", "-z", before, after).split(b"\0")[:-1]))
        rows = ((name, row[1:].split()) for row, name in zip(fields[::2], fields[1::2], strict=True))
        return {name: ((row[0], row[2]), (row[1], row[3])) for name, row in rows}

    def _entries(self, tree: str) -> dict[str, Entry]:
        rows = (os.fsdecode(row).split("\t", 1) for row in self._git("ls-tree", "-r", "-z", tree).split(b"\0")[:-1])
        return {name: (row.split()[0], row.split()[2]) for row, name in rows}

    def _put(self, path: Path, entry: Entry, private: bool) -> None:
        mode, blob = entry
        if os.path.realpath(path.parent) != str(path.parent):
            raise NotADirectoryError(path)  # a folder has become a link, which may lead anywhere
        if entry == _ABSENT or mode == "120000" or path.is_symlink():
            path.unlink(missing_ok=True)
        if entry == _ABSENT:
            with contextlib.suppress(OSError):  # stops at the first folder that still holds something
                for folder in path.relative_to(self.root).parents[:-1]:
                    (self.root / folder).rmdir()
        elif mode == "120000":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(os.fsdecode(self._git("cat-file", "blob", blob)))
        else:
            if private and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o600)
            files.save(path, self._git("cat-file", "blob", blob))
            if bool((bits := path.stat().st_mode) & 0o100) != (mode == "100755"):
                path.chmod(bits | (bits & 0o444) >> 2 if mode == "100755" else bits & ~0o111)


def _joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
