"""A session: what the screen, `-p` and your own Python all drive."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Self

from pleat.config import loading
from pleat.config.loading import Configuration
from pleat.config.schema import Llm
from pleat.context.quoting import tagged
from pleat.errors import TranscriptError, UsageError
from pleat.journal import Journal
from pleat.loop import Outcome
from pleat.models.client import Model
from pleat.runtime import reminders
from pleat.runtime.agent import Agent, new_journal
from pleat.runtime.runtime import Runtime
from pleat.safety.permissions import Asker, nobody_there
from pleat.safety.undo import Undo
from pleat.transcript import storage
from pleat.transcript.events import Notice, Result, Rewind, User
from pleat.transcript.storage import Transcript
from pleat_tools import read_file
from pleat_tools.support.text import listed as in_a_line
from pleat_tools.support.values import Image, ToolError
from pleat_tools.tool import Tool

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+?)(?=[,.;:!?)]*(?:\s|$)))')


class Session:
    def __init__(
        self,
        config: Configuration | None = None,
        resume: Path | None = None,
        ask: Asker = nobody_there,
        tools: Iterable[type[Tool]] = (),
        llm: Llm | None = None,
    ) -> None:
        self.config = config or loading.load()
        self.settings = self.config.settings
        self.runtime = Runtime(self.config, ask, tools)
        folder, root = self.settings.context_compact.transcript_dir, self.runtime.workspace.root
        self.journal, self._damaged = _reopen(resume) if resume else (new_journal(folder, root), [])
        self.context, self._is_new = self.journal.context, not resume
        self.agent = Agent(self.journal, self.runtime, Model(llm or self.settings.llm))
        self.agent.compactor.summary_model = self.config.summary_model(self.llm)
        self.undo = Undo(self.journal, self.agent.changes, ask)
        for event in self.context.branch:
            if event.type == "result" and isinstance(event, Result) and event.output.file:
                self.agent.tools.saw(event.output.file)

    @property
    def path(self) -> Path:
        assert self.journal.file
        return self.journal.file.path

    @property
    def llm(self) -> Llm:
        return self.agent.model.model.llm

    async def __aenter__(self) -> Self:
        self.runtime.servers.start(self.warn)
        for problem in self.runtime.problems:
            self.warn(problem)
        if self._damaged:
            lines = in_a_line([str(number) for number in self._damaged])
            self.warn(f"{self.path.name} is damaged at line {lines}. All that can be read of it is used.")
        await self.agent.changes.catch_up()
        return self

    async def __aexit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.agent.tools.shell.close()
        with contextlib.suppress(TranscriptError):
            await self.agent.changes.catch_up()
        self.agent.close()
        await self.runtime.close()
        await self.agent.model.model.close()
        if self._is_new and not self.is_used:
            self.path.unlink(missing_ok=True)

    @property
    def is_used(self) -> bool:
        return any(event.type in ("user", "pin") for event in self.context.events.values())

    async def send(self, message: str | User) -> Outcome:
        """One turn. Cancel the task to interrupt it: all that has happened by then is saved."""
        self.agent.model.look_again()
        try:
            await self.agent.changes.catch_up()
            await self.agent.set_up()
        finally:
            await self.say(message)
        await self.runtime.servers.meet_new_ones()
        return await self.agent.work()

    async def say(self, message: str | User) -> None:
        """Add a message without starting a turn."""
        await self.agent.add_message(self.compose(message) if isinstance(message, str) else message, self._news())

    def compose(self, text: str) -> User:
        """A message with the files that it names by @ attached."""
        workspace, attached = self.runtime.workspace, []
        images: list[Image] = []
        for name in dict.fromkeys(match[1] or match[2] for match in _MENTION.finditer(text)):
            try:
                path = workspace.resolve(name)
                if len(name) > 250 or not path.is_file():
                    continue
                if workspace.is_hidden(path):
                    raise ToolError("it may hold credentials")
                output = read_file.read(path, workspace.name(path))
            except (ToolError, OSError) as error:
                self.warn(f"@{name} is not attached: {error}")
                continue
            attached.append(tagged("quoted", output.text, f'file="{name}"'))
            images += output.images
        return User(text=text, attached="\n".join(attached), images=tuple(images))

    async def use(self, llm: Llm) -> None:
        """Change model. If its window is smaller, the next step compacts first."""
        old, compactor = self.agent.model.model, self.agent.compactor
        compactor.summary_model = self.config.summary_model(llm)
        if len(llm.api_key) > 11:
            self.runtime.secrets.add_key(llm.api_key)
        self.agent.model.use(Model(llm))
        await old.close()
        await self.agent.set_up()

    def warn(self, text: str) -> None:
        self.journal.record(Notice(text=text, level="warning"))

    def _news(self) -> str:
        """What the model should know with the next message: the mode, and files that were put back."""
        notes, mode = [], self.runtime.guard.mode
        for event in reversed(self.context.branch):
            if isinstance(event, User):
                was_planning = reminders.PLAN_ON in (event.shown or "")
                notes += [reminders.PLAN_OFF] if was_planning and mode != "plan" else []
                break
            if isinstance(event, Rewind) and event.change and event.change.paths:
                notes.append(f"[The user put these files back: {', '.join(event.change.paths[:20])}]")
        return "\n".join([*notes, *([reminders.PLAN_ON] if mode == "plan" else [])])


def _reopen(path: Path) -> tuple[Journal, list[int]]:
    """The journal of a transcript, and the numbers of its damaged lines."""
    if not storage.header_of(path):
        raise UsageError(f"{path} is not a Pleat transcript.")
    file = Transcript(path)  # locked before it is read
    events, damaged = storage.read(path)
    return Journal(events, file), damaged
