"""Live events: what is happening right now. Listeners hear them beside the transcript's events, but none is saved."""

from dataclasses import dataclass
from typing import Literal

from pleat_tools.support.values import Said, Verbatim

Status = Literal["done", "limit", "failed", "interrupted"]


@dataclass(frozen=True)
class TurnStarted:
    type: Literal["turn_start"] = "turn_start"


@dataclass(frozen=True)
class TurnEnded:
    status: Status
    text: str  # the answer, or the reason why there is none
    type: Literal["turn_end"] = "turn_end"


@dataclass(frozen=True)
class StepStarted:
    """A request goes to the model."""

    tokens: int
    type: Literal["step_start"] = "step_start"


@dataclass(frozen=True)
class Delta:
    """More of the reply that is streaming."""

    text: Said[str] = ""
    reasoning: Said[str] = ""
    arguments: Said[str] = ""
    type: Literal["delta"] = "delta"


@dataclass(frozen=True)
class Retry:
    """A request failed, and will be sent again. The deltas of the failed attempt are void."""

    text: str
    wait: float  # in seconds
    is_pause: bool = False  # A long wait begins, of which the user should be notified.
    type: Literal["retry"] = "retry"


@dataclass(frozen=True)
class ToolStarted:
    call_id: Verbatim[str]
    name: str
    subject: Said[str]
    type: Literal["tool_start"] = "tool_start"


@dataclass(frozen=True)
class ToolProgress:
    """The latest output of a running call. The user's own `!command` has no call id."""

    call_id: Verbatim[str]
    text: str
    type: Literal["tool_progress"] = "tool_progress"


@dataclass(frozen=True)
class CompactionStarted:
    tokens: int
    type: Literal["compaction_start"] = "compaction_start"


@dataclass(frozen=True)
class CheckStarted:
    """A goal is being checked. With no command, a subagent judges."""

    command: str
    type: Literal["check_start"] = "check_start"


@dataclass(frozen=True)
class Question:
    """Something that only the user can decide. The session's `ask` function answers it."""

    title: str
    detail: str = ""
    language: str = "text"  # of the detail
    rules: tuple[str, ...] = ()  # what the answer "always" would allow
    call_id: Verbatim[str] = ""
    kind: Literal["permission", "network", "choice", "plan", "undo"] = "permission"
    options: tuple[str, ...] = ()  # A choice or a plan is answered with one of these, or with free text.
    ticked: tuple[int, ...] = ()  # An undo's options are its items. These are the agent's own for certain.
    type: Literal["question"] = "question"


@dataclass(frozen=True)
class Switched:
    """The session goes on in another transcript, after /new, /resume or /fork."""

    session: Verbatim[str]
    type: Literal["switched"] = "switched"


LiveEvent = (
    TurnStarted
    | TurnEnded
    | StepStarted
    | Delta
    | Retry
    | ToolStarted
    | ToolProgress
    | CompactionStarted
    | CheckStarted
    | Question
    | Switched
)
