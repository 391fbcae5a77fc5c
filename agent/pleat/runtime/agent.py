"""One agent: a journal, and the model, the tools and the compactor that write to it."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import Awaitable, Callable

from pleat.compaction import truncate
from pleat.compaction.compactor import Compactor
from pleat.config import paths
from pleat.config.schema import Llm
from pleat.errors import PleatError, TranscriptError, UsageError
from pleat.extensions.discovery import NamedAgent
from pleat.hooks import Hooks, Verdict
from pleat.journal import Journal
from pleat.models.client import ApiModel
from pleat.models.model import Model
from pleat.recall.index import Index
from pleat.runtime import folder_rules, prompt, reminders
from pleat.runtime.cache_keeper import CacheKeeper
from pleat.runtime.inbox import Inbox
from pleat.runtime.model_session import ModelSession
from pleat.runtime.runtime import Runtime
from pleat.runtime.tool_host import ToolHost
from pleat.runtime.tool_runner import ToolRunner
from pleat.safety import git
from pleat.safety.changes import ChangeRecorder
from pleat.safety.gate import Gate
from pleat.transcript.events import Call, Compaction, Event, Notice, User
from pleat.transcript.live import LiveEvent
from pleat_tools.ask_user import AskUser
from pleat_tools.support.shell import Job
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Access, Output, ToolError
from pleat_tools.task import Task

PASTE_LIMIT = 8 << 20  # One message holds at most this many characters.


class Agent:
    def __init__(
        self,
        journal: Journal,
        runtime: Runtime,
        model: Model,
        run_subagent: "RunSubagent",
        parent: "Agent | None" = None,
        role: NamedAgent | None = None,
    ) -> None:
        """A subagent has a `parent`, whose hooks, record of changes and budget it shares. It may have a `role`."""
        self.run_subagent = run_subagent
        self.journal = journal
        self.context = journal.context
        self.runtime = runtime
        self.parent = parent
        self._role = role
        journal.use_secrets(runtime.secrets)

        settings = runtime.settings.context_compact
        self.model = ModelSession(journal, model, settings)
        self.compactor = Compactor(journal, settings, self.model.summarise, runtime.disk)
        self.compactor.summary_model = runtime.config.summary_model(model.llm)
        if settings.flush_before_compact and not parent and "memory" in runtime.tools():
            self.compactor.remember = self._remember

        self.index = Index(self.context, paths.cache() / "recall" / paths.key_of(journal.path))
        self.changes: ChangeRecorder = (
            parent.changes if parent else ChangeRecorder(journal, runtime.snapshots, runtime.git_trace)
        )
        self.hooks: Hooks = (
            parent.hooks
            if parent
            else Hooks(runtime.settings, journal, runtime.new_hook_runner(), lambda: runtime.guard.mode)
        )
        self.gate = Gate(runtime.guard, self.changes, self.hooks, runtime.denied_files, journal)
        self.compactor.before = self._before_compacting
        self.host = ToolHost(self.compactor, runtime, self.index, self._delegate, self.model.consult)
        self.tools = ToolRunner(self.compactor, runtime, self.gate, self.host, self.index, self._may_use)
        self.changes.shells.append(self.tools.shell)
        self.tools.shell.on_job_end = self._on_job_end
        self.inbox = Inbox()
        self.cache_keeper = CacheKeeper(self.compactor, self.model, lambda: runtime.guard.is_asking)
        self._prompt: prompt.SystemPrompt | None = None
        self._session_start = "resume" if self.context.last_reply else "startup"  # These hooks have yet to run.
        journal.listeners.append(self._on_event)

    async def set_up(self) -> None:
        """Bring the transcript's record of the prompt, the tools and the model up to date."""
        if not self._prompt:
            await asyncio.to_thread(self.runtime.secret_sources.refresh)  # The first time is slow.
            opening, branch = self.context.setup.opening, self.context.setup.branch
            if not opening:
                opening = await asyncio.to_thread(self.runtime.opening, self.model.llm.context_window or 32_000)
                branch = git.branch(self.runtime.workspace.root)
            self._prompt = prompt.SystemPrompt(self._standing_prompt(), opening, branch)
        system = self._prompt.text + self.runtime.servers.instructions
        await self.model.set_up(system, self._prompt, self.tools.definitions())

    async def read_rules_again(self) -> None:
        """A change of the rules costs the cache, so it waits for a rewrite, which has cost most of that already."""
        if self._prompt:
            try:
                self._prompt = dataclasses.replace(self._prompt, standing=self._standing_prompt())
            except UsageError as error:
                self.journal.warn(f"The rules stay as they were: {error}")
        folder_rules.pin_again(self.compactor, self.runtime.rules_files, self.runtime.workspace.root)
        await self.set_up()

    def _standing_prompt(self) -> str:
        role = f"{prompt.SUBAGENT}\n\n{self._role.prompt if self._role else ''}".rstrip() if self.parent else ""
        rules = self.runtime.rules_files
        standing = prompt.standing(self.runtime.sandbox, rules, self.runtime.skills, role)
        while rules.left_out and not self.parent:
            problem = rules.left_out.pop(0)
            if not self._prompt:  # Once is enough.
                self.journal.warn(problem)
        return standing

    async def use(self, llm: Llm) -> None:
        """Change model. If its window is smaller, the next step compacts first."""
        self.compactor.summary_model = self.runtime.config.summary_model(llm)
        if len(llm.api_key) > 11:
            self.runtime.secrets.add_key(llm.api_key)
        self.stop_background_requests()
        old = self.model.model
        self.model.use(ApiModel(llm))
        await old.close()
        await self.set_up()

    async def add_message(self, message: User) -> None:
        journal = self.journal
        if len(message.text) + len(message.attached) > PASTE_LIMIT:
            raise UsageError(f"A message holds at most {PASTE_LIMIT:,} characters. Save it as a file, and name that.")
        self.runtime.secret_sources.look_at(message.text, self.tools.shell.cwd)
        journal.secrets.hear(message.text)
        message = journal.masked(message)
        hints = ""
        try:
            hints = await self.index.hints(message.text)
        finally:  # An interrupt must not lose what was typed.
            saved = journal.record(truncate.user(journal.next_id, message, self.compactor.budget.message, hints))
        if saved.cut:
            journal.warn(
                "That is too long for the window, so the model gets its start and its end. It can recall the rest."
            )

    async def start_session(self, may_ask: bool = True) -> None:
        """Run the SessionStart hooks, as a session opens and after each compaction.

        A front end cannot ask while the session opens. If there is a question, they wait for the first step.
        """
        if may_ask:
            await self.hooks.ask_for_unattended()
        elif self.hooks.must_ask_before("SessionStart"):
            return
        source, self._session_start = self._session_start, ""
        if source and not self.parent:
            verdict = await self.hooks.run("SessionStart", {"source": source}, source)
            if verdict.note:
                reminders.add(self.journal, "hook", verdict.note)

    async def add_prompt(self, message: User) -> None:
        """Add a message that the UserPromptSubmit hooks have seen first."""
        verdict = Verdict() if self.parent else await self.hooks.run("UserPromptSubmit", {"prompt": message.text})
        if verdict.reasons:
            raise PleatError(f"A hook stopped your message: {verdict.reason}")
        await self.add_message(message)
        if verdict.note:
            reminders.add(self.journal, "hook", verdict.note)

    def stop_background_requests(self) -> None:
        self.cache_keeper.stop()
        if self.compactor.preparing:
            self.compactor.preparing.cancel()

    def close(self) -> None:
        self.stop_background_requests()
        self.tools.shell.close()
        self.index.close()
        if self.journal.file:
            self.journal.file.close()

    def _on_event(self, event: Event | LiveEvent) -> None:
        if isinstance(event, Compaction) and event.trigger != "edit":
            self._session_start = "compact"

    def _on_job_end(self, number: int, job: Job) -> None:
        with contextlib.suppress(TranscriptError):
            text = f"Job {number} has ended ({job.state}): {one_line(job.command, 80)}"
            self.journal.record(Notice(text=text, level="info" if job.state in ("exit 0", "stopped") else "warning"))

    async def _delegate(self, task: str, name: str, show: Callable[[str], None]) -> Output:
        known = self.runtime.extensions.agents
        if name and name not in known:
            raise ToolError(f"There is no subagent {name}. There are: {', '.join(known)}.")
        output, _ = await self.run_subagent(self, task, known.get(name), show)
        return output

    def _may_use(self, tool: str) -> bool:
        if not self.parent:
            return True
        return tool not in (Task.tool_name, AskUser.tool_name) and (not self._role or self._role.may_use(tool))

    async def _before_compacting(self, trigger: str, focus: str) -> str:
        """Run the PreCompact hooks. What they print is added to the summary's focus."""
        kind = "manual" if trigger == "user" else "auto"
        verdict = await self.hooks.run("PreCompact", {"trigger": kind, "custom_instructions": focus}, kind)
        if verdict.reasons and trigger == "user":
            raise UsageError(f"A hook stopped the compaction: {verdict.reason}")
        return " ".join([focus, *verdict.context]).strip()

    async def _remember(self, name: str, text: str) -> None:
        with contextlib.suppress(ToolError, OSError):  # A note that cannot be kept is no reason to lose the summary.
            call = Call(id="", name="memory", arguments=json.dumps({"path": name, "file_text": text}))
            await self.runtime.guard.check(call, Access("use", call.name, call.arguments, harmless=True))
            saved = self.runtime.notes.write(name, self.journal.mask(text))
            self.journal.record(Notice(text=f"{saved} {one_line(text, 100)}"))


# Given a parent, a task, a role and a way to show progress, this runs a subagent.
# It returns the report, and the subagent's journal.
RunSubagent = Callable[[Agent, str, NamedAgent | None, Callable[[str], None]], Awaitable[tuple[Output, Journal]]]
