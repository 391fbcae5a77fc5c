"""`pleat --plain`: a chat of whole lines, with no colour and no movement of the cursor."""

import asyncio
import contextlib
import signal
import sys
import threading
import time
from pathlib import Path

from pleat.config.loading import Configuration
from pleat.errors import PleatError
from pleat.frontends.plain_input import Input
from pleat.session import CommandResult, Outcome, Session
from pleat.transcript import answers
from pleat.transcript.answers import EDIT_PLAN, Answer
from pleat.transcript.events import Event
from pleat.transcript.live import CheckStarted, CompactionStarted, LiveEvent, Question, Retry, Switched
from pleat.views.rows import Row, Rows, make_printable

_UNDO_ANSWERS = "Type y for the chosen ones, all, some numbers, or n to cancel."
EARLIER_ROWS = 10  # of a resumed session


class PlainChat:
    def __init__(self, config: Configuration, resume: Path | None, yes: bool) -> None:
        self.session = Session(config, resume, self._ask, yes=yes)
        self._rows = Rows(self.session.context)
        self._typed: asyncio.Queue[str | None] = asyncio.Queue()  # None is the end of the input.
        self._answer: asyncio.Future[str | None] | None = None  # while a question is open
        self._input = Input()
        self._one_question = asyncio.Lock()
        self._pending: set[asyncio.Task[None]] = set()
        self._has_input = True
        self._deaf_until = 0.0  # Before this, a line is no answer.
        self._half_typed = ""  # Nor is the line that was being typed when the question came.

    async def run(self, prompt: str) -> int:
        """Chat until the user leaves, and return the exit status."""
        with self._input:
            await self._chat(prompt)
        return 0

    async def _chat(self, prompt: str) -> None:
        session, loop = self.session, asyncio.get_running_loop()
        _say(f"Pleat works in {session.root}, with {session.llm.model}.")
        _say("/help lists the commands. Ctrl+c stops the work, and ctrl+d leaves.")
        self._print_earlier_rows()
        session.presence.is_chat = True
        session.presence.is_attached = lambda: self._has_input
        session.subscribe(self._on_event)
        loop.add_signal_handler(signal.SIGINT, self._interrupt)
        loop.add_signal_handler(signal.SIGCONT, self._input.take_terminal)
        for ending in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(ending, self._quit)
        threading.Thread(target=self._read_input, args=[loop], daemon=True).start()
        async with session:
            text: str | None = prompt
            while text is not None:
                if text.strip():
                    self._submit(text)
                elif not session.busy:
                    _show_prompt()
                text = await self._typed.get()
            await asyncio.gather(*self._pending)

    def _read_input(self, loop: asyncio.AbstractEventLoop) -> None:
        """Pass each message to the loop. It blocks until the input ends."""
        with contextlib.suppress(OSError, RuntimeError):
            for message in self._input.read_messages():
                loop.call_soon_threadsafe(self._take, message)
        with contextlib.suppress(RuntimeError):  # The chat has ended.
            loop.call_soon_threadsafe(self._take, None)

    def _take(self, text: str | None) -> None:
        """Give what was typed to the open question, or else to the chat."""
        self._has_input = text is not None
        is_typed_ahead = text is not None and sys.stdin.isatty() and time.monotonic() < self._deaf_until
        was_begun = bool(text and self._half_typed and text.lstrip().startswith(self._half_typed))
        self._half_typed = ""
        is_for_chat = is_typed_ahead or was_begun or self.session.is_command(text or "")
        is_answer = self._answer is not None and not self._answer.done() and not is_for_chat
        if self._answer and is_answer:
            self._answer.set_result(text)
            self._deaf_until = time.monotonic() + answers.READING_SECONDS  # It may be typed twice.
        if text is None or not is_answer:
            self._typed.put_nowait(text)

    def _submit(self, text: str) -> None:
        was_busy, result = self.session.busy, self.session.submit(text)
        if was_busy and self.session.queued:
            _say("Queued. The question is still open." if self._answer and not self._answer.done() else "Queued.")
        task = asyncio.create_task(self._print_result(result))
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)

    async def _print_result(self, pending: asyncio.Future[Outcome | CommandResult]) -> None:
        try:
            result = await pending
        except PleatError as error:
            _say(f"error: {self.session.mask(str(error))}")
        else:
            if isinstance(result, CommandResult):
                if result.action == "quit":
                    self._quit()
                    return
                if not result.is_shown:
                    _say(result.whole_text)
                if result.then:
                    _say(f"To go ahead, type: {result.then}")
        await asyncio.sleep(0)  # The session is idle only once its queue has moved on.
        if not self.session.busy and self._has_input:
            _show_prompt()

    def _interrupt(self) -> None:
        self._input.drop_typing()
        if not self.session.busy:
            _say("\nCtrl+d or /quit leaves.")
            _show_prompt()
        for text in self.session.cancel():
            _say(f"Not sent: {text}")

    def _quit(self) -> None:
        self.session.cancel()
        self._take(None)

    def _on_event(self, event: Event | LiveEvent) -> None:
        if isinstance(event, Switched):
            self._rows = Rows(self.session.context)
            self._print_earlier_rows()
        elif isinstance(event, Retry):
            _say(f"{event.text} (waiting {event.wait:.0f} s)")
        elif isinstance(event, CompactionStarted):
            _say("Compacting.")
        elif isinstance(event, CheckStarted):
            _say("Checking the goal.")
        elif isinstance(event, Event):
            for row in self._rows.apply(event):
                if row.kind != "user":
                    _print_row(row)
                elif row.text.startswith("!") or row.attachments:
                    _say("\n".join(row.attachments) or row.attached_text)

    def _print_earlier_rows(self) -> None:
        for row in self._rows.rows[-EARLIER_ROWS:]:
            _print_row(row)

    async def _ask(self, question: Question) -> Answer:
        """Print a question with its choices, and return the first answer that is typed after that."""
        async with self._one_question:
            if not self._has_input:
                return await answers.decline_unasked(question)
            self._deaf_until = max(self._deaf_until, time.monotonic() + answers.REACTION_SECONDS)
            self._half_typed = self._input.typed.strip()
            _say(("\n" if self._half_typed else "") + _format_question(question))
            while (said := await self._read_answer()) is not None:
                if answer := _interpret(question, said.strip()):
                    return answer
                _say(_UNDO_ANSWERS if question.kind == "undo" else "Type a key from the list, or your own words.")
            return Answer(False, cancels=True)

    async def _read_answer(self) -> str | None:
        _show_prompt("Your answer: ")
        self._answer = asyncio.get_running_loop().create_future()
        return await self._answer


def _format_question(question: Question) -> str:
    lines = [f"Question: {question.title}"]
    if question.kind == "undo":
        for number, item in enumerate(question.options):
            lines.append(f"  {number + 1}: {item}{'' if number in question.ticked else ' (not chosen)'}")
        return "\n".join([*lines, _UNDO_ANSWERS])
    if question.detail and question.kind != "plan":  # A plan has just been printed.
        lines.append(question.detail)
    lines += (f"  {key}: {label}" for key, (label, _) in answers.map_keys(question).items() if label != EDIT_PLAN)
    return "\n".join(lines)


def _interpret(question: Question, said: str) -> Answer | None:
    """Return the answer that some typed words are, or None if the user must answer again."""
    if question.kind != "undo":
        return answers.interpret(question, said) if said else None
    words = said.lower().replace(",", " ").split()
    numbers = {str(index + 1): index for index in range(len(question.options))}
    if words and all(word in numbers for word in words):
        return Answer(True, ticked=tuple(sorted({numbers[word] for word in words})))
    known = {"y": Answer(True, ticked=question.ticked), "all": Answer(True), "n": Answer(False, cancels=True)}
    return known.get({"yes": "y", "no": "n"}.get(said.lower(), said.lower()))


def _print_row(row: Row) -> None:
    if row.kind == "tool":
        _say("\n  ".join([f"Tool: {row.format_line()}", *row.effects, *row.concerns, *row.failure_lines]))
    elif row.kind == "reply":
        _say(f"Pleat: {row.text}")
    elif row.kind == "compaction":
        _say(row.text.replace("→", "to"))
    elif row.kind != "reasoning":
        _say(row.format_plain())


def _say(text: str) -> None:
    if text:
        with contextlib.suppress(OSError):  # The terminal has gone.
            print(make_printable(text), flush=True)


def _show_prompt(text: str = "> ") -> None:
    with contextlib.suppress(OSError):
        print(text, end="", flush=True)
