"""What goes into a tool and what comes out of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict


class ToolError(Exception):
    """A failure that the model can act on. Its message becomes the call's result."""


class Refused(ToolError):
    """The rules, the mode or the user did not let a call go ahead."""


class Value(BaseModel):
    """A frozen, typed record. Validators are built on first use, which keeps start-up short."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Image(Value):
    media_type: str
    data: str  # base64


class FileView(Value):
    """The file that a call showed or changed."""

    path: str
    line: int = 0  # where the text starts, from 1; 0 if unknown
    digest: str = ""  # of the whole file, when the model knows it as it then was


class Output(Value):
    text: str
    summary: str = ""  # a few words for the screen and the placeholder, such as "212 lines"
    ok: bool = True
    refused: bool = False  # A rule, the mode or the user did not let the call run.
    command: str = ""  # The call ran this in a shell.
    report: str = ""  # shown to the model in place of `text`, which stays within reach of recall
    diff: str = ""
    file: FileView | None = None
    images: tuple[Image, ...] = ()
    instructs: bool = False  # The text is instructions, such as a skill's, and stays in view.


@dataclass(frozen=True)
class Access:
    """Something that a tool is about to do."""

    kind: Literal["read", "write", "run", "use"]
    subject: str  # an absolute path, a command, or a tool's name
    detail: str = ""  # This is the diff, the arguments, or the variables that earlier commands have set.
    unconfined: bool = False  # a command that wants to leave the sandbox
    cwd: Path = Path()  # where a command starts
    harmless: bool = False  # The tool changes nothing of the user's.


Allow = Callable[[Access], Awaitable[None]]  # It raises Refused unless the access may go ahead.
