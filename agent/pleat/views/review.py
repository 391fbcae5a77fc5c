"""A review as people read it: what needs a look, and then each hunk with its cause and its evidence."""

import itertools
import json
import re
from dataclasses import dataclass, replace
from typing import Literal

from pleat.views.rows import fenced
from pleat_tools.support.text import listed, one_line, plural
from pleat_tools.support.values import Said, Verbatim

LONGEST_KEY = 40  # lines
FlagKind = Literal[
    "check_failed", "goal", "test_skipped", "test_removed", "test_loosened", "finding", "commit", "unchecked",
    "dependencies", "ci", "refused", "todo", "ignored", "not_needed", "test_edited",
]  # fmt: skip


@dataclass(frozen=True)
class Cause:
    """What made one change."""

    call: Said[str]
    request: Said[str] = ""  # the user's words that led to it
    command: Said[str] = ""  # whole
    detail: Said[str] = ""  # of anything but a command, such as a call's arguments
    is_outside: bool = False
    is_certain: bool = True  # If not, the file changed while the call ran, and the user may have saved it.

    @property
    def line(self) -> str:
        return self.call if self.is_certain else f"while {self.call} ran"


OUTSIDE = Cause("outside the session", is_outside=True)


@dataclass(frozen=True)
class Hunk:
    path: str
    diff: str  # with its @@ heading; for a file whose lines are not shown, a sentence
    causes: tuple[Cause, ...]  # the latest last
    checked: bool  # A test or a check has passed since it was written.
    key: Verbatim[str] = ""  # names it for a revert, whatever was masked in it
    kind: Literal["added", "changed", "deleted"] = "changed"  # what became of its file
    authors: tuple[int | None, ...] = ()  # for each of its lines in the new file, the index of its cause, if it is new
    evidence: Literal["needed", "not_needed", "unknown"] = "unknown"  # whether the check fails without it

    @property
    def added(self) -> list[str]:
        return [row[1:] for row in self.diff.split("\n") if row[:1] == "+"]

    @property
    def removed(self) -> list[str]:
        return [row[1:] for row in self.diff.split("\n") if row[:1] == "-"]

    @property
    def line(self) -> int:
        """The number of its first changed line, or 0 if no lines are shown."""
        heading, *rows = self.diff.split("\n")
        start = re.match(r"@@ -\S+ \+(\d+)", heading)
        return max(int(start[1]), 1) + len(list(itertools.takewhile(lambda row: row[:1] == " ", rows))) if start else 0

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line and self.kind == "changed" else self.path

    @property
    def cause(self) -> Cause:
        """The one of the session's own that wrote the most lines, or else the latest, if it had a part."""
        own = [index for index, cause in enumerate(self.causes) if not cause.is_outside]
        return self.causes[max(reversed(own), key=self.authors.count)] if own else OUTSIDE

    def list_spans_of(self, cause: Cause) -> list[tuple[int, int]]:
        """Return the first and the last number of each run of lines that a cause wrote."""
        heading = re.match(r"@@ -\S+ \+(\d+)", self.diff)
        spans, number = [], int(heading[1]) if heading else 1
        for author, run in itertools.groupby(self.authors):
            length = len(list(run))
            if author is not None and self.causes[author] == cause:
                spans.append((number, number + length - 1))
            number += length
        return spans

    @property
    def is_outside(self) -> bool:
        return any(cause.is_outside for cause in self.causes)

    @property
    def caption(self) -> str:
        """What wrote it, and what is known of it. That the check needs a hunk says nothing of each line."""
        by = listed([one_line(cause.line, 80) for cause in reversed(self.causes)], 3)
        known = {
            "needed": "the check fails without it, though it may not test every line",
            "not_needed": "the check passes without it too",
            "unknown": "a check has passed since" if self.checked else "no check has passed since",
        }
        return f"{by} · {known[self.evidence]}"


@dataclass(frozen=True)
class Flag:
    """Something that needs a look."""

    kind: FlagKind
    text: str
    detail: str = ""
    hunk: int | None = None  # its index in the review


@dataclass(frozen=True)
class Review:
    scope: str  # as it is typed after /diff
    title: str
    answer: Said[str] = ""  # the agent's closing words
    hunks: tuple[Hunk, ...] = ()
    flags: tuple[Flag, ...] = ()
    requests: Said[tuple[str, ...]] = ()
    commits: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # changed files that git ignores
    notes: tuple[str, ...] = ()  # changed memory notes
    last_check: str = ""
    last_command: Said[str] = ""
    failing_command: Said[str] = ""
    evidence: str = ""  # in a sentence
    last_change_id: int = 0

    @property
    def totals(self) -> str:
        added, removed = sum(len(hunk.added) for hunk in self.hunks), sum(len(hunk.removed) for hunk in self.hunks)
        return f"{plural(len({hunk.path for hunk in self.hunks}), 'file')}, +{added:,} −{removed:,}"

    @property
    def remarks(self) -> list[str]:
        """What is worth knowing, and needs no look."""
        found = [f"Last check: {self.last_check}"] * bool(self.last_check)
        if self.evidence:
            found.append(self.evidence)
        found += (f"Commit {commit}" for commit in self.commits)
        if self.ignored:
            found.append(f"Changed, but ignored by git: {listed(self.ignored, 8)}")
        if self.notes:
            found.append(f"Memory notes changed: {listed(self.notes, 8)}")
        return found

    @property
    def is_empty(self) -> bool:
        return not (self.hunks or self.flags or self.commits or self.ignored or self.notes)


def fit_to_send(review: Review) -> Review:
    """A short new file whose text is not in the command that made it may be a key, which no mask would know."""

    def is_generated(hunk: Hunk) -> bool:
        lines, command = [line.strip() for line in hunk.added if line.strip()], hunk.cause.command
        is_short_and_new = hunk.kind == "added" and 0 < len(lines) <= LONGEST_KEY
        is_by_a_file_tool = any(not cause.command and not cause.is_outside for cause in hunk.causes)
        return (
            bool(command)
            and not is_by_a_file_tool
            and is_short_and_new
            and sum(line in command for line in lines) <= len(lines) / 2
        )

    remark = "A command generated it, so its lines are not shown."
    return replace(
        review, hunks=tuple(replace(each, diff=remark) if is_generated(each) else each for each in review.hunks)
    )


def count_lines_by_file(review: Review) -> list[str]:
    """Return a line for each file, such as "cart.py +3 −1"."""
    files = ((path, list(hunks)) for path, hunks in itertools.groupby(review.hunks, lambda hunk: hunk.path))
    return [
        f"{path} +{sum(len(hunk.added) for hunk in hunks)} −{sum(len(hunk.removed) for hunk in hunks)}"
        for path, hunks in files
    ]


def as_patch(review: Review, with_captions: bool = True) -> str:
    """A unified diff, with the flags before it and the evidence in its headings."""
    answer = [f"The agent: {review.answer}"] if review.answer else []
    notes = [f"{review.title}: {review.totals}", *answer, *(f"! {flag.text}" for flag in review.flags), *review.remarks]
    rows = [f"# {one_line(note, 400)}" for note in notes]
    for path, group in itertools.groupby(review.hunks, lambda hunk: hunk.path):
        hunks = list(group)
        rows.append("--- /dev/null" if hunks[0].kind == "added" else f"--- a/{path}")
        rows.append("+++ /dev/null" if hunks[0].kind == "deleted" else f"+++ b/{path}")
        for hunk in hunks:
            heading, _, body = hunk.diff.partition("\n")
            rows += filter(None, [f"{heading} {hunk.caption}" if with_captions else heading, body])
    return "\n".join(rows)


def as_markdown(review: Review) -> str:
    """For a pull request. Text that the model or a file wrote is set as code, so it can be no link and no mention."""
    parts = [f"# {review.title}: {review.totals}"]
    review = fit_to_send(review)
    if review.answer:
        parts += ["## The agent's closing words", fenced(review.answer, "text")]
    if review.flags:
        parts += ["## Needs a look", "\n".join(f"- {_code(flag.text)}" for flag in review.flags)]
        parts += (fenced(flag.detail, "text") for flag in review.flags if flag.kind == "check_failed" and flag.detail)
    if review.requests:
        parts += ["## Asked for", *(fenced(request[:2000], "text") for request in review.requests)]
    if review.remarks:
        parts += ["## Checks and commits", "\n".join(f"- {_code(remark)}" for remark in review.remarks)]
    parts += ["## Changes"] * bool(review.hunks)
    for path, hunks in itertools.groupby(review.hunks, lambda hunk: hunk.path):
        parts.append(f"### {_code(path)}")
        for hunk in hunks:
            why = f"For {_code(one_line(hunk.cause.request, 100))}: " if hunk.cause.request else ""
            parts += [why + _code(hunk.caption), fenced(hunk.diff, "diff")]
    return "\n\n".join(parts)


def as_json(review: Review) -> str:
    hunks = [
        {
            "path": hunk.path,
            "line": hunk.line,
            "diff": hunk.diff,
            "request": hunk.cause.request or None,
            "call": None if hunk.cause.is_outside else hunk.cause.call,
            "checked": hunk.checked,
            "evidence": hunk.evidence,
            "outside": hunk.is_outside,
            "lines": _list_line_causes(hunk),
        }
        for hunk in review.hunks
    ]
    flags = [{"kind": flag.kind, "text": flag.text, "detail": flag.detail, "hunk": flag.hunk} for flag in review.flags]
    rest = {"requests": review.requests, "commits": review.commits, "ignored": review.ignored}
    return json.dumps({"scope": review.scope, "answer": review.answer, "flags": flags, "hunks": hunks, **rest})


def _list_line_causes(hunk: Hunk) -> list[dict[str, object]]:
    spans = sorted(
        ((span, cause) for cause in hunk.causes for span in hunk.list_spans_of(cause)), key=lambda each: each[0]
    )
    return [
        {
            "first": first,
            "last": last,
            "request": cause.request or None,
            "call": None if cause.is_outside else cause.call,
        }
        for (first, last), cause in spans
    ]


def _code(text: str) -> str:
    text = one_line(text, 400)
    ticks = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"
