"""The window and the output cap of the model in use, as its catalogue, its refusals and its cut-offs show them."""

from dataclasses import dataclass
from typing import Any

from pleat.compaction import budget
from pleat.config.providers.known import PROVIDERS
from pleat.config.providers.traits import Traits
from pleat.config.schema import ContextCompact, Llm
from pleat.context.context import Context
from pleat.models import catalogue
from pleat.models.catalogue import ModelInfo
from pleat.models.errors import Overflow

SMALLEST_WINDOW = 2048
REASONING_CAP = 64_000  # output tokens for a hosted model that reasons, since its reasoning counts against the cap
LARGEST_CAP = 128_000


@dataclass
class Sizes:
    info: ModelInfo
    window: int  # as corrected by refusals
    is_guess: bool = False  # A refusal made the window smaller, and named no figure.
    raised_cap: int = 0  # A reply was cut off, so the cap is at least this.
    most_output: int | None = None  # The server refuses a higher cap.

    def describe(self, llm: Llm, traits: Traits, settings: ContextCompact) -> dict[str, Any]:
        """Return the fields of a setup that follow from these sizes."""
        provider = PROVIDERS[llm.provider]
        is_free = llm.prices.input == 0 if llm.prices else provider.local
        most = self.most_output or self.info.most_output or LARGEST_CAP
        reserve = llm.max_completion_tokens or min(provider.max_output, most)
        fields = budget.derive_sizes(self.window, reserve, settings, is_free)
        reasons = traits.reasons or llm.reasoning_effort not in (None, "none")
        default = REASONING_CAP if reasons and catalogue.is_hosted(llm) else 0
        fields["output_cap"] = llm.max_completion_tokens or min(max(default, self.raised_cap), most)
        fields["window_is_guess"] = self.is_guess or (self.info.source == "default" and self.window == self.info.window)
        return fields

    def doubt_guess(self) -> None:
        """Let a guessed window grow back: the refusal may have been a passing one."""
        if self.is_guess:
            self.window = min(self.window * 3 // 2, self.info.window)

    def learn_from(self, overflow: Overflow, llm: Llm, context: Context) -> None:
        """Take the window that a refusal names. If it names none that is smaller, assume less than last time.

        Raise the refusal itself if the window would be too small to work in.
        """
        believed = context.setup.window
        is_guess = overflow.status is not None and not overflow.window
        if overflow.allowance and overflow.allowance < believed:
            window, is_guess = overflow.allowance, False  # It is no window, so it is not remembered.
        elif overflow.window and overflow.window < believed:
            window = overflow.window
            catalogue.learn_window(llm, self.info.stated, window)
        else:
            window = min(self.window, int(believed * 0.8), context.tokens)
        if window < SMALLEST_WINDOW:
            self.window, self.is_guess = self.info.window, False
            raise overflow
        self.window, self.is_guess = window, is_guess
