"""The review: a list of what needs a look and of the hunks, beside the one that is chosen."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.screen import Screen
from textual.widgets import Input, OptionList, Static

from pleat.errors import PleatError
from pleat.frontends.tui.look import Palette, get_palette, render_hints, render_plain, tell
from pleat.frontends.tui.text_editor import TextEditor
from pleat.frontends.tui.widgets import render
from pleat.frontends.tui.widgets.line_input import LineInput, restore_lines
from pleat.session import Session
from pleat.views import diff_lines
from pleat.views.diff_lines import DiffLine
from pleat.views.review import Flag, Hunk, Review
from pleat_tools.support.text import listed, one_line

WIDE = 120  # columns from which the list stands beside the hunk
NEXT_SCOPE = {"session": "turn", "turn": "base"}
Entry = Flag | Hunk | str


class ReviewScreen(Screen[str]):
    """It is dismissed with a draft for the message box, or with nothing."""

    AUTO_FOCUS = "#entries"
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (WIDE, "wide")]  # noqa: RUF012 (Textual declares it so)
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape,q", "back"),
        ("w", "why"),
        ("r", "revert"),
        ("u", "bring_back"),
        ("c", "comment"),
        ("s", "scope"),
        ("b", "bisect"),
        ("m", "merge"),
        ("e", "edit_message"),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    def __init__(
        self, session: Session, review: Review, send: Callable[[str, str], None], merge: str = "", message: str = ""
    ) -> None:
        """`send` takes a message or a command, and what is quoted with it.

        `merge` is the command that m sends, and `message` is proposed for its commit.
        """
        super().__init__()
        self._session = session
        self._review = review
        self._send = send
        self._merge = merge
        self._proposed = self._message = message
        self._entries: list[Entry] = []
        self._lines: list[DiffLine] = []
        self._shows_why = False
        self._warned_of = ""  # the key of a hunk that has somebody else's lines
        self._reverts: list[int] = []  # the ids of their events

    def compose(self) -> ComposeResult:
        yield Static(id="title")
        with Container(id="both"):
            yield OptionList(id="entries")
            with Vertical(classes="pane"):
                yield Static(id="about")
                yield OptionList(id="lines")
        yield LineInput(select_on_focus=False)
        if self._merge:
            yield Static(self._render_message(), id="message")
            keys = ["m merge", "s squash", "e edit", "w why", "r revert", "u undo", "c comment", "esc back"]
        else:
            keys = ["tab lines", "w why", "r revert", "u undo", "c comment", "b bisect", "s scope", "esc back"]
        yield Static(render_hints(get_palette(self.app), *keys), classes="hints")

    def on_mount(self) -> None:
        self.query_one(Input).display = False
        self._show_review(self._review, 0)
        if not self._merge:
            self._reload_when_complete()

    @work(group="waiting")
    async def _reload_when_complete(self) -> None:
        """Show the rest of the work once a running turn has ended, and then the evidence once that is in."""
        if self._session.busy:
            while self._session.busy:
                await asyncio.sleep(0.1)
            await self._reload(self._review.scope)
        last_event = self._session.context.branch[-1]
        await self._session.wait_for_evidence()
        if self._session.context.branch[-1] is not last_event and not self.query_one(Input).display:
            await self._reload(self._review.scope)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether a key's action applies now. While a comment is being written, a letter never acts."""
        changing = ("revert", "bring_back", "scope", "bisect", "merge", "edit_message")
        return action not in changing or not self.query_one(Input).display

    def _show_review(self, review: Review, chosen: int) -> None:
        """List a review's entries, with the cursor on the one at index `chosen`."""
        palette, self._review = get_palette(self.app), review
        self._entries = _list_entries(review)
        title = render_plain(f"{review.title}: {review.totals}", f"bold {palette.accent}")
        if review.flags:
            title += render_plain(f" · {len(review.flags)} to look at", palette.warning)
        self.query_one("#title", Static).update(title)
        entries = self.query_one("#entries", OptionList).set_options(
            _render_label(each, palette) for each in self._entries
        )
        entries.highlighted = min(chosen, len(self._entries) - 1) if self._entries else None
        self._show_chosen()

    @property
    def _chosen(self) -> Entry:
        index = self.query_one("#entries", OptionList).highlighted
        return "" if index is None else self._entries[index]

    @property
    def _hunk(self) -> Hunk | None:
        """The chosen hunk, or the one that the chosen flag is about."""
        chosen = self._chosen
        if isinstance(chosen, Flag):
            return None if chosen.hunk is None else self._review.hunks[chosen.hunk]
        return chosen if isinstance(chosen, Hunk) else None

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if event.option_list.id == "entries":
            self._show_chosen()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if event.option_list.id == "entries":
            self.action_why()
        else:
            self.action_comment()

    def _show_chosen(self) -> None:
        """Fill the pane with the chosen entry: a hunk's diff or its causes, a flag's detail, or a remark."""
        palette, chosen, hunk = get_palette(self.app), self._chosen, self._hunk
        about = [render_plain(one_line(chosen.text, 400), palette.warning)] if isinstance(chosen, Flag) else []
        if hunk:
            if hunk.cause.request:
                about.append(render_plain(f"“{one_line(hunk.cause.request, 140)}”", palette.text))
            about.append(render_plain(hunk.caption, palette.quiet))
        if hunk and not self._shows_why:
            self._lines = _parse_hunk(hunk)
            rows = [gutter + text for gutter, text in render.draw_diff_rows(self._lines, hunk.path, palette)]
        elif self._review.answer and chosen is self._entries[0]:
            self._lines = []
            rows = self._render_answer()
        else:
            self._lines = []
            rows = [render_plain(row) for row in self._explain_chosen().split("\n")[: render.MOST_LINES]]
        self.query_one(".pane").border_title = render_plain(hunk.place if hunk else "")
        self.query_one("#about", Static).update(Text("\n").join(about))
        lines = self.query_one("#lines", OptionList).set_options(rows)
        lines.highlighted = _find_first_change(self._lines) if rows else None

    def _render_answer(self) -> list[Text]:
        """Return the lines of the agent's closing words, drawn as Markdown."""
        width = self.query_one("#lines").size.width or self.size.width // (2 if self.size.width >= WIDE else 1) - 4
        strips = render.draw_markdown(self._review.answer, width - 4, get_palette(self.app))[: render.MOST_LINES]
        return [Text.assemble(*((each.text, each.style or "") for each in strip)) for strip in strips]

    def _explain_chosen(self) -> str:
        """Return the causes of the chosen hunk, or the detail of the chosen flag, or the chosen remark."""
        if hunk := self._hunk:
            return _explain_hunk(hunk)
        chosen = self._chosen
        return chosen.detail if isinstance(chosen, Flag) else str(chosen)

    def action_page(self, direction: int) -> None:
        lines = self.query_one("#lines", OptionList)
        lines.highlighted = max((lines.highlighted or 0) + direction * lines.size.height, 0)

    def action_why(self) -> None:
        self._shows_why = not self._shows_why
        self._show_chosen()

    def action_back(self) -> None:
        if self.query_one(Input).display:
            self._close_comment()
        else:
            self.dismiss("")

    def action_merge(self, option: str = "") -> None:
        if self._merge:
            self.dismiss("")
            edited = "" if self._message == self._proposed else self._message
            self._send(f"{self._merge} {option}\n{edited}".strip(), "")

    @work(group="review")
    async def action_edit_message(self) -> None:
        if self._merge and (text := await self.app.push_screen_wait(TextEditor("the commit's message", self._message))):
            self._message = text
            self.query_one("#message", Static).update(self._render_message())

    def _render_message(self) -> Text:
        palette = get_palette(self.app)
        label = "Squash as: " if self._merge.endswith("squash") else "Commit as: "
        return render_plain(label, palette.quiet) + render_plain(self._message.partition("\n")[0], palette.text)

    def action_bisect(self) -> None:
        self.dismiss(f"/bisect {self._review.failing_command}")

    def action_scope(self) -> None:
        if self._merge:  # What is shown is what will be merged, so s has another use.
            self.action_merge("squash")
        else:
            self._show_next_scope()

    @work(group="review")
    async def _show_next_scope(self) -> None:
        following = NEXT_SCOPE.get(self._review.scope, "session")
        try:
            self._show_review(await self._session.review(following), 0)
        except PleatError:  # There is no turn yet, or no repository.
            await self._reload("session")

    @work(group="review")
    async def action_revert(self) -> None:
        if (hunk := self._hunk) and self._require_idle():
            if hunk.is_outside and self._warned_of != hunk.key:
                self._warned_of = hunk.key
                tell(self.app, "The agent did not write all of this hunk. Press r again to revert it anyway.")
                return
            self._warned_of = ""
            with self._tell_errors():
                self._reverts.append(await self._session.revert(self._review, hunk))
                tell(self.app, f"Reverted {hunk.place}. u brings it back.")
            await self._reload(self._review.scope)

    @work(group="review")
    async def action_bring_back(self) -> None:
        if self._reverts and self._require_idle():
            with self._tell_errors():
                await self._session.command(f"/redo #{self._reverts.pop()}")
                tell(self.app, "The change is back.")
            await self._reload(self._review.scope)

    def action_comment(self) -> None:
        if self._chosen:
            box = self.query_one(Input)
            box.placeholder = render_plain(f"To the model, on {self._locate_comment()[0]}").plain
            box.display = True
            box.focus()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.value.strip():
            place, quoted = self._locate_comment()
            self._send(f"On {place}: {restore_lines(event.value)}", quoted)
            tell(self.app, "Sent to the model.")
        self._close_comment()

    def _close_comment(self) -> None:
        box = self.query_one(Input)
        box.value, box.display = "", False
        self.query_one("#entries").focus()

    def _locate_comment(self) -> tuple[str, str]:
        """Return the name of what a comment would be on, and the text that stands there."""
        chosen, hunk = self._chosen, self._hunk
        if not hunk:
            return "this, from the review", chosen.text if isinstance(chosen, Flag) else str(chosen)
        index = self.query_one("#lines", OptionList).highlighted
        line = self._lines[index] if index is not None and self._lines else None
        if not line or not line.number:
            return hunk.place, hunk.diff[:2000]
        place = f"{hunk.path}:{line.number}"
        if line.sign == "-":
            place += ", a removed line"
        return place, line.text

    async def _reload(self, scope: str) -> None:
        with self._tell_errors():
            review = await self._session.review(scope)
            if self.is_attached:  # A question closes this screen.
                self._show_review(review, self._find_place_in(review))

    def _find_place_in(self, review: Review) -> int:
        """Return the index of the chosen hunk in a newer review, or else of the next hunk that is still there."""
        cursor = self.query_one("#entries", OptionList).highlighted or 0
        places = {each.key: index for index, each in enumerate(_list_entries(review)) if isinstance(each, Hunk)}
        if isinstance(self._chosen, Hunk):
            nearest_first = (*self._entries[cursor:], *reversed(self._entries[:cursor]))
            keys = (each.key for each in nearest_first if isinstance(each, Hunk))
            return next((places[key] for key in keys if key in places), cursor)
        return cursor

    def _require_idle(self) -> bool:
        """Return whether the session is idle, and tell the user to wait if it is not."""
        if self._session.busy:
            tell(self.app, "The agent is working. Wait for it, or stop it first.")
        return not self._session.busy

    @contextlib.contextmanager
    def _tell_errors(self) -> Iterator[None]:
        """Catch a PleatError in the block, and show it as a passing remark."""
        try:
            yield
        except PleatError as error:
            tell(self.app, self._session.mask(str(error)))


def _list_entries(review: Review) -> list[Entry]:
    answer = [f"The agent: {review.answer}"] if review.answer else []
    return [*answer, *review.flags, *review.hunks, *review.remarks]


def _parse_hunk(hunk: Hunk) -> list[DiffLine]:
    """Return the lines of a hunk's diff that the pane shows: no heading, and no more than the limits."""
    lines = diff_lines.parse(render_plain(hunk.diff[: render.MOST_CHARACTERS]).plain)
    if hunk.line:
        lines = lines[1:]
    return lines[: render.MOST_LINES]


def _find_first_change(lines: list[DiffLine]) -> int:
    """Return the index of the first added line among the top eight, or else of the first removed one, or 0."""
    signs = [line.sign for line in lines[:8]]
    for sign in "+-":
        if sign in signs:
            return signs.index(sign)
    return 0


def _render_label(entry: Entry, palette: Palette) -> Text:
    """Return an entry's row in the list."""
    if isinstance(entry, str):
        return render_plain(f"· {one_line(entry, 200)}", palette.quiet)
    if isinstance(entry, Flag):
        return render_plain(
            f"! {one_line(entry.text, 200)}", palette.bad if entry.kind == "check_failed" else palette.warning
        )
    return Text.assemble(
        _render_mark(entry, palette),
        render_plain(f"{one_line(entry.place, 100)} ", palette.text),
        render_plain(f"+{len(entry.added)} ", palette.good),
        render_plain(f"−{len(entry.removed)} ", palette.bad),
        render_plain("outside " if entry.is_outside else "", palette.accent),
        render_plain(
            "" if entry.cause.is_outside else one_line(entry.cause.line.removesuffix(f" {entry.path}"), 100),
            palette.quiet,
        ),
    )


def _render_mark(hunk: Hunk, palette: Palette) -> Text:
    """Return a hunk's mark: ? if no check has covered it, ○ if the check does not need it, and otherwise ✓."""
    if not hunk.checked:
        return render_plain("? ", palette.warning)
    return render_plain("○ ", palette.quiet) if hunk.evidence == "not_needed" else render_plain("✓ ", palette.good)


def _explain_hunk(hunk: Hunk) -> str:
    """Return what caused a hunk: for each cause, the request, the call, and the lines that it wrote."""
    parts = []
    for cause in reversed(hunk.causes):
        if cause.request:
            parts.append(f"> {cause.request}")
        parts.append(f"▸ {cause.line}")
        if len(hunk.causes) > 1 and (spans := hunk.list_spans_of(cause)):
            parts.append(f"It wrote line {listed([f'{a}–{b}' if b > a else str(a) for a, b in spans])}.")
        parts += [cause.command or cause.detail, ""]
    return "\n".join(parts)
