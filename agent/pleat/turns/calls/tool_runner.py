"""Running a step's calls, and recording a result for each of them whatever happens."""

import asyncio
import contextlib
import functools
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pleat.compaction import truncate
from pleat.compaction.compactor import Compactor
from pleat.compaction.recall.index import Index
from pleat.compaction.results import ResultRecorder
from pleat.errors import TranscriptError
from pleat.extensions.hooks import Verdict
from pleat.history.recorder import ChangeRecorder
from pleat.history.review import check_runs
from pleat.safety.gate import Gate, Passage
from pleat.transcript.events import Actor, Call, Change, Event, Reply, Result
from pleat.transcript.live import ToolProgress, ToolStarted
from pleat.turns.calls import output_additions
from pleat.turns.runtime import Runtime
from pleat_tools.bash import Bash
from pleat_tools.shell.jobs import Shell
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Access, FileView, Output, Refused, ToolError
from pleat_tools.tool import Env, Host, Tool


class ToolRunner:
    def __init__(
        self,
        compactor: Compactor,
        runtime: Runtime,
        gate: Gate,
        changes: ChangeRecorder,
        host: Host,
        index: Index,
        shell: Shell,
        may_use: Callable[[str], bool],
    ) -> None:
        self._journal = compactor.journal
        self._runtime = runtime
        self._gate = gate
        self._changes = changes
        self.task = ""  # what it was given to do, if it is a subagent's
        self.own_tools: list[type[Tool]] = []  # They are offered to this agent alone.
        self.works_in_a_copy = False
        self._host = host
        self._index = index
        self._may_use = may_use
        self._workspace = replace(runtime.workspace, seen={})  # What one agent has read, another has not.
        self.shell = shell
        self._results = ResultRecorder(compactor)
        self._printed: dict[str, str] = {}
        self._places: list[Path] = []
        for event in compactor.context.branch:
            if event.type == "result" and isinstance(event, Result) and event.output.file:
                self._saw(event.output.file)

    def offered(self) -> dict[str, type[Tool]]:
        shared = {name: tool for name, tool in self._runtime.tools().items() if self._may_use(name)}
        return shared | {tool.tool_name: tool for tool in self.own_tools}

    def _unlisted_tool(self, name: str) -> type[Tool] | None:
        return self._runtime.unlisted_tool(name) if self._may_use(name) else None

    def definitions(self) -> tuple[dict[str, Any], ...]:
        return tuple(tool.definition() for tool in self.offered().values())

    def take_places(self) -> list[Path]:
        """Return where the calls have read, written or run since the last time."""
        places, self._places = self._places, []
        return [*places, self.shell.cwd]

    @contextlib.asynccontextmanager
    async def outside_a_step(
        self, shell: Shell, show: Callable[[str], None], actor: Actor | None, by_user: bool
    ) -> AsyncIterator[Env]:
        """Yield where a command runs that is no call. No rule holds back one that the user wrote.

        Its changes are recorded at the end, as the actor's. With none, it runs in a copy.
        """
        passage = Passage(Call(id="", name=Bash.tool_name, arguments=""), actor, shell, by_user=by_user)
        async with passage.exit_stack:
            yield self._env(passage, show)

    def _env(self, passage: Passage, show: Callable[[str], None]) -> Env:
        runtime, allow = self._runtime, functools.partial(self._gate.allow, passage)
        self._workspace.written_at_home = runtime.workspace.written_at_home
        return Env(
            self._workspace, runtime.sandbox, passage.shell, runtime.notes, runtime.skills, self._host, allow, show
        )

    def _actor_of(self, call: Call) -> Actor | None:
        if self.works_in_a_copy:
            return None
        title = f"{call.name} {call.subject(200)}".strip()
        if self.task:
            return Actor(kind="subagent", title=f"{title}, in task {one_line(self.task, 80)}")
        return Actor(kind="call", title=title, call_id=call.id)

    def _saw(self, file: FileView) -> None:
        if file.digest:
            self._workspace.seen[file.path] = file.digest

    async def run(self, reply: Reply) -> None:
        """Run a reply's calls, and record their results in order. Calls that only read run side by side."""
        waiting, tools = list(reply.calls), self.offered()
        self._results.begin_step()
        tasks: dict[str, asyncio.Task[Output]] = {}
        try:
            for _, group in itertools.groupby(reply.calls, lambda c: getattr(tools.get(c.name), "parallel", 0) or c.id):
                calls = list(group)
                tasks |= {call.id: asyncio.create_task(self._call(call, reply, tools)) for call in calls}
                if len(calls) > 1:  # Their sizes decide their shares.
                    await asyncio.wait([tasks[call.id] for call in calls], timeout=1)
                for call in calls:
                    output = await asyncio.shield(tasks[call.id])
                    note = await self._hints(output)
                    self._record(call, output, [_output_of(tasks.get(later.id)) for later in waiting[1:]], note)
                    waiting.pop(0)
        except BaseException as error:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)
            if isinstance(error, asyncio.CancelledError):
                outputs = [self._interrupted(call, tasks.get(call.id)) for call in waiting]
                for n, call in enumerate(waiting):
                    self._record(call, outputs[n], outputs[n + 1 :])
            raise
        finally:
            self._printed.clear()

    async def _hints(self, output: Output) -> str:
        return "" if output.ok else await self._index.find_hints("\n".join(truncate.find_error_lines(output.text, 5)))

    def _record(self, call: Call, output: Output, later: Sequence[Output | None], note: str = "") -> None:
        journal = self._journal
        latest = journal.context.branch[-2:]
        changed = [path for event in latest if isinstance(event, Change) for path in event.in_short]
        named = "" if output.file and not changed else call.text()  # A file that was only read has been looked at.
        self._runtime.look_for_secrets(named, self.shell.cwd, changed, output.text)
        journal.secrets.add_variables(self.shell.exported.items())
        journal.secrets.add_text(output.text)
        output = journal.masked(output)  # This comes before truncating, which could leave half of a key.
        if output.file:
            self._saw(output.file)
        self._results.record(call.id, output, later, note)

    def _interrupted(self, call: Call, task: "asyncio.Task[Output] | None") -> Output:
        if output := _output_of(task):
            return output
        state = "[interrupted by the user]" if task else "[not run: interrupted by the user]"
        return Output(
            text=f"{self._printed.get(call.id, '').rstrip()}\n{state}".lstrip("\n"), summary="interrupted", ok=False
        )

    async def _call(self, call: Call, reply: Reply, tools: dict[str, type[Tool]]) -> Output:
        runtime, journal = self._runtime, self._journal

        def show(text: str) -> None:
            self._printed[call.id] = text
            journal.emit(ToolProgress(call.id, text[-8000:]))

        is_cut_off = reply.ending == "length" and call is reply.calls[-1]
        try:
            call, before = await self._gate.before(runtime.servers.unwrap_call(call))
            tool = self._parse(call, is_cut_off, tools)
            journal.emit(ToolStarted(call.id, call.name, call.subject(200)))
            runtime.look_for_secrets(call.text(), self.shell.cwd)
            first_id = self._changes.next_id
            passage = Passage(call, self._actor_of(call), self.shell, hook_says=before.permission, places=self._places)
            async with passage.exit_stack:
                env = self._env(passage, show)
                if tool.needs_approval or not tool.checks_access:
                    use = Access("use", call.name, call.arguments)
                    await env.allow(replace(use, harmless=tool.harmless, needs_approval=tool.needs_approval))
                output = await _output_or_failure(tool, env)
            if output.command and passage.actor:
                own = {recording.checkpoint.id for recording in passage.recordings}
                timeline = self._changes.build_timeline_since(first_id)
                entries = [entry for entry in timeline.entries if entry.began_id in own]
                self._record_check(output, timeline.events, first_id)
                output = await output_additions.add_effects(output, entries, timeline, runtime)
            hooks_id = self._changes.next_id
            after = await self._gate.after(call, output) if passage.actor else Verdict()
            output = await output_additions.add_hooks_edits(
                output, self._changes.build_timeline_since(hooks_id), runtime
            )
            return output_additions.add_hooks_notes(output, before, after)
        except ToolError as error:
            return Output(text=f"Error: {error}", ok=False, refused=isinstance(error, Refused))
        except TranscriptError:
            raise
        except Exception as error:  # A fault in one tool must not end a job of hours.
            logging.getLogger(__name__).exception("The tool %s failed.", call.name)
            return Output(text=f"Error: {call.name} failed with {type(error).__name__}: {error}", ok=False)

    def _record_check(self, output: Output, since: list[Event], first_id: int) -> None:
        run = check_runs.build_run_from_output(output, since, first_id)
        if run and not check_runs.has_run_elsewhere(run, self._workspace.root):
            self._journal.secrets.add_text(output.text)  # Its end is stored, which could hold half of a key.
            self._changes.record_check(check_runs.build_run_from_output(self._journal.masked(output), since, first_id))

    def _parse(self, call: Call, is_cut_off: bool, tools: dict[str, type[Tool]]) -> Tool:
        if not (kind := tools.get(call.name) or self._unlisted_tool(call.name)):
            raise ToolError(f"There is no tool {one_line(call.name, 80)}. The tools are: {', '.join(tools)}.")
        given = call.parsed()
        if is_cut_off and not given:
            raise ToolError("This call was cut off by the output limit, and did not run. Send it in smaller parts.")
        if given is None:
            raise ToolError(f"The arguments are not a valid JSON object: {one_line(call.arguments, 200)}")
        try:
            return kind.from_arguments(given)
        except ValidationError as error:
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".lstrip(": ") for fault in error.errors()[:5]
            )
            names = ", ".join(kind.model_fields)
            raise ToolError(f"Wrong arguments for {call.name}: {faults}. It did not run. It takes {names}.") from error


async def _output_or_failure(tool: Tool, env: Env) -> Output:
    """Run a tool, and return its failure as an output. A refusal is raised, as no hook is to hear of it."""
    try:
        output = await tool.run(env)
    except Refused:
        raise
    except ToolError as error:
        return Output(text=f"Error: {error}", ok=False)
    except OSError as error:
        return Output(text=f"Error: {error.strerror or error}: {error.filename or ''}".rstrip(": "), ok=False)
    if not isinstance(output, Output):
        raise TypeError(f"its run() must return Output(text=...), and not a {type(output).__name__}")
    return output


def _output_of(task: "asyncio.Task[Output] | None") -> Output | None:
    return task.result() if task and task.done() and not task.cancelled() and not task.exception() else None
