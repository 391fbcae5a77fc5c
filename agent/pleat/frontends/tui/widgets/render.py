"""Rows, Markdown, code and diffs as lines of the screen."""

import functools
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from pleat.frontends.tui.look import Palette, render_plain
from pleat.transcript.events import Compaction, Result
from pleat.views.diff_lines import DiffLine, parse
from pleat.views.rows import Row, make_printable
from pleat_tools.support.text import one_line, plural

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

PEEK = 10  # lines of a diff or of a long message that show before the row is opened
MOST_LINES, MOST_CHARACTERS = 2000, 200_000  # of an opened row
LONGEST_BLOCK = 60  # lines; a longer list or code block is drawn in pieces


@dataclass(frozen=True)
class Appearance:
    """All that a row's look depends on, beside the row."""

    width: int
    palette: Palette
    open: bool | None = None  # None until the user has chosen
    state: str = ""  # folded, truncated, pinned, compacted
    elapsed: int | None = None  # seconds that a call has been running


def draw_row(row: Row, look: Appearance) -> list[Strip]:
    """Return the lines of the screen that show one row of the conversation."""
    palette, width = look.palette, look.width
    match row.kind:
        case "user":
            return _draw_user(row, look)
        case "reply":
            return _indent(draw_markdown(row.text, width - 2, palette), 2)
        case "reasoning":
            return _draw_reasoning(row, look)
        case "tool":
            return _draw_tool(row, look)
        case "compaction":
            return _draw_compaction(row, look)
        case "note":
            return _indent(draw_code(_clip_text(row.text, MOST_LINES), row.language, width - 2, palette), 2)
    colour = {"warning": palette.warning, "error": palette.bad}.get(row.kind, palette.quiet)
    return _prefix_mark(
        "· " if row.kind == "info" else "! ", colour, draw_lines(render_plain(row.text, colour), width - 2, palette)
    )


def _draw_user(row: Row, look: Appearance) -> list[Strip]:
    """Return the lines of a user's message, and of what is attached to it."""
    palette, width = look.palette, look.width - 2
    said = draw_lines(
        render_plain(_clip_text(row.text, MOST_LINES if look.open else PEEK), f"bold {palette.text}"), width, palette
    )
    if row.body:
        shown = look.open or (look.open is None and row.text.startswith("!"))
        body = row.attached_text
        if shown:
            note = _clip_text(body, MOST_LINES if look.open else PEEK)
        elif row.attachments:
            note = "\n".join(f"▸ {label}" for label in row.attachments)
        else:
            line_count = body.count("\n") + 1
            note = f"▸ attached: {plural(line_count, 'line')}"
        said += draw_lines(render_plain(note, palette.quiet), width, palette)
    return _prefix_mark("> ", f"bold {palette.accent}", said)


def _draw_reasoning(row: Row, look: Appearance) -> list[Strip]:
    """Return the lines of the model's reasoning: one heading, unless it is open or still streaming."""
    style = f"italic {look.palette.quiet}"
    if look.open or row.event is None:  # while it streams, its last lines show
        text = _clip_text(row.text, MOST_LINES) if look.open else row.text[-3 * look.width :]
        body = draw_lines(render_plain(text.strip(), style), look.width - 4, look.palette)
        return [
            _draw_heading(render_plain("▾ thinking", style), Text(), look),
            *_indent(body if look.open else body[-3:], 4),
        ]
    heading = render_plain(f"▸ thinking: {one_line(row.text, look.width)}", style)
    return [_draw_heading(heading, _render_state(look), look)]


def _draw_tool(row: Row, look: Appearance) -> list[Strip]:
    """Return the lines of a tool call: its heading, its effects, and if it is open its output and edits."""
    palette, result, width = look.palette, row.result, look.width - 4
    is_open = look.open
    if is_open is None:  # A change to files starts open, for as long as the model sees it whole.
        has_changes = bool(result and result.output.diff) or bool(row.edits)
        is_open = has_changes and not look.state
    name, _, subject = row.title.partition(" ")
    faded = look.state in ("folded", "compacted")
    left = render_plain("▾ " if is_open else "▸ ", palette.quiet) + render_plain(
        name, palette.quiet if faded else palette.accent
    )
    left += render_plain(f" {subject}", palette.quiet if faded else palette.text)
    if not result:
        state = "" if look.elapsed is None else f"running · {format_clock(look.elapsed)}"
        body = (
            draw_lines(render_plain(row.text[-5 * width :].rstrip(), palette.quiet), width, palette)[-5:]
            if row.text
            else []
        )
        return [_draw_heading(left, render_plain(state, palette.warning), look), *_indent(body, 4)]
    outcome_colour = palette.quiet if result.output.ok else palette.bad
    outcome = render_plain(one_line(row.outcome, max(look.width * 2 // 5, 12)), outcome_colour)
    body = []
    if look.open is None:
        for line in row.failure_lines:
            body += draw_lines(render_plain(one_line(line, width - 1), palette.bad), width, palette)
    for effect in row.effects:
        body += draw_lines(render_plain(one_line(effect, 400), palette.quiet), width, palette)
    for concern in row.concerns:
        body += draw_lines(render_plain(f"! {concern}", palette.warning), width, palette)
    if is_open:
        body += _draw_output(row, result, look)
    return [_draw_heading(left, outcome + _render_state(look), look), *_indent(body, 4)]


def format_clock(seconds: float) -> str:
    """Return a time for a running clock: "12 s", "5 min 29 s" or "2 h 5 min"."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _draw_output(row: Row, result: Result, look: Appearance) -> list[Strip]:
    """Return the lines of a call's output and edits. Until the user opens the row, edits take the output's place."""
    width = look.width - 4
    most = MOST_LINES if look.open else PEEK
    strips: list[Strip] = []
    if look.open or not row.edits:
        file = result.output.file
        language = file.path if file and result.output.ok else "text"
        draw = draw_diff if result.output.diff else draw_code
        strips += draw(_clip_text(row.body, most), language, width, look.palette)
    if len(row.edits) == 1:
        [(name, patch)] = row.edits.items()
        strips += draw_diff(_clip_text(patch, most), name, width, look.palette)
    elif row.edits:
        patch = "\n".join(f"+++ b/{name}\n{text}" for name, text in row.edits.items())
        strips += draw_diff(_clip_text(patch, most), "text", width, look.palette)
    return strips


def _draw_compaction(row: Row, look: Appearance) -> list[Strip]:
    """Return a rule across the screen that names a compaction, and its summary if the row is open."""
    colour = look.palette.kinds[1]
    title = f" {row.text} · enter to {'close' if look.open else 'read'} "
    title = title if len(title) <= look.width - 4 else f" {row.text} "
    rule = draw_lines(render_plain(title.center(look.width, "─")[: look.width], colour), look.width, look.palette)
    summary = row.event.summary if look.open and isinstance(row.event, Compaction) else ""
    return [*rule, *_indent(draw_markdown(summary, look.width - 2, look.palette), 2)]


def _render_state(look: Appearance) -> Text:
    """Return the end of a heading: what has become of the row in the context, if it is not whole there."""
    colour = look.palette.warning if look.state in ("truncated", "pinned") else look.palette.quiet
    return render_plain(f"  {look.state}".rstrip(), colour)


def _draw_heading(left: Text, right: Text, look: Appearance) -> Strip:
    """Return one line with a text at each end. `left` is padded or cut, in place, to fit."""
    left.truncate(max(look.width - 4 - right.cell_len, 4), overflow="ellipsis", pad=True)
    line = Text.assemble("  ", left, "  ", right, no_wrap=True)
    return draw_lines(line, look.width, look.palette)[0]


def _clip_text(text: str, most: int) -> str:
    """Return about the first `most` lines of a text, and a line that says how many more there are."""
    if text.count("\n") == most:  # To say that one more line follows would take that line's room.
        most += 1
    head = "\n".join(text[: min(most * 300, MOST_CHARACTERS)].split("\n")[:most])
    rest = text.count("\n", len(head)) or 1
    return text if len(head) >= len(text.rstrip("\n")) else f"{head}\n… {plural(rest, 'more line')}"


def _indent(strips: list[Strip], by: int) -> list[Strip]:
    return [Strip([Segment(" " * by), *strip]) for strip in strips]


def _prefix_mark(mark: str, style: str, strips: list[Strip]) -> list[Strip]:
    """Return the lines with a mark before the first, and the rest indented to match."""
    return [Strip([Segment("  " if n else mark, Style.parse(style)), *strip]) for n, strip in enumerate(strips)]


def draw_lines(renderable: RenderableType, width: int, palette: Palette) -> list[Strip]:
    """Return anything that Rich can render as lines of at most `width` cells."""
    console = _get_console(palette)
    return [
        Strip(line) for line in console.render_lines(renderable, console.options.update_width(max(width, 4)), pad=False)
    ]


@functools.cache
def _get_console(palette: Palette) -> Console:
    """Return the Rich console that renders in a palette's colours."""
    styles = {
        **{f"markdown.h{level}": f"bold {palette.text}" for level in range(1, 7)},
        **{f"markdown.{name}": palette.quiet for name in ("block_quote", "hr", "item.bullet", "item.number", "list")},
        **{f"markdown.{name}": palette.accent for name in ("code", "link", "link_url")},
        "markdown.table.border": palette.rule,
        "markdown.table.header": "bold",
    }
    return Console(
        file=io.StringIO(), theme=Theme(styles), color_system="truecolor", markup=False, emoji=False, highlight=False
    )


def draw_markdown(text: str, width: int, palette: Palette) -> list[Strip]:
    """Return Markdown as lines. Each block is cached, so that a growing reply costs only its last block."""
    strips: list[Strip] = []
    for language, block, continues in _split_blocks(make_printable(text)):
        if strips and not continues:
            strips.append(Strip([]))
        strips += (
            _draw_prose(block, width, palette) if language is None else _draw_fenced(block, language, width, palette)
        )
    return strips


@functools.cache
def _get_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # With HTML on, the parser would swallow Vec<T>. An entity could spell a control character.
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("entity")


def _split_blocks(text: str) -> Iterator[tuple[str | None, str, bool]]:
    """Yield each block's language (None for prose), its text, and whether it goes on from the one before."""
    parser, source = _get_parser(), text.split("\n")
    found: list[Token] = []
    parser.block.parse(text, parser, {}, found)
    item_starts = [token.map[0] for token in found if token.map and token.type == "list_item_open" and token.level == 1]
    for token in found:
        if token.level or not token.map:
            continue
        if token.type == "fence":
            code_lines = token.content.removesuffix("\n").split("\n")
            language = re.match(r"[\w+#-]*", token.info.strip())
            for start in range(0, len(code_lines), LONGEST_BLOCK):
                yield language[0] if language else "", "\n".join(code_lines[start : start + LONGEST_BLOCK]), start > 0
            continue
        first, end = token.map
        start = first
        for edge in [*(line for line in item_starts if first < line < end), end]:
            if edge == end or edge - start >= LONGEST_BLOCK:
                yield None, "\n".join(source[start:edge]), start > first
                start = edge


@functools.lru_cache(512)
def _draw_prose(text: str, width: int, palette: Palette) -> list[Strip]:
    """Return the lines of a block of Markdown that is not code. A very long one is shown as plain text."""
    from pleat.frontends.tui.widgets.markdown import Markdown

    if len(text) > MOST_CHARACTERS // 10:
        return draw_lines(render_plain(text[:MOST_CHARACTERS]), width, palette)
    rendered = Markdown("", code_theme=palette.code, hyperlinks=False)
    rendered.parsed = _get_parser().parse(text)
    for token in rendered.parsed:
        token.tag = "h2" if token.tag == "h1" else token.tag  # which Rich does not centre
    strips = draw_lines(rendered, width, palette)
    filled = [number for number, strip in enumerate(strips) if strip.text.strip()]  # Rich pads lists and tables.
    return strips[filled[0] : filled[-1] + 1] if filled else []


@functools.lru_cache(256)
def _draw_fenced(text: str, language: str, width: int, palette: Palette) -> list[Strip]:
    """Return the lines of a code block, on a ground of its own."""
    return _fill_background(_indent(draw_code(text, language, width - 2, palette), 1), palette.surface, width)


def _fill_background(strips: list[Strip], colour: str, width: int) -> list[Strip]:
    """Return the lines padded to `width`, on a ground of this colour."""
    return [strip.extend_cell_length(width).apply_style(Style(bgcolor=colour)) for strip in strips]


def highlight(text: str, language: str, palette: Palette) -> Text:
    """Return the text with its syntax coloured. `language` is a lexer's name or a file's."""
    if language in ("", "text") or len(text) > MOST_CHARACTERS // 2:
        return render_plain(text)
    if language == "diff":  # not every Pygments style colours one
        colours = {"+": palette.good, "-": palette.bad, "@": palette.quiet}
        return Text("\n").join(render_plain(row, colours.get(row[:1], "")) for row in text.split("\n"))
    from rich.syntax import Syntax

    safe = render_plain(text).plain
    lexer = Syntax.guess_lexer(language) if "." in language else language
    coloured = Syntax("", lexer, theme=palette.code).highlight(safe)
    result = Text(safe)
    for span in coloured.spans:
        if isinstance(span.style, Style):
            result.stylize(Style(color=span.style.color), span.start, span.end)
    return result


def draw_code(text: str, language: str, width: int, palette: Palette) -> list[Strip]:
    if language == "diff":
        return draw_diff(text, "text", width, palette)
    return draw_lines(highlight(text, language, palette), width, palette)


def draw_diff(diff: str, language: str, width: int, palette: Palette) -> list[Strip]:
    """Return a diff as numbered lines, wrapped to `width`, with added and removed ones on a coloured ground."""
    parsed = list(_shorten_headings(parse(render_plain(diff).plain)))
    strips: list[Strip] = []
    for line, (gutter, text) in zip(parsed, draw_diff_rows(parsed, language, palette), strict=True):
        first, *rest = draw_lines(text, width - len(gutter), palette) or [Strip([])]
        wrapped = [Strip([*gutter.render(_get_console(palette)), *first]), *_indent(rest, len(gutter))]
        ground = {"+": palette.added, "-": palette.removed}.get(line.sign)
        strips += _fill_background(wrapped, ground, width) if ground else wrapped
    return strips


def _shorten_headings(lines: list[DiffLine]) -> Iterator[DiffLine]:
    """Yield a diff's lines with a plain gap between hunks. The lines' numbers say what a hunk's heading would."""
    for before, line, after in zip([None, *lines], lines, [*lines[1:], None], strict=False):
        if line.sign or not re.fullmatch(r"@@ -\S+ \+\S+ @@", line.text):
            yield line
        elif before and before.sign and after and after.sign:
            yield DiffLine("", "⋮")


def _starts_in_a_docstring(code: str) -> bool:
    """Return whether the first triple quote in some Python closes a string: it ends its line, and opens no value."""
    before, quotes, after = code.partition('"""')
    opens_a_value = re.search(r"([:=(,]\s*|\S +)[rfb]?\Z", before)
    return bool(quotes) and not after.partition("\n")[0].strip() and not opens_a_value


def draw_diff_rows(parsed: list[DiffLine], language: str, palette: Palette) -> Iterator[tuple[Text, Text]]:
    """Yield two texts for each line of a diff: its number and sign, and its code with the changed words marked."""
    code = "\n".join(line.text for line in parsed)
    starts_the_file = any(line.number == 1 for line in parsed)
    opening = '"""' if language.endswith(".py") and not starts_the_file and _starts_in_a_docstring(code) else ""
    coloured = highlight(opening + code, language, palette)[len(opening) :].split("\n", allow_blank=True)
    digits = len(str(max((line.number for line in parsed), default=0)))
    for line, text in zip(parsed, coloured, strict=False):
        if not line.sign:
            yield Text(), render_plain(line.text, "bold" if line.text[:1] in ("+", "-") else palette.quiet)
            continue
        colours = {"+": (palette.good, palette.added), "-": (palette.bad, palette.removed)}
        colour, ground = colours.get(line.sign, ("", ""))
        if ground:
            text.stylize(f"on {ground}")
        for start, end in line.changed:
            text.stylize(f"bold {palette.background} on {colour}", start, end)
        yield Text.assemble((f"{line.number or '':>{digits}} ", palette.quiet), (f"{line.sign} ", colour)), text
