"""`pleat -p`: one turn with no screen. The answer goes to stdout, and progress to stderr."""

import asyncio
import json
import signal
import sys
import threading
from pathlib import Path

from pleat.commands import built_in
from pleat.config.loading import Configuration
from pleat.context import rows
from pleat.context.quoting import tagged
from pleat.errors import PleatError
from pleat.loop import Outcome
from pleat.safety.permissions import Asker
from pleat.session import Session
from pleat.transcript import sessions
from pleat.transcript.events import Event, Reply
from pleat.transcript.live import Activity, Signal

EXIT_STATUS = {"done": 0, "limit": 1, "failed": 1, "interrupted": 130}


async def run(config: Configuration, resume: Path | None, ask: Asker, prompt: str, piped: str, as_json: bool) -> int:
    session = Session(config, resume, ask)
    shown, first = rows.Rows(session.context, past=False), session.journal.next_id

    def progress(event: Event | Signal) -> None:
        if isinstance(event, Activity) and (event.wait is not None or event.text.startswith("Compacting")):
            _tell(event.text if event.wait is None else f"{event.text} (waiting {event.wait:.1f} s)")
        elif isinstance(event, Event):
            is_answer = isinstance(event, Reply) and not event.calls and event.ending != "interrupted"
            for row in shown.apply(event):
                if row.kind not in ("user", "thought") and not is_answer:
                    _tell(row.plain())

    session.journal.listeners.append(progress)
    async with session:
        turn = asyncio.create_task(_turn(session, prompt, piped))
        if threading.current_thread() is threading.main_thread():
            for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(stop, turn.cancel)
        await asyncio.wait([turn])
    if as_json and not turn.cancelled() and isinstance(error := turn.exception(), PleatError):
        print(json.dumps(_report(session, Outcome("failed", str(error)), "")))
    outcome = Outcome("interrupted", "Interrupted.") if turn.cancelled() else turn.result()
    last = session.context.last_reply
    partial = last.text if last and last.id >= first and last.ending == "length" else ""
    answer = outcome.text if outcome.status == "done" else partial
    if as_json:
        print(json.dumps(_report(session, outcome, answer)))
    elif answer:
        print(rows.printable(answer) if sys.stdout.isatty() else answer)
    return EXIT_STATUS[outcome.status]


async def _turn(session: Session, prompt: str, piped: str) -> Outcome:
    if named := built_in.split(prompt):
        said = await built_in.run(session, *named)
        if not (message := said.send):
            return Outcome("done", said.text)
    else:
        message = session.compose(prompt)  # only the prompt: piped text must not be able to attach files
    if piped and message.text:  # with a prompt, piped text is material to work on, and not the user's own word
        message = message.model_copy(update={"attached": f"{message.attached}\n{tagged('quoted', piped)}".strip()})
    return await session.send(message.model_copy(update={"text": message.text or piped}))


def _report(session: Session, outcome: Outcome, answer: str) -> dict[str, object]:
    totals = session.journal.usage
    return {
        "status": outcome.status,
        "answer": answer,
        "error": None if outcome.status == "done" else outcome.text,
        "session": sessions.session_id(session.path),
        "transcript": str(session.path),
        "steps": len(totals.steps),
        "context_tokens": session.context.tokens,
        "usage": {"input": totals.input, "cached": totals.cached, "output": totals.output},
        "cost": totals.cost,
    }


def _tell(text: str) -> None:
    print(rows.printable(text), file=sys.stderr, flush=True)
