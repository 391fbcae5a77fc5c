"""Measuring how much of a result the model had been shown before, and had to fetch again."""

from pleat.context import lines, tokens
from pleat.context.context import Context
from pleat.transcript.events import Event, Result

HORIZON = 1500  # events that are looked back over, at the least
SHORTEST_LINE = 20  # characters; a shorter line may be the same by chance


class RereadCounter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._shown: set[str] = set()  # the lines of recent results
        self._noted: list[Event] = []  # the events that those came from, which end the branch
        self._noted_through = 0  # the length of the branch when they were last brought up to date

    def count_tokens(self, text: str) -> int:
        """Return the tokens of those lines of a new result that were shown before and have left the context."""
        context = self._context
        if not context.was_rewritten:
            return 0
        self._note_new_results()
        known = [line for line in lines.strip_lines(text) if len(line) >= SHORTEST_LINE and line in self._shown]
        out_of_view = set(known)
        for item in reversed(context.items.values()):
            if not out_of_view:
                break
            if item.state != "folded" and (item.kind != "reply" or item.id > context.last_checked_item_id):
                out_of_view.difference_update(lines.strip_lines(lines.extract_text(item.message)))
        return tokens.rough("\n".join(line for line in known if line in out_of_view))

    def _note_new_results(self) -> None:
        branch, through = self._context.branch, self._noted_through
        was_rewound = branch[through - 1 : through] != self._noted[-1:]
        if was_rewound or not self._noted or len(self._noted) > HORIZON * 2:
            self._shown, self._noted, through = set(), [], max(len(branch) - HORIZON, 0)
        for event in branch[through:]:
            self._noted.append(event)
            if isinstance(event, Result):
                self._shown.update(lines.strip_lines(event.output.text if event.shown is None else event.shown))
        self._noted_through = len(branch)
