"""A question, asked in place above the composer so that the conversation stays in view."""

import asyncio
import time
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Input, Static

from pleat.frontends.tui.editor import edit_text
from pleat.frontends.tui.look import get_palette, render_hints, render_plain
from pleat.frontends.tui.widgets import render
from pleat.frontends.tui.widgets.line_input import LineInput
from pleat.transcript.answers import EDIT_PLAN, Answer
from pleat.transcript.live import Question


class Approval(Vertical):
    """Nothing counts until enter is pressed, because any letter or digit may be the start of a sentence."""

    BINDINGS: ClassVar[list[BindingType]] = [("up", "scroll_detail(-3)"), ("down", "scroll_detail(3)")]
    declined: ClassVar[Answer] = Answer(False)  # what esc answers, where it does not interrupt the turn

    def __init__(self, question: Question) -> None:
        super().__init__()
        self.deaf_until = 0.0  # by `time.monotonic`
        self.question = question
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._keys = _map_keys(question)

    def compose(self) -> ComposeResult:
        question, palette = self.question, get_palette(self.app)
        yield Static(render_plain(question.title[:2000], f"bold {palette.warning}"))
        if question.detail and question.kind != "plan":  # A plan is already there, as the last reply.
            with VerticalScroll(can_focus=False):
                yield Static(render.highlight(question.detail[: render.MOST_CHARACTERS], question.language, palette))
        label_style = f"not bold {palette.text if question.options else palette.quiet}"
        choices = []
        for key, (label, _) in self._keys.items():
            choices.append(render_plain(key, f"bold {palette.text}") + render_plain(f" {label}", label_style))
        if question.kind == "permission" and question.detail.count("\n") > 8:
            choices.append(render_hints(palette, "↑↓ scroll"))
        if choices:
            yield Static(Text("\n" if question.options else "  ").join(choices), id="choices")
        in_words = "your own answer" if question.kind in ("choice", "plan") else "what to do instead"
        yield LineInput(placeholder=f"A key and enter, or {in_words}" if choices else "Type your answer")

    def take_focus(self) -> None:
        self.query_one(Input).focus()

    def give(self, answer: Answer) -> None:
        """Answer the question, unless it has been answered already."""
        if not self.answer.done():
            self.answer.set_result(answer)

    def action_scroll_detail(self, by: int) -> None:
        for detail in self.query(VerticalScroll):
            detail.scroll_relative(y=by, animate=False)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if time.monotonic() < self.deaf_until and event.value.strip() in self._keys:
            event.input.clear()
        elif said := event.value.strip():
            self._answer_with(said)

    def _answer_with(self, said: str) -> None:
        """Answer with what the user typed: one of the keys, or else their own words."""
        key = {"yes": "y", "no": "n", "always": "a"}.get(said.lower(), said.lower())
        if self.answer.done():
            return
        if key not in self._keys:
            is_open = self.question.kind in ("choice", "plan")
            self.give(Answer(True, choice=said) if is_open else Answer(False, note=f"The user said: {said}"))
        elif self._keys[key][1].choice == EDIT_PLAN and self.question.kind == "plan":
            self.app.run_worker(self._edit_plan())
        else:
            self.give(self._keys[key][1])

    async def _edit_plan(self) -> None:
        self.give(Answer(True, edited=await edit_text(self.app, self.question.detail) or ""))


def _map_keys(question: Question) -> dict[str, tuple[str, Answer]]:
    """Return each key that answers a question, with its label and its answer."""
    if question.kind in ("choice", "plan"):
        return {str(n): (option, Answer(True, choice=option)) for n, option in enumerate(question.options, 1)}
    keys = {"y": ("once" if question.kind == "network" else "yes", Answer(True)), "n": ("no", Answer(False))}
    if question.rules and question.kind == "network":
        keys["a"] = ("always here", Answer(True, always=True))
        keys["e"] = ("always everywhere", Answer(True, always=True, everywhere=True))
    elif question.rules:
        keys["a"] = (f"always here: {', '.join(question.rules)}", Answer(True, always=True))
    return keys
