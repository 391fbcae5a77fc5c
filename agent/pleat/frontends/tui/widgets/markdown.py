"""Rich's Markdown, with a dot after each number of a list. Without it, "1 Revert" reads like a count."""

from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment


class _ListItem(markdown.ListItem):
    def render_number(self, console: Console, options: ConsoleOptions, number: int, last_number: int) -> RenderResult:
        numeral = f"{number}. ".rjust(len(f"{last_number}. "))
        lines = console.render_lines(self.elements, options.update(width=options.max_width - len(numeral)))
        for index, line in enumerate(lines):
            yield Segment(" " * len(numeral) if index else numeral, console.get_style("markdown.item.number"))
            yield from line
            yield Segment.line()


class Markdown(markdown.Markdown):
    elements = {**markdown.Markdown.elements, "list_item_open": _ListItem}  # noqa: RUF012 (Rich declares it so)
