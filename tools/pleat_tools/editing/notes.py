"""Notes that outlast a session."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pleat_tools.editing import writing
from pleat_tools.support import files, locks
from pleat_tools.support.text import one_line
from pleat_tools.support.values import ToolError

KINDS = ("constants", "factual", "experiential", "working")
NOTE_LIMIT, STORE_LIMIT = 16_000, 500  # bytes of a note; notes of a project
WORKING_DAYS = 7


class Notes:
    """One project's Markdown notes, which the model knows as /memories/KIND/NAME.md."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def locate(self, name: str) -> Path:
        """Return the real path for a name such as /memories/factual/build.md. Raise ToolError if it leads outside."""
        inner = re.fullmatch(r"(?:/?memories(?:/|$)|(?!/))([^\0\\]*)", name)
        path = Path(os.path.realpath(self.folder / inner[1])) if inner else None
        if not path or not path.is_relative_to(self.folder):
            raise ToolError(f"{name} is not under /memories.")
        return path

    def name(self, path: Path) -> str:
        """Return the name by which the model knows a note's file."""
        return f"/memories/{path.relative_to(self.folder)}"

    def all(self) -> dict[str, str]:
        """Return every note's text by name, the newest first. Expired working notes are deleted on the way."""
        if not self.folder.exists():
            return {}
        with self.locked():
            paths = [path for path in self.folder.rglob("*") if path.is_file() and not path.is_symlink()]
            for path in paths:
                is_working_note = path.is_relative_to(self.folder / "working")
                if is_working_note and time.time() - path.stat().st_mtime > WORKING_DAYS * 86400:
                    path.unlink()
            kept = sorted((path for path in paths if path.exists()), key=lambda path: -path.stat().st_mtime)
            return {self.name(path): files.load_text(path, "replace") for path in kept}

    def index(self, under: str = "/memories") -> list[str]:
        """Return a line for each note under a folder, with its name and its first words."""
        notes = self.all().items()
        return [f"{name}: {one_line(text.lstrip('# '), 80)}" for name, text in notes if name.startswith(under)]

    def list_affected(self, name: str, new_name: str | None = None, text: str | None = None) -> tuple[str, ...]:
        """Return the notes that may change if one is written, renamed or deleted. A folder stands for its notes."""
        paths = [self.locate(each) for each in (name, new_name) if each]
        paths += [inner for path in paths for inner in path.rglob("*")]
        twins = self._list_twins(paths[0], text) if text is not None else []
        return (*(self.name(path) for path in paths if path != self.folder), *twins)

    def list_replaced(self, name: str, text: str) -> list[str]:
        """Return the notes that would be gone if a text were saved under a name."""
        path = self.locate(name)
        return [name] if path.is_file() else self._list_twins(path, text)

    def _list_twins(self, path: Path, text: str) -> list[str]:
        """Return the notes that a new one would replace."""
        notes = {} if path.exists() else self.all()
        return [other for other, old in notes.items() if _is_same_note(Path(other), old, path, text)]

    def write(self, name: str, text: str) -> str:
        """Save a note. An older note on the same thing, by its file name or by its words, is replaced."""
        path = self.locate(name)
        if path == self.folder or path.is_dir():
            raise ToolError(f"{name} is a folder. Name a note, such as /memories/factual/build.md.")
        if len(text.encode()) > NOTE_LIMIT:
            raise ToolError(f"A note holds at most {NOTE_LIMIT:,} bytes. Shorten or split it.")
        writing.refuse_placeholders(text)
        with self.locked():
            twins = self._list_twins(path, text)
            if not path.exists() and len(self.all()) - len(twins) >= STORE_LIMIT:
                raise ToolError(f"Memory is full at {STORE_LIMIT} notes. Delete or merge some first.")
            done = "Rewrote" if path.exists() else "Saved"
            files.save(path, text.encode())
            for twin in twins:
                self.locate(twin).unlink()
        return f"{done} {self.name(path)}." + "".join(f" It replaces {twin}." for twin in twins)

    def join_to_existing(self, name: str, text: str) -> tuple[str, str]:
        """Return the name and the text to `write`, so that a text extends the note that it would replace."""
        if not (existing := self.list_replaced(name, text)):
            return name, text
        old = files.load_text(self.locate(existing[0])).rstrip()
        if f"\n{text.strip()}\n" in f"\n{old}\n":
            return existing[0], old
        return existing[0], text if _has_lines_of(text, old) else f"{old}\n{text}"

    def delete(self, name: str) -> str:
        """Delete a note or a folder of notes, and return the reply."""
        path = self.locate(name)
        with self.locked():
            if path == self.folder or not path.exists():
                raise ToolError(f"There is no note {name}.")
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        return f"Deleted {name}."

    def take_over(self, other: Path) -> None:
        """Move the notes of another folder here. Of two different notes with one name, both are kept."""
        if other.resolve() == self.folder or not other.is_dir():
            return
        with self.locked():
            for note in [path for path in other.rglob("*") if path.is_file()]:
                place = self.folder / note.relative_to(other)
                if place.exists() and place.read_bytes() != note.read_bytes():
                    place = place.with_stem(f"{place.stem}-{files.digest(note.read_bytes())[:6]}")
                place.parent.mkdir(parents=True, exist_ok=True)
                note.replace(place)
            shutil.rmtree(other, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the store's lock, as the sessions of one project share the store."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locks.hold(self.folder.with_suffix(".lock")):
            yield


def _is_same_note(one: Path, one_text: str, other: Path, other_text: str) -> bool:
    """Return whether two notes have the same words, or the same kind and nearly the same file name.

    It is strict on purpose: notes that differ in a single number may both be true.
    """
    if one_text.casefold().split() == other_text.casefold().split():
        return True
    same_kind = one.parent.name == other.parent.name
    return same_kind and re.sub(r"[ _-]", "", one.stem.casefold()) == re.sub(r"[ _-]", "", other.stem.casefold())


def _has_lines_of(whole: str, part: str) -> bool:
    """Return whether a text has all lines of another, in their order."""
    remaining = iter(whole.splitlines())
    return all(line in remaining for line in part.splitlines() if line.strip())
