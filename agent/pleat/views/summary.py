"""A review as Markdown. Its summary fits a screen: what changed, how it was verified, and what needs a look."""

import itertools

from pleat.views.review import Review, count_lines_by_file, hide_generated_files
from pleat.views.rows import fence_code, format_as_code
from pleat_tools.support.text import one_line

MOST_FILES = 6
MOST_FLAGS, FLAG_CHARACTERS = 5, 160
DESCRIPTION_LINES, DESCRIPTION_CHARACTERS = 10, 900


def format_summary(review: Review, description: str, is_from_template: bool = False) -> str:
    """Return the summary of a review. `description` is Markdown on what changed and why.

    A description that follows a repository's template has its own headings, so none is put before it.
    """
    parts = [description] if is_from_template else ["## What changed", description]
    files = [format_as_code(line) for line in count_lines_by_file(review)]
    parts.append(f"{review.totals}: {_join_first(files, MOST_FILES, ', ')}" if files else "No file has changed.")
    parts += ["## How it was verified", "\n".join(f"- {line}" for line in _describe_verification(review))]
    if review.flags:
        flags = [f"- {format_as_code(one_line(flag.text, FLAG_CHARACTERS))}" for flag in review.flags]
        parts += ["## Needs a look", _join_first(flags, MOST_FLAGS, "\n")]
    return "\n\n".join(filter(None, parts))


def shorten_description(text: str) -> str:
    """Return the start of a description, if all of it would not fit a summary."""
    short = "\n".join(text.strip()[:DESCRIPTION_CHARACTERS].split("\n")[:DESCRIPTION_LINES])
    return short if short == text.strip() else f"{short} …"


def format_markdown(review: Review) -> str:
    """Return a whole review as Markdown, with its summary first.

    Text that the model or a file wrote is set as code, so it can be no link and no mention.
    """
    closing_words = fence_code(shorten_description(review.answer), "text") if review.answer else ""
    parts = [f"# {review.title}: {review.totals}", format_summary(review, closing_words), "---"]
    review = hide_generated_files(review)
    if shorten_description(review.answer) != review.answer.strip():
        parts += ["## The agent's closing words", fence_code(review.answer, "text")]
    if len(review.flags) > MOST_FLAGS or any(len(flag.text) > FLAG_CHARACTERS for flag in review.flags):
        parts += ["## All that needs a look", "\n".join(f"- {format_as_code(flag.text)}" for flag in review.flags)]
    if failures := [flag.detail for flag in review.flags if flag.kind == "check_failed" and flag.detail]:
        parts += ["## What the failed checks printed", *(fence_code(detail, "text") for detail in failures)]
    if review.requests:
        parts += ["## Asked for", *(fence_code(request[:2000], "text") for request in review.requests)]
    if review.remarks:
        parts += ["## Checks and commits", "\n".join(f"- {format_as_code(remark)}" for remark in review.remarks)]
    if review.hunks:
        parts.append("## Changes")
    for path, hunks in itertools.groupby(review.hunks, lambda hunk: hunk.path):
        parts.append(f"### {format_as_code(path)}")
        for hunk in hunks:
            why = f"For {format_as_code(one_line(hunk.cause.request, 100))}: " if hunk.cause.request else ""
            parts += [why + format_as_code(hunk.caption), fence_code(hunk.diff, "diff")]
    return "\n\n".join(parts)


def _describe_verification(review: Review) -> list[str]:
    """Return a line for each thing that Pleat has seen of the checks."""
    if not review.last_check:
        return ["No test or check has run."]
    lines = [f"Last check: {format_as_code(review.last_check)}"]
    if review.evidence:
        lines.append(format_as_code(review.evidence))
    if unchecked := sum(not hunk.checked for hunk in review.hunks):
        lines.append(f"No check has passed since {unchecked} of the {len(review.hunks)} hunks were written.")
    return lines


def _join_first(entries: list[str], most: int, separator: str) -> str:
    rest = [f"and {len(entries) - most} more"] if len(entries) > most else []
    return separator.join([*entries[:most], *rest])
