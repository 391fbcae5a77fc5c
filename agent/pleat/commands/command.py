"""What a slash command is, and what it answers."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pleat.errors import UsageError
from pleat.transcript.events import User
from pleat.turns.agent import Agent
from pleat.views.review import Review
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Verbatim

# While the agent works, a command runs at once, between two steps, or only after the turn.
# One that runs "between sessions" also holds back what is typed after it, which is meant for the next session.
When = Literal["at once", "between steps", "between turns", "between sessions"]

# A front end with a screen does these. Any other prints the result's text, and that is all.
Action = Literal["", "quit", "theme", "inspect", "diff", "copy", "edit", "detach", "publish", "board"]


@dataclass(frozen=True)
class Menu:
    """A list to choose from. Each choice has a label, and leads to a command line or to another menu."""

    heading: str
    choices: "tuple[tuple[str, str | Menu], ...]"


@dataclass(frozen=True)
class CommandResult:
    text: str = ""
    language: str = "text"
    send: User | None = None  # a message to start a turn with
    draft: str = ""  # offered for the user to edit and send
    switch: Path | Literal["new"] | None = None  # the transcript to go on in
    file: Path | None = None  # for the action "edit"
    theme: str = ""  # for the action "theme"; with none, it is the other one
    review: Verbatim[Review | None] = None  # for the action "diff"; it is masked already
    menu: Verbatim[Menu | None] = None  # Its labels come from transcripts, and its choices are run.
    action: Action = ""
    proposal: str = ""  # a commit's message or a pull request's text, which the user may edit
    then: str = ""  # the command that goes ahead, once the user has seen the review
    needs_a_look: bool = False  # Only a person may send that command.
    is_shown: bool = False  # The conversation already shows the text.

    @property
    def whole_text(self) -> str:
        """The text and the proposal, for a front end that can only print."""
        return "\n\n".join(filter(None, [self.text, self.proposal]))


Handler = Callable[[Agent, str], Awaitable[CommandResult]]


@dataclass(frozen=True)
class Command:
    usage: str
    help: str
    when: When
    run: Handler

    @property
    def name(self) -> str:
        return self.usage.split()[0]


def command(usage: str, when: When = "at once") -> Callable[[Handler], Command]:
    """Make a command of a function. Its docstring is the help."""
    return lambda run: Command(usage, inspect.getdoc(run) or "", when, run)


def parse_event_id(text: str) -> int:
    """Return the number in an id such as "#12" or "12". Raise UsageError for anything else."""
    if not re.fullmatch(r"#?\d{1,9}", text):
        raise UsageError(f"{one_line(text, 40)} is not an id such as #12.")
    return int(text.lstrip("#"))
