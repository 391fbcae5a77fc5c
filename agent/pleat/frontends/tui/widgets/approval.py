"""A question, asked in place above the composer so that the conversation stays in view."""

import asyncio
import time
from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Input, Static

from pleat.frontends.tui.editor import edit_text
from pleat.frontends.tui.look import get_palette, render_plain
from pleat.frontends.tui.widgets import render
from pleat.frontends.tui.widgets.composer import Composer
from pleat.frontends.tui.widgets.line_input import LineInput, restore_lines
from pleat.transcript import answers
from pleat.transcript.answers import EDIT_PLAN, Answer
from pleat.transcript.live import Question


class Approval(Vertical):
    """A menu. Nothing counts until enter is pressed, because any letter or digit may be the start of a sentence."""

    BINDINGS: ClassVar[list[BindingType]] = [("up", "move(-1)"), ("down", "move(1)")]
    declined: ClassVar[Answer] = Answer(False)  # what esc answers, where it does not interrupt the turn

    def __init__(
        self, question: Question, deaf_until: float = 0, is_command: Callable[[str], bool] = lambda text: False
    ) -> None:
        """No key answers it before `deaf_until`, by `time.monotonic`. A /command runs, and leaves it open."""
        super().__init__()
        self.question = question
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._deaf_until = deaf_until
        self._is_command = is_command
        self._shown_at = time.monotonic()
        self._keys = answers.map_keys(question)
        self._cursor = 0
        self._has_moved = False

    def compose(self) -> ComposeResult:
        question, palette = self.question, get_palette(self.app)
        yield Static(render_plain(question.title[:2000], f"bold {palette.warning}"))
        if question.detail and question.kind != "plan":  # A plan is already there, as the last reply.
            with VerticalScroll(can_focus=False):
                yield Static(render.highlight(question.detail[: render.MOST_CHARACTERS], question.language, palette))
        if self._keys:
            yield Static(self._render_choices(), id="choices")
        in_words = "your own answer" if question.kind in ("choice", "plan") else "what to do instead"
        yield LineInput(
            placeholder=f"↑↓ and enter, a key and enter, or {in_words}" if self._keys else "Type your answer"
        )

    def take_focus(self) -> None:
        self.query_one(Input).focus()

    def on_descendant_focus(self) -> None:
        self._shown_at = time.monotonic()  # The enter that sent a message must not also choose here.

    def ignore_typed_ahead(self) -> None:
        """Take no answer for a moment, as the question has only now come into view."""
        self._shown_at = time.monotonic()
        self._deaf_until = self._shown_at + answers.READING_SECONDS

    def give(self, answer: Answer) -> None:
        """Answer the question, unless it has been answered already."""
        if not self.answer.done():
            self.answer.set_result(answer)

    def turn_page(self, direction: int) -> bool:
        """Scroll the question's detail. Return False if all of it is in view."""
        detail = next((each for each in self.query(VerticalScroll) if each.max_scroll_y), None)
        if detail:
            detail.scroll_relative(y=direction * max(detail.size.height - 1, 1), animate=False)
        return detail is not None

    def action_move(self, by: int) -> None:
        if 0 <= self._cursor + by < len(self._keys):  # It does not wrap: up and enter is a habit for other things.
            self._cursor += by
            self._has_moved = True
            self.query_one("#choices", Static).update(self._render_choices())

    def on_input_submitted(self, event: Input.Submitted) -> None:
        said = restore_lines(event.value)
        if self._is_command(said):
            event.input.clear()
            self.post_message(Composer.Submitted(said))
        elif not self._has_been_seen(is_deliberate=bool(said) or self._has_moved):
            event.input.clear()
            if said and said not in self._keys:
                self.screen.query_one(Composer).give_back(said)
        elif said:
            self._answer_with(answers.interpret(self.question, said))
        elif self._keys:
            self._answer_with(list(self._keys.values())[self._cursor][1])

    def _has_been_seen(self, is_deliberate: bool) -> bool:
        """Return whether an enter that is pressed now can be meant for this question."""
        now = time.monotonic()
        if now >= max(
            self._deaf_until, self._shown_at + (answers.REACTION_SECONDS if is_deliberate else answers.READING_SECONDS)
        ):
            return True
        if not is_deliberate:
            self._shown_at = now  # A key that is held down never answers.
        return False

    def _answer_with(self, answer: Answer) -> None:
        if answer.choice == EDIT_PLAN and self.question.kind == "plan" and not self.answer.done():
            self.app.run_worker(self._edit_plan())
        else:
            self.give(answer)

    async def _edit_plan(self) -> None:
        self.give(Answer(True, edited=await edit_text(self.app, self.question.detail) or ""))

    def _render_choices(self) -> Text:
        palette, rows = get_palette(self.app), []
        for number, (key, (label, _)) in enumerate(self._keys.items()):
            if number == self._cursor:
                rows.append(render_plain(f"› {key} {label}", f"bold {palette.accent}"))
            else:
                rows.append(render_plain(f"  {key}", palette.quiet) + render_plain(f" {label}", palette.text))
        return Text("\n").join(rows)
