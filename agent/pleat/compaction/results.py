"""Recording the results of a step's calls, which share one budget. A simulation records them the same way."""

from collections.abc import Sequence

from pleat.compaction import truncate
from pleat.compaction.compactor import Compactor
from pleat.context.rereading import RereadCounter
from pleat.transcript.events import Result
from pleat_tools.support.values import Output


class ResultRecorder:
    def __init__(self, compactor: Compactor) -> None:
        self._compactor = compactor
        self._journal = compactor.journal
        self._rereads = RereadCounter(compactor.context)
        self._left = 0  # tokens of the step's budget

    def begin_step(self) -> None:
        self._left = self._compactor.budget.step

    def record(self, call_id: str, output: Output, later: Sequence[Output | None], note: str = "") -> Result:
        """`later` has the outputs of the step's later calls, and None for each that has not ended."""
        even = self._left // (len(later) + 1)
        reserved = sum(min(len(each.text) // 3 + 20, even) if each else even // 2 for each in later)
        result = truncate.fit_result(self._journal.next_id, call_id, output, self._left - reserved, note)
        again = 0 if output.diffs else self._rereads.count_tokens(result.shown or output.text)
        self._left -= result.tokens
        return self._journal.record(result.model_copy(update={"again": again}))
