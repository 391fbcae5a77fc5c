"""What the three layers work with: a journal, the settings, a model to write summaries, and the files."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pleat.compaction import summary
from pleat.compaction.budget import Budget, limits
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
    remember: Remember | None = None
    before: Callable[[str, str], Awaitable[str]] | None = None  # Given the trigger and the focus, it returns a focus.
    summary_model: str | None = None
    requested_focus: str | None = None  # The model has asked for a compaction at the end of this step.

    @property
    def context(self) -> Context:
        return self.journal.context

    @property
    def budget(self) -> Budget:
        return Budget.of(self.context, self.settings)

    @property
    def limit(self) -> int:
        """No request may have more tokens than this."""
        return limits(self.context.setup, self.settings).request

    @property
    def room_for_pins(self) -> int:
        return self.budget.pins - sum(pin.tokens for pin in self.context.pins.values())
