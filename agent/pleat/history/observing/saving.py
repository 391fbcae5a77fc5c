"""Saving a file before an observed write and after it, within the room that a command has."""

import contextlib
import errno
import os
import stat

from pleat.history.observing.records import REST, NoRoom, OpenWrite, Record
from pleat.history.storage.layout import Layout, parse_refs_name
from pleat.history.storage.links import Links
from pleat.history.storage.store import Store
from pleat.history.storage.versions import (
    ABSENT,
    Version,
    compute_signature,
    describe_without_content,
    is_behind_link,
    read_status,
)
from pleat_tools.sandbox.observing.calls import Effect

LARGEST_RESULT = 2 << 20  # bytes. Of a larger file that a command leaves, only the size and the time are noted.
MOST_NEW_FILES = 200  # The same goes for new files past these, as in an install. An undo saves what it removes.
LARGEST_COMPARED = 32 << 20  # bytes. A larger file that is written counts as changed, even if it is the same.


class Saver:
    """Saves versions for the observer. `save_old` and `save_new` need the store to be open."""

    def __init__(self, layout: Layout, store: Store, room: int) -> None:
        self._layout = layout
        self._store = store
        self._links = Links(store.folder / "removed")
        self._largest = room // 2

    def save_old(self, record: Record, name: str) -> Version:
        """Store what is at a path before a write, and return its version.

        The copy uses up some of the record's room. Of a file that does not fit, only the size and the time are noted.
        """
        if parse_refs_name(name):
            return self._save_refs(name)
        status = read_status(path := self._layout.locate(name))
        if not status or is_behind_link(path):  # as under the name that a folder is about to be moved to
            return ABSENT
        known, signature = self._store.read_latest(name)
        if signature == compute_signature(status) and known.coverage == "kept" and known.mtime is not None:
            return known
        if stat.S_ISREG(status.st_mode) and status.st_size > min(record.room, self._largest):
            return describe_without_content(status)
        try:
            version = self._store.add_path(path, status, known)
        except FileNotFoundError:
            return ABSENT
        except PermissionError:  # Another user's file cannot be read, but it can be removed.
            return describe_without_content(status)
        record.room -= version.size
        return version

    def save_new(self, write: OpenWrite, status: os.stat_result | None) -> Version:
        """Return the version that a write has left, and store its content if that is worth reading."""
        path, old = self._layout.locate(write.name), write.old
        if parse_refs_name(write.name):
            return self._save_refs(write.name)
        if not status or (old != ABSENT and is_behind_link(path)):
            return ABSENT
        if stat.S_ISREG(status.st_mode):
            unread = describe_without_content(status)
            if status.st_size > LARGEST_RESULT and unread.matches(old):
                return old
            if not self._is_worth_reading(write, status.st_size):
                return unread
            if old == ABSENT:
                write.record.new_files += 1
        try:
            return self._store.add_path(path, status, old)
        except OSError:
            return describe_without_content(status)

    def protect(self, write: OpenWrite, effect: Effect) -> None:
        """Keep a file of which there is no copy by a hard link. Where that cannot help, the user must have agreed."""
        record = write.record
        if effect == "create" or (write.old.coverage == "kept" and not record.linked):
            return
        path = self._layout.path(write.name)
        if not (status := read_status(str(path))):
            return
        is_still_old = status.st_size == write.old.size and status.st_mtime_ns == write.old.mtime
        is_unsaved = write.old.coverage != "kept" and is_still_old
        if is_unsaved and write.name in record.held:  # It was carried over from the job's last record, unsaved.
            with self._store.opened():
                write.old = self.save_old(record, write.name)
            is_unsaved = write.old.coverage != "kept"
        if effect in ("keep", "remove"):
            if is_unsaved and self._links.add(write.name, write.old, path):
                record.linked[status.st_ino] = write
            elif is_unsaved and effect == "remove":
                self._require_consent(write)
        elif is_unsaved or status.st_ino in record.linked:
            self._require_consent(record.linked.get(status.st_ino, write))

    def list_only_linked(self, record: Record) -> list[str]:
        """Return the files that a finished record has removed and that a hard link keeps. Needless links go."""
        found = []
        for write in record.linked.values():
            with contextlib.suppress(OSError):
                link = self._links.find(write.name, write.old)
                if write.new == write.old:
                    self._links.release(write.name, write.old, self._layout.path(write.name))
                elif link and link.stat().st_nlink == 1:
                    found.append(write.name)
        return found

    def _require_consent(self, write: OpenWrite) -> None:
        """Raise NoRoom if the user has yet to be asked about losing a file, or PermissionError if they said no."""
        subject = write.name if write.old.size > self._largest else REST
        if subject not in write.record.answers:
            raise NoRoom(write.name, subject)
        if not write.record.answers[subject]:
            raise PermissionError(errno.EACCES, "The user has not allowed it")

    def _save_refs(self, name: str) -> Version:
        from pleat.history.storage.saved_refs import save_refs  # slow to import, and most commands leave git alone

        return save_refs(self._layout.path(parse_refs_name(name) or ""), self._store)

    def _is_worth_reading(self, write: OpenWrite, size: int) -> bool:
        """Return whether to store the content that a write has left.

        The review needs small results. Only its content can tell whether a file of the same size has changed.
        """
        if self._layout.find_repository(write.name):
            return "/objects/" not in write.name
        if write.old == ABSENT:
            return size <= LARGEST_RESULT and write.record.new_files < MOST_NEW_FILES
        may_be_the_same = size == write.old.size and write.old.coverage == "kept"
        return size <= (LARGEST_COMPARED if may_be_the_same else LARGEST_RESULT)
