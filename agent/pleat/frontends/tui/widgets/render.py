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

from pleat.context import tokens
from pleat.context.quoting import unquoted
from pleat.frontends.tui.look import Palette, plain
from pleat.transcript.events import Compaction
from pleat.views.diff_lines import DiffLine, parse
from pleat.views.rows import Row, printable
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


def row_lines(row: Row, look: Appearance) -> list[Strip]:
    palette, width = look.palette, look.width
    match row.kind:
        case "user":
            return _user(row, look)
        case "reply":
            return _indented(markdown(row.text, width - 2, palette), 2)
        case "reasoning":
            return _reasoning(row, look)
        case "tool":
            return _tool(row, look)
        case "compaction":
            return _compaction(row, look)
        case "note":
            return _indented(code(_clipped(row.text, MOST_LINES), row.language, width - 2, palette), 2)
    colour = {"warning": palette.warning, "error": palette.bad}.get(row.kind, palette.quiet)
    return _marked("· " if row.kind == "info" else "! ", colour, lines(plain(row.text, colour), width - 2, palette))


def _user(row: Row, look: Appearance) -> list[Strip]:
    palette, width = look.palette, look.width - 2
    said = lines(plain(_clipped(row.text, MOST_LINES if look.open else PEEK), f"bold {palette.text}"), width, palette)
    if row.body:
        shown = look.open or (look.open is None and row.text.startswith("!"))
        body = unquoted(row.body).rstrip()
        note = (
            _clipped(body, MOST_LINES if look.open else PEEK)
            if shown
            else f"▸ attached: {plural(body.count(chr(10)) + 1, 'line')}"
        )
        said += lines(plain(note, palette.quiet), width, palette)
    return _marked("> ", f"bold {palette.accent}", said)


def _reasoning(row: Row, look: Appearance) -> list[Strip]:
    style = f"italic {look.palette.quiet}"
    if look.open or row.event is None:  # while it streams, its last lines show
        text = _clipped(row.text, MOST_LINES) if look.open else row.text[-3 * look.width :]
        body = lines(plain(text.strip(), style), look.width - 4, look.palette)
        return [_heading(plain("▾ thinking", style), Text(), look), *_indented(body if look.open else body[-3:], 4)]
    size = _size(getattr(row.event, "thought_tokens", 0), look)
    return [_heading(plain(f"▸ thinking: {one_line(row.text, look.width)}", style), size, look)]


def _tool(row: Row, look: Appearance) -> list[Strip]:
    palette, result, width = look.palette, row.result, look.width - 4
    diff = bool(result and result.output.diff)
    is_open = look.open if look.open is not None else (diff or bool(row.edits)) and not look.state
    name, _, subject = row.title.partition(" ")
    faded = look.state in ("folded", "compacted")
    left = plain("▾ " if is_open else "▸ ", palette.quiet) + plain(name, palette.quiet if faded else palette.accent)
    left += plain(f" {subject}", palette.quiet if faded else palette.text)
    if not result:
        state = "" if look.elapsed is None else f"running · {look.elapsed} s"
        body = lines(plain(row.text[-5 * width :].rstrip(), palette.quiet), width, palette)[-5:] if row.text else []
        return [_heading(left, plain(state, palette.warning), look), *_indented(body, 4)]
    outcome = plain(
        one_line(row.outcome, max(look.width * 2 // 5, 12)), palette.quiet if result.output.ok else palette.bad
    )
    right = outcome + _size(result.tokens, look)
    if left.cell_len + right.cell_len + 4 > look.width:  # The command matters more than its size.
        right = outcome + plain(f" {look.state}".rstrip(), _state_colour(look))
    heading = _heading(left, right, look)
    body = [strip for line in row.effects for strip in lines(plain(one_line(line, 400), palette.quiet), width, palette)]
    body += (strip for line in row.concerns for strip in lines(plain(f"! {line}", palette.warning), width, palette))
    most = MOST_LINES if look.open else PEEK
    if is_open and (look.open or not row.edits):
        file = result.output.file
        language = file.path if file and result.output.ok else "text"
        body += (diff_lines if diff else code)(_clipped(row.body, most), language, width, palette)
    if is_open and row.edits:
        names = list(row.edits)
        patch = "\n".join(f"+++ b/{name}\n" * (len(names) > 1) + text for name, text in row.edits.items())
        body += diff_lines(_clipped(patch, most), names[0] if len(names) == 1 else "text", width, palette)
    return [heading, *_indented(body, 4)]


def _compaction(row: Row, look: Appearance) -> list[Strip]:
    colour = look.palette.kinds[1]
    title = f" {row.text} · enter to {'close' if look.open else 'read'} "
    title = title if len(title) <= look.width - 4 else f" {row.text} "
    rule = lines(plain(title.center(look.width, "─")[: look.width], colour), look.width, look.palette)
    summary = row.event.summary if look.open and isinstance(row.event, Compaction) else ""
    return [*rule, *_indented(markdown(summary, look.width - 2, look.palette), 2)]


def _size(size: int, look: Appearance) -> Text:
    return plain(f"{tokens.short(size):>6} tok ", look.palette.quiet) + plain(f"{look.state:9}", _state_colour(look))


def _state_colour(look: Appearance) -> str:
    return look.palette.warning if look.state in ("truncated", "pinned") else look.palette.quiet


def _heading(left: Text, right: Text, look: Appearance) -> Strip:
    left.truncate(max(look.width - 4 - right.cell_len, 4), overflow="ellipsis", pad=True)
    line = Text.assemble("  ", left, "  ", right, no_wrap=True)
    return lines(line, look.width, look.palette)[0]


def _clipped(text: str, most: int) -> str:
    most += text.count("\n") == most  # To say that one more line follows would take that line's room.
    head = "\n".join(text[: min(most * 300, MOST_CHARACTERS)].split("\n")[:most])
    rest = text.count("\n", len(head)) or 1
    return text if len(head) >= len(text.rstrip("\n")) else f"{head}\n… {plural(rest, 'more line')}"


def _indented(strips: list[Strip], by: int) -> list[Strip]:
    return [Strip([Segment(" " * by), *strip]) for strip in strips]


def _marked(mark: str, style: str, strips: list[Strip]) -> list[Strip]:
    return [Strip([Segment("  " if n else mark, Style.parse(style)), *strip]) for n, strip in enumerate(strips)]


def lines(renderable: RenderableType, width: int, palette: Palette) -> list[Strip]:
    console = _console(palette)
    return [
        Strip(line) for line in console.render_lines(renderable, console.options.update_width(max(width, 4)), pad=False)
    ]


@functools.cache
def _console(palette: Palette) -> Console:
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


def markdown(text: str, width: int, palette: Palette) -> list[Strip]:
    """Block by block, each rendered once, so that a growing reply costs only its last block."""
    strips: list[Strip] = []
    for language, block, continues in _blocks(printable(text)):
        strips += [Strip([])] * (bool(strips) and not continues)
        strips += _prose(block, width, palette) if language is None else _fenced(block, language, width, palette)
    return strips


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # With HTML on, the parser would swallow Vec<T>. An entity could spell a control character.
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("entity")


def _blocks(text: str) -> Iterator[tuple[str | None, str, bool]]:
    """Each block's language (None for prose), its text, and whether it goes on from the one before."""
    parser, source = _parser(), text.split("\n")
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
def _prose(text: str, width: int, palette: Palette) -> list[Strip]:
    from rich.markdown import Markdown

    if len(text) > MOST_CHARACTERS // 10:
        return lines(plain(text[:MOST_CHARACTERS]), width, palette)
    rendered = Markdown("", code_theme=palette.code, hyperlinks=False)
    rendered.parsed = _parser().parse(text)
    for token in rendered.parsed:
        token.tag = "h2" if token.tag == "h1" else token.tag  # which Rich does not centre
    strips = lines(rendered, width, palette)
    return strips[1:] if strips and not strips[0].text.strip() else strips


@functools.lru_cache(256)
def _fenced(text: str, language: str, width: int, palette: Palette) -> list[Strip]:
    return _on(_indented(code(text, language, width - 2, palette), 1), palette.surface, width)


def _on(strips: list[Strip], colour: str, width: int) -> list[Strip]:
    return [strip.extend_cell_length(width).apply_style(Style(bgcolor=colour)) for strip in strips]


def highlighted(text: str, language: str, palette: Palette) -> Text:
    """`language` is a lexer's name or a file's."""
    if language in ("", "text") or len(text) > MOST_CHARACTERS // 2:
        return plain(text)
    if language == "diff":  # not every Pygments style colours one
        colours = {"+": palette.good, "-": palette.bad, "@": palette.quiet}
        return Text("\n").join(plain(row, colours.get(row[:1], "")) for row in text.split("\n"))
    from rich.syntax import Syntax

    safe = plain(text).plain
    coloured = Syntax("", Syntax.guess_lexer(language) if "." in language else language, theme=palette.code).highlight(
        safe
    )
    result = Text(safe)
    for span in coloured.spans:
        if isinstance(span.style, Style):
            result.stylize(Style(color=span.style.color), span.start, span.end)
    return result


def code(text: str, language: str, width: int, palette: Palette) -> list[Strip]:
    if language == "diff":
        return diff_lines(text, "text", width, palette)
    return lines(highlighted(text, language, palette), width, palette)


def diff_lines(diff: str, language: str, width: int, palette: Palette) -> list[Strip]:
    parsed = parse(plain(diff).plain)
    strips: list[Strip] = []
    for line, (gutter, text) in zip(parsed, diff_rows(parsed, language, palette), strict=True):
        first, *rest = lines(text, width - len(gutter), palette) or [Strip([])]
        wrapped = [Strip([*gutter.render(_console(palette)), *first]), *_indented(rest, len(gutter))]
        ground = {"+": palette.added, "-": palette.removed}.get(line.sign)
        strips += _on(wrapped, ground, width) if ground else wrapped
    return strips


def diff_rows(parsed: list[DiffLine], language: str, palette: Palette) -> Iterator[tuple[Text, Text]]:
    """For each line its number and its sign, and its text with the changed words marked."""
    coloured = highlighted("\n".join(line.text for line in parsed), language, palette).split("\n", allow_blank=True)
    digits = len(str(max((line.number for line in parsed), default=0)))
    for line, text in zip(parsed, coloured, strict=False):
        if not line.sign:
            yield Text(), plain(line.text, "bold" if line.text[:1] in ("+", "-") else palette.quiet)
            continue
        colour, ground = {"+": (palette.good, palette.added), "-": (palette.bad, palette.removed)}.get(
            line.sign, ("", "")
        )
        if ground:
            text.stylize(f"on {ground}")
        for start, end in line.changed:
            text.stylize(f"bold {palette.background} on {colour}", start, end)
        yield Text.assemble((f"{line.number or '':>{digits}} ", palette.quiet), (f"{line.sign} ", colour)), text
