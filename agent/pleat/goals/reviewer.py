"""What /review asks of a subagent that has not seen the work being done, and how its report is read."""

import re

from pleat.context.quoting import tagged
from pleat.extensions.discovery import NamedAgent
from pleat.transcript.events import Finding
from pleat.views.review import Review, as_patch, fit_to_send

LONGEST_PATCH = 1 << 20  # characters; what does not fit its window, the subagent can recall

ROLE = NamedAgent(
    name="reviewer",
    description="",
    prompt="""\
You review a change that somebody else made. Read the code around it as you need; you can change nothing.
Hold the diff against the user's own words, one requirement at a time, and each hunk against a requirement.
End with one short line for each finding, the worst first, in these forms:
BUG path:line: what goes wrong, and when
MISSING: what the user asked for, and no change does
UNASKED path:line: a change that no request needs
If there is none, say so. Leave out matters of taste.""",
    tools=("read_file", "grep", "glob", "recall"),
    barred_tools=(),
    model="",
)
_FINDING = re.compile(r"(?m)^[\W\d]*(BUG|MISSING|UNASKED)\b[*: ]*(?:`?([^\s:`]+):(\d{1,9})[\d`*-]*:?)? *(\S.*)")


def task(review: Review, focus: str) -> str:
    said = "\n".join(tagged("user_message", request) for request in review.requests) or "Nothing, in this session."
    parts = [f"Review this change.{f' The user adds: {focus}' if focus else ''}", f"What the user has said:\n{said}"]
    return "\n\n".join([*parts, f"The diff:\n{tagged('quoted', as_patch(fit_to_send(review))[:LONGEST_PATCH])}"])


def findings_in(report: str) -> tuple[Finding, ...]:
    return tuple(
        Finding(kind=kind.lower(), path=path, line=int(line or 0), text=text.strip())
        for kind, path, line, text in _FINDING.findall(report)
    )
