"""One session, as an editor sees it."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import acp
from acp import schema

from pleat.config.loading import Configuration
from pleat.config.schema import EFFORTS, Mode
from pleat.errors import PleatError, UsageError
from pleat.frontends.acp import updates
from pleat.session import Outcome, Session
from pleat.transcript.answers import EDIT_PLAN, Answer
from pleat.transcript.events import Event
from pleat.transcript.live import LiveEvent, Question, Switched
from pleat.views.rows import fence_code
from pleat_tools.support.values import Image

_MODES = {
    "default": "Edit files and run sandboxed commands without asking; /undo takes them back",
    "ask": "Ask before every change",
    "plan": "Change nothing, and make a plan",
}
_NOT_FOR_EDITORS = ("/quit", "/theme", "/copy", "/detach")


class Conversation:
    def __init__(
        self, client: acp.Client, has_forms: bool, config: Configuration, resume: Path | None, known_as: str = ""
    ) -> None:
        self._client = client
        self._has_forms = has_forms
        self.session = Session(config, resume, self._ask)
        self.id = known_as or self.session.id
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()  # Listeners cannot wait, and updates must keep their order.
        self._sender: asyncio.Task[None] | None = None
        self._told_mode = self.session.mode
        self._models: list[str] = []
        self._commands: list[schema.AvailableCommand] = []

    async def open(self) -> None:
        """Start the session, and queue its past and its commands for the editor.

        Nothing is sent until `start_sending`, because the editor does not know a new session's id before that.
        """
        self._queue_past()
        self.session.subscribe(self._on_event)
        await self.session.__aenter__()
        self._models = await self.session.model_names()
        self._offer_commands()

    def start_sending(self) -> None:
        self._sender = self._sender or asyncio.create_task(self._send_all())

    async def flush(self) -> None:
        """Wait until every queued update has been sent."""
        self.start_sending()
        await self._outbox.join()

    async def close(self) -> None:
        await self.session.__aexit__()
        if self._sender:
            self._sender.cancel()

    @property
    def modes(self) -> schema.SessionModeState:
        known = [schema.SessionMode(id=mode, name=mode.title(), description=text) for mode, text in _MODES.items()]
        return schema.SessionModeState(current_mode_id=self.session.mode, available_modes=known)

    @property
    def options(self) -> list[Any]:
        """The editor's selectors for the mode, the model and its effort."""

        def build_selector(id: str, current: str, values: Iterable[str]) -> schema.SessionConfigOptionSelect:
            unique = dict.fromkeys([*values, current])
            choices = [schema.SessionConfigSelectOption(value=value, name=value) for value in unique]
            return schema.SessionConfigOptionSelect(
                id=id, name=id.replace("_", " ").capitalize(), category=id, current_value=current, options=choices
            )

        mode = build_selector("mode", self.session.mode, _MODES)
        model = build_selector("model", self.session.llm.model, self._models)
        effort = build_selector("thought_level", self.session.llm.reasoning_effort or "default", ("default", *EFFORTS))
        return [mode, model, effort]

    def set_mode(self, mode: str) -> None:
        if mode not in _MODES:
            raise UsageError(f"The modes are {', '.join(_MODES)}.")
        self.session.mode = self._told_mode = cast(Mode, mode)

    async def prompt(self, blocks: list[Any]) -> schema.StopReason:
        """Run the editor's message as a turn or a slash command, and return why it stopped."""
        self.start_sending()
        text, quoted, images = _split_prompt(blocks)
        first_id = max(self.session.context.events) + 1
        try:
            pending = self.session.send(text, quoted, images) if images else self.session.submit(text, quoted)
            result = await pending
            if not isinstance(result, Outcome):
                if result.text:
                    self._queue_updates([updates.build_agent_message(fence_code(result.whole_text, result.language))])
                if result.then:
                    self._queue_updates([updates.build_agent_message(f"\nTo go ahead, send `{result.then}`.")])
                return "end_turn"
        finally:
            self._offer_commands()
            await self.flush()
        last = self.session.context.last_reply
        if result.status == "failed":
            if last and last.ending == "refused" and last.id >= first_id:
                return "refusal"
            raise PleatError(result.text)
        if result.status == "limit" and last and last.ending == "length":
            return "max_tokens"
        reasons: dict[str, schema.StopReason] = {"limit": "max_turn_requests", "interrupted": "cancelled"}
        return reasons.get(result.status, "end_turn")

    def _on_event(self, event: Event | LiveEvent) -> None:
        """Queue the updates for an event, and for any change of mode that came with it."""
        self._queue_updates(updates.convert_event(event, self.session))
        if isinstance(event, Switched):
            self._queue_past()
        if self.session.mode != self._told_mode:
            self._told_mode = self.session.mode
            self._queue_updates(
                [
                    schema.CurrentModeUpdate(current_mode_id=self._told_mode),
                    schema.ConfigOptionUpdate(config_options=self.options),
                ]
            )

    def _queue_past(self) -> None:
        """Queue the updates that show the session's conversation so far."""
        for event in self.session.context.branch:
            self._queue_updates(updates.convert_event(event, self.session, is_past=True))

    def _offer_commands(self) -> None:
        """Queue the list of slash commands, if it has changed since the editor was last told."""
        commands = []
        for name, command in self.session.commands.items():
            if name in _NOT_FOR_EDITORS:
                continue
            hint = command.usage.partition(" ")[2]
            fields = {"name": name[1:], "description": command.help, "input": {"hint": hint} if hint else None}
            commands.append(schema.AvailableCommand.model_validate(fields))
        if commands != self._commands:
            self._commands = commands
            self._queue_updates([schema.AvailableCommandsUpdate(available_commands=commands)])

    def _queue_updates(self, new: Iterable[Any]) -> None:
        for update in new:
            self._outbox.put_nowait(update)

    async def _send_all(self) -> None:
        """Send the queued updates to the editor in order, until this task is cancelled."""
        while update := await self._outbox.get():
            try:
                await self._client.session_update(session_id=self.id, update=update)
            except Exception:
                logging.getLogger(__name__).exception("An update did not reach the editor.")
            finally:
                self._outbox.task_done()

    async def _ask(self, question: Question) -> Answer:
        """Put a question to the editor's user, and return the answer.

        An editor with no forms has only choices, so there a question with none is answered no.
        """
        if question.kind == "choice" and self._has_forms:
            with contextlib.suppress(acp.RequestError):  # Its choices can still be offered.
                return await self._ask_by_form(question)
        if not (choices := _list_choices(question)):
            return Answer(False)
        await self.flush()
        detail = _format_detail(question)
        call = schema.ToolCallUpdate(
            tool_call_id=question.call_id or f"question-{len(self.session.context.events)}",
            title=question.title,
            content=[schema.ContentToolCallContent(content=updates.build_text_block(detail))] if detail else None,
        )
        options = [
            schema.PermissionOption(option_id=str(n), name=name, kind=kind) for n, (name, kind, _) in enumerate(choices)
        ]
        response = await self._client.request_permission(session_id=self.id, tool_call=call, options=options)
        answers = {str(n): answer for n, (_, _, answer) in enumerate(choices)}
        return answers.get(getattr(response.outcome, "option_id", ""), Answer(False, cancels=True))

    async def _ask_by_form(self, question: Question) -> Answer:
        """Ask in a form, which takes one of the question's options or the user's own words."""
        fields: dict[str, Any] = {"answer": {"type": "string", "title": "Your own answer"}}
        if question.options:
            fields = {"choice": {"type": "string", "title": "Choose", "enum": list(question.options)}, **fields}
        form = {"sessionId": self.id, "requestedSchema": {"type": "object", "properties": fields}}
        await self.flush()
        filled = await self._client.create_elicitation(
            question.title, schema.ElicitationFormSessionMode.model_validate(form)
        )
        given = filled.model_dump().get("content") or {}
        said = str(given.get("answer") or given.get("choice") or "")
        return Answer(bool(said), choice=said)


def _format_detail(question: Question) -> str:
    """Return the Markdown that goes below a question's title."""
    if question.kind == "undo":
        rows = (f"[{'x' if n in question.ticked else ' '}] {item}" for n, item in enumerate(question.options))
        return fence_code("\n".join(rows), "text")
    if question.kind == "plan" or not question.detail:
        return question.detail
    return fence_code(question.detail, question.language)


def _list_choices(question: Question) -> list[tuple[str, schema.PermissionOptionKind, Answer]]:
    """Return the buttons for a question: each one's label, its kind, and the answer that it gives."""
    choices: list[tuple[str, schema.PermissionOptionKind, Answer]] = []
    if question.kind == "undo":
        if question.detail:
            choices.append(("Only what is ticked", "allow_once", Answer(True, ticked=question.ticked)))
        choices.append(("All of it", "allow_once", Answer(True)))
        choices.append(("Cancel", "reject_once", Answer(False, cancels=True)))
    elif question.kind in ("choice", "plan"):
        offered = [option for option in question.options if option != EDIT_PLAN]
        rejecting = offered[-1] if question.kind == "plan" else None
        for option in offered:
            kind: schema.PermissionOptionKind = "reject_once" if option == rejecting else "allow_once"
            choices.append((option, kind, Answer(True, choice=option)))
    else:
        choices.append(("Yes", "allow_once", Answer(True)))
        if question.rules:
            choices.append((f"Always here: {', '.join(question.rules)}", "allow_always", Answer(True, always=True)))
        choices.append(("No", "reject_once", Answer(False)))
    return choices


def _split_prompt(blocks: list[Any]) -> tuple[str, str, list[Image]]:
    """Return a prompt's three parts: the user's words, the text that the editor attached, and the images."""
    words, quoted, images = [], [], []
    for block in blocks:
        if block.type == "text":
            words.append(block.text)
        elif block.type == "image":
            images.append(Image(media_type=block.mime_type, data=block.data))
        elif block.type == "resource_link":
            link = urlsplit(block.uri)
            lines = f"#{link.fragment}" if link.fragment.startswith("L") else ""
            words.append(f' @"{unquote(link.path)}{lines}" ' if link.scheme == "file" else block.uri)
        elif block.type == "resource":
            quoted.append(f"{block.resource.uri}\n{getattr(block.resource, 'text', '[no text]')}")
    return "".join(words).strip(), "\n\n".join(quoted), images
