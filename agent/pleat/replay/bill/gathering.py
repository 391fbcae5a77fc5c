"""Finding the user's recordings, and pricing them side by side. A process holds one recording at a time."""

import functools
import gc
import multiprocessing
import os
import signal
from collections.abc import Iterator
from pathlib import Path

from pleat.config.claude_code import sources
from pleat.config.schema import ContextCompact
from pleat.replay.bill import pricing
from pleat.replay.bill.pricing import SessionBill

MOST_PROCESSES = 4


def list_session_folders() -> dict[Path, str]:
    """Return where Claude Code, Codex and pi keep their sessions, each with the pattern of its files."""
    codex = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    pi = Path(os.environ.get("PI_CODING_AGENT_DIR") or Path.home() / ".pi/agent")
    return {
        sources.get_home() / "projects": "*/*.jsonl*",
        codex / "sessions": "**/*.jsonl*",
        codex / "archived_sessions": "**/*.jsonl*",
        pi / "sessions": "**/*.jsonl*",
    }


def find_recordings() -> list[Path]:
    """Return the other agents' session files.

    The oldest is first, so that a request which a later file repeats counts where it was made.
    """
    found = []
    for folder, pattern in list_session_folders().items():
        found += [path for path in folder.glob(pattern) if path.is_file()]
    return sorted(found, key=lambda path: (path.stat().st_mtime, path))


def price_files(paths: list[Path], settings: ContextCompact) -> Iterator[SessionBill]:
    """Yield the bill of each file, in order. Many files are priced in several processes."""
    price = functools.partial(pricing.price_file, settings=settings)
    if len(paths) < MOST_PROCESSES:  # Starting more processes would take longer.
        yield from map(price, paths)
        return
    count, fresh = min(os.cpu_count() or 1, MOST_PROCESSES), multiprocessing.get_context("spawn")
    with fresh.Pool(count, _set_up_worker, gc.get_threshold()) as pool:
        yield from pool.imap(price, paths)


def _set_up_worker(*gc_thresholds: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On ctrl+c, its parent ends it.
    gc.set_threshold(*gc_thresholds)
