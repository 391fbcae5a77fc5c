"""Measuring how much of a result the model had been shown before, and had to fetch again."""

from pleat.context import lines, tokens
from pleat.context.context import Context
from pleat.transcript.events import Result

HORIZON = 1500  # events that are looked back over
SHORTEST_LINE = 20  # characters; a shorter line may be the same by chance


class LinesOutOfView:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lines: set[str] = set()
        self._as_of = 0

    def read_again(self, text: str) -> int:
        """The tokens of a new result's lines that had left the context. From now on they count as in view."""
        context = self._context
        if not context.was_rewritten:
            return 0
        if self._as_of != context.rewritten:
            self._as_of = context.rewritten
            self._lines = self._out_of_view()
        again = [line for line in lines.bare(text) if len(line) >= SHORTEST_LINE and line in self._lines]
        self._lines.difference_update(again)
        return tokens.rough("\n".join(again))

    def _out_of_view(self) -> set[str]:
        context = self._context
        found: set[str] = set()
        for event in context.branch[-HORIZON:]:
            if event.type == "result" and isinstance(event, Result):
                found.update(lines.bare(event.output.text if event.shown is None else event.shown))
        for item in context.items.values():
            if item.state != "folded":
                found.difference_update(lines.bare(lines.shown_by(item.message)))
        return found
