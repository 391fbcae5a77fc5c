"""The context inspector: every item of the next request, to see and to edit."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.screen import Screen
from textual.widgets import DataTable, Static

from pleat.context import tokens
from pleat.context.context import Context, Item
from pleat.context.messages import Message
from pleat.frontends.tui.look import get_palette, render_hints, render_plain, tell
from pleat.frontends.tui.text_editor import TextEditor
from pleat.frontends.tui.widgets.meters import Measured, MeterDetails, MeterLine, Plots, TopBar
from pleat.session import ContextEdit, Session
from pleat.transcript.events import Compaction, Fold, Pin, Result
from pleat.transcript.text import format_event_text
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


def _list_entries(context: Context, with_compacted: bool = True) -> list[ListedItem]:
    """Return an entry for each part of the next request, and then for each item that the brief stands for.

    The estimated sizes are scaled so that they add up to the size of the context.
    """
    setup = context.setup
    scale = context.tokens / max(context.fixed + context.estimate, 1)

    def describe_fixed(kind: str, size: int, about: str, text: str) -> ListedItem:
        return ListedItem(None, kind, round(size * scale), "whole", about, lambda: text, lambda: text)

    def describe_present(item: Item) -> ListedItem:
        """Return the entry for an item that the next request holds."""
        state: str = item.state
        if item.id in context.pinned or item.kind == "pin":
            state = "pinned"
        elif state == "cut":
            state = "truncated"
        size = round(item.tokens * scale)
        about = _summarise_item(item, context)
        return ListedItem(
            item.id,
            item.kind,
            size,
            state,
            about,
            lambda: _format_message(item.message),
            lambda: _format_original(item),
        )

    def describe_compacted(item: Item) -> ListedItem:
        text = "Not sent. The brief replaces it, and the model can recall it."
        about = _summarise_item(item, context)
        return ListedItem(item.id, item.kind, 0, "in the brief", about, lambda: text, lambda: _format_original(item))

    names = ", ".join(tool["name"] for tool in setup.tools)
    entries = [
        describe_fixed("system", setup.system_tokens, "the system prompt", setup.system),
        describe_fixed("schemas", setup.tool_tokens, names, json.dumps(setup.tools, indent=1, ensure_ascii=False)),
    ]
    entries += [describe_present(item) for item in context.items.values()]
    if context.brief and with_compacted:
        for id, item in context.uncompacted().items():
            if item.kind != "working_set" and id not in context.items:
                entries.append(describe_compacted(item))
    return entries


def _format_original(item: Item) -> str:
    """Return an item's full text. A working set has no original, so return the reasons for its parts."""
    if item.kind == "working_set" and isinstance(item.event, Fold | Compaction) and item.event.working_set:
        return "\n".join(["Why each part is here:", *item.event.working_set.reasons])
    return format_event_text(item.event)


def _format_message(message: Message) -> str:
    """Return a message as the model sees it: its reasoning, text, calls and images."""
    parts = [f"(thinking) {message.reasoning}"] if message.reasoning else []
    if message.text:
        parts.append(message.text)
    parts += [f"{call.name} {call.arguments}" for call in message.calls]
    parts += ["[an image]" for _ in message.images]
    return "\n\n".join(parts)


def _summarise_item(item: Item, context: Context) -> str:
    """Return one line that says what an item is about."""
    if isinstance(item.event, Result):
        again = f"({tokens.short(item.event.again)} read again) " if item.event.again else ""
        return f"{again}{context.calls[item.id].name} {context.calls[item.id].subject()}"
    if isinstance(item.event, Pin):
        return item.event.label
    if item.kind == "working_set":
        return "the working set"
    if item.kind == "brief":
        return "the user's words, the summary, the record"
    return one_line(item.message.text, 100) or f"→ {', '.join(call.name for call in item.message.calls)}"


def build_pane(title: str, text: Text | None = None, id: str | None = None) -> VerticalScroll:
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
        """Inspect the context of `measured`. With no `session`, as for a recording, it cannot be edited."""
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
        yield Horizontal(
            build_pane("what the model sees", id="sent"), build_pane("the original", id="original"), classes="panes"
        )
        yield Plots(self._measured)
        editing_keys = ["p pin", "f fold", "r restore", "e summary", "c compact"] if self._session else []
        yield Static(
            render_hints(get_palette(self.app), *editing_keys, "s sort", "g plot", "esc back"), classes="hints"
        )

    def on_resize(self) -> None:
        self.query_one(DataTable).display = not self._plots_alone
        self.query_one(".panes").display = not self._plots_alone
        plots = self.query_one(Plots)
        plots.set_class(self._plots_alone, "alone")
        plots.display = self._plots_alone or self.size.height >= 40
        self.reload()

    def reload(self) -> None:
        """Fill the table again from the context, and keep the cursor on the same item."""
        table: DataTable[Text] = self.query_one(DataTable)
        palette = get_palette(self.app)
        chosen = self._chosen
        scrolled = table.scroll_y
        self.entries = _list_entries(self._measured.context)
        if self._by_size:
            self.entries.sort(key=lambda entry: -entry.tokens)
        table.clear(columns=True)
        for label, width in {"id": 6, "kind": 7, "tokens": 6, "state": 12, "": max(self.size.width - 45, 10)}.items():
            table.add_column(label, width=width)
        for entry in self.entries:
            state = palette.warning if entry.state in ("pinned", "truncated") else palette.quiet
            table.add_row(
                render_plain(f"#{entry.id}" if entry.id and entry.kind != "working_set" else "", palette.quiet),
                render_plain(entry.kind, palette.kinds[_COLOURS[entry.kind]]),
                render_plain(f"{tokens.short(entry.tokens) if entry.tokens else '':>6}"),
                render_plain(entry.state, state),
                render_plain(
                    entry.about, palette.text if entry.state in ("whole", "pinned", "truncated") else palette.quiet
                ),
            )
        table.scroll_y = scrolled
        table.move_cursor(row=self._find_row(chosen) if chosen else 0)
        self.on_data_table_row_highlighted()
        for widget in self.query("MeterLine, MeterDetails, Plots"):
            widget.refresh()

    def _find_row(self, wanted: ListedItem) -> int:
        """Return the row of the entry with the same id and kind, or 0 if it has gone."""
        for row, entry in enumerate(self.entries):
            if entry.id == wanted.id and entry.kind == wanted.kind:
                return row
        return 0

    @property
    def _chosen(self) -> ListedItem | None:
        row = self.query_one(DataTable).cursor_row
        return self.entries[row] if row < len(self.entries) else None

    def on_data_table_row_highlighted(self) -> None:
        if entry := self._chosen:
            for id, text in (("#sent", entry.sent()), ("#original", entry.original())):
                rest = f"\n… {len(text) - PREVIEW:,} more characters" if len(text) > PREVIEW else ""
                self.query_one(id, Static).update(render_plain(text[:PREVIEW] + rest))

    def action_jump(self, to_end: int) -> None:
        self.query_one(DataTable).move_cursor(row=len(self.entries) if to_end else 0)

    def action_sort(self) -> None:
        self._by_size = not self._by_size
        self.entries = []  # With nothing chosen, the cursor goes to the top.
        self.reload()

    def action_plots(self) -> None:
        self._plots_alone = not self._plots_alone
        self.on_resize()
        self.query_one(DataTable).focus()

    def action_pin(self) -> None:
        self._edit_chosen("unpin" if self._chosen and self._chosen.state == "pinned" else "pin")

    def action_fold(self) -> None:
        self._edit_chosen("fold")

    def action_restore(self) -> None:
        self._edit_chosen("restore")

    def _edit_chosen(self, edit: ContextEdit) -> None:
        if self._session and (entry := self._chosen):
            if entry.id is None:
                tell(self.app, "That item is always sent unchanged.")
            else:
                self._report_outcome(self._session.context_editor.edit(edit, entry.id))

    def _report_outcome(self, result: asyncio.Future[Any]) -> None:
        """Tell the user if an edit has to wait for the next step, and later if it fails."""
        app = self.app

        def tell_failure(done: asyncio.Future[Any]) -> None:
            if error := done.exception():
                tell(app, str(error))

        if self._session and self._session.queued:
            tell(app, f"Queued for the next step: {self._session.queued[-1]}.")
        result.add_done_callback(tell_failure)

    def action_edit(self) -> None:
        def save(text: str | None) -> None:
            if text is not None and self._session:
                self._report_outcome(self._session.context_editor.edit_summary(text))

        if self._session and (brief := self._session.context.brief):
            self.app.push_screen(TextEditor("the summary in the brief", brief.summary), save)
        elif self._session:
            tell(self.app, "There is no summary until the first compaction.")

    def action_preview(self) -> None:
        """Show what a compaction would do, and compact if the user confirms."""
        session = self._session
        if not session:
            return

        def compact(is_confirmed: bool | None) -> None:
            if is_confirmed:
                self._report_outcome(session.submit("/compact"))

        after, summary_tokens = session.context_editor.preview_compaction()
        note = f", and a summary of at most {tokens.short(summary_tokens)}"
        self.app.push_screen(Comparison(session.context, after, note), compact)


class Comparison(Screen[bool]):
    """A compaction's before beside its after. With a `note`, it is one that has yet to be made."""

    AUTO_FOCUS = ".pane"
    BINDINGS: ClassVar[list[BindingType]] = [("escape,q", "dismiss(False)"), ("enter", "dismiss(True)")]

    def __init__(self, before: Context, after: Context, note: str = "") -> None:
        super().__init__()
        self._before, self._after, self._note = before, after, note

    def compose(self) -> ComposeResult:
        palette, before, after = get_palette(self.app), self._before, self._after
        sizes = f" {tokens.short(before.tokens)} → {tokens.short(after.tokens)}{self._note}"
        yield Static(render_plain(sizes, f"bold {palette.accent}"))
        old = self._render_side(before, after, "goes")
        new = self._render_side(after, before, "new")
        brief = render_plain(f"\n\n{after.brief.brief}" if after.brief else "", palette.quiet)
        yield Horizontal(build_pane("before", old), build_pane("after", Text.assemble(new, brief)), classes="panes")
        yield Static(
            render_hints(palette, "enter compact" if self._note else "enter items", "tab other side", "esc back"),
            classes="hints",
        )

    def _render_side(self, context: Context, other: Context, fate_if_absent: str) -> Text:
        """Return a row for each entry of `context`, marked "stays" if `other` has it too, or else `fate_if_absent`."""
        palette = get_palette(self.app)
        width = self.app.size.width // 2 - 6
        colours = {"goes": palette.quiet, "stays": palette.text, "new": palette.good}
        rows = []
        for entry in _list_entries(context, with_compacted=False):
            fate = "stays" if entry.id is None or entry.id in other.items else fate_if_absent
            row = render_plain(f"{fate:5} {tokens.short(entry.tokens):>5} {entry.kind:7} {entry.about}", colours[fate])
            row.truncate(width, overflow="ellipsis")
            rows.append(row)
        return Text("\n").join(rows)
