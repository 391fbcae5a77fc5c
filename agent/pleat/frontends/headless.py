"""`pleat -p`: one turn with no screen. The answer goes to stdout, and progress to stderr."""

import asyncio
import contextlib
import functools
import itertools
import json
import os
import select
import signal
import sys
import threading
import time
from dataclasses import asdict
from typing import Literal, TextIO

from pleat.context import tokens
from pleat.errors import PleatError, UsageError
from pleat.session import CommandResult, Outcome, Session
from pleat.transcript.events import Event, GoalReport, Reply, Result
from pleat.transcript.live import CompactionStarted, LiveEvent, Retry, Switched
from pleat.views.rows import Rows, make_printable

Form = Literal["text", "json", "stream"]
EXIT_STATUS = {"done": 0, "limit": 1, "failed": 1, "interrupted": 130}
NEEDS_REVIEW = 3
PIPE_LIMIT = 8 << 20  # bytes
PIPE_PATIENCE = 1  # seconds of silence on standard input before the user is told what Pleat waits for


def read_input_if_piped_now() -> str:
    """Return the piped input if it starts to arrive at once, or else "".

    `ssh HOST pleat --detach` leaves standard input open for ever, so it cannot be waited for.
    """
    if not sys.stdin or sys.stdin.isatty() or select.select([sys.stdin], [], [], PIPE_PATIENCE)[0]:
        return read_piped_input()
    tell("Nothing has come on standard input, so it is not read.")
    return ""


def read_piped_input() -> str:
    """Read standard input to its end, and return it as text. Return "" if it is a terminal."""
    if not sys.stdin or sys.stdin.isatty():
        return ""
    waiting = "Waiting for standard input to end. If nothing is to be piped in, add < /dev/null."
    reminder = threading.Timer(PIPE_PATIENCE, tell, [waiting])
    reminder.start()
    try:
        data = sys.stdin.buffer.read(PIPE_LIMIT + 1)
    finally:
        reminder.cancel()
    if len(data) > PIPE_LIMIT:
        raise UsageError(
            f"Piped input is over the limit of {PIPE_LIMIT >> 20} MB. Name the file in the prompt instead."
        )
    return data.decode(json.detect_encoding(data), "replace").strip()


async def run(
    session: Session, prompt: str, piped: str, form: Form, out: TextIO, needs_goal: bool, needs_json: bool
) -> int:
    """Run one turn of the session, write its answer to `out` in the given form, and return the exit status."""
    began = time.time() - 0.001  # The time of an event is rounded.
    session.subscribe(functools.partial(_print_as_json, out) if form == "stream" else _Progress(session))
    try:
        async with session:
            if threading.current_thread() is threading.main_thread():
                for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    asyncio.get_running_loop().add_signal_handler(stop, session.cancel)
            session.end_after_one_turn()
            result = await session.submit(prompt, piped)
            while isinstance(result, CommandResult) and _goes_ahead_unasked(result):
                tell(result.whole_text)
                result = await session.submit(result.then)
            await _wait_for_evidence(session)
    except PleatError as error:
        _print_report(session, Outcome("failed", str(error)), "", began, form, out)
        raise
    outcome = result if isinstance(result, Outcome) else Outcome("done", result.whole_text)

    if needs_goal and outcome.status == "done" and session.context.active_goal:
        outcome = Outcome(
            "limit", "The goal's check has not run. --until needs a prompt for the model, outside plan mode."
        )
        tell(outcome.text)
    if needs_json and isinstance(result, CommandResult):
        outcome = Outcome("failed", "--output-schema needs a prompt for the model, not a command.")
        tell(outcome.text)
    answer = "" if needs_json and outcome.status != "done" else _find_answer(session, outcome, began)
    _print_report(session, outcome, answer, began, form, out)
    is_on_screen = isinstance(result, CommandResult) and result.is_shown and _is_also_stderr(out)
    if answer and form == "text" and not is_on_screen:
        print(make_printable(answer) if out.isatty() else answer, file=out)
    return _choose_exit_status(session, result, outcome, began)


def _choose_exit_status(session: Session, result: Outcome | CommandResult, outcome: Outcome, began: float) -> int:
    """Return the run's exit status. If a command still waits for the user's word, say so."""
    if isinstance(result, CommandResult) and result.needs_a_look:
        tell(f"Nothing was merged or pushed, because the work needs a look. After that, run `{result.then}`.")
        return NEEDS_REVIEW
    if isinstance(result, CommandResult) and result.then:
        tell(f"Nothing was pushed. `{result.then}` goes ahead.")
    goal = _find_goal_report(session, began)
    return NEEDS_REVIEW if goal and goal.needs_review else EXIT_STATUS[outcome.status]


def _goes_ahead_unasked(result: CommandResult) -> bool:
    """Return whether a command's second step follows by itself. Publishing never does, as it cannot be undone."""
    return bool(result.then) and not result.needs_a_look and result.action != "publish"


def _find_answer(session: Session, outcome: Outcome, began: float) -> str:
    """Return the answer of the turn that started at `began`, or "". A reply that the output limit cut short counts."""
    if outcome.status == "done":
        return outcome.text
    replies = (event for event in reversed(session.context.branch) if isinstance(event, Reply))
    cut_off = itertools.takewhile(lambda reply: reply.time >= began and reply.ending == "length", replies)
    return "".join(reversed([reply.text for reply in cut_off]))


def format_notification(event: Event | LiveEvent) -> str:
    """Return the escape sequence that announces a goal's end or pause, or "" for any other event.

    A terminal shows it as a notification, or else rings its bell.
    """
    if isinstance(event, GoalReport):
        return f"\x1b]9;Pleat: goal {event.verdict.replace('_', ' ')}\a\a"
    return "\x1b]9;Pleat: goal paused\a\a" if isinstance(event, Retry) and event.is_pause else ""


def tell(text: str) -> None:
    """Print a line for the user on stderr, with control characters made harmless."""
    print(make_printable(text), file=sys.stderr, flush=True)


class _Progress:
    """A listener that prints what the session does on stderr, except for the answer."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._rows = Rows(session.context, past=False)

    def __call__(self, event: Event | LiveEvent) -> None:
        if (notification := format_notification(event)) and sys.stderr.isatty():
            print(notification, end="", file=sys.stderr)
        if isinstance(event, Retry):
            tell(f"{event.text} (waiting {event.wait:.1f} s)")
        elif isinstance(event, CompactionStarted):
            tell(f"Compacting {tokens.short(event.tokens)} tokens")
        elif isinstance(event, Switched):
            self._rows = Rows(self._session.context, past=False)
        elif isinstance(event, Event):
            is_answer = isinstance(event, Reply) and not event.calls and event.ending != "interrupted"
            for row in self._rows.apply(event):
                if row.kind not in ("user", "reasoning") and not is_answer:
                    tell(row.format_plain())


async def _wait_for_evidence(session: Session) -> None:
    """Wait for the experiments that follow a turn, and say so if they take a while."""
    minutes = session.settings.agent_loop.verify_minutes
    words = f"Gathering evidence for the review, for at most {minutes:g} min. Ctrl+c skips that."
    reminder = asyncio.get_running_loop().call_later(PIPE_PATIENCE, tell, words)
    try:
        await session.wait_for_evidence()
    finally:
        reminder.cancel()


def _is_also_stderr(out: TextIO) -> bool:
    """Return whether the progress goes to the same terminal, pipe or file as `out`."""
    with contextlib.suppress(OSError, ValueError):
        return os.path.sameopenfile(out.fileno(), sys.stderr.fileno())
    return False


def _print_as_json(out: TextIO, event: Event | LiveEvent) -> None:
    fields = event.model_dump(mode="json") if isinstance(event, Event) else asdict(event)
    print(json.dumps({"type": event.type, **fields}), file=out, flush=True)


def _find_goal_report(session: Session, began: float) -> GoalReport | None:
    """Return the latest report on a goal since the time `began`, if there is one."""
    for event in reversed(session.context.branch):
        if isinstance(event, GoalReport) and event.time >= began:
            return event
    return None


def _list_refusals(session: Session, began: float) -> list[dict[str, object]]:
    """Return a JSON object for each call, and each host of a call, that was refused since the time `began`."""
    refusals: list[dict[str, object]] = []
    for event in session.context.branch:
        if not isinstance(event, Result) or event.time < began:
            continue
        reasons = [event.output.text] if event.output.refused else event.output.refused_hosts
        for text in reasons:
            call = session.context.calls[event.id]
            reason = text.removeprefix("Error: ")
            refusals.append({"id": call.id, "name": call.name, "arguments": call.parsed(), "reason": reason})
    return refusals


def _print_report(session: Session, outcome: Outcome, answer: str, began: float, form: Form, out: TextIO) -> None:
    """Print the JSON object that sums up the run. The text form has none."""
    if form == "text":
        return
    context, totals = session.context, session.usage
    goal = _find_goal_report(session, began)
    bookkeeping = {"type", "id", "parent", "time", "needs_review"}
    report = {
        "status": outcome.status,
        "answer": answer,
        "error": None if outcome.status == "done" else outcome.text,
        "session": session.id,
        "transcript": str(session.path) if session.is_saved else None,
        "steps": len(totals.steps),
        "context_tokens": context.tokens,
        "usage": {"input": totals.input, "cached": totals.cached, "output": totals.output},
        "cost": totals.cost,
        "goal": {"verdict": goal.verdict, **goal.model_dump(exclude=bookkeeping)} if goal else None,
        "refused": _list_refusals(session, began),
    }
    print(json.dumps({"type": "report", **report} if form == "stream" else report), file=out, flush=True)
