"""What the observer holds in memory for each command."""

import os
from dataclasses import dataclass, field

from pleat.history.observing.open_files import Caller
from pleat.history.storage.versions import Version

REST = ""  # In a question, this stands for all the files that come after a command has used up its room.


class NoRoom(Exception):
    """A write would destroy a file that cannot be saved. The user must decide."""

    def __init__(self, name: str, subject: str) -> None:
        self.name = name
        self.subject = subject  # what the answer holds for: this name, or REST


@dataclass(eq=False)
class Record:
    """The writes of one command, or of one stretch of a job. A job's next record takes over the first three fields."""

    answers: dict[str, bool]  # the user's, by the subject of each question
    databases: set[str]  # opened as SQLite opens one, perhaps only for a query
    held: set[str]  # the files that it has been seen to keep open
    id: str
    room: int  # bytes that may still be copied
    writes: list["OpenWrite"] = field(default_factory=list)
    written_databases: set[str] = field(default_factory=set)
    new_files: int = 0
    linked: dict[int, "OpenWrite"] = field(default_factory=dict)  # what only a hard link keeps, by inode
    link_sources: dict[int, str] = field(default_factory=dict)  # the names that it has linked to, by inode
    linked_files: dict[int, list[str]] | None = None  # the workspace's, once it has written to one of them


@dataclass(eq=False, slots=True)
class OpenWrite:
    """One path's way from one version to the next. It may be closed and opened again while its record lasts."""

    record: Record
    number: int
    name: str
    old: Version
    new: Version | None = None  # None while it is open
    time: int = 0  # in microseconds
    caller: Caller | None = None  # of its latest call
    next_look: float = 0
    signature: int | None = None  # of the file as the write left it
    last_seen: os.stat_result | None = None  # while the file is kept open
    watch: int | None = None  # its number in the CloseWatch
    is_wanted: bool = True
