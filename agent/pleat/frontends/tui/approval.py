"""A question, asked in place above the composer so that the conversation stays in view."""

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Input, Static

from pleat.frontends.tui import render
from pleat.frontends.tui.look import hints, palette_of, plain
from pleat.transcript.answers import Answer
from pleat.transcript.live import Question


class Approval(Vertical):
    """An answer ends with enter. With single keys, any sentence that held a `y` would approve."""

    BINDINGS: ClassVar[list[BindingType]] = [("up", "scroll_detail(-3)"), ("down", "scroll_detail(3)")]

    def __init__(self, question: Question) -> None:
        super().__init__()
        self.question = question
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

    def compose(self) -> ComposeResult:
        question, palette = self.question, palette_of(self.app)
        yield Static(plain(question.title, f"bold {palette.warning}"))
        with VerticalScroll(can_focus=False):
            yield Static(render.highlighted(question.detail[: render.MOST_CHARACTERS], question.language, palette))
        choices = hints(palette, "y yes", "n no", *["↑↓ scroll"] * (question.detail.count("\n") > 8))
        if question.rules:
            choices += plain("a", palette.text) + plain(f" always here: {', '.join(question.rules)}", palette.quiet)
        choices.no_wrap = False
        yield Static(choices, id="choices")
        yield Input(placeholder="A letter, or what to do instead; then enter")

    def take_focus(self) -> None:
        self.query_one(Input).focus()

    def action_scroll_detail(self, by: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=by, animate=False)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        said = event.value.strip()
        answers = dict.fromkeys(("y", "yes"), Answer(True)) | dict.fromkeys(("n", "no"), Answer(False))
        answers |= dict.fromkeys(("a", "always"), Answer(True, always=True))
        if said and not self.answer.done():
            self.answer.set_result(answers.get(said.lower(), Answer(False, note=f"The user said: {said}")))
