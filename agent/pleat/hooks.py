"""Hooks: the user's own programs, run at set moments. They speak Claude Code's protocol.

A hook gets one JSON object on stdin. It exits 0 to go on, perhaps with a JSON answer on stdout, or 2 to block, with
the reason on stderr. Anything else is a failure.
"""

import asyncio
import json
import os
import re
import signal
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pleat.config.schema import Hook, HookEvent, HookGroup, Mode, Settings
from pleat.extensions import claude_names
from pleat.journal import Journal
from pleat.transcript import sessions
from pleat.transcript.events import Call, Notice
from pleat_tools.support import syntax
from pleat_tools.support.syntax import UNKNOWN
from pleat_tools.support.text import OUTPUT_CAP, clean, one_line
from pleat_tools.support.values import Output
from pleat_tools.support.workspace import within

BLOCKS = 2
LONGEST_ANSWER = 20_000  # No more characters of a hook's reason or context are kept.
_GUARDS = ("PreToolUse", "UserPromptSubmit")  # One of these that could not answer has not said yes.
_PRINTS_CONTEXT = ("SessionStart", "UserPromptSubmit", "PreCompact")


@dataclass
class Verdict:
    """What all the hooks of one event have said."""

    reasons: list[str] = field(default_factory=list)  # If there are any, it is blocked.
    context: list[str] = field(default_factory=list)  # The model is told this.
    permission: Literal["", "allow", "ask"] = ""
    updated_input: dict[str, Any] = field(default_factory=dict)

    @property
    def reason(self) -> str:
        return "\n".join(self.reasons)[:LONGEST_ANSWER]

    @property
    def note(self) -> str:
        text = "\n".join(self.context)[:LONGEST_ANSWER]
        return f"[From the user's hook: {text}]" if text else ""


class Hooks:
    def __init__(
        self, settings: Settings, journal: Journal, environment: dict[str, str], mode: Callable[[], Mode]
    ) -> None:
        self._groups = settings.hooks
        self._root = settings.agent_loop.cwd.resolve()
        self._journal = journal
        self._environment = environment | dict.fromkeys(("CLAUDE_PROJECT_DIR", "PLEAT_PROJECT_DIR"), str(self._root))
        self._mode = mode
        self.stop_reason = ""  # A hook has answered `"continue": false`, so the turn must end.

    def commands(self, event: HookEvent, tool: str = "") -> list[str]:
        """The commands that would run for an event, or for a tool at that event."""
        return [hook.command for hook, _ in self._matching(event, claude_names.spellings(tool))]

    async def run(self, event: HookEvent, fields: dict[str, Any], subject: str = "") -> Verdict:
        """`subject` is what matchers are held against, such as the source of a SessionStart."""
        return await self._run_all(event, [(hook, fields) for hook, _ in self._matching(event, (subject,))])

    async def run_for_tool(self, event: HookEvent, call: Call, output: Output | None = None) -> Verdict:
        """A hook hears the tool's name as its own matcher spells it, and the arguments under both names."""
        if not (matching := self._matching(event, claude_names.spellings(call.name))):
            return Verdict()
        given, renamed = call.parsed() or {}, claude_names.ARGUMENTS.get(call.name, {})
        tool_input = given | {theirs: given[ours] for ours, theirs in renamed.items() if ours in given}
        if "path" in renamed and isinstance(given.get("path"), str):
            tool_input["file_path"] = os.path.normpath(self._root / os.path.expanduser(given["path"]))  # noqa: PTH111
        fields: dict[str, Any] = {"tool_input": tool_input, "tool_use_id": call.id}
        if output:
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

    def _matching(self, event: HookEvent, names: tuple[str, ...]) -> list[tuple[Hook, str]]:
        found: dict[Hook, str] = {}
        for group in self._groups.get(event, ()):
            has_subject = group.matcher and any(names)
            matched = [name for name in names if not has_subject or re.fullmatch(group.matcher, name)]
            for hook in group.hooks if matched else ():
                found.setdefault(hook, matched[0])
        return list(found.items())

    async def _run_all(self, event: HookEvent, hooks: list[tuple[Hook, dict[str, Any]]]) -> Verdict:
        """They run one after another, because a formatter and a checker would get in each other's way."""
        verdict = Verdict()
        for hook, fields in hooks:
            common = {
                "session_id": sessions.session_id(self._journal.path),
                "transcript_path": str(self._journal.path),
                "cwd": str(self._root),
                "permission_mode": "plan" if self._mode() == "plan" else "default",
                "hook_event_name": event,
            }
            try:
                self._take(event, verdict, *await self._execute(hook, common | fields))
            except (OSError, ValueError) as error:
                failure = f"The {event} hook `{one_line(hook.command, 60)}` failed: {error}"
                self._journal.warn(failure)
                if event in _GUARDS:
                    verdict.reasons.append(failure)
        return verdict

    async def _execute(self, hook: Hook, payload: dict[str, Any]) -> tuple[int, str, str]:
        """Its exit status, stdout and stderr. These go to files, so that a daemon which it starts holds nothing up."""
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            given.write(json.dumps(payload).encode() + b"\n")
            given.seek(0)
            process = await asyncio.create_subprocess_exec(
                *("bash", "-c", hook.command),
                cwd=self._root,
                env=self._environment,
                stdin=given,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
            try:
                status = await asyncio.wait_for(process.wait(), hook.timeout)
            except TimeoutError:
                raise OSError(f"it did not end within {hook.timeout:g} s") from None
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
            printed, complaint = (clean(os.pread(file.fileno(), OUTPUT_CAP, 0)).strip() for file in (out, errors))
        return status, printed, complaint

    def _take(self, event: HookEvent, verdict: Verdict, status: int, printed: str, complaint: str) -> None:
        if status == BLOCKS:
            verdict.reasons.append(complaint or printed or "It gave no reason.")
        elif status:
            raise OSError(f"exit {status}. {one_line(complaint[-300:], 300)}".strip())
        elif printed.startswith("{"):
            self._take_answer(verdict, json.loads(printed))
        elif event == "PreToolUse" and (last_line := printed.rpartition("\n")[2]).startswith("{"):
            self._take_answer(verdict, json.loads(last_line))  # A guard that chatters first has still answered.
        elif printed and event in _PRINTS_CONTEXT:
            verdict.context.append(printed)

    def _take_answer(self, verdict: Verdict, answer: dict[str, Any]) -> None:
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


def scripts(groups: Mapping[HookEvent, tuple[HookGroup, ...]], root: Path) -> list[Path]:
    """The workspace's files that hooks run. Hooks are outside the sandbox, so the agent must not change those."""
    found = {root / ".claude/hooks"} if groups else set()
    for hook in (hook for listed_groups in groups.values() for group in listed_groups for hook in group.hooks):
        command = re.sub(r"\$\{?(CLAUDE|PLEAT)_PROJECT_DIR\}?", ".", hook.command)
        for words in syntax.parse(command).parts:
            named = (word for n, word in enumerate(words) if n == 0 or re.search(r"\.(sh|py|[cm]?js|ts|rb|pl)$", word))
            found |= {root / word for word in named if word != UNKNOWN and os.path.isfile(root / word)}  # noqa: PTH113
    return [path.resolve() for path in found if path.exists() and within(path.resolve(), root)]
