"""Everything that can happen in a session. One event is one line of the transcript.

Events carry the outcome of each decision, token counts included, so reading one back needs no
settings, no tokenizer and no model.
"""

import functools
import re
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from pydantic_core import from_json

from pleat.config.providers.known import Protocol
from pleat.config.providers.traits import Traits
from pleat.transcript.live import Question
from pleat.transcript.migrations import infer_format_1_traits, stored_as
from pleat_tools.support.text import one_line, plural
from pleat_tools.support.todo_list import TodoList
from pleat_tools.support.values import Image, Masking, Output, Said, Value, Verbatim

FORMAT = 4
_LIKELY_SUBJECTS = ("pattern", "path", "command", "query", "name", "prompt", "id", "focus")


class Call(Value):
    id: Verbatim[str]
    name: Verbatim[str]
    arguments: Annotated[str, Masking.AS_JSON]  # as the model wrote them, which may not be JSON
    extra: Verbatim[dict[str, Any]] = Field(default_factory=dict)  # The server wants this back. It may be a signature.
    about: str = ""  # the argument that says what the call is about

    @property
    def subject_name(self) -> str:
        """Where no argument is declared, as for an MCP tool or an imported call, a likely one stands in."""
        given = self.parsed() or {}
        return next((name for name in (self.about, *_LIKELY_SUBJECTS) if given.get(name)), "")

    def subject(self, width: int = 80) -> str:
        """Return what the call is about, in a line."""
        return one_line(str((self.parsed() or {}).get(self.subject_name, "")), width)

    def text(self) -> str:
        """Return the values of its arguments, each from a new line."""
        return _values_of(self.arguments)

    def parsed(self) -> dict[str, Any] | None:
        return _parsed(self.arguments)

    def has_json_arguments(self) -> bool:
        return _is_json_object(self.arguments)


@functools.lru_cache(4096)  # Every call in view is checked before each request.
def _is_json_object(arguments: str) -> bool:
    return bool(arguments) and _parsed(arguments) is not None


def _parsed(arguments: str) -> dict[str, Any] | None:
    try:
        value = from_json(arguments or "{}", allow_inf_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


@functools.lru_cache(1024)  # Compaction looks at every call in view before each request.
def _values_of(arguments: str) -> str:
    return "\n".join(map(str, (_parsed(arguments) or {}).values()))


class Usage(Value):
    input: int = 0  # with the cached and the written
    cached: int = 0
    written: int = 0
    output: int = 0
    cost: float | None = None  # dollars, if known
    estimated: bool = False  # the server reported nothing


class Prices(Value):
    """Dollars for a million tokens."""

    input: float
    cached: float
    written: float
    output: float
    long_from: int = 0  # A request of more tokens than this has the prices in `long`.
    long: "Prices | None" = None

    def of(self, usage: Usage) -> float:
        """Return what one request costs, in dollars."""
        if self.long and usage.input > self.long_from:
            return self.long.of(usage)
        fresh = usage.input - usage.cached - usage.written
        prompt = fresh * self.input + usage.cached * self.cached + usage.written * self.written
        return (prompt + usage.output * self.output) / 1e6


@functools.cache
def relative_prices(cached: float = 0.1, written: float = 1) -> Prices:
    """Return the prices to use with no price list. They weigh each cost in input tokens."""
    return Prices(input=1e6, cached=cached * 1e6, written=written * 1e6, output=5e6)


class Event(Value):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    type: str
    id: int = 0
    parent: int | None = None
    time: float = 0


class Header(Event):
    type: Literal["header"] = "header"
    format: int
    workspace: Verbatim[str]
    version: str = ""
    origin: Verbatim[str] = ""  # the file that this session was forked, imported or delegated from


class Setup(Event):
    """All that goes into a request beside the conversation. Written again whenever any of it changes."""

    type: Literal["setup"] = "setup"
    model: Verbatim[str]
    provider: Verbatim[str] = "openai-compatible"
    system: str = ""
    opening: str = ""  # the end of the system prompt, written as the session began; a resume keeps it
    tools: Said[tuple[dict[str, Any], ...]] = ()
    system_tokens: int = 0
    tool_tokens: int = 0
    window: int = 128_000
    max_output: int = 8192  # the room that is kept for the reply
    output_cap: int = 0  # The reply may be this long where the window has room, if that is more.
    ceiling: int = 0  # the size of request at which layer 2 acts at the latest
    threshold: int = 0  # the size of conversation at which it acts, if the user has set one
    effort: str | None = None
    refusal_fallback: bool = False  # The server may let another of its models answer a request that this one declines.
    quirks: tuple[str, ...] = ()  # what this server has refused
    cache_key: str = ""
    cache_seconds: int = 3600
    prices: Prices | None = None
    free: bool = False  # Tokens cost nothing, so the whole window is used.
    window_is_guess: bool = False
    images_from: int = 0  # The server has refused the images of the events before this one.
    branch: str = ""  # the git branch that the opening names
    recorded_traits: Verbatim[Traits | None] = stored_as("profile", default=None)

    @property
    def traits(self) -> Traits:
        return self.recorded_traits or infer_format_1_traits(self.provider, self.model)

    @property
    def billing(self) -> Prices:
        return self.prices or relative_prices(self.traits.cached_price, self.traits.written_price)

    @property
    def capacity(self) -> int:
        """The size of request at which the context is summarised at the latest. Meters and reminders go by this."""
        ceiling = self.ceiling or self.window
        if self.threshold:
            return min(ceiling, self.system_tokens + self.tool_tokens + self.threshold)
        return ceiling

    @property
    def protocol(self) -> Protocol:
        return "responses" if "responses" in self.quirks else self.traits.protocol


class User(Event):
    type: Literal["user"] = "user"
    text: Said[str]
    typed_lines: tuple[int, ...] = ()  # If the text has a paste, these lines, from 0, were seen to be no part of it.
    attached: str = ""  # files and command output that came with it: quoted, not said
    attachments: tuple[str, ...] = ()  # a line for people on each attached file
    images: tuple[Image, ...] = ()
    steers: bool = False  # It came while a turn was running, and is part of that turn.
    question: Said[str] = ""  # It is the answer to this question of the model's.
    is_late: bool = False  # The model has gone on since it asked that question.
    is_skill: bool = False  # What is attached is a skill.
    is_from_pleat: bool = False  # Pleat has asked this for the user, such as to settle a merge's conflicts.
    shown: str | None = None  # what the model gets, if that is not `text` alone
    cut: bool = False
    tokens: int = 0


class Reply(Event):
    type: Literal["reply"] = "reply"
    text: Said[str] = ""
    reasoning: Said[str] = ""
    calls: tuple[Call, ...] = ()
    native: Verbatim[dict[str, Any]] = Field(default_factory=dict)  # reasoning in the form that the server wants back
    ending: Literal["done", "length", "refused", "interrupted"] = "done"
    usage: Usage = Usage.model_construct()
    tokens: int = 0
    thought_tokens: int = 0  # the reasoning's share of `tokens`
    asked: float = 0  # when its request was sent; a cache entry's life counts from then


class Result(Event):
    type: Literal["result"] = "result"
    call_id: Verbatim[str]
    output: Output
    shown: str | None = None  # what the model gets, if that is not the output's text alone
    again: int = 0  # tokens that had been shown before, and were no longer in view
    cut: bool = False
    tokens: int = 0

    @property
    def is_look_up(self) -> bool:
        """Whether it mostly fetched again what had been folded away."""
        return self.again * 2 > self.tokens


class Reminder(Event):
    """A note from Pleat to the model. It is sent at the end of the message before it."""

    type: Literal["reminder"] = "reminder"
    kind: str
    text: str
    tokens: int = 0


class Replacement(Value):
    """What stands in the context in place of one item."""

    id: int
    text: str
    calls: tuple[Call, ...] = ()
    tokens: int
    state: Literal["folded", "cut", "abridged"] = "folded"
    digest: str = ""  # of the dropped steps before it; it goes before the text
    is_note: bool = False  # It stands for a reply, and is sent as a note. So are that reply's results.


class WorkingSet(Value):
    """The present text of what is being worked on."""

    text: str
    tokens: int
    after: int = 0  # It follows this item, or the brief if this is 0.
    keeps: tuple[int, ...] = ()  # Up to format 2, these earlier working sets stayed. Any others go.
    paths: Verbatim[tuple[str, ...]] = ()  # It quotes these files.
    reasons: tuple[str, ...] = ()  # why each part is there, for the user


class Fold(Event):
    """Layer 1."""

    type: Literal["fold"] = "fold"
    replacements: tuple[Replacement, ...] = ()
    dropped: tuple[int, ...] = ()  # steps of finished requests; a replacement has their digest
    restored: tuple[int, ...] = ()
    checked_through: int = 0  # Every item up to this id is folded, is held, or has no shorter form.
    working_set: WorkingSet | None = None


class Abridgement(Event):
    """New results lose the lines that are in view already, before they are first sent."""

    type: Literal["abridgement"] = "abridgement"
    replacements: tuple[Replacement, ...]


class Summary(Event):
    """One request for a summary, and its answer."""

    type: Literal["summary"] = "summary"
    model: Verbatim[str]
    prompt: str
    before: int | None = None  # the prompt followed the context up to this item; None if it went alone
    max_output: int
    text: str
    usage: Usage
    asked_at: int | None = None  # The context was as this event left it. Steps may have gone on since.


class Quote(Value):
    """Some of the user's words, exactly as they stand in one message."""

    id: int
    text: Said[str]


class Instructions(Value):
    """What a summariser has chosen from the user's older messages."""

    quotes: tuple[Quote, ...] = ()
    since: int = 0  # The messages from this id on are still kept whole.


class ReadySummary(Event):
    """A summary that was written in the background. The next rewrite uses it."""

    type: Literal["ready_summary"] = "ready_summary"
    text: str
    through: int  # the last item that it covers
    instructions: Instructions = Instructions.model_construct()


class Compaction(Event):
    """Layers 2 and 3."""

    type: Literal["compaction"] = "compaction"
    trigger: Literal["auto", "overflow", "tool", "user", "edit", "handover"]
    brief: str
    acknowledgement: str
    summary: str
    kept: tuple[int, ...] = ()  # the items that follow the brief
    replacements: tuple[Replacement, ...] = ()  # Those of them that came after the summary was asked for may fold.
    working_set: WorkingSet | None = None
    instructions: Instructions = Instructions.model_construct()
    left_out: tuple[int, ...] = ()  # the user's messages that are not in the brief whole
    facts: int = 0  # identifiers in what it dropped
    facts_kept: int = 0
    identifiers: tuple[str, ...] = ()  # The summary missed these, so the brief lists them.
    warning: str = ""
    tokens: int = 0  # of the brief and the acknowledgement
    before: int = 0  # the whole request's size
    after: int = 0


class Uncompact(Event):
    type: Literal["uncompact"] = "uncompact"


class Pin(Event):
    type: Literal["pin"] = "pin"
    text: str  # as the model gets it
    label: str
    target: int | None = None  # the pinned item; the text is sent only once that has left the context
    agents_md: Verbatim[str] = stored_as("rules", default="")  # a subfolder's file, when Pleat made the pin
    tokens: int = 0


class Unpin(Event):
    type: Literal["unpin"] = "unpin"
    pin: int


class Todo(Event):
    type: Literal["todo"] = "todo"
    todo_list: TodoList = stored_as("plan")


class Goal(Event):
    """What the agent is to work on until it is met. It is written again whenever it is checked."""

    type: Literal["goal"] = "goal"
    text: Said[str]
    # The goal is met when this exits 0. With none, the critic judges. It is masked once, when the goal is set.
    command: Verbatim[str] = ""
    state: Literal["active", "met", "needs_review", "dropped"] = "active"
    set_at: int = 0  # the id of the event that set it
    checks: int = 0
    outcome: str = ""  # how the last check came out, in a few words
    output: str = ""  # of the last check
    rung: int = 0  # its place on the ladder, from 0
    was_warned: bool = False  # The check has passed, and the model has had its one chance to mend what was objected to.


class RungCost(Value):
    """What the work on one rung of the ladder took, or the critic's work."""

    name: str
    steps: int
    tokens: int
    cost: float | None = None


class GoalReport(Event):
    """How the work on a goal has ended. All of it is counted from the moment that the goal was set."""

    type: Literal["goal_report"] = "goal_report"
    met: bool
    needs_review: bool = False  # The check passes, but not with its own files as they were, or the critic objects.
    check: str
    checks: int
    check_files_changed: tuple[str, ...] = ()
    files_changed: tuple[str, ...] = ()
    commits: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    findings: Said[tuple[str, ...]] = ()  # those of the critic's last report
    rungs: tuple[RungCost, ...] = ()
    steps: int
    seconds: int
    tokens: int
    cost: float | None = None

    @property
    def verdict(self) -> Literal["met", "needs_review", "not_met"]:
        if self.met:
            return "met"
        return "needs_review" if self.needs_review else "not_met"


class Finding(Value):
    kind: Literal["bug", "missing", "weakened", "unasked"]  # Only format 3 has the last.
    path: str = ""
    line: int = 0
    text: Said[str]
    command: Said[str] = ""  # It fails because of the bug.
    output: str = ""  # what Pleat saw that command print
    scripts: dict[str, str] = Field(default_factory=dict)  # the files that the critic wrote for it
    is_remark: bool = False  # It is a bug whose command was not seen to fail.

    @property
    def sentence(self) -> str:
        labels = {"bug": "Bug", "missing": "Not done", "weakened": "Check weakened", "unasked": "Not asked for"}
        label = "Remark, not reproduced" if self.is_remark else labels[self.kind]
        place = f" in {self.path}:{self.line}" if self.path and self.path not in self.text else ""
        return f"{label}{place}: {self.text}"


class Findings(Event):
    """The critic's report."""

    type: Literal["findings"] = "findings"
    text: Said[str]
    findings: tuple[Finding, ...] = ()
    has_verdict: bool = True

    @property
    def objections(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.is_remark]


class CheckRun(Event):
    """A test or a check has run: by a call, a job, a subagent, the user, or for a goal."""

    type: Literal["check_run"] = "check_run"
    checks: Said[tuple[str, ...]]  # each as a command of its own, without the pipes and the edits around it
    passed: bool
    outcome: str  # such as "2 failed, 10 passed"
    output: str = ""  # its end
    saw: int  # The files were as the changes up to the event of this id had left them.
    own_change: int | None = None  # It also saw the change of this id, which its own command line made first.
    at_start: Literal["", "passes", "same", "differs"] = ""  # how a failed one does on the starting tree, if known
    difference: str = ""  # from its output there to its output now

    @property
    def command_line(self) -> str:
        return self.checks[0] if len(self.checks) == 1 else " && ".join(f"({check})" for check in self.checks)

    def has_seen(self, event_id: int) -> bool:
        return event_id <= self.saw or event_id == self.own_change


class Evidence(Event):
    """Which hunks a check fails without. Hunks are named by their keys, and any other is unknown."""

    type: Literal["evidence"] = "evidence"
    command: Said[str]
    saw: int  # It holds until a source file changes after the event of this id.
    hunks: int  # how many there were
    needed: Verbatim[tuple[str, ...]] = ()
    not_needed: Verbatim[tuple[str, ...]] = ()
    runs: int = 0
    remark: str = ""  # why some are unknown

    @property
    def text(self) -> str:
        """The counts, as a sentence for the user."""
        unknown = self.hunks - len(self.needed) - len(self.not_needed)
        counts = {
            "it fails without": len(self.needed),
            "it passes without": len(self.not_needed),
            "unknown for": unknown,
        }
        parts = [f"{words} {plural(count, 'hunk')}" for words, count in counts.items() if count]
        return f"Evidence from {one_line(self.command, 60)}: {'; '.join(parts)}. {self.remark}".strip()


class Actor(Value):
    """Who made a change. What somebody outside the session changes has no event: it shows between the versions."""

    kind: Literal["call", "job", "hook", "subagent", "user", "check", "setup", "undo"]
    title: Said[str]  # such as "edit_file cart.py"
    request: int | None = None  # the id of the user's message that led to it
    call_id: Verbatim[str] = ""

    @property
    def is_the_agent(self) -> bool:
        return self.kind in ("call", "subagent", "job")


class Snapshot(Event):
    """The workspace as it was at the start or the end of a turn."""

    type: Literal["snapshot"] = "snapshot"
    snapshot: Verbatim[str]


class Checkpoint(Event):
    """Something is about to change files. A change with the same snapshot as its `before` closes this."""

    type: Literal["checkpoint"] = "checkpoint"
    snapshot: Verbatim[str]
    command: str = ""
    paths: Verbatim[tuple[str, ...] | None] = None  # Only these will change, if that is known.
    cwd: Verbatim[str] = ""  # where the command starts, if not in the workspace itself
    above: bool = False  # The snapshot takes in the rest of the repository that the workspace is a subfolder of.
    trace: Verbatim[str] = ""  # the file in which git reports what the command makes it do
    generated: bool = False  # The snapshot takes in installs and caches.
    observed: bool = False  # There is no snapshot. The store has the command's writes under that id.
    actor: Actor | None = None  # None before format 4


class GitChange(Value):
    """What the agent did in one git folder. The snapshots have the values."""

    folder: str
    moved: tuple[str, ...] = ()  # refs by name, and "index"
    doubtful: tuple[str, ...] = ()  # those that somebody else may have moved too
    whole: bool = False  # The repository was made, deleted or replaced.


class Change(Event):
    """What one actor changed. A folder ends with a slash, and all of a git folder is one path."""

    type: Literal["change"] = "change"
    before: Verbatim[str]
    after: Verbatim[str]
    paths: Verbatim[tuple[str, ...]]
    doubtful: Verbatim[tuple[str, ...]] = ()  # paths that somebody else may have written
    git: Verbatim[tuple[GitChange, ...]] = ()
    observed: bool = False  # The store has its writes under the id `before`. If not, the two ids are snapshots.
    actor: Actor | None = None  # None if there are no paths, and before format 4

    @property
    def in_short(self) -> list[str]:
        """A folder with many changed files, such as an install, stands for them as FOLDER/*. Caches are left out."""
        paths = [path for path in self.paths if not re.search(r"(^|/)(__pycache__|\.\w+_cache)/", path)]
        tops = Counter(path.partition("/")[0] + "/" for path in paths)
        crowded = tuple(top for top, count in tops.items() if count > 100 or (count > 20 and top in paths))
        return [*(path for path in paths if not path.startswith(crowded)), *(f"{top}*" for top in crowded)]


class Rewind(Event):
    """Its parent is where the conversation goes on from."""

    type: Literal["rewind"] = "rewind"
    text: str
    left: int | None = None  # where it stood before, for /redo
    change: Change | None = None  # the files that were put back
    redoes: int | None = None  # the rewind that it takes back
    note: str = ""  # for the model, if the workspace is now not as the conversation would have it believe


class Merge(Event):
    """A worktree's work has moved the branch that it came from."""

    type: Literal["merge"] = "merge"
    text: str
    branch: Verbatim[str]
    old: Verbatim[str]  # that branch's commit before
    new: Verbatim[str]
    is_undo: bool = False


class ModelChosen(Event):
    """The user has chosen a model, a profile or an effort. That holds when the session is resumed.

    One with neither ends the earlier choices.
    """

    type: Literal["model_chosen"] = "model_chosen"
    name: Verbatim[str] = ""
    effort: Verbatim[str] = ""


class Description(Event):
    """The text with which a worktree's work is to land, as the model proposed it or the user edited it."""

    type: Literal["description"] = "description"
    of: Literal["commit", "pull_request"]
    text: str


class PullRequest(Event):
    """A worktree's branch has been pushed, and has a pull request."""

    type: Literal["pull_request"] = "pull_request"
    address: str

    @property
    def text(self) -> str:
        return f"Pull request: {self.address}"


class Spend(Event):
    """A model call beside the conversation, such as a subagent's."""

    type: Literal["spend"] = "spend"
    usage: Usage
    warms: bool = False  # Its only purpose was to keep the cache from lapsing.
    by_critic: bool = False
    asked: float = 0  # when such a request was sent


class OpenQuestion(Event):
    """Nobody has answered in time, so the work on a goal has gone on. It stays open until it is answered."""

    type: Literal["open_question"] = "open_question"
    question: Question


class QuestionClosed(Event):
    type: Literal["question_closed"] = "question_closed"
    question_id: int


class Notice(Event):
    type: Literal["notice"] = "notice"
    text: str
    level: Literal["info", "warning", "error"] = "info"


AnyEvent = Annotated[
    Header | Setup | User | Reply | Result | Reminder | Fold | Abridgement | Summary | ReadySummary
    | Compaction | Uncompact | Pin | Unpin | Todo | Goal | GoalReport | Findings | CheckRun | Evidence
    | Snapshot | Checkpoint | Change | Rewind | Merge | Description | PullRequest | Spend | Notice
    | OpenQuestion | QuestionClosed | ModelChosen,
    Field(discriminator="type"),
]  # fmt: skip
