"""One agent: a journal, and the caller, compactor and toolbox that write to it."""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path

from pleat import loop
from pleat.compaction import truncate
from pleat.compaction.compactor import Compactor
from pleat.config import paths
from pleat.config.version import VERSION
from pleat.context import rows, tokens
from pleat.context.quoting import tagged
from pleat.errors import PleatError, TranscriptError, UsageError
from pleat.journal import Journal
from pleat.loop import Outcome
from pleat.models.client import Model
from pleat.recall import paging
from pleat.recall.index import Index
from pleat.runtime import prompt, reminders
from pleat.runtime.model_session import ModelSession
from pleat.runtime.runtime import Runtime
from pleat.runtime.tool_runner import STOP_AT, ToolRunner
from pleat.safety import rules
from pleat.safety.changes import ChangeRecorder
from pleat.safety.gate import Gate
from pleat.transcript.events import FORMAT, Call, Event, Header, Notice, Pin, Reply, Result, Spend, Summary, Todo, User
from pleat.transcript.live import Signal
from pleat.transcript.storage import Transcript
from pleat.transcript.text import text_of
from pleat_tools.support import files
from pleat_tools.support.text import one_line, plural
from pleat_tools.support.todo_list import TodoList
from pleat_tools.support.values import Access, Output, ToolError
from pleat_tools.task import Task
from pleat_tools.tool import Tool

PASTE_LIMIT = 8 << 20  # characters of one message


def new_journal(folder: Path, workspace: Path, origin: str = "") -> Journal:
    journal = Journal(file=Transcript.create(folder))
    journal.record(Header(format=FORMAT, workspace=str(workspace), version=VERSION, origin=origin))
    return journal


class Agent:
    def __init__(self, journal: Journal, runtime: Runtime, model: Model, parent: "Agent | None" = None) -> None:
        self.journal, self.context, self.runtime, self._parent = journal, journal.context, runtime, parent
        journal.secrets = runtime.secrets
        settings = runtime.settings.context_compact
        self.max_iterations = runtime.settings.agent_loop.max_iterations
        self.queue: deque[Callable[[], Awaitable[object]]] = deque()  # to do before the next step
        self.model = ModelSession(journal, model, settings)
        takes_notes = not parent and not rules.names_tool(runtime.settings.permissions.deny, "memory")
        remember = self._remember if settings.flush_before_compact and takes_notes else None
        self.compactor = Compactor(journal, settings, self.model.summarise, runtime.present_text, remember)
        self.compactor.summary_model = parent.compactor.summary_model if parent else None
        self.changes: ChangeRecorder = parent.changes if parent else ChangeRecorder(journal, runtime.snapshots)
        self.gate = Gate(runtime.guard, self.changes)
        self.tools = ToolRunner(
            journal, runtime, self.gate, self, self._tools, lambda: self.compactor.budget.step, self._reminder
        )
        self.changes.shells.append(self.tools.shell)
        index_file = paths.cache() / "recall" / paths.key_of(journal.file.path) if journal.file else None
        self.index = Index(self.context, index_file)
        self._system = ""
        self._definitions: tuple[list[type[Tool]], tuple[dict[str, object], ...]] = ([], ())
        self._focus: str | None = None
        self._steps = 0
        journal.listeners.append(self._keep_up)

    async def set_up(self) -> None:
        runtime = self.runtime
        if not self._system:
            _, heading, start = self.context.setup.system.rpartition(prompt.START)
            if not heading:
                window = self.model.model.llm.context_window or 32_000
                start = await asyncio.to_thread(
                    prompt.at_start, runtime.workspace.root, runtime.notes, runtime.environment, window
                )
            self._system = prompt.standing(runtime.sandbox, runtime.skills, bool(self._parent)) + prompt.START + start
        if (tools := list(self._tools().values())) != self._definitions[0]:
            self._definitions = (tools, tuple(tool.definition() for tool in tools))
        await self.model.set_up(self._system, self._definitions[1])

    async def add_message(self, message: User, note: str = "") -> None:
        """Record a message of the user's."""
        journal = self.journal
        if len(message.text) + len(message.attached) > PASTE_LIMIT:
            raise UsageError(f"A message holds at most {PASTE_LIMIT:,} characters. Save it as a file, and name that.")
        self.runtime.env_files.refresh(message.text)
        message = message.model_copy(
            update={part: journal.scrub(getattr(message, part)) for part in ("text", "attached")}
        )
        hints = ""
        try:
            hints = await self.index.hints(message.text)
        finally:  # an interrupt must not lose what was typed
            saved = journal.record(
                truncate.user(journal.next_id, message, self.compactor.budget.message, f"{note}\n{hints}".strip())
            )
        if saved.cut:
            text = "That is too long for the window, so the model gets its start and its end. It can recall the rest."
            journal.record(Notice(text=text, level="warning"))

    async def work(self) -> Outcome:
        """Run a turn. However it ends, the transcript says so."""
        self.tools.failures.clear()
        self.runtime.warm_up()
        self._focus, self._steps = None, 0
        try:
            outcome = await loop.run_turn(self)
        except asyncio.CancelledError:
            self.journal.record(Notice(text="Interrupted.", level="warning"))
            raise
        except (TranscriptError, UsageError):
            raise
        except PleatError as error:
            outcome = Outcome("failed", self.journal.scrub(str(error)))
        if outcome.status == "done" and self.context.last_reply and self.context.last_reply.ending == "length":
            outcome = Outcome("limit", "The reply was cut off by the output limit (llm.max_completion_tokens).")
        elif outcome.status == "done" and not outcome.text.strip():
            self.journal.record(Notice(text="The model ended its turn with an empty reply.", level="warning"))
        if outcome.status != "done":
            self.journal.record(Notice(text=outcome.text, level="error"))
        return outcome

    def close(self) -> None:
        self.tools.shell.close()
        self.index.close()
        if self.journal.file:
            self.journal.file.close()

    # For the loop

    async def before_step(self) -> None:
        self._steps += 1
        self._pin_subfolder_rules()
        while self.queue:
            await self.queue.popleft()()
        await self.set_up()

    def reason_to_stop(self) -> str:
        limit, totals = self.runtime.settings.agent_loop.max_cost, (self._parent or self).journal.usage
        if limit and totals.cost is None and totals.steps:
            return "Stopped: agent_loop.max_cost is set, but this model's price is unknown. Set llm.prices."
        if limit and (totals.cost or 0) >= limit:
            return f"Stopped: the session has cost ${totals.cost:.2f}, and agent_loop.max_cost is ${limit:.2f}."
        return f"Stopped: the same call failed {STOP_AT} times." if self.tools.stuck else ""

    def take_compaction_request(self) -> str | None:
        focus, self._focus = self._focus, None
        return focus

    # For the tools

    @property
    def plan(self) -> TodoList:
        return self.context.plan

    def set_plan(self, plan: TodoList) -> None:
        self.journal.record(Todo(plan=plan))

    def request_compaction(self, focus: str) -> None:
        self._focus = f"{self._focus or ''} {focus}".strip()

    def unseen_lines(self, text: str) -> int:
        """How many of a file's lines the model was never shown, by any tool or attachment, and did not write."""
        unseen = set(map(str.strip, self.journal.scrub(text).split("\n"))) - {""}
        for event in reversed(self.context.branch):
            if not unseen:
                break
            if isinstance(event, Result):
                unseen -= {line[1:].strip() for line in event.output.diff.split("\n") if line.startswith("+")}
            if isinstance(event, Result | User):
                lines = self.context.original(event).message.text.split("\n")
            else:
                lines = text_of(event).split("\n") if event is not self.context.last_reply else []
            # `cat -n` and `nl` put a number and a tab before each line.
            unseen -= {part.strip() for line in lines for part in (line, line.partition("\t")[2])}
        return len(unseen)

    async def recall(self, id: int | None, query: str, offset: int) -> str:
        if id is None:
            return await self.index.search(query[:1000], self.runtime.notes.all())
        calls = len(self.context.last_reply.calls) if self.context.last_reply else 1
        budget = min(self.compactor.budget.step // max(calls, 1), truncate.RESULT_LIMIT) - 40
        return paging.page(self.context, id, query, offset, budget)

    async def delegate(self, prompt: str, show: Callable[[str], None]) -> Output:
        """The report is all that the model sees. The subagent's whole log is kept behind it, for recall."""
        folder = self.runtime.settings.context_compact.transcript_dir / "tasks"
        journal = new_journal(folder, self.runtime.workspace.root, str(self.journal.file and self.journal.file.path))
        child = Agent(journal, self.runtime, self.model.model, parent=self)
        log = rows.Rows(child.context)

        def follow(event: Event | Signal) -> None:
            if isinstance(event, Reply | Summary):
                self.journal.record(Spend(usage=event.usage))
            if isinstance(event, Event) and log.apply(event):
                show("\n".join(row.line() for row in log.rows[-6:] if row.kind == "tool"))

        journal.listeners.append(follow)
        with contextlib.closing(child):
            await child.set_up()
            for pin in self.context.pins.values():
                journal.record(pin.model_copy(update={"target": None}))
            await child.add_message(User(text=prompt))
            outcome = await child.work()
        report = outcome.text if outcome.status == "done" else f"The subagent did not finish. {outcome.text}"
        whole = "\n\n".join(row.plain(whole=True) for row in log.rows)
        return Output(
            text=f"{report}\n\n--- The subagent's work, from {journal.file and journal.file.path} ---\n{whole}"[
                :PASTE_LIMIT
            ],
            report=report or "The subagent gave no report.",
            summary=f"{plural(len(journal.usage.steps), 'step')}, {tokens.short(journal.usage.input)} tokens",
            ok=outcome.status == "done",
        )

    def _tools(self) -> dict[str, type[Tool]]:
        return {name: tool for name, tool in self.runtime.tools().items() if tool is not Task or not self._parent}

    async def _reminder(self, call: Call, output: Output, last: bool) -> str:
        notes = [] if output.ok else [await self.index.hints("\n".join(truncate.error_lines(output.text, 5)))]
        if last:
            notes.append(reminders.stale_todo(self.context, self.max_iterations - self._steps))
            if Task.tool_name in self._tools():
                share = self.runtime.settings.context_compact.thresholds.subagent_isolate
                incoming = min(len(output.text) // 4, self.compactor.budget.step)
                notes.append(reminders.hand_off(self.context, share, incoming))
        return "\n".join(filter(None, notes))

    def _pin_subfolder_rules(self) -> None:
        root, reply = self.runtime.workspace.root, self.context.last_reply
        named = ((call.parsed() or {}).get("path") for call in (reply.calls if reply else ()) if call.name != "memory")
        places = [
            self.runtime.workspace.resolve(name) for name in named if isinstance(name, str) and name.isprintable()
        ]
        with contextlib.suppress(OSError):  # a name that the file system would not take
            for file in prompt.rules_below(root, [*places, self.tools.shell.cwd]):
                name = str(file.relative_to(root))
                if not any(
                    event.type == "pin" and getattr(event, "rules", "") == name for event in self.context.branch
                ):
                    self._pin_rules(name, file)

    def _pin_rules(self, name: str, file: Path) -> None:
        """As much as there is room for: a vendored folder's rules must not crowd out the work."""
        try:
            whole = files.load_text(file).strip()
        except ToolError as error:
            whole = ""
            self.journal.record(Notice(text=f"Those rules are left out: {error}", level="warning"))
        part = tokens.head(whole, min(self.compactor.room_for_pins // 2, 8000))
        text = tagged("pinned", part + f"\n[Read the rest in {name}.]" * (not part or part != whole), f'rules="{name}"')
        self.journal.record(Pin(text=text, label=name, rules=name, tokens=truncate.size(text)))

    async def _remember(self, name: str, text: str) -> None:
        with contextlib.suppress(ToolError, OSError):  # a note that cannot be kept is no reason to lose the summary
            call = Call(id="", name="memory", arguments=json.dumps({"path": name, "file_text": text}))
            await self.runtime.guard.check(call, Access("use", call.name, call.arguments, harmless=True))
            saved = self.runtime.notes.write(name, self.journal.scrub(text))
            self.journal.record(Notice(text=f"{saved} {one_line(text, 100)}"))

    def _keep_up(self, event: Event | Signal) -> None:
        """Slow work that nothing needs yet is done in the background, once the model has started to answer."""
        if isinstance(event, Reply) and event.calls:
            tokens.load_meanwhile()
        if (
            isinstance(event, Reply)
            and self.context.uncompacted_tokens > self.context.estimate
            and self._steps % 50 == 1
        ):
            self.index.update_meanwhile()
