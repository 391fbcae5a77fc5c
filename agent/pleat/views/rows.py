"""The transcript as rows for people to read. The screen, `-p`, the replay and the export all show these."""

import datetime
import re
from dataclasses import dataclass
from typing import Literal

from pleat.context import tokens
from pleat.context.context import Context
from pleat.context.quoting import unquoted
from pleat.transcript.events import (
    Call,
    Compaction,
    Event,
    Evidence,
    Findings,
    Goal,
    GoalReport,
    Merge,
    Notice,
    OpenQuestion,
    Pin,
    PullRequest,
    Reply,
    Result,
    Rewind,
    RungCost,
    Unpin,
    User,
)
from pleat.views.failures import list_failure_lines
from pleat_tools.support.text import listed, one_line, plural
from pleat_tools.support.values import Output

Kind = Literal["user", "reasoning", "reply", "tool", "compaction", "info", "warning", "error", "note"]
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def make_printable(text: str) -> str:
    """Return a text in which control characters show, and do nothing. All outside text goes to a terminal this way."""
    return _CONTROLS.sub(_picture_control, text.replace("\r\n", "\n"))


def _picture_control(match: re.Match[str]) -> str:
    """Return the symbol for a control character, such as ␛ for an escape, or � if it has none."""
    character = match[0]
    return chr(0x2400 + ord(character)) if character < " " else "�"


@dataclass(eq=False, slots=True)
class Row:
    kind: Kind
    text: str = ""  # for a tool, what it has printed so far; for a compaction, its heading
    event: Event | None = None
    call: Call | None = None
    language: str = "text"  # of a note

    @property
    def result(self) -> Result | None:
        return self.event if isinstance(self.event, Result) else None

    @property
    def title(self) -> str:
        return f"{one_line(self.call.name, 64)} {self.call.subject(200)}".strip() if self.call else self.text

    @property
    def outcome(self) -> str:
        if not self.result:
            return ""
        output = self.result.output
        return output.summary or ("" if output.ok else one_line(output.text.removeprefix("Error: "), 100))

    @property
    def body(self) -> str:
        """What opening the row shows."""
        if isinstance(self.event, Compaction):
            return self.event.summary
        if isinstance(self.event, User):
            return self.event.attached
        if not self.result:
            return self.text
        output = self.result.output
        is_long = len(output.command) > 40 or "\n" in output.command
        return output.diff or (f"$ {output.command}\n{output.text}" if is_long else output.text)

    @property
    def attachments(self) -> tuple[str, ...]:
        """A line for each file that is attached to a message."""
        return self.event.attachments if isinstance(self.event, User) else ()

    @property
    def attached_text(self) -> str:
        return unquoted(self.body).rstrip()

    @property
    def failure_lines(self) -> list[str]:
        return list_failure_lines(self.result.output) if self.result else []

    @property
    def effects(self) -> list[str]:
        """What a command changed and committed, a line each."""
        output = self.result.output if self.result else Output(text="")
        lines = [output.file_effects] if output.file_effects else []
        return lines + [f"committed {each}" for each in output.sized_commits]

    @property
    def concerns(self) -> tuple[str, ...]:
        return (*self.result.output.concerns, *self.result.output.caveats) if self.result else ()

    @property
    def edits(self) -> dict[str, str]:
        """A command's diffs. Those of scratch files are left out."""
        edits = self.result.output.edits if self.result else {}
        return {name: diff for name, diff in edits.items() if not name.startswith("/")}

    def format_line(self) -> str:
        """Return the row's title and its outcome, on one line."""
        return f"{one_line(self.title, 100)}  {self.outcome}".rstrip()

    def format_plain(self, whole: bool = False) -> str:
        """Return the row as plain text. With `whole`, it includes what opening the row would show."""
        match self.kind:
            case "user":
                return f"> {self.text}"
            case "tool":
                effects = "".join(f"\n    {line}" for line in (*self.effects, *self.concerns))
                return f"  ▸ {self.format_line()}" + (f"\n{self.body}" if whole else effects)
            case "compaction":
                heading = f"── {self.text} ──"
                return f"{heading}\n{self.body}" if whole else heading
            case "reasoning":
                return f"(thinking) {self.text if whole else one_line(self.text, 100)}"
            case "warning" | "error":
                return f"{self.kind}: {self.text}"
        return self.text


class Rows:
    def __init__(self, context: Context, past: bool = True) -> None:
        self._context = context
        self.rows: list[Row] = []
        self.running: dict[str, Row] = {}  # by call id
        if past:
            self._rebuild()

    def apply(self, event: Event) -> list[Row]:
        """Take in an event that the context has just taken, and return the rows that it finished."""
        if isinstance(event, Rewind):
            self._rebuild()
            return self.rows[-1:]
        if isinstance(event, Result):
            row = self.running.pop(event.call_id, None) or Row("tool")
            row.event, row.text = event, ""
            return [row]
        new = self._build_rows(event)
        self.rows += new
        if isinstance(event, Reply):
            self.running = {call.id: Row("tool", call=call) for call in event.calls}
            self.rows += self.running.values()
        return new

    def _rebuild(self) -> None:
        self.rows.clear()
        for event in self._context.branch:
            if isinstance(event, Rewind):
                self.rows.append(Row("info", event.text, event))
            else:
                self.apply(event)

    def _build_rows(self, event: Event) -> list[Row]:
        """Return the rows that show an event, other than those of its calls."""
        match event:
            case Reply():
                parts: list[tuple[Kind, str]] = [("reasoning", event.reasoning), ("reply", event.text)]
                return [Row(kind, text, event) for kind, text in parts if text.strip()]
            case User():
                return [Row("user", event.text, event)]
            case Compaction():
                heading = Row("compaction", describe_compaction(event), event)
                return [Row("warning", event.warning, event), heading] if event.warning else [heading]
        remark = _build_remark(event)
        return [remark] if remark else []


def _build_remark(event: Event) -> Row | None:
    """Return the row in which Pleat itself reports an event, or None if the event is not shown."""
    match event:
        case Notice():
            return Row(event.level, event.text, event)
        case Pin():
            opening = "Rules from" if event.agents_md else f"Pin #{event.id}:"
            return Row("info", f"{opening} {event.label}", event)
        case Goal():
            return Row("info", describe_goal(event), event)
        case GoalReport():
            return Row("warning" if event.needs_review else "note", describe_report(event), event)
        case Findings():
            separator = "\n" if event.findings else " "
            return Row("note", f"The critic:{separator}{event.text}", event)
        case Evidence():
            return Row("info", event.text, event)
        case Merge() | PullRequest():
            return Row("note", event.text, event)
        case Unpin():
            return Row("info", f"Removed pin #{event.pin}.", event)
        case OpenQuestion():
            title = one_line(event.question.title, 60)
            return Row(
                "warning", f"Nobody has answered “{title}”. The work continues, and the question stays open.", event
            )
    return Row("info", "Took the last compaction back.", event) if event.type == "uncompact" else None


def describe_goal(goal: Goal) -> str:
    """Return a line on how a goal stands, such as "Check 2 failed: 1 failed"."""
    if goal.state == "dropped":
        return "The goal is dropped."
    if goal.state == "needs_review":
        return f"Check {goal.checks} needs review: {goal.outcome}"
    if goal.checks:
        return f"Check {goal.checks} {'passed' if goal.state == 'met' else 'failed'}: {goal.outcome}"
    return f"Goal: {one_line(goal.text, 200)} · until {goal.command or 'the critic approves'}"


def _describe_rung(rung: RungCost) -> str:
    spent = f"{tokens.short(rung.tokens)} tokens" if rung.cost is None else f"${rung.cost:,.2f}"
    return f"{rung.name} {plural(rung.steps, 'step')}, {spent}"


def describe_report(report: GoalReport) -> str:
    """Return a goal's closing report, with a line for each part that has something to say."""
    spent = f"{tokens.short(report.tokens)} tokens" if report.cost is None else f"${report.cost:,.2f}"
    parts = {
        f"Goal {report.verdict.replace('_', ' ')}": f"{report.check}, after {plural(report.checks, 'check')}",
        "The critic": "; ".join(one_line(finding, 200) for finding in report.findings),
        "Existing tests or their settings were edited": listed(report.check_files_changed),
        "Files changed": listed(report.files_changed, 20) or "none",
        "Commits": listed(report.commits, 20),
        "Refused calls": listed(report.refused),
        "Ladder": "; ".join(map(_describe_rung, report.rungs)),
        "Took": f"{datetime.timedelta(seconds=report.seconds)}, {plural(report.steps, 'step')}, {spent}",
    }
    return "\n".join(f"{name}: {text}" for name, text in parts.items() if text)


def describe_compaction(event: Compaction) -> str:
    """Return a compaction's heading, such as "compacted 90k → 12k · 40 of 42 identifiers kept, 2 to recall"."""
    if event.trigger == "edit":
        return "summary edited"
    text = f"compacted {tokens.short(event.before)} → {tokens.short(event.after)}"
    if event.facts:
        left = event.facts - event.facts_kept
        text += f" · {event.facts_kept} of {event.facts} identifiers kept"
        if left:
            text += f", {left} to recall"
    return text


def fence_code(text: str, language: str = "") -> str:
    """Return a text as a Markdown code block that the text cannot close."""
    longest_run = max((len(run) for run in re.findall("`{3,}", text)), default=0)
    fence = "`" * max(longest_run + 1, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def format_markdown(rows: list[Row], with_output: bool) -> str:
    """Return a conversation's rows as Markdown, without the reasoning. A call is one line, or has its output."""
    parts = []
    for row in rows:
        if row.kind == "user":
            parts.append(f"## You\n\n{row.text}\n\n## Pleat")
        elif row.kind == "reply":
            parts.append(row.text)
        elif row.kind in ("tool", "compaction") and not with_output:
            parts.append(f"▸ {format_as_code(row.format_line())}")
        elif row.kind in ("tool", "compaction"):
            language = "diff" if row.result and row.result.output.diff else "text"
            parts.append(fence_code(f"▸ {row.format_line()}\n{row.body}", language))
        elif row.kind != "reasoning":
            parts.append(f"> {one_line(row.text, 1000)}")
    return "\n\n".join(parts) + "\n"


def format_as_code(text: str) -> str:
    """Return a text as one line of Markdown code that the text cannot close."""
    text = one_line(text, 400)
    if "`" not in text:
        return f"`{text}`"
    longest_run = max(len(run) for run in re.findall("`+", text))
    ticks = "`" * (longest_run + 1)
    return f"{ticks} {text} {ticks}"
