"""Getting anything back: by #id, or by search over all that the session ever held."""

import asyncio
import contextlib
import re
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from pleat.compaction.recall.paging import format_label
from pleat.context import ranking
from pleat.context.context import Context
from pleat.context.quoting import escaped
from pleat.transcript.events import Event, Reply, Result, User
from pleat.transcript.text import format_event_text

HITS = 8
CHUNK, OVERLAP, CHUNKS = 4000, 200, 1 << 14  # characters; the index's row ids are id × CHUNKS + chunk
CANDIDATES = 60  # the newest chunks looked at for each term
RARE = 3  # items that may hold an identifier for it to be worth a hint
KEEP_DAYS = 30
_IDENTIFIER = re.compile(
    r"(?<![\w.-])(?=[\w.-]*(?:[a-z][A-Z]|[A-Za-z][_.-]?\d|\w_\w))[A-Za-z_][\w.-]{4,80}\w", re.ASCII
)


class Index:
    """Trigrams of every event, which find Chinese and parts of identifiers alike.

    It holds no text, only where to look, and catches up with the transcript before each search. So it can be
    deleted at any time.
    """

    def __init__(self, context: Context, file: Path | None) -> None:
        self._context, self._file = context, file
        self._database: sqlite3.Connection | None = None
        self._lock, self._closing = threading.Lock(), False

    async def search(self, query: str) -> list[str]:
        """Return a line for each of the events that best match a query."""
        terms = ranking.split_terms(query)
        found = await asyncio.to_thread(self._find_candidates, [query.strip(), *terms])
        asking = self._context.last_reply.id if self._context.last_reply else None
        found = {key: text for key, text in found.items() if key // CHUNKS != asking}
        return [
            self._format_hit(key, found[key], query)
            for key in _keep_first_per_event(ranking.rank_texts(found, query, HITS * 8))[:HITS]
        ]

    async def find_hints(self, text: str) -> str:
        """Return a quote from folded history for up to two rare identifiers in a text that are no longer in view."""
        context = self._context
        names = list(dict.fromkeys(_IDENTIFIER.findall(text[:4000])))[:12]
        if not names or not context.was_rewritten:
            return ""
        messages = [item.message for item in context.items.values()]
        in_view = "\n".join(m.text + "".join(call.arguments for call in m.calls) for m in messages)
        lines: dict[int, str] = {}
        for name in names:
            if name in in_view:
                continue
            found = await asyncio.to_thread(self._find_candidates, [name])
            keys = _keep_first_per_event(key for key, chunk in found.items() if name in chunk)
            if not keys or len(keys) > RARE:
                continue
            rewound = context.events.keys() - {event.id for event in context.branch}
            keys = [key for key in keys if key // CHUNKS not in rewound]
            if keys:
                lines.setdefault(keys[0] // CHUNKS, self._format_hit(keys[0], found[keys[0]], name))
        quoted = escaped("\n".join(list(lines.values())[:2]))
        return f"[Quoted from folded history; recall has the rest:\n{quoted}]" if lines else ""

    def update_meanwhile(self) -> None:
        """Start indexing new events in a thread, unless the index is busy."""
        if not self._lock.locked():
            threading.Thread(target=self._find_candidates, args=([],), daemon=True).start()

    def close(self) -> None:
        self._closing = True
        with self._lock:
            if self._database:
                self._database.close()

    def remove(self) -> None:
        """Delete the index's files. It must be closed."""
        if self._file:
            for file in self._file.parent.glob(f"{self._file.name}*"):
                file.unlink(missing_ok=True)

    def _format_hit(self, key: int, chunk: str, query: str) -> str:
        """Return the line for one hit: its event's label, its offset, and the text around the match."""
        place = f" (offset={key % CHUNKS * CHUNK})" if key % CHUNKS else ""
        event = self._context.events[key // CHUNKS]
        label = format_label(event, self._context)
        if not any(each is event for each in self._context.branch):
            label += " (the user has undone this)"
        return f"{label}{place}: {ranking.cut_snippet(chunk, query)}"

    def _find_candidates(self, terms: list[str]) -> dict[int, str]:
        """Bring the index up to date, and return by row id the chunks that hold any term, the newest first."""
        with self._lock:
            if self._closing:
                return {}
            try:
                keys = self._match(terms)
            except sqlite3.Error:  # damaged, or on a full disk: build it again in memory
                if self._file:
                    self._file.unlink(missing_ok=True)
                self._database = self._file = None
                keys = self._match(terms)
        keys |= {key for term in terms if _needs_scan(term, terms) for key in self._scan(term)}
        texts = {id: format_event_text(self._context.events[id]) for id in {key // CHUNKS for key in keys}}
        chunks = {}
        for key in sorted(keys, reverse=True):
            id, number = divmod(key, CHUNKS)
            start = number * CHUNK
            chunks[key] = texts[id][start : start + CHUNK + OVERLAP]
        return chunks

    def _match(self, terms: list[str]) -> set[int]:
        """Return the row ids of the newest chunks that hold each term, and of those that hold all after the first."""
        database = self._catch_up()
        phrases = list(dict.fromkeys('"' + t.replace('"', '""').replace("\0", " ") + '"' for t in terms if len(t) > 2))
        queries = [*phrases, " AND ".join(phrases[1:])] if len(phrases) > 2 else phrases
        select = f"SELECT rowid FROM chunks WHERE chunks MATCH ? ORDER BY rowid DESC LIMIT {CANDIDATES}"
        keys = {key for query in queries for (key,) in database.execute(select, [query])}
        return {key for key in keys if key // CHUNKS in self._context.events}

    def _scan(self, term: str) -> Iterator[int]:
        """Yield the row ids of the newest chunks that hold a term, by reading the events themselves.

        This is for one or two characters, which make no trigram. Many Chinese words have two.
        """
        left, lowered = CANDIDATES, term.lower()
        has_case = lowered != term.upper()
        for event in reversed(list(self._context.events.values())):
            quick = _get_raw_text(event)
            if has_case:
                quick = quick.lower()
            if lowered not in quick or not self._is_searchable(event):
                continue
            position = max(format_event_text(event).lower().find(lowered), 0)
            yield event.id * CHUNKS + min(position // CHUNK, CHUNKS - 1)
            left -= 1
            if not left:
                return

    def _is_searchable(self, event: Event) -> bool:
        """Return whether an event is indexed. Briefs and recall's own calls are not: they repeat other events."""
        if isinstance(event, Reply):
            return all(call.name != "recall" for call in event.calls) or len(format_event_text(event)) > 500
        return isinstance(event, User) or (isinstance(event, Result) and self._context.calls[event.id].name != "recall")

    def _catch_up(self) -> sqlite3.Connection:
        """Index the events that are new since the last call, and return the database."""
        database = self._database = self._database or self._open()
        done = database.execute("PRAGMA user_version").fetchone()[0]
        last = self._context.branch[-1].id if self._context.branch else 0
        for start in range(done, last + 1, 200):
            if self._closing:
                break
            end = min(start + 200, last + 1)
            events = filter(None, map(self._context.events.get, range(start, end)))
            texts = {event.id: format_event_text(event) for event in events if self._is_searchable(event)}
            with database:
                database.executemany("INSERT INTO chunks(rowid, text) VALUES (?, ?)", _split_into_rows(texts))
                database.execute(f"PRAGMA user_version = {end}")
        return database

    def _open(self) -> sqlite3.Connection:
        """Open the database, or create it, and delete the indexes that have not changed for KEEP_DAYS."""
        if self._file:
            with contextlib.suppress(OSError):  # then connecting fails too, and memory stands in
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file.touch(0o600)
                for old in self._file.parent.iterdir():
                    if time.time() - old.stat().st_mtime > KEEP_DAYS * 86400:
                        old.unlink()
        database = sqlite3.connect(self._file or ":memory:", check_same_thread=False)
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE VIRTUAL TABLE IF NOT EXISTS chunks USING fts5(text, content='', tokenize='trigram')")
        return database


def _split_into_rows(texts: dict[int, str]) -> Iterator[tuple[int, str]]:
    """Yield the row id and the text of each chunk, given the text of each event by its id."""
    for id, text in texts.items():
        starts = range(0, len(text), CHUNK)[:CHUNKS]
        for number, start in enumerate(starts):
            yield id * CHUNKS + number, text[start : start + CHUNK + OVERLAP].replace("\0", " ")


def _needs_scan(term: str, terms: list[str]) -> bool:
    """Return whether a term is too short for the index, and worth a scan.

    A short English word beside others, such as "of", is not worth reading the whole transcript for.
    """
    return 0 < len(term) < 3 and (not term.isascii() or term == terms[0])


def _get_raw_text(event: Event) -> str:
    """Return enough of an event's text to rule it out, at a fraction of the cost of the full text."""
    if type(event) is Result:
        return event.output.text
    if type(event) is Reply:
        return "".join([event.reasoning, event.text, *[call.arguments for call in event.calls]])
    return event.text + event.attached if type(event) is User else ""


def _keep_first_per_event(keys: Iterable[int]) -> list[int]:
    """Return the first of the row ids for each event, in their order."""
    first: dict[int, int] = {}
    for key in keys:
        first.setdefault(key // CHUNKS, key)
    return list(first.values())
