"""A review as people read it: what needs a look, and then each hunk with its cause and its evidence."""

import itertools
import json
import re
from dataclasses import dataclass, replace
from typing import Literal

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
        if not start:
            return 0
        context = list(itertools.takewhile(lambda row: row.startswith(" "), rows))
        return max(int(start[1]), 1) + len(context)

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line and self.kind == "changed" else self.path

    @property
    def cause(self) -> Cause:
        """The cause in the session that wrote the most lines, the latest of equals. With none, it is OUTSIDE."""
        own = [index for index, cause in enumerate(self.causes) if not cause.is_outside]
        return self.causes[max(reversed(own), key=self.authors.count)] if own else OUTSIDE

    def list_spans_of(self, cause: Cause) -> list[tuple[int, int]]:
        """Return the first and the last number of each run of lines that a cause wrote."""
        heading = re.match(r"@@ -\S+ \+(\d+)", self.diff)
        number = int(heading[1]) if heading else 1
        spans = []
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
        """Its size, such as "2 files, +10 −3"."""
        added = sum(len(hunk.added) for hunk in self.hunks)
        removed = sum(len(hunk.removed) for hunk in self.hunks)
        return f"{plural(len({hunk.path for hunk in self.hunks}), 'file')}, +{added:,} −{removed:,}"

    @property
    def remarks(self) -> list[str]:
        """What is worth knowing, and needs no look."""
        found = []
        if self.last_check:
            found.append(f"Last check: {self.last_check}")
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


def hide_generated_files(review: Review) -> Review:
    """Return a review without the lines of short generated files. One may be a key, which no mask would know."""
    remark = "A command generated it, so its lines are not shown."
    removed = {line.strip() for hunk in review.hunks for line in hunk.removed}
    hunks = (replace(hunk, diff=remark) if _is_short_and_generated(hunk, removed) else hunk for hunk in review.hunks)
    return replace(review, hunks=tuple(hunks))


def _is_short_and_generated(hunk: Hunk, removed: set[str]) -> bool:
    """Return whether a hunk is a short new file, made by a command that spells out at most half of its lines.

    A line that was `removed` elsewhere has only been moved, and counts as spelled out.
    """
    command = hunk.cause.command
    is_by_a_file_tool = any(not cause.command and not cause.is_outside for cause in hunk.causes)
    if hunk.kind != "added" or not command or is_by_a_file_tool:
        return False
    lines = [line.strip() for line in hunk.added if line.strip()]
    spelled_out = [line for line in lines if line in command or line in removed]
    return 0 < len(lines) <= LONGEST_KEY and len(spelled_out) <= len(lines) / 2


def count_lines_by_file(review: Review) -> list[str]:
    """Return a line for each file, such as "cart.py +3 −1"."""
    lines = []
    for path, group in itertools.groupby(review.hunks, lambda hunk: hunk.path):
        hunks = list(group)
        added = sum(len(hunk.added) for hunk in hunks)
        removed = sum(len(hunk.removed) for hunk in hunks)
        lines.append(f"{path} +{added} −{removed}")
    return lines


def format_patch(review: Review, with_captions: bool = True) -> str:
    """Return a review as a unified diff, with the flags before it and the evidence in its headings."""
    answer = [f"The agent: {review.answer}"] if review.answer else []
    notes = [f"{review.title}: {review.totals}", *answer, *(f"! {flag.text}" for flag in review.flags), *review.remarks]
    rows = [f"# {one_line(note, 400)}" for note in notes]
    for path, group in itertools.groupby(review.hunks, lambda hunk: hunk.path):
        hunks = list(group)
        rows.append("--- /dev/null" if hunks[0].kind == "added" else f"--- a/{path}")
        rows.append("+++ /dev/null" if hunks[0].kind == "deleted" else f"+++ b/{path}")
        for hunk in hunks:
            heading, _, body = hunk.diff.partition("\n")
            if with_captions:
                heading = f"{heading} {hunk.caption}"
            rows += (row for row in (heading, body) if row)
    return "\n".join(rows)


def format_json(review: Review) -> str:
    """Return a review as one JSON object, for other programs to read."""
    hunks = [_serialize_hunk(hunk) for hunk in review.hunks]
    flags = [{"kind": flag.kind, "text": flag.text, "detail": flag.detail, "hunk": flag.hunk} for flag in review.flags]
    rest = {"requests": review.requests, "commits": review.commits, "ignored": review.ignored}
    return json.dumps({"scope": review.scope, "answer": review.answer, "flags": flags, "hunks": hunks, **rest})


def _serialize_hunk(hunk: Hunk) -> dict[str, object]:
    return {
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


def _list_line_causes(hunk: Hunk) -> list[dict[str, object]]:
    """Return each run of a hunk's new lines, in order, with the request and the call that wrote it."""
    spans = [(span, cause) for cause in hunk.causes for span in hunk.list_spans_of(cause)]
    found: list[dict[str, object]] = []
    for (first, last), cause in sorted(spans, key=lambda each: each[0]):
        call = None if cause.is_outside else cause.call
        found.append({"first": first, "last": last, "request": cause.request or None, "call": call})
    return found
