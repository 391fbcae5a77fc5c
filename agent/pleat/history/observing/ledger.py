"""The observer's bookkeeping: each path's version just before a command writes it, and its version afterwards.

A write is open from the call that begins it until no process has the file open for writing any more. Whatever
happens to the file after that is somebody else's work, even if the command is still running.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import stat
import time
from dataclasses import dataclass, field

from pleat.history.storage.layout import Layout, database_of, git_folder_of_refs, refs_name, with_journals
from pleat.history.storage.links import Links
from pleat.history.storage.store import Store, Write
from pleat.history.storage.versions import ABSENT, Version, compute_signature, describe_without_content, read_status
from pleat_tools.sandbox.observing.calls import Effect

QUIET_SECONDS = 0.02  # after its last call, a write is looked at to see whether it has ended
LARGEST_RESULT = 2 << 20  # bytes. Of a larger file that a command leaves, only the size and the time are noted.
MOST_NEW_FILES = 200  # The same goes for new files past these, as in an install. An undo saves what it removes.
SMALL_DATABASE = 4 << 20  # bytes. A larger one is saved only once a page of it is written.
REST = ""  # In a question, this stands for all the files that come after a command has used up its room.


class NoRoom(Exception):
    """A write would destroy a file that cannot be saved. The user must decide."""

    def __init__(self, name: str, subject: str) -> None:
        self.name = name
        self.subject = subject  # what the answer holds for: this name, or REST


@dataclass(eq=False)
class Record:
    """The writes of one command, or of one stretch of a job."""

    id: str
    room: int  # bytes that may still be copied
    answers: dict[str, bool] = field(default_factory=dict)  # the user's, by the subject of each question
    unsaved_databases: set[str] = field(default_factory=set)  # opened, and perhaps only for a query
    writes: list["_Write"] = field(default_factory=list)
    new_files: int = 0
    linked: dict[int, "_Write"] = field(default_factory=dict)  # what only a hard link keeps, by inode


@dataclass(eq=False, slots=True)
class _Write:
    record: Record
    number: int
    name: str
    old: Version
    new: Version | None = None  # None while it is open
    time: int = 0
    last_call: float = 0
    signature: int | None = None  # of the file as the write left it
    is_wanted: bool = True


class Ledger:
    def __init__(self, layout: Layout, store: Store, room: int) -> None:
        """A record may copy `room` bytes, and one file may take half of that."""
        self._layout = layout
        self._store = store
        self._links = Links(store.folder / "removed")
        self._room = room
        self._latest: dict[str, _Write] = {}  # of each path, among the records that are not finished
        self._open: dict[str, _Write] = {}
        self._unsaved: set[_Write] = set()  # The store does not have these as they now are.

    @property
    def has_work(self) -> bool:
        return bool(self._open or self._unsaved)

    def new_record(self, id: str) -> Record:
        return Record(id, self._room)

    def before_write(self, record: Record, name: str, effect: Effect) -> None:
        """Save a path that is about to be written. If this raises, the write must not go ahead."""
        path = self._layout.locate(name)
        if effect == "create" and os.access(path, os.F_OK, follow_symlinks=False):
            return
        if effect == "open_database" and _is_large_database(path):
            record.unsaved_databases.add(name)
            return
        database = database_of(name)
        if database in record.unsaved_databases:
            is_transaction = name.endswith("-journal") or (effect == "write_page" and not name.endswith("-shm"))
            if is_transaction:
                self._protect(self._open_write(record, database), "overwrite")
        elif effect == "write_page":
            return  # Its open was seen.

        if git_folder := self._layout.find_git_folder(name):
            self._open_write(record, refs_name(git_folder))
        is_first = name not in self._latest or self._latest[name].record is not record
        write = self._open_write(record, name)
        self._protect(write, effect)
        if is_first and (write.old.is_file or database != name):
            self._note_relatives(record, database)

    def close_ended_writes(self) -> None:
        """Note what the writes that have ended left behind, and bring the store up to date."""
        long_ago = time.monotonic() - QUIET_SECONDS
        with self._store.opened():
            for write in list(self._open.values()):
                if write.last_call < long_ago and not git_folder_of_refs(write.name) and not self._may_go_on(write):
                    self._close(write)
            self._save()

    def finish(self, record: Record, following: Record | None = None) -> bool:
        """Close a record's writes, and return whether they changed anything.

        A job goes on in the `following` record. That takes over the files which are still open, unless nothing has
        changed: then the job keeps its present record.
        """
        with self._store.opened():
            open_writes = [write for write in record.writes if write.new is None]
            held = [write for write in open_writes if following and self._is_held_open(write.name)]
            for write in open_writes:
                self._close(write)
            has_changed = any(self._is_a_change(write) for write in record.writes)
            if following and not has_changed:
                for write in held:
                    self._reopen(write)
            else:
                self._retire(record)
            if following and has_changed:
                following.answers, following.unsaved_databases = record.answers, record.unsaved_databases
                for write in held:
                    self._reopen(self._begin(following, write.name, write.new or ABSENT))
            self._save()
        return has_changed

    def list_only_linked(self, record: Record) -> list[str]:
        """Return the files that a finished record has removed and that a hard link keeps. Needless links go."""
        found = []
        for write in record.linked.values():
            with contextlib.suppress(OSError):
                is_needed = write.new != write.old
                link = self._links.find(write.name, write.old)
                if not is_needed:
                    self._links.release(write.name, write.old, self._layout.path(write.name))
                elif link and link.stat().st_nlink == 1:
                    found.append(write.name)
        return found

    def _open_write(self, record: Record, name: str) -> _Write:
        """Return the record's write of a path, which is begun if there is none that can go on."""
        write = self._latest.get(name)
        if write and write.record is not record and write.new is None:
            with self._store.opened():
                self._close(write)
        if not write or write.record is not record or (write.new is not None and not self._is_as_left(write)):
            write = self._save_and_begin(record, name)
        self._reopen(write)
        return write

    def _save_and_begin(self, record: Record, name: str) -> _Write:
        path = self._layout.locate(name)
        status = None if git_folder_of_refs(name) else read_status(path)
        if not status and not git_folder_of_refs(name):
            return self._begin(record, name, ABSENT)
        if status and _is_behind_link(path):  # as under the name that a folder is about to be moved to
            return self._begin(record, name, ABSENT)
        with self._store.opened():
            write = self._begin(record, name, self._save_old(record, name, status))
            self._save()
        return write

    def _save_old(self, record: Record, name: str, status: os.stat_result | None) -> Version:
        if not status:
            return self._save_refs(name)
        known, signature = self._store.read_latest(name)
        if signature == compute_signature(status) and known.coverage == "kept" and known.mtime is not None:
            return known
        if stat.S_ISREG(status.st_mode) and status.st_size > min(record.room, self._room // 2):
            return describe_without_content(status)
        try:
            version = self._store.add_path(self._layout.locate(name), status, known)
        except FileNotFoundError:
            return ABSENT
        except PermissionError:  # Another user's file cannot be read, but it can be removed.
            return describe_without_content(status)
        record.room -= version.size
        return version

    def _save_refs(self, name: str) -> Version:
        from pleat.history.storage.saved_refs import save_refs  # slow to import, and most commands leave git alone

        return save_refs(self._layout.path(git_folder_of_refs(name) or ""), self._store)

    def _begin(self, record: Record, name: str, old: Version) -> _Write:
        write = self._latest[name] = _Write(record, len(record.writes), name, old, time=time.time_ns() // 1000)
        record.writes.append(write)
        self._unsaved.add(write)
        return write

    def _reopen(self, write: _Write) -> None:
        if write.new is not None:
            self._unsaved.add(write)
        write.new, write.last_call = None, time.monotonic()
        self._open[write.name] = write

    def _protect(self, write: _Write, effect: Effect) -> None:
        """Keep a file of which there is no copy by a hard link. Where that cannot help, the user must have agreed."""
        record = write.record
        if effect == "create" or (write.old.coverage == "kept" and not record.linked):
            return
        path = self._layout.path(write.name)
        if not (status := read_status(str(path))):
            return
        is_intact = write.old.coverage != "kept" and (status.st_size, status.st_mtime_ns) == (
            write.old.size,
            write.old.mtime,
        )
        if effect in ("keep", "remove"):
            if not is_intact:
                return
            if self._links.add(write.name, write.old, path):
                record.linked[status.st_ino] = write
                return
            if effect == "keep":
                return
        elif not is_intact and status.st_ino not in record.linked:
            return
        at_risk = record.linked.get(status.st_ino, write)
        subject = at_risk.name if at_risk.old.size > self._room // 2 else REST
        if subject not in record.answers:
            raise NoRoom(at_risk.name, subject)
        if not record.answers[subject]:
            raise PermissionError(errno.EACCES, "The user has not allowed it")

    def _note_relatives(self, record: Record, database: str) -> None:
        """A database and its journals must go back to one moment, so all of them are saved when one is written."""
        journals = [name for name in with_journals(database)[1:] if os.access(self._layout.locate(name), os.F_OK)]
        is_due = database not in record.unsaved_databases and os.access(self._layout.locate(database), os.F_OK)
        for name in [database, *journals] if is_due else journals:
            if name not in self._latest or self._latest[name].record is not record:
                write = self._save_and_begin(record, name)
                write.new = write.old

    def _close(self, write: _Write) -> None:
        status = None if git_folder_of_refs(write.name) else read_status(self._layout.locate(write.name))
        write.new = self._save_new(write, status)
        write.signature = compute_signature(status) if status else None
        write.time = time.time_ns() // 1000
        self._open.pop(write.name, None)
        self._unsaved.add(write)

    def _save_new(self, write: _Write, status: os.stat_result | None) -> Version:
        path, old, record = self._layout.locate(write.name), write.old, write.record
        if git_folder_of_refs(write.name):
            return self._save_refs(write.name)
        if not status or (old != ABSENT and _is_behind_link(path)):
            return ABSENT
        if stat.S_ISREG(status.st_mode):
            unread = describe_without_content(status)
            if status.st_size > LARGEST_RESULT and unread.matches(old):
                return old
            if not self._is_worth_reading(write, status.st_size):
                return unread
            record.new_files += old == ABSENT
        try:
            return self._store.add_path(path, status, old)
        except OSError:
            return describe_without_content(status)

    def _is_worth_reading(self, write: _Write, size: int) -> bool:
        """The review needs small results. Only its content can tell whether a file of the same size has changed."""
        if self._layout.repository_of(write.name):
            return "/objects/" not in write.name
        if write.old == ABSENT:
            return size <= LARGEST_RESULT and write.record.new_files < MOST_NEW_FILES
        return size <= LARGEST_RESULT or (size == write.old.size and write.old.coverage == "kept")

    def _is_as_left(self, write: _Write) -> bool:
        if git_folder_of_refs(write.name):
            return True  # Git's trace tells whose each move is.
        status = read_status(self._layout.locate(write.name))
        return write.signature == (compute_signature(status) if status else None)

    def _may_go_on(self, write: _Write) -> bool:
        """A file with a second name can also be written by that one."""
        status = read_status(self._layout.locate(write.name))
        if not status or not stat.S_ISREG(status.st_mode):
            return False
        if (status.st_nlink > 1 and write.old != ABSENT) or self._is_held_open(write.name) is not False:
            write.last_call = time.monotonic() + 10 * QUIET_SECONDS
            return True
        return False

    def _is_held_open(self, name: str) -> bool | None:
        """Return whether any process has a file open for writing, or None where the file system cannot tell.

        The kernel grants a read lease only if none has.
        """
        try:
            descriptor = os.open(self._layout.locate(name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return False
        try:
            fcntl.fcntl(descriptor, getattr(fcntl, "F_SETLEASE"), fcntl.F_RDLCK)  # noqa: B009 (absent on macOS)
        except BlockingIOError:
            return True
        except OSError:
            return None
        finally:
            os.close(descriptor)
        return False

    def _is_a_change(self, write: _Write) -> bool:
        """What a query leaves in a database's journals is no change."""
        database = database_of(write.name)
        is_of_a_query = database in write.record.unsaved_databases and database not in self._latest
        return write.old != write.new and not is_of_a_query

    def _retire(self, record: Record) -> None:
        """Forget a finished record, and drop what it need not keep, such as temporary files."""
        changed = {database_of(write.name) for write in record.writes if self._is_a_change(write)}
        for write in record.writes:
            is_needed = database_of(write.name) in changed and (write.old, write.new) != (ABSENT, ABSENT)
            if not is_needed and not git_folder_of_refs(write.name):
                write.is_wanted = False
                self._unsaved.add(write)
            if self._latest.get(write.name) is write:
                del self._latest[write.name]

    def _save(self) -> None:
        by_record = sorted(self._unsaved, key=lambda write: write.record.id)
        for id, writes in itertools.groupby(by_record, lambda write: write.record.id):
            rows = {
                each.number: Write(each.name, each.old, each.new, each.time) if each.is_wanted else None
                for each in writes
            }
            self._store.put_writes(id, rows)
        self._unsaved.clear()


def _is_large_database(path: str) -> bool:
    status = read_status(path)
    if not status or not stat.S_ISREG(status.st_mode) or status.st_size <= SMALL_DATABASE:
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False


def _is_behind_link(path: str) -> bool:
    folder = os.path.dirname(path)
    return os.path.realpath(folder) != folder
