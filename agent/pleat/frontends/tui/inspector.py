"""The context inspector: every item of the next request, to see and to edit."""

import asyncio
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.screen import Screen
from textual.widgets import DataTable, Static, TextArea

from pleat.context import tokens
from pleat.context.context import Context, Item
from pleat.context.messages import Message
from pleat.frontends.tui.look import hints, palette_of, plain, tell
from pleat.frontends.tui.widgets.meters import Measured, MeterDetails, MeterLine, Plots, TopBar
from pleat.session import ContextEdit, Session
from pleat.transcript.events import Compaction, Fold, Pin, Result
from pleat.transcript.text import text_of
from pleat.views.rows import printable
from pleat_tools.support.text import one_line

PREVIEW = 30_000  # characters
_COLOURS = {
    "system": 0,
    "schemas": 0,
    "brief": 1,
    "pin": 1,
    "user": 2,
    "reply": 2,
    "result": 4,
    "reminder": 2,
    "working_set": 5,
}


@dataclass(frozen=True)
class ListedItem:
    id: int | None
    kind: str
    tokens: int
    state: str
    about: str
    sent: Callable[[], str]
    original: Callable[[], str]


def entries(context: Context, with_compacted: bool = True) -> list[ListedItem]:
    setup, scale = context.setup, context.tokens / max(context.fixed + context.estimate, 1)

    def fixed(kind: str, size: int, about: str, text: str) -> ListedItem:
        return ListedItem(None, kind, round(size * scale), "whole", about, lambda: text, lambda: text)

    def of(item: Item, present: bool) -> ListedItem:
        if not present:
            text = "Not sent. The brief stands for it, and recall has it."
            return ListedItem(
                item.id, item.kind, 0, "in the brief", _about(item, context), lambda: text, lambda: _original(item)
            )
        state = "pinned" if item.id in context.pinned or item.kind == "pin" else item.state
        size, about = round(item.tokens * scale), _about(item, context)
        return ListedItem(
            item.id,
            item.kind,
            size,
            "truncated" if state == "cut" else state,
            about,
            lambda: _sent(item.message),
            lambda: _original(item),
        )

    names = ", ".join(tool["name"] for tool in setup.tools)
    earlier = context.uncompacted() if context.brief and with_compacted else {}
    return [
        fixed("system", setup.system_tokens, "the system prompt", setup.system),
        fixed("schemas", setup.tool_tokens, names, json.dumps(setup.tools, indent=1, ensure_ascii=False)),
        *(of(item, True) for item in context.items.values()),
        *(of(item, False) for id, item in earlier.items() if item.kind != "working_set" and id not in context.items),
    ]


def _original(item: Item) -> str:
    """A working set has no original, so the reasons for its parts are shown in that place."""
    if item.kind == "working_set" and isinstance(item.event, Fold | Compaction) and item.event.working_set:
        return "\n".join(["Why each part is here:", *item.event.working_set.reasons])
    return text_of(item.event)


def _sent(message: Message) -> str:
    parts = [
        message.reasoning and f"(thinking) {message.reasoning}",
        message.text,
        *(f"{c.name} {c.arguments}" for c in message.calls),
    ]
    return "\n\n".join(filter(None, [*parts, *("[an image]" for _ in message.images)]))


def _about(item: Item, context: Context) -> str:
    if isinstance(item.event, Result):
        again = f"({tokens.short(item.event.again)} read again) " if item.event.again else ""
        return f"{again}{context.calls[item.id].name} {context.calls[item.id].subject()}"
    if isinstance(item.event, Pin):
        return item.event.label
    named = {"working_set": "the working set", "brief": "the user's words, the summary, the record"}
    return (
        named.get(item.kind) or one_line(item.message.text, 100) or f"→ {', '.join(c.name for c in item.message.calls)}"
    )


def pane(title: str, text: Text | None = None, id: str | None = None) -> VerticalScroll:
    box = VerticalScroll(Static(text or "", id=id), classes="pane")
    box.border_title = title
    return box


class Inspector(Screen[None]):
    AUTO_FOCUS = "DataTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape,q,ctrl+t", "dismiss"), ("s", "sort"), ("g", "plots"), ("p", "pin"), ("f", "fold"), ("r", "restore"),
        ("e", "edit"), ("c", "preview"),
        Binding("home", "jump(0)", priority=True), Binding("end", "jump(1)", priority=True),
    ]  # fmt: skip

    def __init__(self, measured: Measured, session: Session | None = None) -> None:
        """A recording has no `session`, and can only be looked at."""
        super().__init__()
        self._measured = measured
        self._session = session
        self._by_size = self._plots_alone = False
        self.entries: list[ListedItem] = []

    def compose(self) -> ComposeResult:
        yield TopBar(lambda: ["context"])
        yield MeterLine(self._measured)
        yield MeterDetails(self._measured)
        yield DataTable(cursor_type="row", cursor_foreground_priority="renderable")
        yield Horizontal(pane("what the model sees", id="sent"), pane("the original", id="original"), classes="panes")
        yield Plots(self._measured)
        editing_keys = ["p pin", "f fold", "r restore", "e summary", "c compact"] if self._session else []
        yield Static(hints(palette_of(self.app), *editing_keys, "s sort", "g plot", "esc back"), classes="hints")

    def on_resize(self) -> None:
        self.query_one(DataTable).display = self.query_one(".panes").display = not self._plots_alone
        self.query_one(Plots).set_class(self._plots_alone, "alone").display = (
            self._plots_alone or self.size.height >= 40
        )
        self.reload()

    def reload(self) -> None:
        table: DataTable[Text] = self.query_one(DataTable)
        palette, chosen, scrolled = palette_of(self.app), self._chosen, table.scroll_y
        self.entries = entries(self._measured.context)
        if self._by_size:
            self.entries.sort(key=lambda entry: -entry.tokens)
        table.clear(columns=True)
        for label, width in {"id": 6, "kind": 7, "tokens": 6, "state": 12, "": max(self.size.width - 45, 10)}.items():
            table.add_column(label, width=width)
        for entry in self.entries:
            state = palette.warning if entry.state in ("pinned", "truncated") else palette.quiet
            table.add_row(
                plain(f"#{entry.id}" if entry.id and entry.kind != "working_set" else "", palette.quiet),
                plain(entry.kind, palette.kinds[_COLOURS[entry.kind]]),
                plain(f"{tokens.short(entry.tokens) if entry.tokens else '':>6}"),
                plain(entry.state, state),
                plain(entry.about, palette.text if entry.state in ("whole", "pinned", "truncated") else palette.quiet),
            )
        same = (
            n for n, entry in enumerate(self.entries) if chosen and (entry.id, entry.kind) == (chosen.id, chosen.kind)
        )
        table.scroll_y = scrolled
        table.move_cursor(row=next(same, 0))
        self.on_data_table_row_highlighted()
        for widget in self.query("MeterLine, MeterDetails, Plots"):
            widget.refresh()

    @property
    def _chosen(self) -> ListedItem | None:
        row = self.query_one(DataTable).cursor_row
        return self.entries[row] if row < len(self.entries) else None

    def on_data_table_row_highlighted(self) -> None:
        if entry := self._chosen:
            for id, text in (("#sent", entry.sent()), ("#original", entry.original())):
                rest = f"\n… {len(text) - PREVIEW:,} more characters" * (len(text) > PREVIEW)
                self.query_one(id, Static).update(plain(text[:PREVIEW] + rest))

    def action_jump(self, to_end: int) -> None:
        self.query_one(DataTable).move_cursor(row=to_end * len(self.entries))

    def action_sort(self) -> None:
        self._by_size, self.entries = not self._by_size, []
        self.reload()

    def action_plots(self) -> None:
        self._plots_alone = not self._plots_alone
        self.on_resize()
        self.query_one(DataTable).focus()

    def action_pin(self) -> None:
        self._edit("unpin" if self._chosen and self._chosen.state == "pinned" else "pin")

    def action_fold(self) -> None:
        self._edit("fold")

    def action_restore(self) -> None:
        self._edit("restore")

    def _edit(self, edit: ContextEdit) -> None:
        if self._session and (entry := self._chosen):
            if entry.id is None:
                tell(self.app, "That is in every request as it is.")
            else:
                self._follow(self._session.context_editor.edit(edit, entry.id))

    def _follow(self, result: asyncio.Future[Any]) -> None:
        app = self.app
        if self._session and self._session.queued:
            tell(app, f"Queued for the next step: {self._session.queued[-1]}.")
        result.add_done_callback(lambda done: tell(app, str(done.exception())) if done.exception() else None)

    def action_edit(self) -> None:
        def save(text: str | None) -> None:
            if text is not None and self._session:
                self._follow(self._session.context_editor.edit_summary(text))

        if self._session and (brief := self._session.context.brief):
            self.app.push_screen(SummaryEditor(brief.summary), save)
        elif self._session:
            tell(self.app, "There is no summary until the first compaction.")

    def action_preview(self) -> None:
        if session := self._session:
            after, summary_tokens = session.context_editor.preview_compaction()
            comparison = Comparison(
                session.context, after, f", and a summary of at most {tokens.short(summary_tokens)}"
            )
            self.app.push_screen(comparison, lambda go: self._follow(session.submit("/compact")) if go else None)


class Comparison(Screen[bool]):
    """A compaction's before beside its after. With a `note`, it is one that has yet to be made."""

    AUTO_FOCUS = ".pane"
    BINDINGS: ClassVar[list[BindingType]] = [("escape,q", "dismiss(False)"), ("enter", "dismiss(True)")]

    def __init__(self, before: Context, after: Context, note: str = "") -> None:
        super().__init__()
        self._before, self._after, self._note = before, after, note

    def compose(self) -> ComposeResult:
        palette, before, after = palette_of(self.app), self._before, self._after
        sizes = f" {tokens.short(before.tokens)} → {tokens.short(after.tokens)}{self._note}"
        yield Static(plain(sizes, f"bold {palette.accent}"))
        old = self._list(entries(before, False), lambda entry: "stays" if entry.id in (None, *after.items) else "goes")
        new = self._list(entries(after, False), lambda entry: "stays" if entry.id in (None, *before.items) else "new")
        brief = plain(f"\n\n{after.brief.brief}" if after.brief else "", palette.quiet)
        yield Horizontal(pane("before", old), pane("after", Text.assemble(new, brief)), classes="panes")
        yield Static(
            hints(palette, "enter compact" if self._note else "enter items", "tab other side", "esc back"),
            classes="hints",
        )

    def _list(self, listed: Iterable[ListedItem], fate: Callable[[ListedItem], str]) -> Text:
        palette, width = palette_of(self.app), self.app.size.width // 2 - 6
        colours = {"goes": palette.quiet, "stays": palette.text, "new": palette.good}
        rows = [
            plain(f"{fate(e):5} {tokens.short(e.tokens):>5} {e.kind:7} {e.about}", colours[fate(e)]) for e in listed
        ]
        for row in rows:
            row.truncate(width, overflow="ellipsis")
        return Text("\n").join(rows)


class SummaryEditor(Screen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss"), ("ctrl+s", "save")]

    def __init__(self, summary: str) -> None:
        super().__init__()
        self._summary = summary

    def compose(self) -> ComposeResult:
        yield (editor := TextArea(printable(self._summary), classes="pane"))
        editor.border_title = "the summary in the brief"
        yield Static(hints(palette_of(self.app), "ctrl+s save", "esc cancel"), classes="hints")

    def action_save(self) -> None:
        self.dismiss(self.query_one(TextArea).text)
