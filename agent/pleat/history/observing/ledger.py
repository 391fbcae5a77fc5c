"""The observer's bookkeeping: each path's version just before a command writes it, and its version afterwards.

A write is open from the call that begins it until no process has the file open for writing any more. Whatever
happens to the file after that is somebody else's work, even if the command is still running.
"""

import contextlib
import itertools
import os
import stat
import time

from pleat.history.observing.open_files import Caller, CloseWatch, is_held_open
from pleat.history.observing.records import OpenWrite, Record
from pleat.history.observing.saving import Saver
from pleat.history.storage.layout import (
    Layout,
    build_refs_name,
    list_database_files,
    parse_refs_name,
    strip_journal_ending,
)
from pleat.history.storage.links import find_linked_files
from pleat.history.storage.store import Store, Write
from pleat.history.storage.versions import ABSENT, Version, compute_signature, describe_without_content, read_status
from pleat_tools.sandbox.observing.calls import Effect

QUIET_SECONDS = 0.02  # after its last call, a write is looked at to see whether it has ended
HELD_SECONDS = 0.3  # between looks at a file that is kept open
LARGEST_CARRIED = 16 << 20  # bytes. A larger file that a job keeps open is not saved again at every step.


class Ledger:
    def __init__(self, layout: Layout, store: Store, room: int) -> None:
        """Start with no records. A record may copy `room` bytes, and one file may take half of that."""
        self.saver = Saver(layout, store, room)
        self._layout = layout
        self._store = store
        self._room = room
        self._closes = CloseWatch()
        self._records: set[Record] = set()  # those that are not finished
        self._latest: dict[str, OpenWrite] = {}  # of each path, among those records
        self._open: dict[str, OpenWrite] = {}
        self._unsaved: set[OpenWrite] = set()  # The store does not have these as they now are.

    @property
    def has_work(self) -> bool:
        return bool(self._open or self._unsaved)

    def begin_record(self, id: str, previous: Record | None = None) -> Record:
        """Begin a record. It takes over the answers, databases and held files of a job's `previous` one."""
        if previous:
            record = Record(previous.answers, previous.databases, previous.held, id, self._room)
        else:
            record = Record(answers={}, databases=set(), held=set(), id=id, room=self._room)
        self._records.add(record)
        return record

    def save_before_write(self, record: Record, name: str, effect: Effect, caller: Caller) -> None:
        """Save a path that is about to be written. If this raises, the write must not go ahead."""
        path, database = self._layout.locate(name), strip_journal_ending(name)
        if effect == "create" and os.access(path, os.F_OK, follow_symlinks=False):
            return
        if effect == "open_database" and name == database:
            record.databases.add(name)
            if _is_sqlite(path):
                return  # It may be only for a query. A change shows by a page being written, or by a journal.
        if database in record.databases:
            self._save_database_before_write(record, name, effect, caller)
        elif effect == "write_page":
            return  # Its open was seen.

        if git_folder := self._layout.find_git_folder(name):
            self._open_write(record, build_refs_name(git_folder), caller)
        is_first = not self._has_write(record, name)
        write = self._open_write(record, name, caller)
        self.saver.protect(write, effect)
        if is_first and (write.old.is_file or database != name):
            self._note_relatives(record, database)
        if effect in ("keep", "overwrite"):
            self._follow_hard_link(record, name, effect, caller)

    def close_ended_writes(self) -> None:
        """Note what the writes that have ended left behind, and bring the store up to date."""
        now = time.monotonic()
        with self._store.opened():
            for write in list(self._open.values()):
                is_due = write.next_look < now and not parse_refs_name(write.name)
                if is_due and not (write.caller and write.caller.may_be_in_call()):
                    self._close_unless_held(write)
            self._take_up_held_files()
            self._save()

    def finish(self, record: Record, following_id: str = "") -> tuple[bool, Record | None]:
        """Close a record's writes. Returns whether they changed anything, and the record in which a job goes on.

        That one has the `following_id`, unless nothing has changed: then the job keeps its present record.
        """
        with self._store.opened():
            for write in [write for write in record.writes if write.new is None]:
                if write.last_seen or (following_id and not parse_refs_name(write.name)):
                    self._close_unless_held(write)
            for write in [write for write in record.writes if write.new is None]:
                self._close(write)
            has_changed = any(self._is_a_change(write) for write in record.writes)
            following = record if following_id else None
            if has_changed or not following_id:
                self._retire(record)
                following = self.begin_record(following_id, record) if following_id else None
            self._take_up_held_files()
            self._save()
        return has_changed, following

    # Opening writes

    def _save_database_before_write(self, record: Record, name: str, effect: Effect, caller: Caller) -> None:
        """Save a database if this write to it, or to one of its journals, may change it."""
        database = strip_journal_ending(name)
        is_transaction = name.endswith("-journal") or (effect == "write_page" and not name.endswith("-shm"))
        if is_transaction or name == database:
            is_first = database not in record.written_databases
            self.saver.protect(self._open_write(record, database, caller), effect if name == database else "overwrite")
            record.written_databases.add(database)
            if is_first:
                self._note_relatives(record, database)

    def _open_write(self, record: Record, name: str, caller: Caller | None) -> OpenWrite:
        """Return the record's write of a path, which is begun if there is none that can go on."""
        write = self._latest.get(name)
        if write and write.new is None and (write.record is not record or write.last_seen):
            with self._store.opened():
                self._close_unless_held(write)
                if write.record is not record and write.new is None:
                    self._close(write)
        if not write or write.record is not record or (write.new is not None and not self._is_as_left(write)):
            write = self._save_and_begin(record, name)
        if write.new is not None:
            self._unsaved.add(write)
        write.new, write.last_seen, write.caller = None, None, caller
        write.next_look = time.monotonic() + QUIET_SECONDS
        self._open[name] = write
        return write

    def _save_and_begin(self, record: Record, name: str) -> OpenWrite:
        """Save what is at a path now, and begin a write from that version."""
        if not parse_refs_name(name) and not read_status(self._layout.locate(name)):
            return self._begin(record, name, ABSENT)  # Most are new files, which need not wait for the store.
        with self._store.opened():
            write = self._begin(record, name, self.saver.save_old(record, name))
            self._save()
        return write

    def _begin(self, record: Record, name: str, old: Version) -> OpenWrite:
        write = self._latest[name] = OpenWrite(record, len(record.writes), name, old, time=time.time_ns() // 1000)
        record.writes.append(write)
        self._unsaved.add(write)
        return write

    def _has_write(self, record: Record, name: str) -> bool:
        return name in self._latest and self._latest[name].record is record

    def _note_relatives(self, record: Record, database: str) -> None:
        """Open a write for a database and each of its journals that exist. One only queried is itself left out.

        A database and its journals must go back to one moment, so all of them are saved when one is written.
        """
        names = list_database_files(database)
        if self._is_only_queried(record, database):
            names.remove(database)
        for name in names:
            if not self._has_write(record, name) and os.access(self._layout.locate(name), os.F_OK):
                self._open_write(record, name, None)

    def _follow_hard_link(self, record: Record, name: str, effect: Effect, caller: Caller) -> None:
        """Remember the source of a new hard link, or open a write of each other name of a file that is written."""
        if not (status := read_status(self._layout.locate(name))):
            return
        if effect == "keep":
            record.link_sources[status.st_ino] = name
        elif status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
            if source := record.link_sources.get(status.st_ino):
                self._open_write(record, source, caller)
            if record.linked_files is None:
                record.linked_files = find_linked_files(self._layout)
            for other in record.linked_files.get(status.st_ino, ()):
                self._open_write(record, other, caller)

    def _take_up_held_files(self) -> None:
        """Give a running job back the files that it still keeps open, after another record has had them."""
        for record in self._records:
            for name in record.held - self._open.keys():
                status = read_status(path := self._layout.locate(name))
                if not status or not is_held_open(path):
                    record.held.discard(name)
                    continue
                if status.st_size > LARGEST_CARRIED and not self._has_write(record, name):
                    self._begin(record, name, describe_without_content(status))
                self._close_unless_held(self._open_write(record, name, None))

    # Closing writes

    def _close_unless_held(self, write: OpenWrite) -> None:
        """Close a write, unless its command keeps the file open and may go on writing with no further call."""
        path, seen = self._layout.locate(write.name), write.last_seen
        status = read_status(path)
        is_file = status is not None and stat.S_ISREG(status.st_mode)
        is_held = is_file and not self._is_written_by_pages(write) and is_held_open(path)
        was_closed = write.watch is not None and self._closes.was_closed(write.watch)
        if seen and (not status or status.st_ino != seen.st_ino or (was_closed and is_held)):
            self._close(write, as_seen=seen)  # Somebody else has saved it since.
        elif is_held is False:
            self._close(write)
        else:
            write.next_look, write.last_seen = time.monotonic() + HELD_SECONDS, status
            if is_held:
                write.record.held.add(write.name)
                if write.watch is None:
                    write.watch = self._closes.add(path)

    def _is_written_by_pages(self, write: OpenWrite) -> bool:
        """Return whether a write is to a SQLite database or its journal.

        Each write of one is a call that is seen, so it does not matter who keeps it open.
        """
        database = strip_journal_ending(write.name)
        return database in write.record.databases and _is_sqlite(self._layout.locate(database))

    def _close(self, write: OpenWrite, as_seen: os.stat_result | None = None) -> None:
        """End a write with the version that is on the disk now or, if given, the one that `as_seen` describes."""
        if as_seen:
            left = describe_without_content(as_seen)
            write.new = write.old if left.matches(write.old) else left
            write.signature = compute_signature(as_seen)
        else:
            status = None if parse_refs_name(write.name) else read_status(self._layout.locate(write.name))
            write.new = self.saver.save_new(write, status)
            write.signature = compute_signature(status) if status else None
        if write.watch is not None:
            self._closes.remove(write.watch)
        write.time, write.last_seen, write.watch = time.time_ns() // 1000, None, None
        self._open.pop(write.name, None)
        self._unsaved.add(write)

    def _is_as_left(self, write: OpenWrite) -> bool:
        """Return whether a path is still as a closed write left it."""
        if parse_refs_name(write.name) or write.name.endswith("-shm"):
            return True  # Git's trace tells whose each move is. And every reader of a database writes its -shm.
        status = read_status(self._layout.locate(write.name))
        return write.signature == (compute_signature(status) if status else None)

    def _is_only_queried(self, record: Record, database: str) -> bool:
        return database in record.databases and database not in record.written_databases

    def _is_a_change(self, write: OpenWrite) -> bool:
        """Return whether a write changed its path. What a query leaves in a database's journals is no change."""
        return write.old != write.new and not self._is_only_queried(write.record, strip_journal_ending(write.name))

    def _retire(self, record: Record) -> None:
        """Forget a finished record, and drop what it need not keep, such as temporary files."""
        self._records.discard(record)
        changed = {strip_journal_ending(write.name) for write in record.writes if self._is_a_change(write)}
        for write in record.writes:
            is_needed = strip_journal_ending(write.name) in changed and (write.old, write.new) != (ABSENT, ABSENT)
            if not is_needed and not parse_refs_name(write.name):
                write.is_wanted = False
                self._unsaved.add(write)
            if self._latest.get(write.name) is write:
                del self._latest[write.name]

    def _save(self) -> None:
        """Bring the store up to date with the writes that have changed in memory."""
        by_record = sorted(self._unsaved, key=lambda write: write.record.id)
        for id, writes in itertools.groupby(by_record, lambda write: write.record.id):
            self._store.put_writes(id, {write.number: _build_row(write) for write in writes})
        self._unsaved.clear()


def _build_row(write: OpenWrite) -> Write | None:
    """Return a write as the store keeps it, or None if it is to be removed from there."""
    return Write(write.name, write.old, write.new, write.time) if write.is_wanted else None


def _is_sqlite(path: str) -> bool:
    with contextlib.suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False
