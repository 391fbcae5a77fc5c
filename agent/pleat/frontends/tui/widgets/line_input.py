"""A box for one line of text."""

from textual import events
from textual.widgets import Input


class LineInput(Input):
    """Textual's own keeps only the first line of a paste. This one joins the lines."""

    def on_paste(self, event: events.Paste) -> None:
        event.text = " ".join(filter(None, event.text.splitlines()))
