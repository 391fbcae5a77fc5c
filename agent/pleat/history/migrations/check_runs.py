"""Before format 4, the run of a check had no event of its own. For those transcripts it is read from other events."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pleat.transcript.events import Checkpoint, CheckRun, Event, Goal, Reply, Result, Snapshot, User


@dataclass(frozen=True)
class CommandRun:
    """A command that ran to its end, and may have been a check."""

    event_id: int  # of the event that holds its output
    command: str
    ok: bool | None  # None if its exit status is not known
    printed: str
    since: Sequence[Event] = ()  # the events from its start
    is_a_check: bool = False  # It is a goal's command, and so need not look like a check.


def infer_command_runs(events: list[Event]) -> Iterator[CommandRun]:
    """Yield the commands that the model, the user or a goal ran in the part of a transcript before format 4."""
    older = list(itertools.takewhile(lambda event: not _is_of_format_4(event), events))
    goal_commands = {event.command for event in older if isinstance(event, Goal)}
    step_start = 0
    for index, event in enumerate(older):
        match event:
            case Reply():
                step_start = index
            case Result():
                output = event.output
                has_ended = output.summary.startswith("exit") or not output.ok  # Otherwise it has become a job.
                if output.command and has_ended:
                    since = older[step_start:index]
                    is_a_check = output.command in goal_commands
                    yield CommandRun(event.id, output.command, output.ok, output.text, since, is_a_check)
                step_start = index
            case User() if event.text.startswith("!"):
                yield CommandRun(event.id, event.text[1:], None, event.attached)
            case Goal() if event.checks and event.command and event.state != "dropped":
                yield CommandRun(event.id, event.command, event.state != "active", event.output, is_a_check=True)


def _is_of_format_4(event: Event) -> bool:
    return isinstance(event, Snapshot | CheckRun) or (isinstance(event, Checkpoint) and event.actor is not None)
