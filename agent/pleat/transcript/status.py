"""How each session stands, for other processes to see. It is a small file beside the transcript."""

import contextlib
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from pleat_tools.support import locks
from pleat_tools.support.values import Value

State = Literal["queued", "working", "waiting", "idle", "ended"]


class WayBack(Value):
    """How `pleat attach` returns to a chat."""

    keeper: str  # the name of its socket
    folder: str  # If it has ended, it is resumed here,
    options: tuple[str, ...]  # with these.


class Status(Value):
    state: State = "ended"
    verdict: str = ""  # of its last goal, if that has ended
    is_merged: bool = False  # Its worktree's work is, and it has changed no file since.
    is_discarded: bool = False
    is_in_worktree: bool = False
    is_unfinished: bool = False  # The user's last request has had no final answer.
    is_paused: bool = False  # Its goal waits for a limit to reset, or for a server.
    is_script: bool = False  # It has never been open in the chat.
    pull_request: str = ""  # its address
    answer: str = ""  # the start of the model's last answer, or of why there is none
    added: int = 0  # lines
    removed: int = 0
    question: str = ""  # the oldest that has no answer
    keeps_question: bool = False  # It is in the transcript, so it outlasts the process.
    branch: str = ""
    cost: float | None = None
    process: int = 0
    host: str = ""
    way_back: WayBack | None = None  # A chat has it until the user ends it.
    last_way_back: WayBack | None = None  # It stays after that, so that a deny rule or a model is not lost.

    @property
    def shown_state(self) -> State:
        """The state for people and scripts: a session that has ended still waits if it keeps a question."""
        return "waiting" if self.state == "ended" and self.keeps_question else self.state

    @property
    def words(self) -> str:
        """The status as a list shows it, such as "goal met" or "waiting for you"."""
        if self.shown_state == "waiting":
            return "waiting for you"
        if self.state == "working" and self.is_paused:
            return "paused"
        if self.state in ("queued", "working"):
            return self.state
        if self.is_merged:
            return "merged"
        if self.is_discarded:
            return "discarded"
        if self.pull_request:
            return "pull request"
        if self.is_unfinished and self.is_in_worktree and not self.verdict:
            return "unfinished"
        if self.verdict:
            verdict = self.verdict.replace("_", " ")
            return f"goal {verdict}" if verdict.endswith("met") else verdict
        return self.state


def read(transcript: Path) -> Status:
    """Return a session's status, which is "ended" unless a process holds its transcript.

    A process that was killed wrote no last status, but its lock on the transcript went with it.
    """
    for is_open in (True, False):
        with contextlib.suppress(OSError, ValidationError):
            found = Status.model_validate_json(_locate_file(transcript, is_open).read_bytes())
            return found if is_open and locks.is_held(transcript) else found.model_copy(update={"state": "ended"})
    return Status()


def write(transcript: Path, status: Status) -> None:
    """Replace a session's status file in one step. A failure is ignored."""
    is_open = status.state != "ended"
    file = _locate_file(transcript, is_open)
    with contextlib.suppress(OSError):  # The work matters more than the list.
        file.parent.mkdir(mode=0o700, exist_ok=True)
        draft = file.with_suffix(".tmp")
        draft.write_text(status.model_dump_json(), "utf-8")
        draft.replace(file)
        if not is_open:
            _locate_file(transcript, is_open=True).unlink(missing_ok=True)


def remove(transcript: Path) -> None:
    """Remove the status file of a session that has ended."""
    _locate_file(transcript, is_open=False).unlink(missing_ok=True)


def list_open_transcripts(folder: Path) -> list[Path]:
    """Return the transcripts in a folder that a process has open now."""
    named = (folder / f"{file.stem}.jsonl" for file in folder.glob("status/*.open"))
    return [path for path in named if locks.is_held(path)]


def _locate_file(transcript: Path, is_open: bool) -> Path:
    return transcript.parent / "status" / f"{transcript.stem}.{'open' if is_open else 'ended'}"
