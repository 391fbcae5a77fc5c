"""`pleat simulate`."""

import asyncio
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from pleat.config.schema import ContextCompact, Settings
from pleat.errors import UsageError
from pleat.frontends.headless import tell
from pleat.replay import opening, simulate
from pleat.replay.bill import gathering, report
from pleat.replay.bill.pricing import SessionBill
from pleat.transcript.events import Event
from pleat.views.rows import make_printable
from pleat_tools.support.text import listed, plural

PROGRESS_LINES = 10  # where a line cannot be written over


def print_own_bill(settings: ContextCompact) -> None:
    """Print what all the user's sessions of other agents were billed, and would have cost with these settings."""
    if not (paths := gathering.find_recordings()):
        places = listed([str(folder) for folder in gathering.list_session_folders()])
        raise UsageError(f"No sessions of Claude Code, Codex or pi are in {places}. Name a file, or try `sample`.")
    if not _print_bill(_report_progress(paths, gathering.price_files(paths, settings))):
        raise UsageError(f"None of the {plural(len(paths), 'file')} found says what it was billed.")


def compare(
    names: list[str], settings: Settings, more: dict[str, ContextCompact], window: int | None, model: str
) -> None:
    """Print how the presets and `more` settings do on the named recordings, and then the recordings' bill."""
    paths = [opening.locate(name, settings) for name in names]
    windows: set[int] = set()

    def read_recordings() -> Iterator[list[Event]]:
        """Yield each recording's events, and note its window. One that cannot be read is dropped from `paths`."""
        for path in list(paths):
            try:
                events = opening.load_events(path, tell)
                yield events
                windows.add(window or simulate.find_window(events))
            except UsageError as error:
                paths.remove(path)
                if not paths:
                    raise
                tell(f"Skipped: {error}")

    tried = simulate.build_presets(settings.context_compact) | more
    scores = asyncio.run(simulate.compare(read_recordings(), tried, window, model))
    sizes = " or ".join(f"{each:,}" for each in sorted(windows))
    print(f"In a window of {sizes} tokens. --window changes that.\n")
    print(*simulate.render_table(scores), simulate.LEGEND, sep="\n")
    if not window and not model:
        bills = list(gathering.price_files(paths, next(iter(more.values()), settings.context_compact)))
        for bill in bills:
            if bill.fault:
                tell(f"Skipped in the bill: {bill.fault}")
        _print_bill(bills, before="\n")


def _print_bill(bills: Iterable[SessionBill], before: str = "") -> bool:
    """Print the bill of these sessions, and return whether there was anything to bill."""
    if counted := report.drop_repeated_requests(bills):
        print(make_printable(before + "\n".join(report.render_report(counted))))
    return bool(counted)


def _report_progress(paths: list[Path], bills: Iterator[SessionBill]) -> Iterator[SessionBill]:
    """Yield the bills, and report the progress and any damaged files on stderr."""
    is_a_screen = sys.stderr.isatty()
    every = math.ceil(len(paths) / PROGRESS_LINES)
    wipe = "\r\033[K" if is_a_screen else ""
    for done, bill in enumerate(bills, 1):
        print(wipe, end="", file=sys.stderr)
        if bill.fault:
            tell(f"Skipped: {bill.fault}")
        elif bill.damaged_lines:
            tell(f"{bill.path}: skipped {bill.damaged_lines} unknown or damaged entries.")
        if is_a_screen or done % every == 0:
            print(
                f"Read {done} of {plural(len(paths), 'file')}",
                end="" if is_a_screen else "\n",
                file=sys.stderr,
                flush=True,
            )
        yield bill
    print(wipe, end="", file=sys.stderr)
