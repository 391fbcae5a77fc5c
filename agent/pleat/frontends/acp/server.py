"""The protocol's methods. Each session has its own folder, and that folder's settings."""

import asyncio
import contextlib
import functools
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import acp
from acp import schema

from pleat.config import loading
from pleat.config.loading import Configuration
from pleat.config.trust import Untrusted
from pleat.errors import PleatError, UsageError
from pleat.frontends import headless
from pleat.frontends.acp.conversation import Conversation
from pleat.frontends.onboarding import offers
from pleat.models import chatgpt
from pleat.replay import opening
from pleat.transcript import sessions
from pleat.version import VERSION
from pleat_tools.support.text import one_line

P = ParamSpec("P")
T = TypeVar("T")

_SET_UP = {"id": "set-up", "name": "Choose a model", "type": "terminal", "args": ["--set-up"]}
_CHATGPT = {"id": "chatgpt", "name": "Continue with ChatGPT"}
_AUTH_REQUIRED = -32000
_INVALID_PARAMS = -32602
_INTERNAL_ERROR = -32603


def _report_errors(method: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Wrap a method so that Pleat's errors reach the editor as the protocol's, in Pleat's own words."""

    @functools.wraps(method)
    async def reporting(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return await method(*arguments, **named)
        except PleatError as error:
            code = _INVALID_PARAMS if isinstance(error, UsageError) else _INTERNAL_ERROR
            raise acp.RequestError(code, str(error)) from error

    return reporting


class Server:
    def __init__(self, file: Path | None, profile: str | None, model: str | None) -> None:
        self._file = file.absolute() if file else None
        self._profile = profile
        self._model = model
        self._has_forms = False
        self.conversations: dict[str, Conversation] = {}

    def on_connect(self, conn: acp.Client) -> None:
        self._client = conn

    async def initialize(
        self, protocol_version: int, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        """Note what the editor can do, and return what Pleat can do and how to sign in."""
        editor = client_capabilities or schema.ClientCapabilities()
        self._has_forms = bool(editor.elicitation and editor.elicitation.form is not None)
        has_a_terminal = (editor.auth and editor.auth.terminal) or (editor.field_meta or {}).get("terminal-auth")
        methods = [_SET_UP, _CHATGPT] if has_a_terminal else [_CHATGPT]
        capabilities = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True, "sse": True},
            "sessionCapabilities": {"list": {}, "close": {}},
        }
        about = {"name": "pleat", "title": "Pleat", "version": VERSION}
        return schema.InitializeResponse.model_validate(
            {
                "protocolVersion": acp.PROTOCOL_VERSION,
                "agentCapabilities": capabilities,
                "agentInfo": about,
                "authMethods": methods,
            }
        )

    @_report_errors
    async def authenticate(self, method_id: str, **_: Any) -> schema.AuthenticateResponse:
        if method_id == _CHATGPT["id"]:
            await chatgpt.sign_in(headless.tell)
            offers.take_up_chatgpt()
        return schema.AuthenticateResponse()

    @_report_errors
    async def new_session(self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any) -> schema.NewSessionResponse:
        made = await self._open(Conversation(self._client, self._has_forms, self._configure(cwd, mcp_servers), None))
        asyncio.get_running_loop().call_later(0.05, made.start_sending)
        return schema.NewSessionResponse(session_id=made.id, modes=made.modes, config_options=made.options)

    @_report_errors
    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        """Resume a saved session, and send its conversation to the editor."""
        await self.close_session(session_id)
        config = self._configure(cwd, mcp_servers)
        path = opening.make_resumable(opening.locate(session_id, config.settings), config.settings)
        loaded = await self._open(Conversation(self._client, self._has_forms, config, path, session_id))
        await loaded.flush()
        return schema.LoadSessionResponse(modes=loaded.modes, config_options=loaded.options)

    @_report_errors
    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        """Return the saved sessions of the folder `cwd`, or with none, of every folder."""
        config = self._load_config(cwd, {"agent_loop": {"cwd": cwd}} if cwd else {})
        found = []
        for listing in sessions.list_in_workspace(config.settings, everywhere=not cwd):
            title = one_line(listing.title, 100)
            changed = datetime.fromtimestamp(listing.changed, UTC).isoformat()
            found.append(
                schema.SessionInfo(session_id=listing.id, cwd=listing.workspace, title=title, updated_at=changed)
            )
        return schema.ListSessionsResponse(sessions=found)

    async def close_session(self, session_id: str, **_: Any) -> None:
        """Close the conversation with this id. After /new it has two: the editor's, and its new transcript's."""
        for known_as, conversation in list(self.conversations.items()):
            if session_id in (known_as, conversation.session.id):
                await self.conversations.pop(known_as).close()

    @_report_errors
    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        return schema.PromptResponse(stop_reason=await self._get_conversation(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if conversation := self.conversations.get(session_id):
            conversation.session.cancel()

    @_report_errors
    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        self._get_conversation(session_id).set_mode(mode_id)
        return schema.SetSessionModeResponse()

    @_report_errors
    async def set_config_option(
        self, config_id: str, session_id: str, value: Any, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        """Change a session's mode, model or effort, and return its selectors as they now stand."""
        conversation = self._get_conversation(session_id)
        if config_id == "mode":
            conversation.set_mode(str(value))
        elif config_id == "model":
            await conversation.session.command(f"/model {value}")
        elif config_id == "thought_level":
            await conversation.session.command(f"/effort {value}")
        else:
            raise UsageError(f"There is no option {config_id}.")
        return schema.SetSessionConfigOptionResponse(config_options=conversation.options)

    def _get_conversation(self, session_id: str) -> Conversation:
        if session_id not in self.conversations:
            raise UsageError(f"No session {session_id} is open.")
        return self.conversations[session_id]

    async def _open(self, conversation: Conversation) -> Conversation:
        self.conversations[conversation.id] = conversation
        await conversation.open()
        return conversation

    def _configure(self, cwd: str, servers: list[Any] | None) -> Configuration:
        """Return the configuration for a session in `cwd`, with the editor's MCP servers. It must have a model."""
        if not Path(cwd).is_absolute() or not Path(cwd).is_dir():
            raise UsageError(f"{cwd} is not the absolute path of a folder.")
        flags: dict[str, Any] = {"agent_loop": {"cwd": cwd}}
        if servers:
            flags["mcp_servers"] = {server.name: _convert_mcp_server(server) for server in servers}
        if self._model:
            flags["llm"] = {"model": self._model}
        config = self._load_config(cwd, flags)
        if not config.settings.llm.is_complete:
            raise acp.RequestError(_AUTH_REQUIRED, "No model is set up yet. Run `pleat` in a terminal to choose one.")
        return config

    def _load_config(self, cwd: str | None, flags: dict[str, Any]) -> Configuration:
        """Load the configuration for a folder. Untrusted project settings are left out, with a note."""
        load = functools.partial(loading.load, self._file, self._profile, flags, folder=Path(cwd) if cwd else None)
        try:
            return load()
        except Untrusted as untrusted:
            config = load(with_project=False)
            return replace(config, left_out=(*config.left_out, f"Left out: {untrusted}"))


def _convert_mcp_server(server: Any) -> dict[str, Any]:
    """Return the editor's description of an MCP server as Pleat's settings for it."""
    if hasattr(server, "command"):
        return {"command": server.command, "args": server.args, "env": {each.name: each.value for each in server.env}}
    return {"type": server.type, "url": server.url, "headers": {each.name: each.value for each in server.headers}}


async def serve(file: Path | None, profile: str | None, model: str | None) -> None:
    """Serve an editor on stdin and stdout until it leaves or a signal comes, and then close its sessions."""
    server = Server(file, profile, model)
    reader, writer = await acp.stdio_streams(limit=64 << 20)
    serving = asyncio.ensure_future(acp.run_agent(cast(acp.Agent, server), writer, reader, use_unstable_protocol=True))
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(stop, serving.cancel)
    with contextlib.redirect_stdout(sys.stderr):  # Nothing but the protocol may reach stdout.
        await asyncio.wait([serving])
        for conversation in server.conversations.values():
            await conversation.close()
