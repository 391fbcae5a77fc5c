"""Hooks: programs that run at set moments. They speak Claude Code's protocol.

A hook gets one JSON object on stdin. It exits 0 to go on, perhaps with a JSON answer on stdout, or 2 to block, with
the reason on stderr. Anything else is a failure.
"""

import asyncio
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from pleat.config.schema import GUARD_EVENTS, Hook, HookEvent, Mode, Settings
from pleat.context.journal import Journal
from pleat.extensions import claude_names
from pleat.transcript import sessions
from pleat.transcript.events import Call, Notice
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Output

BLOCKS = 2
LONGEST_ANSWER = 20_000  # characters of a hook's reason or context
_UNATTENDED: tuple[HookEvent, ...] = ("SessionStart", "Notification", "SessionEnd")  # No question can wait on these.
_PRINTS_CONTEXT = ("SessionStart", "UserPromptSubmit", "PreCompact")


@dataclass
class Verdict:
    """What all the hooks of one event have said."""

    reasons: list[str] = field(default_factory=list)  # If there are any, it is blocked.
    context: list[str] = field(default_factory=list)  # for the model
    permission: Literal["", "allow", "ask"] = ""
    updated_input: dict[str, Any] = field(default_factory=dict)

    @property
    def reason(self) -> str:
        return "\n".join(self.reasons)[:LONGEST_ANSWER]

    @property
    def note(self) -> str:
        text = "\n".join(self.context)[:LONGEST_ANSWER]
        return f"[From the user's hook: {text}]" if text else ""


class Ending(NamedTuple):
    status: int
    printed: str
    complaint: str  # its stderr
    was_confined: bool = False
    was_hindered: bool = False  # The sandbox seems to have been in its way.


class Runner(Protocol):
    """Runs hooks, in the sandbox or outside. `safety/hook_runner.py` has the real one."""

    def register(self, hooks: Iterable[Hook]) -> None: ...
    def matches_condition(self, condition: str, call: Call) -> bool: ...
    def has_changed(self, hook: Hook) -> bool: ...
    def has_question(self, hook: Hook) -> bool: ...
    async def ask_if_needed(self, hook: Hook) -> None: ...
    async def run(self, hook: Hook, event: HookEvent, given: bytes, may_ask: bool) -> Ending: ...


class Hooks:
    def __init__(self, settings: Settings, journal: Journal, runner: Runner, mode: Callable[[], Mode]) -> None:
        self._groups = settings.hooks
        self._root = settings.agent_loop.cwd.resolve()
        self._journal = journal
        self._runner = runner
        self._mode = mode
        self.stop_reason = ""  # A hook has answered `"continue": false`, so the turn must end.
        self.late_notes: list[str] = []  # for the model, from hooks that ran in the background
        self._in_background: set[asyncio.Task[None]] = set()
        runner.register(self._list_hooks(*self._groups))

    def must_ask_before(self, event: HookEvent) -> bool:
        """Return whether the user must be asked something before this event's hooks can run."""
        return any(map(self._runner.has_question, self._list_hooks(event)))

    async def ask_for_unattended(self) -> None:
        """Put the questions of the hooks that run when nobody can be asked."""
        for hook in self._list_hooks(*_UNATTENDED):
            await self._runner.ask_if_needed(hook)

    def _list_hooks(self, *events: HookEvent) -> list[Hook]:
        hooks: list[Hook] = []
        for event in events:
            for group in self._groups.get(event, ()):
                hooks += group.hooks
        return hooks

    async def close(self) -> None:
        for task in self._in_background:
            task.cancel()
        await asyncio.gather(*self._in_background, return_exceptions=True)

    async def run(self, event: HookEvent, fields: dict[str, Any], subject: str = "") -> Verdict:
        """Run an event's hooks, and return their verdict.

        `subject` is what matchers are held against, such as the source of a SessionStart.
        """
        return await self._run_all(event, [(hook, fields) for hook, _ in self._list_matching(event, (subject,))])

    async def run_for_tool(self, event: HookEvent, call: Call, output: Output | None = None) -> Verdict:
        """Run the hooks that match a tool call, and return their verdict.

        A hook is given the tool's name as its own matcher spells it, and the arguments under both Pleat's names and
        Claude Code's. Arguments that it changes come back under Pleat's names.
        """
        if not (matching := self._list_matching(event, _list_tool_names(call), call)):
            return Verdict()
        given, renamed = call.parsed() or {}, claude_names.ARGUMENTS.get(call.name, {})
        tool_input = claude_names.add_argument_aliases(given, renamed)
        if "path" in renamed and isinstance(given.get("path"), str):
            tool_input["file_path"] = os.path.normpath(self._root / os.path.expanduser(given["path"]))  # noqa: PTH111
        if "NotebookEdit" in _list_tool_names(call):
            tool_input |= {"notebook_path": tool_input.get("file_path"), "new_source": tool_input.get("new_string")}
        fields: dict[str, Any] = {"tool_input": tool_input, "tool_use_id": call.id}
        if output and event == "PostToolUseFailure":
            fields |= {"error": output.text, "is_interrupt": False}
        elif output:
            response = {"success": output.ok, "output": output.text, "stdout": output.text, "stderr": ""}
            fields["tool_response"] = response | {"filePath": tool_input.get("file_path")}
        verdict = await self._run_all(event, [(hook, fields | {"tool_name": name}) for hook, name in matching])
        changed = {key: value for key, value in verdict.updated_input.items() if tool_input.get(key) != value}
        ours = {theirs: name for name, theirs in renamed.items()}
        verdict.updated_input = {ours.get(key, key): value for key, value in changed.items() if key != "description"}
        if verdict.updated_input:
            arguments = one_line(json.dumps(verdict.updated_input), 200)
            self._journal.record(Notice(text=f"A hook changed the call's arguments: {arguments}"))
        return verdict

    def _list_matching(
        self, event: HookEvent, names: tuple[str, ...], call: Call | None = None
    ) -> list[tuple[Hook, str]]:
        """Return each of an event's hooks that applies, with the first of `names` that its matcher fits."""
        found: dict[Hook, str] = {}
        for group in self._groups.get(event, ()):
            has_subject = group.matcher and any(names)
            matched = [name for name in names if not has_subject or group.matches(name)]
            if not matched:
                continue
            for hook in group.hooks:
                if not hook.condition or (call and self._runner.matches_condition(hook.condition, call)):
                    found.setdefault(hook, matched[0])
        return list(found.items())

    async def _run_all(self, event: HookEvent, hooks: list[tuple[Hook, dict[str, Any]]]) -> Verdict:
        """Run hooks, each with its own input fields, and return their joint verdict.

        They run one after another, because a formatter and a checker would get in each other's way.
        """
        verdict = Verdict()
        for hook, fields in hooks:
            common = {
                "session_id": sessions.get_session_id(self._journal.path),
                "transcript_path": str(self._journal.path),
                "cwd": str(self._root),
                "permission_mode": "plan" if self._mode() == "plan" else "default",
                "hook_event_name": event,
            }
            if event in GUARD_EVENTS and self._runner.has_changed(hook):
                self._journal.warn(f"What the {event} hook `{one_line(hook.command, 60)}` runs has changed.")
            given = json.dumps(common | fields).encode() + b"\n"
            if hook.in_background:
                task = asyncio.create_task(self._run_in_background(event, hook, given))
                self._in_background.add(task)
                task.add_done_callback(self._in_background.discard)
            else:
                await self._run_one(event, hook, given, verdict, may_ask=event not in _UNATTENDED)
        return verdict

    async def _run_in_background(self, event: HookEvent, hook: Hook, given: bytes) -> None:
        """Run a hook, and keep only its note for the model. What it might have stopped is over by then."""
        verdict = Verdict()
        await self._run_one(event, hook, given, verdict, may_ask=False)
        if verdict.note:
            self.late_notes.append(verdict.note)

    async def _run_one(self, event: HookEvent, hook: Hook, given: bytes, verdict: Verdict, may_ask: bool) -> None:
        """Run a hook, and add its answer to `verdict`. A failure is warned of, and may block too."""
        try:
            self._apply_ending(event, verdict, await self._runner.run(hook, event, given, may_ask))
        except (OSError, ValueError) as error:
            failure = f"The {event} hook `{one_line(hook.command, 60)}` failed: {error}"
            self._journal.warn(failure)
            is_set_to_block = bool(hook.on_failure) and event != "Stop"
            if hook.on_failure != "continue" and (event in GUARD_EVENTS or is_set_to_block):
                verdict.reasons.append(failure)

    def _apply_ending(self, event: HookEvent, verdict: Verdict, ending: Ending) -> None:
        """Add what a hook's exit status and output say to `verdict`. Raise OSError if the hook failed."""
        status, printed, complaint, was_confined, was_hindered = ending
        if status == BLOCKS and not (was_hindered and event == "Stop"):  # The model cannot mend that, and would loop.
            verdict.reasons.append(complaint or printed or "It gave no reason.")
        elif status:
            where = ", in the sandbox" if was_confined else ""
            raise OSError(f"exit {status}{where}. {one_line(complaint[-300:], 300)}".strip())
        elif printed.startswith("{"):
            self._apply_answer(verdict, json.loads(printed))
        elif event == "PreToolUse" and (last_line := printed.rpartition("\n")[2]).startswith("{"):
            self._apply_answer(verdict, json.loads(last_line))  # A guard that chatters first has still answered.
        elif printed and event in _PRINTS_CONTEXT:
            verdict.context.append(printed)

    def _apply_answer(self, verdict: Verdict, answer: dict[str, Any]) -> None:
        """Add a hook's JSON answer to `verdict`, and act on any message or wish to stop the turn."""
        specific = answer.get("hookSpecificOutput") or {}
        if not isinstance(specific, dict) or not isinstance(specific.get("updatedInput") or {}, dict):
            raise ValueError("its answer has the wrong shape")
        decision = specific.get("permissionDecision") or answer.get("decision")
        if decision in ("deny", "block"):
            verdict.reasons.append(
                str(specific.get("permissionDecisionReason") or answer.get("reason") or "It gave no reason.")
            )
        elif decision == "ask":
            verdict.permission = "ask"
        elif decision in ("allow", "approve"):
            verdict.permission = verdict.permission or "allow"
        elif decision:
            raise ValueError(f"{decision!r} is no decision")
        if answer.get("continue") is False:
            self.stop_reason = f"A hook stopped the turn. {answer.get('stopReason') or ''}".strip()
        if message := answer.get("systemMessage"):
            self._journal.warn(str(message)[:LONGEST_ANSWER])
        if context := specific.get("additionalContext"):
            verdict.context.append(str(context))
        verdict.updated_input |= specific.get("updatedInput") or {}


def _list_tool_names(call: Call) -> tuple[str, ...]:
    return claude_names.list_spellings(call.name, (call.parsed() or {}).get("path"))
