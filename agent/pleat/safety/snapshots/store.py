"""The snapshot store: one SQLite file with every version of every file of a workspace.

A file's content is cut into chunks, and each chunk is stored once. A snapshot adds a row only for each path that has
changed, so the store grows with the changes and not with the number of snapshots.
"""

import contextlib
import hashlib
import os
import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from pleat.errors import PleatError

CHUNK_BYTES = 128 << 10  # A file up to this size is one chunk.
DIGEST_BYTES = 16
KEEP_DAYS = 30
STORE_LIMIT = 5 << 30  # bytes, past which the oldest snapshots are dropped
_DAY = 86_400_000_000  # Snapshots are numbered by their time, in microseconds.

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 4000000;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS chunks (digest BLOB PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS history (
    path BLOB, snapshot INTEGER, signature INTEGER, mode INTEGER, size INTEGER, content BLOB, coverage TEXT,
    PRIMARY KEY (path, snapshot)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_snapshot ON history (snapshot);
CREATE TABLE IF NOT EXISTS about (one INTEGER PRIMARY KEY, name TEXT, oldest INTEGER, newest INTEGER);
"""


class SnapshotError(PleatError):
    """There are no snapshots to be had. The message says why."""


class Version(NamedTuple):
    """What was at a path: a file, a link, a folder, or nothing."""

    mode: int  # `st_mode`, or 0 for nothing
    size: int = 0
    content: bytes = b""  # the digests of its chunks; for a file that is not kept, its time of change
    coverage: Literal["kept", "uncovered", "regenerable"] = "kept"


ABSENT = Version(0)
Differences = dict[str, tuple[Version, Version]]  # each path's version before and after


class Store:
    """It takes no lock of its own: `Snapshots` holds one around every use."""

    def __init__(self, file: Path) -> None:
        file.touch(0o600)
        self._database = sqlite3.connect(file, check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._database.execute("INSERT OR IGNORE INTO about VALUES (1, ?, 0, 0)", [secrets.token_hex(4)])
        self._database.commit()
        self._name = self._database.execute("SELECT name FROM about").fetchone()[0]
        self.versions: dict[str, Version] = {}  # what the newest snapshot holds
        self.signatures: dict[str, int] = {}  # how each of those looked to `stat`
        self._newest_read = 0

    def close(self) -> None:
        self._database.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """It starts by reading the snapshots that other sessions have taken meanwhile."""
        rows = self._database.execute("SELECT * FROM history WHERE snapshot > ? ORDER BY snapshot", [self._newest_read])
        for path, snapshot, signature, *version in rows:
            self._remember(os.fsdecode(path), Version(*version), signature)
            self._newest_read = snapshot
        with self._database:
            yield

    def add_content(self, file: BinaryIO, known: Version = ABSENT) -> tuple[int, bytes]:
        """Store what a file holds. Returns the `size` and the `content` for its version.

        If it holds what the `known` version does, that is returned, though an older release cut it up differently.
        """
        if known.size > CHUNK_BYTES and known.coverage == "kept" and _has_even_chunks(file, known):
            return known.size, known.content
        size = 0
        digests = bytearray()
        for chunk in _cut(file):
            self._database.execute("INSERT OR IGNORE INTO chunks VALUES (?, ?)", [digest := _digest(chunk), chunk])
            size += len(chunk)
            digests += digest
        return size, bytes(digests)

    def chunks(self, version: Version) -> Iterator[bytes]:
        for digest in _digests_of(version.content):
            row = self._database.execute("SELECT data FROM chunks WHERE digest = ?", [digest]).fetchone()
            if not row:
                raise _gone()
            yield bytes(row[0])

    def versions_in(self, snapshot: str, names: Iterable[str]) -> dict[str, Version]:
        number = self._number(snapshot)
        return {name: self._version(os.fsencode(name), number) for name in names}

    def add_snapshot(self, found: dict[str, tuple[Version, int]]) -> str:
        """Record some paths' versions and signatures, and return the snapshot's id. Other paths stay as they were."""
        newest = self._database.execute("SELECT newest FROM about").fetchone()[0]
        snapshot = max(time.time_ns() // 1000, newest + 1)
        for name, (version, signature) in found.items():
            path = os.fsencode(name)
            if version != self.versions.get(name, ABSENT):
                row = [path, snapshot, signature, *version]
                self._database.execute("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            else:
                newest_row = "path = ?1 AND snapshot = (SELECT max(snapshot) FROM history WHERE path = ?1)"
                self._database.execute(f"UPDATE history SET signature = ?2 WHERE {newest_row}", [path, signature])
        self._database.execute("UPDATE about SET newest = ?", [snapshot])
        self._database.commit()
        for name, (version, signature) in found.items():
            self._remember(name, version, signature)
        self._newest_read = snapshot
        return f"{self._name}:{snapshot}"

    def differences(self, before: str, after: str) -> Differences:
        first, last = self._number(before), self._number(after)
        query = "SELECT DISTINCT path FROM history INDEXED BY by_snapshot WHERE snapshot > ? AND snapshot <= ?"
        paths = sorted(path for (path,) in self._database.execute(query, [first, last]))
        pairs = {os.fsdecode(path): (self._version(path, first), self._version(path, last)) for path in paths}
        return {name: (old, new) for name, (old, new) in pairs.items() if old != new}

    def prune(self) -> None:
        """Drop the snapshots that are past their age, and then the oldest ones until the store is within its limit."""
        expired = time.time_ns() // 1000 - KEEP_DAYS * _DAY
        oldest = self._database.execute("SELECT oldest FROM about").fetchone()[0]
        if oldest < expired - _DAY:
            oldest = expired
            self._drop_before(oldest)
        while self._bytes() > STORE_LIMIT:
            query = "SELECT DISTINCT snapshot FROM history WHERE snapshot > ? ORDER BY snapshot"
            left = [snapshot for (snapshot,) in self._database.execute(query, [oldest])]
            if len(left) < 2:
                return
            oldest = left[len(left) // 4]
            self._drop_before(oldest)

    def _drop_before(self, oldest: int) -> None:
        superseded = """EXISTS (
            SELECT 1 FROM history AS later
            WHERE later.path = history.path AND later.snapshot > history.snapshot AND later.snapshot <= ?1
        )"""
        self._database.execute("UPDATE about SET oldest = ?", [oldest])
        if self._database.execute(f"DELETE FROM history WHERE snapshot < ?1 AND {superseded}", [oldest]).rowcount:
            contents = self._database.execute("SELECT content FROM history")
            used = {digest for (content,) in contents for digest in _digests_of(content)}
            unused = [row for row in self._database.execute("SELECT digest FROM chunks") if row[0] not in used]
            self._database.executemany("DELETE FROM chunks WHERE digest = ?", unused)
        self._database.commit()

    def _bytes(self) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
        return int(self._database.execute(query).fetchone()[0])

    def _remember(self, name: str, version: Version, signature: int) -> None:
        if version == ABSENT:
            self.versions.pop(name, None)
            self.signatures.pop(name, None)
        else:
            self.versions[name] = version
            self.signatures[name] = signature

    def _version(self, path: bytes, snapshot: int) -> Version:
        query = """SELECT mode, size, content, coverage FROM history
            WHERE path = ? AND snapshot <= ? ORDER BY snapshot DESC LIMIT 1"""
        row = self._database.execute(query, [path, snapshot]).fetchone()
        return Version(*row) if row else ABSENT

    def _number(self, snapshot: str) -> int:
        """An id names its store, so that one from another workspace, or from a deleted store, is never misread."""
        name, _, number = snapshot.partition(":")
        oldest = self._database.execute("SELECT oldest FROM about").fetchone()[0]
        if name != self._name or not number.isdecimal() or int(number) < oldest:
            raise _gone()
        return int(number)


def _cut(file: BinaryIO) -> Iterator[bytes]:
    """A large file is cut where its content says, so that a line more or less changes only one chunk."""
    file.seek(0)
    if len(start := file.read(CHUNK_BYTES + 1)) <= CHUNK_BYTES:
        yield from [start] if start else []
        return
    from pyfastcdc import FastCDC  # Most workspaces have no use for it.

    file.seek(0)
    yield from (bytes(chunk.data) for chunk in FastCDC(CHUNK_BYTES // 2).cut_stream(file))


def _has_even_chunks(file: BinaryIO, version: Version) -> bool:
    is_same = all(_digest(file.read(CHUNK_BYTES)) == digest for digest in _digests_of(version.content))
    return is_same and not file.read(1)


def _digest(chunk: bytes) -> bytes:
    return hashlib.sha256(chunk).digest()[:DIGEST_BYTES]


def _digests_of(content: bytes) -> Iterator[bytes]:
    return (content[at : at + DIGEST_BYTES] for at in range(0, len(content), DIGEST_BYTES))


def _gone() -> SnapshotError:
    return SnapshotError(
        f"The snapshots of that turn are gone. They are kept for {KEEP_DAYS} days, up to {STORE_LIMIT >> 30} GB."
    )
