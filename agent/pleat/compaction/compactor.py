"""What the three layers work with: a journal, the settings, a model to write summaries, and the files."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pleat.compaction import summary
from pleat.compaction.budget import Budget, limits
from pleat.compaction.policy import Policy
from pleat.compaction.weights import FITTED, Weights
from pleat.compaction.working_set.chooser import Chooser
from pleat.compaction.working_set.sources import Disk
from pleat.config.schema import ContextCompact
from pleat.context.context import Context
from pleat.journal import Journal

Remember = Callable[[str, str], Awaitable[None]]  # It saves a note for later sessions, by its name and its text.


@dataclass
class Compactor:
    journal: Journal
    settings: ContextCompact
    ask: summary.Ask
    disk: Disk
    weights: Weights = FITTED
    remember: Remember | None = None
    before: Callable[[str, str], Awaitable[str]] | None = None  # Given the trigger and the focus, it returns a focus.
    summary_model: Callable[[], str] = lambda: ""  # With no name, the model in use writes summaries.
    requested: tuple[str, str] | None = None  # The model has asked for a compaction, with a focus and code to keep.
    preparing: asyncio.Task[None] | None = None  # It writes a summary in the background.
    failed_after: int = -1  # the rewrite after which such a task last failed

    @property
    def context(self) -> Context:
        return self.journal.context

    @property
    def budget(self) -> Budget:
        return Budget.of(self.context, self.settings, self.weights)

    @property
    def policy(self) -> Policy:
        return Policy(self.context, self.settings, self.weights)

    def chooser(self, summary: str = "") -> Chooser:
        return Chooser(self.context, self.disk, self.weights, summary)

    @property
    def limit(self) -> int:
        return limits(self.context.setup, self.settings).request

    @property
    def room_for_pins(self) -> int:
        return self.budget.pins - sum(pin.tokens for pin in self.context.pins.values())
