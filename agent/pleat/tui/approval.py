"""A question, asked in place above the composer so that the conversation stays in view."""

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Input, Static

from pleat.safety.permissions import Answer, Question
from pleat.tui import render
from pleat.tui.look import hints, palette_of, plain


class Approval(Vertical):
    BINDINGS: ClassVar[list[BindingType]] = [("y", "yes"), ("A", "always"), ("n", "no")]

    def __init__(self, question: Question) -> None:
        super().__init__()
        self.question = question
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

    def compose(self) -> ComposeResult:
        question, palette = self.question, palette_of(self.app)
        yield Static(plain(question.title, f"bold {palette.warning}"))
        with VerticalScroll():
            yield Static(render.highlighted(question.detail[: render.MOST_CHARACTERS], question.language, palette))
        choices = hints(palette, "y yes", "n no, and say why", *["↑↓ scroll"] * (question.detail.count("\n") > 8))
        if question.rules:
            choices += plain("A", palette.text) + plain(f" always here: {', '.join(question.rules)}", palette.quiet)
        choices.no_wrap = False
        yield Static(choices, id="choices")

    def take_focus(self) -> None:
        self.query_one(VerticalScroll).focus()

    def action_yes(self) -> None:
        self._give(Answer(True))

    def action_always(self) -> None:
        if self.question.rules:
            self._give(Answer(True, always=True))

    async def action_no(self) -> None:
        if not self.query(Input):
            await self.mount(field := Input(placeholder="A word for the model, or just enter"))
            field.focus()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._give(Answer(False, note=f"The user said no: {event.value}" if event.value.strip() else ""))

    def _give(self, answer: Answer) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)
