"""What the three layers work with: a journal, the settings, a model to write summaries, and the files."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pleat.compaction import summary
from pleat.compaction.budget import Budget, find_limits
from pleat.compaction.policy import Policy
from pleat.compaction.weights import FITTED, Weights
from pleat.compaction.working_set import chooser
from pleat.compaction.working_set.sources import Disk
from pleat.config.schema import ContextCompact
from pleat.context.context import Context, Item
from pleat.context.journal import Journal
from pleat.transcript.events import WorkingSet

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
    list_jobs: Callable[[], list[str]] = list  # a line for each job that is running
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

    def choose_working_set(self, budget: int, in_view: list[Item], summary: str = "") -> WorkingSet:
        return chooser.choose(self.context, self.disk, self.weights, budget, in_view, summary)

    @property
    def limit(self) -> int:
        """The tokens of the largest request that may be sent."""
        return find_limits(self.context.setup, self.settings).request

    @property
    def room_for_pins(self) -> int:
        return self.budget.pins - sum(pin.tokens for pin in self.context.pins.values())
