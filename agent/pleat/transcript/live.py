"""What is happening right now. Signals are for the screen, and are never saved."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Delta:
    """More of the reply that is streaming."""

    text: str = ""
    reasoning: str = ""
    arguments: str = ""


@dataclass(frozen=True)
class Activity:
    """What the agent is doing. A new activity voids the deltas before it."""

    text: str
    wait: float | None = None  # seconds until a retry


@dataclass(frozen=True)
class Progress:
    """A running call's latest output."""

    call_id: str
    text: str


Signal = Delta | Activity | Progress
