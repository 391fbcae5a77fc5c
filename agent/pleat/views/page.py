"""A session as one HTML page that needs nothing else: no script, no network, and no Pleat."""

import itertools
from collections.abc import Iterator
from html import escape

from markdown_it import MarkdownIt

from pleat.context import tokens
from pleat.context.journal import Journal
from pleat.context.usage import StepUsage
from pleat.transcript.events import User
from pleat.views.review import Review, hide_generated_files
from pleat.views.rows import Row, Rows, make_printable
from pleat_tools.support.text import one_line, plural

LONGEST_OUTPUT, LONGEST_TEXT = 3000, 40_000  # characters of one call's output, and of a message or a hunk
PLOT_WIDTH, PLOT_HEIGHT = 1000, 200

_STYLE = """
:root { color-scheme: light dark; --quiet: light-dark(#5d6670, #98a1ab); --box: light-dark(#f2f4f6, #21262c);
  --accent: light-dark(#0b62c4, #6cb0ff); --good: light-dark(#12702d, #63d085); --bad: light-dark(#b3261e, #ff8a80); }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 54rem; margin: 0 auto; padding: 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.4rem; margin-bottom: 0; } h2 { font-size: 1.15rem; margin-top: 2rem; } a { color: var(--accent); }
pre, code, summary { font: 13px/1.45 ui-monospace, Menlo, Consolas, monospace; }
pre { background: var(--box); padding: .6rem; margin: .3rem 0; border-radius: 6px; overflow-x: auto; }
summary { cursor: pointer; padding: .25rem 0; } table { display: block; overflow-x: auto; }
.quiet, figcaption { color: var(--quiet); } .added, .needed { color: var(--good); }
.removed, .error, .warning { color: var(--bad); } .note, .info, .error, .warning { white-space: pre-wrap; }
.user { white-space: pre-wrap; border-left: 3px solid var(--accent); background: var(--box); padding: .6rem .8rem;
  margin: 1.5rem 0 .8rem; }
figure { margin: 0; } svg { width: 100%; height: 9rem; background: var(--box); border-radius: 6px; }
svg polygon { fill: var(--accent); opacity: .55; } svg line { stroke-width: 2; vector-effect: non-scaling-stroke; }
line.compaction { stroke: var(--bad); } line.fold { stroke: var(--quiet); stroke-dasharray: 3 4; }
"""
# Without these rules, a model's words could load a picture, or hide where a link leads.
_MARKDOWN = MarkdownIt("js-default").disable(["image", "link", "autolink", "reference"])


def format_page(journal: Journal, review: Review | None) -> str:
    """Return the page of a session. With no `review`, as for another agent's recording, that part is left out."""
    context, totals = journal.context, journal.usage
    first_words = next((event.text for event in context.branch if isinstance(event, User)), "A session")
    title = _escape(one_line(first_words, 100))
    facts = " · ".join(filter(None, [context.setup.model, plural(len(totals.steps), "step"), totals.describe()]))
    sections = {
        "Review": "\n".join(_format_review(hide_generated_files(review))) if review and not review.is_empty else "",
        "Context": _format_plot(totals.steps),
        "Conversation": "\n".join(map(_format_row, Rows(context).rows)),
    }
    sections = {name: html for name, html in sections.items() if html}
    links = " · ".join(f'<a href="#{name}">{name}</a>' for name in sections)
    body = "\n".join(f'<h2 id="{name}">{name}</h2>\n{html}' for name, html in sections.items())
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}</style></head>
<body><h1>{title}</h1><p class="quiet">{_escape(facts)}<br>{links}</p>
{body}
</body></html>
""".encode("ascii", "xmlcharrefreplace").decode()


def _format_row(row: Row) -> str:
    if row.kind == "reply":
        return str(_MARKDOWN.render(make_printable(_cut(row.text, LONGEST_TEXT))))
    if row.kind == "user":
        attached = _format_details("attached", _format_output(row.body)) if row.body else ""
        return f'<div class="user">{_escape(_cut(row.text, LONGEST_TEXT))}</div>{attached}'
    if row.kind == "reasoning":
        return _format_details("thinking", _format_output(row.text), "quiet")
    if row.kind == "compaction":
        return _format_details(row.text, _format_output(row.body, LONGEST_TEXT), "quiet")
    if row.kind == "tool":
        output = row.result.output if row.result else None
        shown = _format_diff(row.body, LONGEST_OUTPUT) if output and output.diff else _format_output(row.body)
        return _format_details(row.format_line(), shown, "" if output and output.ok else "removed")
    return f'<p class="{row.kind} quiet">{_escape(row.text)}</p>'


def _format_review(review: Review) -> Iterator[str]:
    """Yield the review's totals, flags and checks, and then each file's hunks with their evidence."""
    yield f"<p>{_escape(review.totals)}</p><ul>"
    yield from (f'<li class="warning">Needs a look: {_escape(flag.text)}</li>' for flag in review.flags)
    yield from (f"<li>{_escape(remark)}</li>" for remark in review.remarks)
    yield "</ul>"
    for path, group in itertools.groupby(review.hunks, lambda hunk: hunk.path):
        hunks = list(group)
        parts = [
            f'<p class="quiet {each.evidence}">{_escape(each.caption)}</p>{_format_diff(each.diff)}' for each in hunks
        ]
        added, removed = sum(len(each.added) for each in hunks), sum(len(each.removed) for each in hunks)
        needed = sum(each.evidence == "needed" for each in hunks)
        evidence = f" · the check needs {needed} of {plural(len(hunks), 'hunk')}" if needed else ""
        yield _format_details(f"{path} +{added} −{removed}{evidence}", "".join(parts))


def _format_plot(steps: list[StepUsage]) -> str:
    """Return a figure of the context's size at each step, with a line at each fold and compaction."""
    if not steps:
        return ""
    peak = max(1, *(step.usage.input for step in steps))
    width = PLOT_WIDTH / len(steps)
    points, marks = [f"0,{PLOT_HEIGHT}"], []
    for n, step in enumerate(steps):
        left, top = n * width, PLOT_HEIGHT * (1 - 0.92 * step.usage.input / peak)
        points.append(f"{left:.1f},{top:.0f} {left + width:.1f},{top:.0f}")
        if step.mark:
            marks.append(f'<line class="{step.mark}" x1="{left:.1f}" x2="{left:.1f}" y1="0" y2="{PLOT_HEIGHT}"/>')
    points.append(f"{PLOT_WIDTH},{PLOT_HEIGHT}")
    compactions, folds = (sum(step.mark == kind for step in steps) for kind in ("compaction", "fold"))
    caption = (
        f"The size of each request, at most {tokens.short(peak)} tokens. "
        f"{plural(compactions, 'compaction')} (solid lines), {plural(folds, 'fold')} (dashed)."
    )
    frame = f'viewBox="0 0 {PLOT_WIDTH} {PLOT_HEIGHT}" preserveAspectRatio="none" role="img" aria-label="{caption}"'
    shapes = f'<polygon points="{" ".join(points)}"/>{"".join(marks)}'
    return f"<figure><svg {frame}>{shapes}</svg><figcaption>{caption}</figcaption></figure>"


def _format_details(summary: str, html: str, style: str = "") -> str:
    return f'<details><summary class="{style}">{_escape(summary)}</summary>{html}</details>'


def _format_output(text: str, most: int = LONGEST_OUTPUT) -> str:
    return f"<pre>{_escape(_cut(text, most))}</pre>"


def _format_diff(diff: str, most: int = LONGEST_TEXT) -> str:
    styles = {"+": "added", "-": "removed", "@": "quiet"}
    rows = (f'<span class="{styles.get(row[:1], "")}">{_escape(row)}</span>' for row in _cut(diff, most).split("\n"))
    return "<pre>" + "\n".join(rows) + "</pre>"


def _cut(text: str, most: int) -> str:
    """Return a text, or its start and its end if it has more than `most` characters."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n… {len(text) - most:,} characters are left out …\n{text[-most // 2 :]}"


def _escape(text: str) -> str:
    return escape(make_printable(text))
