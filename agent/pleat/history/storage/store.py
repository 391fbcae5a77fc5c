"""The store: one SQLite file with every saved version of every file of a workspace.

A file's content is cut into chunks, and each chunk is stored once. `history` has a row for each path that a snapshot
found changed, and `writes` has one for each path that a command was seen to write. So the store grows with the
changes, and not with the number of snapshots.
"""

import contextlib
import hashlib
import io
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pleat.errors import PleatError
from pleat.history.storage.versions import ABSENT, Differences, Version, unlock_temporarily
from pleat_tools.support import locks

CHUNK_BYTES = 128 << 10  # A file up to this size is one chunk.
DIGEST_BYTES = 16
KEEP_DAYS = 30
STORE_LIMIT = 5 << 30  # bytes, past which the oldest versions are dropped
_DAY = 86_400_000_000  # Moments are numbered by their time, in microseconds.

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 4000000;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS chunks (digest BLOB PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS history (
    path BLOB, snapshot INTEGER, signature INTEGER, mode INTEGER, size INTEGER, content BLOB, coverage TEXT,
    mtime INTEGER, PRIMARY KEY (path, snapshot)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_snapshot ON history (snapshot);
CREATE TABLE IF NOT EXISTS writes (
    record INTEGER, number INTEGER, path BLOB, time INTEGER,
    old_mode INTEGER, old_size INTEGER, old_content BLOB, old_coverage TEXT, old_mtime INTEGER,
    new_mode INTEGER, new_size INTEGER, new_content BLOB, new_coverage TEXT, new_mtime INTEGER,
    PRIMARY KEY (record, number)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS about (one INTEGER PRIMARY KEY, name TEXT, oldest INTEGER, newest INTEGER);
"""
_VERSION = "mode, size, content, coverage, mtime"
# Each place that holds versions: its table, the prefix of its columns, and the column of its moment.
_HOLDERS = (("history", "", "snapshot"), ("writes", "old_", "record"), ("writes", "new_", "record"))


class SnapshotError(PleatError):
    """The store cannot be used, or no longer has what was asked for. The message says why."""


class Write(NamedTuple):
    """One path's way from one version to the next."""

    name: str
    old: Version
    new: Version | None  # None if the end of the write was never seen
    time: int  # in microseconds


class Store:
    """Threads, sessions and the observer share one file. A method needs `opened`, unless it holds nobody up."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / "snapshots.db"
        self._lock_file = folder / "snapshots.lock"
        self._connection: sqlite3.Connection | None = None
        self._name = ""
        self._holder: int | None = None  # the thread that has the store open
        self._is_closed = False

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the lock and a transaction. The thread that holds them may enter again."""
        if self._holder == threading.get_ident():
            yield
            return
        try:
            with locks.hold(self._lock_file):
                if self._is_closed:
                    raise SnapshotError("The session has ended.")
                self._connection = self._connection or self._connect()
                self._holder = threading.get_ident()
                try:
                    with self._connection:
                        yield
                finally:
                    self._holder = None
        except (OSError, sqlite3.Error) as error:
            raise SnapshotError(f"The snapshots in {self._file} cannot be used: {error}.") from error

    def close(self) -> None:
        self._is_closed = True
        if self._connection:
            with locks.hold(self._lock_file):
                self._connection.close()

    # Content

    def add_bytes(self, mode: int, content: bytes) -> Version:
        """Store some content, and return its version."""
        return Version(mode, *self._add_chunks(io.BytesIO(content)))

    def add_path(self, path: str, status: os.stat_result, known: Version = ABSENT) -> Version:
        """Store what is at a path. `known` is an earlier version, which format 2 may have cut up differently."""
        if stat.S_ISDIR(status.st_mode):
            return Version(status.st_mode)
        if stat.S_ISLNK(status.st_mode):
            return self.add_bytes(status.st_mode, os.fsencode(os.readlink(path)))
        with _open_to_read(path) as file:
            is_same = known.size > CHUNK_BYTES and known.coverage == "kept" and _has_even_chunks(file, known)
            size, content = (known.size, known.content) if is_same else self._add_chunks(file)
        return Version(status.st_mode, size, content, mtime=status.st_mtime_ns)

    def read_chunks(self, version: Version) -> Iterator[bytes]:
        """Yield a version's content, chunk by chunk. Raise SnapshotError if it has been dropped."""
        for digest in _split_digests(version.content):
            row = self._execute("SELECT data FROM chunks WHERE digest = ?", digest).fetchone()
            if not row:
                raise _build_gone_error()
            yield bytes(row[0])

    # Snapshots

    def create_moment(self) -> str:
        """Return the id of a moment that is later than every other."""
        (newest,) = self._execute("SELECT newest FROM about").fetchone()
        number = max(time.time_ns() // 1000, newest + 1)
        self._execute("UPDATE about SET newest = ?", number)
        return f"{self._name}:{number}"

    def read_latest(self, name: str) -> tuple[Version, int]:
        """Return a path's version in the newest snapshot, and the signature that its file then had."""
        query = f"SELECT signature, {_VERSION} FROM history WHERE path = ? ORDER BY snapshot DESC LIMIT 1"
        row = self._execute(query, os.fsencode(name)).fetchone()
        return (_decode_version(*row[1:]), row[0]) if row else (ABSENT, 0)

    def add_snapshot(self, found: dict[str, tuple[Version, int]]) -> str:
        """Record some paths' versions and signatures, and return the snapshot's id. Other paths stay as they were."""
        snapshot = self.create_moment()
        number = self._parse_moment(snapshot)
        for name, (version, signature) in found.items():
            path = os.fsencode(name)
            if version != self.read_latest(name)[0]:
                row = (path, number, signature, *_encode_version(version))
                self._execute("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)
            else:
                newest_row = "path = ?1 AND snapshot = (SELECT max(snapshot) FROM history WHERE path = ?1)"
                update = f"UPDATE history SET signature = ?2, mtime = ?3 WHERE {newest_row}"
                self._execute(update, path, signature, version.mtime)
        return snapshot

    def read_history(self, after: int) -> Iterator[tuple[int, str, Version, int]]:
        """Yield the moment, name, version and signature of each row past a moment. It holds nobody else up."""
        query = f"SELECT snapshot, path, signature, {_VERSION} FROM history WHERE snapshot > ? ORDER BY snapshot"
        with contextlib.closing(sqlite3.connect(self._file)) as connection:
            for moment, path, signature, *columns in connection.execute(query, [after]):
                yield moment, os.fsdecode(path), _decode_version(*columns), signature

    def read_past_contents(self, name: str) -> list[bytes]:
        """Return what a small file has held, the newest first. It holds nobody else up, and raises nothing."""
        query = """SELECT data FROM history JOIN chunks ON digest = content
            WHERE path = ? AND coverage = 'kept' ORDER BY snapshot DESC LIMIT 100"""
        if not self._file.exists():
            return []
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(self._file)) as connection:
            return [bytes(data) for (data,) in connection.execute(query, [os.fsencode(name)])]
        return []

    def read_versions(self, snapshot: str, names: Iterable[str]) -> dict[str, Version]:
        number = self._parse_moment(snapshot)
        return {name: self._read_version(os.fsencode(name), number) for name in names}

    def compare(self, before: str, after: str) -> Differences:
        """Return the paths that differ between two snapshots, each with its version in both."""
        first, last = self._parse_moment(before), self._parse_moment(after)
        query = "SELECT DISTINCT path FROM history INDEXED BY by_snapshot WHERE snapshot > ? AND snapshot <= ?"
        found = {}
        for path in sorted(path for (path,) in self._execute(query, first, last)):
            old, new = self._read_version(path, first), self._read_version(path, last)
            if not old.matches(new):
                found[os.fsdecode(path)] = (old, new)
        return found

    # Observed writes. Those of one command are filed under the moment at which its record began.

    def put_writes(self, record: str, writes: dict[int, Write | None]) -> None:
        """Add, replace or (for None) remove writes, by their numbers within a record."""
        moment = self._parse_moment(record)
        rows = []
        removed = []
        for number, write in writes.items():
            if write:
                versions = (*_encode_version(write.old), *_encode_version(write.new))
                rows.append((moment, number, os.fsencode(write.name), write.time, *versions))
            else:
                removed.append((moment, number))
        self._database.executemany(f"INSERT OR REPLACE INTO writes VALUES ({', '.join('?' * 14)})", rows)
        self._database.executemany("DELETE FROM writes WHERE record = ? AND number = ?", removed)

    def read_writes(self, record: str) -> list[Write]:
        found = []
        for row in self._execute("SELECT * FROM writes WHERE record = ? ORDER BY number", self._parse_moment(record)):
            new = None if row[9] is None else _decode_version(*row[9:])
            found.append(Write(os.fsdecode(row[2]), _decode_version(*row[4:9]), new, row[3]))
        return found

    def list_unfinished(self, record: str) -> list[str]:
        """Return the paths of a record whose writes were never seen to end."""
        rows = self._execute(
            "SELECT path FROM writes WHERE record = ? AND new_mode IS NULL", self._parse_moment(record)
        )
        return [os.fsdecode(path) for (path,) in rows]

    # Keeping to the limits

    def prune(self, is_expendable: Callable[[str], bool]) -> None:
        """Drop what is past its age, and then the oldest content until the store is within its limit.

        Expendable paths, such as a build's outputs, go first, so that they never push the history of the source out.
        """
        expired = time.time_ns() // 1000 - KEEP_DAYS * _DAY
        (oldest,) = self._execute("SELECT oldest FROM about").fetchone()
        if oldest < expired - _DAY:
            oldest = expired
            self._drop_before(oldest)
        if self._count_bytes() <= STORE_LIMIT:
            return
        query = "SELECT snapshot FROM history WHERE snapshot > ?1 UNION SELECT record FROM writes WHERE record > ?1"
        moments = sorted(moment for (moment,) in self._execute(query, oldest))
        for share in (0.5, 0.9):
            if moments and self._count_bytes() > STORE_LIMIT * 0.8:
                self._forget_content(moments[int(len(moments) * share)], is_expendable)
        while len(moments) > 1 and self._count_bytes() > STORE_LIMIT:
            oldest, *moments = moments[len(moments) // 4 :]
            self._drop_before(oldest)

    def _forget_content(self, before: int, is_expendable: Callable[[str], bool]) -> None:
        """Drop the content of expendable paths' versions from before a moment. Their size and time stay."""
        self._database.create_function("is_expendable", 1, lambda path: is_expendable(os.fsdecode(path)))
        for table, prefix, moment in _HOLDERS:
            update = f"""UPDATE {table}
                SET {prefix}coverage = 'uncovered', {prefix}content = CAST({prefix}mtime AS BLOB)
                WHERE {moment} < ? AND {prefix}coverage = 'kept' AND {prefix}mtime NOT NULL AND is_expendable(path)"""
            self._execute(update, before)
        self._drop_unused_chunks()

    def _drop_before(self, oldest: int) -> None:
        """Drop the writes from before a moment, and the versions that had been replaced by then."""
        superseded = """EXISTS (
            SELECT 1 FROM history AS later
            WHERE later.path = history.path AND later.snapshot > history.snapshot AND later.snapshot <= ?1
        )"""
        self._execute("UPDATE about SET oldest = ?", oldest)
        dropped = self._execute(f"DELETE FROM history WHERE snapshot < ?1 AND {superseded}", oldest).rowcount
        dropped += self._execute("DELETE FROM writes WHERE record < ?", oldest).rowcount
        if dropped:
            self._drop_unused_chunks()

    def _drop_unused_chunks(self) -> None:
        used: set[bytes] = set()
        for table, prefix, _ in _HOLDERS:
            for (content,) in self._execute(f"SELECT {prefix}content FROM {table} WHERE {prefix}coverage = 'kept'"):
                used.update(_split_digests(content))
        unused = [row for row in self._execute("SELECT digest FROM chunks") if row[0] not in used]
        self._database.executemany("DELETE FROM chunks WHERE digest = ?", unused)
        self._database.commit()  # Only a commit shrinks the file.

    def _count_bytes(self) -> int:
        return int(
            self._execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]
        )

    # The database

    def _connect(self) -> sqlite3.Connection:
        """Open the database, and create or upgrade its tables."""
        if not self._file.exists():  # Closing a descriptor of it would drop the locks of this process's connections.
            self._file.touch(0o600)
        connection = sqlite3.connect(self._file, check_same_thread=False)
        with connection:
            connection.executescript(_SCHEMA)
            if not connection.execute("SELECT 1 FROM pragma_table_info('history') WHERE name = 'mtime'").fetchone():
                connection.execute("ALTER TABLE history ADD COLUMN mtime INTEGER")  # Formats 2 and 3 had none.
            connection.execute("INSERT OR IGNORE INTO about VALUES (1, ?, 0, 0)", [os.urandom(4).hex()])
        (self._name,) = connection.execute("SELECT name FROM about").fetchone()
        return connection

    @property
    def _database(self) -> sqlite3.Connection:
        assert self._connection
        return self._connection

    def _execute(self, query: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(query, values)

    def _add_chunks(self, file: BinaryIO) -> tuple[int, bytes]:
        """Store a file's chunks, and return its size and their joined digests."""
        size = 0
        digests = bytearray()
        for chunk in _cut_into_chunks(file):
            digest = _compute_digest(chunk)
            self._execute("INSERT OR IGNORE INTO chunks VALUES (?, ?)", digest, chunk)
            size += len(chunk)
            digests += digest
        return size, bytes(digests)

    def _read_version(self, path: bytes, moment: int) -> Version:
        query = f"SELECT {_VERSION} FROM history WHERE path = ? AND snapshot <= ? ORDER BY snapshot DESC LIMIT 1"
        row = self._execute(query, path, moment).fetchone()
        return _decode_version(*row) if row else ABSENT

    def _parse_moment(self, moment: str) -> int:
        """Return the number in a moment's id. Raise SnapshotError if this store does not have that moment.

        An id names its store, so that one from another workspace, or from a deleted store, is never misread.
        """
        name, _, number = moment.partition(":")
        (oldest,) = self._execute("SELECT oldest FROM about").fetchone()
        if name != self._name or not number.isdecimal() or int(number) < oldest:
            raise _build_gone_error()
        return int(number)


def _encode_version(version: Version | None) -> tuple[object, ...]:
    """Return a version as the five columns that store it. With no version, all are NULL."""
    if not version:
        return (None,) * 5
    return version.mode, version.size, version.content, version.coverage, version.mtime


def _decode_version(mode: int, size: int, content: bytes, coverage: Any, mtime: int | None) -> Version:
    """Return the version that five stored columns describe."""
    if not mode:
        return ABSENT
    if mtime is None and coverage == "uncovered" and content:
        mtime = int(content)
    return Version(mode, size, content, coverage, mtime)


def _open_to_read(path: str) -> BinaryIO:
    """Open a file for reading, even one that its owner may not read.

    A command may swap a link or a pipe in at any moment, and neither may be followed or waited for.
    """
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return os.fdopen(os.open(path, flags), "rb")
    except PermissionError:
        with unlock_temporarily(path):
            return os.fdopen(os.open(path, flags), "rb")


def _cut_into_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yield a file's chunks.

    A large file is cut where its content says, so that a line more or less changes only one chunk.
    """
    file.seek(0)
    if len(start := file.read(CHUNK_BYTES + 1)) <= CHUNK_BYTES:
        if start:
            yield start
        return
    from pyfastcdc import FastCDC  # Most workspaces have no use for it.

    file.seek(0)
    yield from (bytes(chunk.data) for chunk in FastCDC(CHUNK_BYTES // 2).cut_stream(file))


def _has_even_chunks(file: BinaryIO, version: Version) -> bool:
    """Return whether a file, cut into chunks of equal size as format 2 did, has a version's content."""
    is_same = all(_compute_digest(file.read(CHUNK_BYTES)) == digest for digest in _split_digests(version.content))
    return is_same and not file.read(1)


def _compute_digest(chunk: bytes) -> bytes:
    return hashlib.sha256(chunk).digest()[:DIGEST_BYTES]


def _split_digests(content: bytes) -> Iterator[bytes]:
    return (content[at : at + DIGEST_BYTES] for at in range(0, len(content), DIGEST_BYTES))


def _build_gone_error() -> SnapshotError:
    return SnapshotError(
        f"Snapshots of that turn are gone. Pleat keeps them for {KEEP_DAYS} days, up to {STORE_LIMIT >> 30} GB."
    )
