"""A box for one line of text."""

from textual import events
from textual.widgets import Input

LINE_END = "⏎"


class LineInput(Input):
    """Textual's own keeps only the first line of a paste. This one shows a sign for each line's end."""

    def on_paste(self, event: events.Paste) -> None:
        event.text = LINE_END.join(event.text.rstrip().splitlines())


def restore_lines(shown: str) -> str:
    """Return the text of such a box as it was pasted."""
    return shown.replace(LINE_END, "\n").strip()
