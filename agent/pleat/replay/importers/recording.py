"""Reading any session file: Pleat's own, Claude Code's, Codex's, pi's, or plain chat messages."""

import contextlib
import importlib
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from pleat.compaction import budget, truncate
from pleat.config.schema import ContextCompact
from pleat.context import tokens
from pleat.errors import UsageError
from pleat.journal import Journal
from pleat.masking.secrets import Secrets
from pleat.replay.importers import calls, formats
from pleat.replay.importers.formats import Part
from pleat.transcript import storage
from pleat.transcript.events import FORMAT, Event, Header, Notice, Reply, Setup, Usage, User

_WHOLE = 10**9
UNPACKED_LIMIT = 1 << 30


@dataclass(frozen=True)
class Recording:
    events: list[Event]
    skipped: int  # lines that were damaged or of an unknown kind


def sample() -> Path:
    """In a wheel it lies in the package; in a checkout, at the root."""
    package = Path(__file__).parents[2]
    return next(
        path
        for path in (package / "data/sample.jsonl", package.parents[1] / "transcripts/sample.jsonl")
        if path.exists()
    )


def load(path: Path) -> Recording:
    with _unpacked(path) as plain:
        return _load(plain, path)


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """Agents compress their old sessions."""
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


def _load(path: Path, origin: Path) -> Recording:
    if storage.header_of(path):
        events, damaged = storage.read(path)
        return Recording(events, len(damaged))
    tokens.load()
    parts: list[tuple[Part, float]] = []
    entries, skipped = [], 0
    for line in storage.lines(path):
        try:
            entries.append(
                dict(json.loads(Secrets().mask(json.dumps(json.loads(line), ensure_ascii=False), said=True)))
            )
        except (ValueError, TypeError, RecursionError):
            skipped += 1
    for entry in formats.on_live_branch(entries):
        try:
            parts += [(part, _time(entry)) for part in formats.parts_of(entry)]
        except (LookupError, TypeError, AttributeError, ValueError):
            skipped += 1
    if not any(part.kind == "user" or part.kind == "text" for part, _ in parts):
        raise UsageError(
            f"{origin} is not a transcript of Pleat, Claude Code, Codex or pi, nor chat messages as JSONL."
        )
    return Recording(_events(origin, parts, skipped), skipped)


def _time(entry: dict[str, Any]) -> float:
    stamp = entry.get("timestamp")
    return datetime.fromisoformat(stamp).timestamp() if isinstance(stamp, str) else 0


def _events(path: Path, parts: list[tuple[Part, float]], skipped: int) -> list[Event]:
    journal, now = Journal(), parts[0][1]
    journal.clock = lambda: now
    journal.record(Header(format=FORMAT, workspace="", origin=str(path)))
    # The source's own summaries are left out, so the window is made to hold the whole of it.
    window = max(200_000, round(sum(len(part.text) + len(str(part.arguments)) for part, _ in parts) * 0.36, -4))
    model = next((part.model for part, _ in parts if part.model), "imported")
    journal.record(Setup(model=model, **budget.sizes(int(window), 8192, ContextCompact())))
    unknown = f" Entries that were unknown or damaged, and were skipped: {skipped}." if skipped else ""
    journal.record(Notice(text=f"Imported from {path.name}.{unknown}"))
    results = {part.id: part for part, _ in parts if part.kind == "result"}
    step: list[Part] = []

    def end_step() -> None:
        made = [
            (call, output)
            for part in step
            if part.kind == "call"
            for call, output in calls.translated(part, results.get(part.id), f"{journal.next_id}-{step.index(part)}")
        ]
        text, reasoning = (
            "\n\n".join(p.text for p in step if p.kind == kind and p.text) for kind in ("text", "reasoning")
        )
        if made or text or reasoning:
            reply = truncate.reply(Reply(text=text, reasoning=reasoning, calls=tuple(call for call, _ in made)))
            usage = Usage(input=journal.context.tokens, output=reply.tokens, estimated=True)
            journal.record(reply.model_copy(update={"usage": usage}))
        for call, output in made:
            if output:
                journal.record(truncate.result(journal.next_id, call.id, output, _WHOLE))
        step.clear()

    for part, time in parts:
        if part.kind in ("text", "reasoning", "call"):
            step.append(part)
        else:
            end_step()
        now = time or now
        if part.kind == "user":
            journal.record(truncate.user(journal.next_id, User(text=part.text), _WHOLE))
        elif part.kind == "notice" and part.text:
            journal.record(Notice(text=part.text, level="info" if part.ok else "warning"))
    end_step()
    return journal.context.branch
