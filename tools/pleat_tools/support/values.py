"""What goes into a tool and what comes out of it."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")


class ToolError(Exception):
    """A failure that the model can act on. Its message becomes the call's result."""


class Refused(ToolError):
    """The rules, the mode or the user did not let a call go ahead."""


class Masking(Enum):
    """A field's type may say how secrets are masked in it."""

    WHOLLY = auto()  # the default
    AS_SAID = auto()  # The user or the model wrote it, so only known secrets are masked.
    AS_JSON = auto()  # The same, for the values in a JSON text.
    NEVER = auto()  # Pleat or the server acts on it later, and a mask would break that.


Verbatim = Annotated[T, Masking.NEVER]
Said = Annotated[T, Masking.AS_SAID]


class Value(BaseModel):
    """A frozen, typed record. Validators are built on first use, which keeps start-up short."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Image(Value):
    media_type: str
    data: Verbatim[str]  # base64


class FileView(Value):
    """The file that a call showed or changed."""

    path: Verbatim[str]
    line: int = 0  # where the text starts, from 1; 0 if unknown
    digest: Verbatim[str] = ""  # of the whole file, when the model knows it as it then was


class Output(Value):
    text: str
    summary: str = ""  # a few words for the screen and the placeholder, such as "212 lines"
    ok: bool = True
    refused: bool = False  # A rule, the mode or the user did not let the call run.
    refused_hosts: tuple[str, ...] = ()  # sentences on where a command that ran could not connect
    command: Said[str] = ""  # The call ran this in a shell.
    job: int = 0  # The command goes on in the background, as the job of this number.
    shell_state: tuple[str, ...] = ()  # After the command, these variables were not as in a new shell.
    report: str = ""  # shown to the model in place of `text`, which stays within reach of recall
    diff: str = ""
    file: FileView | None = None
    edits: dict[str, str] = Field(default_factory=dict)  # A command made these diffs, by the names of the files.
    commits: tuple[str, ...] = ()  # A command made these commits. Each has its short id and its subject.
    commit_sizes: tuple[str, ...] = ()  # for each of those, such as "3 files, +10 −2"
    concerns: tuple[str, ...] = ()  # sentences on what they took in that does not belong in git
    caveats: tuple[str, ...] = ()  # sentences on writes that succeeded, and that the user will not see
    changed: str = ""  # the files that a command changed, in a line
    deleted: str = ""  # those that it deleted
    images: tuple[Image, ...] = ()
    instructs: bool = False  # The text is instructions, such as a skill's, and stays in view.

    @property
    def diffs(self) -> dict[str, str]:
        """All that the call changed, whether it was a file tool or a command."""
        return {self.file.path: self.diff} if self.file and self.diff else self.edits

    @property
    def file_effects(self) -> str:
        """Such as "changed a.py +1 −1; deleted old.txt"."""
        parts = {"changed": self.changed, "deleted": self.deleted}
        return "; ".join(f"{verb} {names}" for verb, names in parts.items() if names)

    @property
    def sized_commits(self) -> list[str]:
        pairs = itertools.zip_longest(self.commits, self.commit_sizes)
        return [f"{commit} ({size})" if size else commit for commit, size in pairs]


@dataclass(frozen=True)
class Access:
    """Something that a tool is about to do."""

    kind: Literal["read", "write", "run", "net", "use"]
    subject: str  # an absolute path, a command, HOST:PORT, or a tool's name
    detail: str = ""  # the diff, the arguments, the variables set earlier, or the name behind an address
    reason: str = ""  # why a command has to leave the sandbox
    command: str = ""  # the one that wants a host
    unconfined: bool = False  # a command that wants to leave the sandbox
    cwd: Path = Path()  # where a command starts
    harmless: bool = False  # The tool changes nothing of the user's.
    needs_approval: bool = False  # The tool may do what no undo takes back.
    notes: tuple[str, ...] = ()  # the memory notes that the tool may change


Allow = Callable[[Access], Awaitable[None]]  # It raises Refused unless the access may go ahead.
