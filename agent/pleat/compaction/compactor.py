"""The three layers, as things done to a journal. The loop says when; `simulate` runs the same code."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from pleat.compaction import micro, policy, summary, truncate, working_set
from pleat.compaction.brief import user_messages, writer
from pleat.compaction.brief.user_messages import UserMessages
from pleat.compaction.budget import Budget, request_limit
from pleat.config.schema import ContextCompact
from pleat.context import tokens
from pleat.context.context import Context, Item
from pleat.errors import PleatError, TranscriptError
from pleat.journal import Journal
from pleat.transcript.events import Compaction, Fold, Instructions, Notice, Replacement, Result, Summary, WorkingSet
from pleat.transcript.live import Activity
from pleat_tools.support.text import listed

Trigger = Literal["auto", "overflow", "tool", "user"]
NO_FILES = WorkingSet(text="", tokens=0)
SHRINKS_WELL = 0.7  # an automatic compaction must leave no more than this share of what it replaces


@dataclass
class Compactor:
    journal: Journal
    settings: ContextCompact
    ask: summary.Ask
    read: working_set.Reader
    remember: Callable[[str, str], Awaitable[None]] | None = None
    summary_model: str | None = None
    _summary_due: bool = field(default=False, init=False)
    _declined_at: int = field(default=0, init=False)  # the size at which a compaction last would not have paid

    @property
    def context(self) -> Context:
        return self.journal.context

    @property
    def budget(self) -> Budget:
        return Budget.of(self.context, self.settings)

    @property
    def limit(self) -> int:
        setup = self.context.setup
        return request_limit(setup.window, setup.max_output, self.settings.thresholds.hard_stop)

    @property
    def room_for_pins(self) -> int:
        return self.budget.pins - sum(pin.tokens for pin in self.context.pins.values())

    # Layer 1

    def micro_compact(self) -> None:
        keep, self._summary_due = self.settings.keep_recent_tool_results, False
        if self.context.just_restored:  # what the user has brought back is not folded again at once
            return
        if keep != "auto":
            old = micro.all_but(self.context, keep, self.budget)
            self.fold(old, NO_FILES if self._hides_a_change(old) else None)
            return
        plan = policy.decide(self.context, self.settings, self.budget, self.journal.clock())
        # A fold just before a summary would throw away the cache that the summary is about to use.
        self._summary_due = plan.move == "summarise" and self._worth_compacting()
        if plan.move != "wait" and not self._summary_due:
            self._fold_around(plan.recent)

    def fold(self, items: list[Item], files: WorkingSet | None = None) -> None:
        if replacements := tuple(filter(None, (micro.fold(item, self.context) for item in items))):
            self.journal.record(Fold(replacements=replacements, working_set=files))

    def _hides_a_change(self, old: list[Item]) -> bool:
        """Whether folding these would leave a brief's working set out of date with nothing in view to say so."""
        made = next((-id for id in self.context.items if id < 0), None)
        if made is None or not old:
            return False
        last = max(item.id for item in old)
        since = itertools.takewhile(lambda event: event.id > made, reversed(self.context.branch))
        return any(e.id <= last and (e.type == "change" or (isinstance(e, Result) and e.output.diff)) for e in since)

    def _fold_around(self, recent: list[Item]) -> None:
        old = micro.before(self.context, recent, self.budget)
        if any(micro.fold(item, self.context) for item in reversed(old)):
            after = next((item.id for item in reversed(old) if item.kind in ("result", "user", "brief")), 0)
            self.fold(old, working_set.build(self.context, recent, self.budget.working_set, self.read, after))

    # Layers 2 and 3

    def over_threshold(self) -> bool:
        context, setup = self.context, self.context.setup
        over = context.tokens > setup.ceiling or context.conversation_tokens > setup.threshold > 0
        return self._summary_due or (over and not context.just_restored and self._worth_compacting())

    def split(self) -> tuple[list[Item], list[Item]]:
        """What a compaction would drop and what it would keep. Pins are neither: they follow the brief."""
        kept = micro.unseen(self.context)
        staying = {item.id for item in kept}
        return [item for item in self.context.items.values() if item.id not in staying and item.kind != "pin"], kept

    def draft(
        self, text: str, trigger: Trigger = "user", warning: str = "", chosen: Instructions | None = None
    ) -> Compaction:
        """The compaction that a summary would give. Nothing is recorded."""
        (dropped, kept), budget = self.split(), self.budget
        path = str(self.journal.file.path) if self.journal.file else "not saved"
        chosen = chosen or self._messages(kept).carried
        written = writer.write(self.context, dropped, text, chosen, path, self.settings, budget)
        gone_before = self.context.brief.left_out if self.context.brief else ()
        if leaving := [f"#{id}" for id in written.left_out if id not in gone_before]:
            warning += (
                f" Your messages no longer all fit. These are now left out, or only quoted: {listed(leaving)}. "
                "The model can recall them, and /pin #ID keeps one in view."
            )
        size = truncate.size(written.text) + truncate.size(writer.ACKNOWLEDGEMENT)
        # A small context must come out smaller too, so the working set takes only part of what is freed.
        freed = sum(item.tokens for item in dropped)
        spare = min(
            budget.brief - size + min(written.instruction_tokens, budget.room // 10),
            (freed * SHRINKS_WELL - size) * 0.9,
        )
        files = working_set.build(self.context, kept, int(min(budget.working_set, spare)), self.read)
        return Compaction(
            trigger=trigger,
            brief=written.text,
            acknowledgement=writer.ACKNOWLEDGEMENT,
            summary=text,
            kept=tuple(item.id for item in kept),
            working_set=files if files.text else None,
            facts=written.facts,
            facts_kept=written.facts_kept,
            instructions=chosen,
            left_out=written.left_out,
            warning=warning.strip(),
            tokens=size,
            before=self.context.tokens,
            after=self.context.size_with(self.context.estimate - freed + size + files.tokens),
        )

    async def compact(self, trigger: Trigger, focus: str = "") -> Compaction | None:
        """One event at the very end makes the change, so an interrupt leaves the old context or the new."""
        self._summary_due = False
        dropped, kept = self.split()
        if all(item.kind in ("brief", "files") for item in dropped):
            return None
        if self.journal.file:
            self.journal.file.sync()
        self.journal.emit(Activity(f"Compacting {tokens.short(self.context.tokens)} tokens"))
        chosen, warning = None, ""
        try:
            text, chosen = await self._summarise(dropped, kept, focus)
        except TranscriptError:
            raise
        except PleatError as error:
            text = writer.digest(self.context, dropped, self.budget.summary)
            warning = f"No summary ({str(error).rstrip('.')}). The brief has a digest in its place."
        compaction = self.draft(text, trigger, warning, chosen)
        if trigger in ("auto", "overflow") and compaction.tokens >= sum(item.tokens for item in dropped):
            self._declined_at = self.context.uncompacted_tokens
            return None
        return self.journal.record(compaction)

    def _worth_compacting(self) -> bool:
        dropped, kept = self.split()
        size, budget = sum(item.tokens for item in dropped if item.kind != "files"), self.budget
        allowed = min(size * SHRINKS_WELL, size - budget.least_gain)
        if self._declined_at and 0 <= self.context.uncompacted_tokens - self._declined_at < min(
            size // 4, budget.lists * 4
        ):
            return False
        last = next((event for event in reversed(self.context.branch) if isinstance(event, Summary)), None)
        expected = min(budget.summary, tokens.count(last.text) if last else size // 4)
        written = writer.write(self.context, dropped, "", self._messages(kept).carried, "", self.settings, budget)
        if tokens.count(written.text) + expected < allowed:
            return True
        self._declined_at = self.context.uncompacted_tokens
        return False

    def _messages(self, kept: list[Item]) -> UserMessages:
        return UserMessages(self.context, {item.id for item in kept}, self.budget)

    async def _summarise(self, dropped: list[Item], kept: list[Item], focus: str) -> tuple[str, Instructions]:
        context, setup, budget = self.context, self.context.setup, self.budget
        model = self.summary_model or setup.model
        messages = self._messages(kept)
        about_messages = messages.question()
        question = summary.instruction(budget.summary, focus, self.remember is not None, about_messages)
        max_output = min(self.settings.summary_max_tokens, setup.window // 4)
        room = int((setup.window * 0.95 - max_output) / context.scale)
        needed = context.fixed + context.estimate - sum(item.tokens for item in kept) + tokens.count(question)
        text = ""
        if model == setup.model and needed <= room:
            try:
                text = await summary.in_place(self.ask, model, question, kept[0].id if kept else 0, max_output)
            except summary.AskAgain:
                room = min(room, int((self.context.setup.window * 0.95 - max_output) / context.scale))
        while not text:
            try:
                text = await summary.in_parts(self.ask, model, question, summary.log_of(dropped), room, max_output)
            except summary.TooLong as error:
                if (room := min(room // 2, error.room or room)) < 500:
                    raise
        chosen = messages.review(text) if about_messages else messages.carried
        text, notes = summary.split_notes(user_messages.without_choices(text))
        if self.remember:
            for name, note in list(notes.items())[:3]:
                await self.remember(name, note)
        saved = next((event.id for event in reversed(context.branch) if isinstance(event, Summary)), 0)
        return truncate.middle(
            text, budget.summary, saved
        ) or text, chosen  # from the middle: the next step is at the end

    # The hard stop

    async def make_fit(self) -> None:
        """Nothing is sent until the request fits: fold, then summarise, then cut what the model has not yet seen."""
        if self.context.tokens > self.limit:
            self.fold(micro.before(self.context, micro.unseen(self.context), self.budget), NO_FILES)
        if self.context.tokens > self.limit and self._worth_compacting():
            await self.compact("overflow")
        for _ in range(len(self.context.items) + 8):
            if self.context.tokens <= self.limit:
                return
            if not self._cut_largest():
                break
        if self.context.tokens > self.limit and await self.compact("overflow"):
            self._cut_largest()
        if self.context.tokens > self.limit:
            raise PleatError(
                f"The request needs {self.context.tokens:,} tokens, but the window has room for {self.limit:,}. "
                "Remove pins, rules or tools, or use a model with a larger window."
            )

    def _cut_largest(self) -> bool:
        context = self.context
        free = [item for item in context.items.values() if item.kind != "pin" and item.id not in context.pinned]
        excess = int((context.tokens - self.limit) / context.scale) + 50
        for item in sorted(free, key=lambda item: (item.kind == "brief", item.kind != "files", -item.tokens)):
            if item.kind == "files":
                self.journal.record(Fold(working_set=NO_FILES))
                return True
            if new := micro.fold(item, context) if item.kind == "reply" else _cut(item, context, excess):
                self.journal.record(Fold(replacements=(new,)))
                if item.kind in ("user", "brief"):
                    text = f"To fit the window, the middle of #{item.id} is left out. It holds your words."
                    self.journal.record(Notice(text=text, level="warning"))
                return True
        return False


def _cut(item: Item, context: Context, excess: int) -> Replacement | None:
    event = item.event
    whole = (
        event.output.report or event.output.text if isinstance(event, Result) else context.original(event).message.text
    )
    text = truncate.middle(whole, max(item.tokens - excess, item.tokens // 3, 120), item.id) or whole
    text += "\n[Its pictures did not fit.]" * bool(item.message.images)
    size = truncate.size(text)
    return Replacement(id=item.id, text=text, tokens=size, state="cut") if size < item.tokens - 10 else None
