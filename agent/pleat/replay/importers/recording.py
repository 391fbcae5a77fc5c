"""Reading any session file: Pleat's own, Claude Code's, Codex's, pi's, or plain chat messages."""

import contextlib
import importlib
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from pleat.compaction import budget, truncate
from pleat.config.schema import ContextCompact
from pleat.context.journal import Journal
from pleat.errors import UsageError
from pleat.masking.secrets import Secrets
from pleat.replay.importers import calls, charges, formats
from pleat.replay.importers.charges import Charge
from pleat.replay.importers.formats import Part
from pleat.transcript import storage
from pleat.transcript.events import FORMAT, Call, Event, Header, Notice, Reply, Setup, Usage, User
from pleat_tools.support.values import Output

_SURROGATE = re.compile(rb"\\u[dD]")
_ODD_ENTRY = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
_WHOLE = 10**9
UNPACKED_LIMIT = 1 << 30


@dataclass(frozen=True)
class Recording:
    events: list[Event]
    skipped: int  # lines that could not be read
    charges: dict[int, list[Charge]] = field(default_factory=dict)  # by the id of a reply; its own is the last
    other_charges: tuple[Charge, ...] = ()  # for requests that left no reply here, as when the user went back


class Empty(UsageError):
    """The file has entries that are known, but no conversation."""


def locate_sample() -> Path:
    """Return the path of the sample session. In a wheel it lies in the package; in a checkout, at the root."""
    package = Path(__file__).parents[2]
    return next(
        path
        for path in (package / "data/sample.jsonl", package.parents[1] / "transcripts/sample.jsonl")
        if path.exists()
    )


def load(path: Path, masks: bool = True) -> Recording:
    """Read a session file of any known format. With `masks`, secrets in another agent's file are masked.

    Masking is slow, and is needless where no text is shown or sent.
    """
    with _unpack(path) as plain:
        return _load(plain, path, masks)


@contextlib.contextmanager
def _unpack(path: Path) -> Iterator[Path]:
    """Yield the path itself, or a temporary unpacked copy if it is compressed, as agents' old sessions are."""
    if path.suffix not in (".gz", ".zst", ".xz", ".bz2"):
        yield path
        return
    module = {".gz": "gzip", ".zst": "zstandard", ".xz": "lzma", ".bz2": "bz2"}[path.suffix]
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, path.stem)
        try:
            with importlib.import_module(module).open(path, "rb") as packed, plain.open("wb") as file:
                while file.tell() <= UNPACKED_LIMIT and (block := packed.read(1 << 20)):
                    file.write(block)
        except Exception as error:  # Each of these libraries has errors of its own.
            raise UsageError(f"Cannot unpack {path}: {error}.") from error
        if plain.stat().st_size > UNPACKED_LIMIT:
            raise UsageError(f"{path} unpacks to over the limit of {UNPACKED_LIMIT >> 20} MB.")
        yield plain


def _load(path: Path, origin: Path, masks: bool) -> Recording:
    """Read an uncompressed session file. `origin` is the file that the user named."""
    if not _is_an_array(path) and storage.read_header(path):
        events, damaged = storage.read(path)
        return Recording(events, len(damaged))
    entries, skipped = _read_entries(path, masks)
    parts: list[tuple[Part | Charge, float]] = []
    model = ""
    for entry in formats.list_live_entries(entries):
        try:
            model, charge = charges.parse_model(entry) or model, charges.parse_charge(entry)
            parts += [(part, _parse_time(entry)) for part in formats.parse_entry(entry)]
            if charge:
                parts.append((replace(charge, model=charge.model or model), _parse_time(entry)))
        except _ODD_ENTRY:
            skipped += 1
    if not any(isinstance(part, Part) and part.kind in ("user", "text") for part, _ in parts):
        fault = UsageError if skipped else Empty
        raise fault(f"{origin} is not a transcript of Pleat, Claude Code, Codex or pi, nor chat messages as JSON.")
    try:
        built = _Builder(origin, parts, skipped).build()
    except _ODD_ENTRY as error:
        raise UsageError(f"{origin} could not be read: a call or a result has an unknown form.") from error
    placed = {charge.key for each in built.charges.values() for charge in each}
    return replace(built, other_charges=tuple(each for each in charges.list_charges(entries) if each.key not in placed))


def _is_an_array(path: Path) -> bool:
    """Return whether a file starts as a JSON array, and so is not one entry to a line."""
    return next(storage.read_lines(path), b"").lstrip().startswith(b"[")


def _read_entries(path: Path, masks: bool) -> tuple[list[dict[str, Any]], int]:
    """Return a file's entries, and the number of those that are damaged."""
    texts: Iterable[bytes] = storage.read_lines(path)
    if _is_an_array(path):
        with contextlib.suppress(ValueError, RecursionError):
            texts = [json.dumps(each).encode() for each in json.loads(b"".join(storage.read_lines(path)))]
    entries, skipped = [], 0
    for text in texts:
        try:
            entry = dict(json.loads(text))
            entry.pop("toolUseResult", None)  # Claude Code's second copy of a result
            if masks or _SURROGATE.search(text):  # Agents cut an emoji in half, which leaves text that is no Unicode.
                whole = json.dumps(entry, ensure_ascii=False).encode(errors="replace").decode()
                entry = json.loads(Secrets().mask(whole, said=True) if masks else whole)
            entries.append(entry)
        except (ValueError, TypeError, RecursionError):
            skipped += 1
    return entries, skipped


def _parse_time(entry: dict[str, Any]) -> float:
    """Return an entry's time in seconds since the epoch, or 0 if it has none."""
    stamp = entry.get("timestamp")
    return datetime.fromisoformat(stamp).timestamp() if isinstance(stamp, str) else 0


class _Builder:
    """Parts become events. A step ends when the next one begins, since its results may come between its calls."""

    def __init__(self, path: Path, parts: list[tuple[Part | Charge, float]], skipped: int) -> None:
        self._parts = parts
        self._journal = journal = Journal()
        self._recording = Recording([], skipped)
        said = [part for part, _ in parts if isinstance(part, Part)]
        self._results = {part.id: part for part in said if part.kind == "result"}
        self._step: list[Part] = []
        self._charges: dict[str, Charge] = {}  # of the step, by key
        self._charged: set[str] = set()
        self._now = parts[0][1]

        journal.clock = lambda: self._now
        journal.record(Header(format=FORMAT, workspace="", origin=str(path)))
        # The source's own summaries are left out, so the window is made to hold the whole of it.
        window = max(200_000, round(sum(len(part.text) + len(str(part.arguments)) for part in said) * 0.36, -4))
        model = next((part.model for part, _ in parts if part.model), "imported")
        journal.record(Setup(model=model, **budget.derive_sizes(int(window), 8192, ContextCompact())))
        unknown = f" Entries that could not be read, and were skipped: {skipped}." if skipped else ""
        journal.record(Notice(text=f"Imported from {path.name}.{unknown}"))

    def build(self) -> Recording:
        """Turn the parts into events, and return the recording."""
        journal, has_results = self._journal, False
        for part, time in self._parts:
            if isinstance(part, Charge):
                if part.key not in self._charged:
                    self._charges[part.key] = part
            elif part.kind == "result":
                has_results = True
            elif part.kind in ("text", "reasoning", "call"):
                is_same_reply = part.reply and self._step and part.reply == self._step[-1].reply
                if has_results and not is_same_reply:
                    self._end_step()
                has_results, self._now = False, time or self._now
                self._step.append(part)
            else:
                self._end_step()
                self._now = time or self._now
                self._record_message(part)
        self._end_step()
        return replace(self._recording, events=journal.context.branch)

    def _record_message(self, part: Part) -> None:
        """Record a message of the user's, or a notice unless it is empty."""
        journal = self._journal
        if part.kind == "user":
            journal.record(truncate.fit_message(journal.next_id, User(text=part.text), _WHOLE))
        elif part.text:
            journal.record(Notice(text=part.text, level="info" if part.ok else "warning"))

    def _end_step(self) -> None:
        """Record the gathered parts as one reply, followed by the results of its calls."""
        journal = self._journal
        step, self._step = self._step, []
        made: list[tuple[Call, Output | None]] = []
        for n, part in enumerate(step):
            if part.kind == "call":
                made += calls.translate_call(part, self._results.get(part.id), f"{journal.next_id}-{n}")
        text = "\n\n".join(part.text for part in step if part.kind == "text" and part.text)
        reasoning = "\n\n".join(part.text for part in step if part.kind == "reasoning" and part.text)
        if not (made or text or reasoning):
            return
        if self._charges:
            self._recording.charges[journal.next_id] = list(self._charges.values())
            self._charged.update(self._charges)
            self._charges = {}
        reply = truncate.measure_reply(Reply(text=text, reasoning=reasoning, calls=tuple(call for call, _ in made)))
        usage = Usage(input=journal.context.tokens, output=reply.tokens, estimated=True)
        journal.record(reply.model_copy(update={"usage": usage}))
        for call, output in made:
            if output:
                journal.record(truncate.fit_result(journal.next_id, call.id, output, _WHOLE))
