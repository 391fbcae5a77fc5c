"""All of a session's MCP servers, and the tools and prompts that they offer together."""

import asyncio
import contextlib
import importlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from pleat.config.schema import McpServer
from pleat.context import ranking, tokens
from pleat.context.quoting import tagged
from pleat.errors import PleatError, UsageError
from pleat.extensions.mcp.client import Definition, Enclose, McpClient, Offers, list_resources, sanitize_name
from pleat.extensions.mcp.content import build_output
from pleat.transcript.events import Call
from pleat_tools.support.text import one_line, plural
from pleat_tools.support.values import Output, ToolError
from pleat_tools.tool import Env, Tool

DIRECT_BUDGET = 2500  # tokens of schemas that are offered as tools; past that, all are found by search
FIRST_WAIT = 5  # seconds that a first request waits for a server that has never been seen
FINDER = "mcp"


@dataclass(frozen=True)
class McpPrompt:
    server: McpClient
    remote: str
    description: str
    arguments: dict[str, bool]  # whether each is required

    @property
    def name(self) -> str:
        return f"mcp__{sanitize_name(self.server.name)}__{sanitize_name(self.remote)}"

    @property
    def usage(self) -> str:
        return " ".join(name.upper() if required else f"[{name.upper()}]" for name, required in self.arguments.items())

    async def text(self, line: str) -> str:
        """Fetch the prompt's text, with the words of `line` as its arguments. The last takes the rest of the line."""
        given = dict(zip(self.arguments, line.split(maxsplit=len(self.arguments) - 1), strict=False))
        if any(required and name not in given for name, required in self.arguments.items()):
            raise UsageError(f"Usage: /{self.name} {self.usage}")
        try:
            prompt = await self.server.request(lambda client: client.get_prompt(self.remote, given))
        except ToolError as error:
            raise PleatError(str(error)) from error
        return build_output(message.content for message in prompt.messages).text


class McpClients:
    def __init__(
        self,
        settings: dict[str, McpServer],
        root: Path,
        environment: dict[str, str],
        on_secret: Callable[[str], None],
        enclose: Enclose,
    ) -> None:
        self.all = [
            McpClient(name, each, root, environment, on_secret, enclose)
            for name, each in sorted(settings.items())
            if not each.disabled
        ]
        self._starting: asyncio.Task[None] | None = None
        self._offered: tuple[list[Offers], list[type[Tool]]] = ([], [])

    def start(self, report: Callable[[str], None]) -> None:
        """Start all servers in the background, once. `report` is told of their failures."""

        async def start_all() -> None:
            # The SDK is slow to import.
            await asyncio.to_thread(importlib.import_module, "pleat.extensions.mcp.sign_in")
            for server in self.all:
                server.report = report
                server.start()

        if self.all and not self._starting:
            self._starting = asyncio.create_task(start_all())

    async def wait_for_new_servers(self) -> None:
        """Wait briefly for the servers that have no cached listing. Later calls do not wait."""
        await self.wait_for([server for server in self.all if server.is_new])
        for server in self.all:
            server.is_new = False

    async def wait_for(self, servers: list[McpClient]) -> None:
        """Wait until each of these servers is ready or has failed, for at most FIRST_WAIT seconds."""
        if self._starting and (waiting := [server for server in servers if not server.settled.is_set()]):
            await asyncio.shield(self._starting)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(server.settled.wait() for server in waiting)), FIRST_WAIT)

    async def close(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.gather(self._starting, *(server.stop() for server in self.all), return_exceptions=True)

    @property
    def instructions(self) -> str:
        """These end the system prompt."""
        told = [(server.name, server.listing.instructions) for server in self.all if server.listing.instructions]
        return "".join(
            f"\n\n# How to use the MCP server {name}, in its own words\n{tagged('quoted', text)}" for name, text in told
        )

    @property
    def prompts(self) -> list[McpPrompt]:
        return [McpPrompt(server, **prompt) for server in self.all for prompt in server.listing.prompts]

    def list_offered_tools(self) -> list[type[Tool]]:
        """Return the tools to offer the model. If the servers have too many, one search tool stands for them."""
        listings = [server.listing for server in self.all]
        if listings != self._offered[0]:
            known = {name: tool for listing in listings for name, tool in listing.tools.items()}
            is_few = tokens.rough(json.dumps(known)) <= DIRECT_BUDGET
            tools = [self.tool(name) for name in known] if is_few else [self._build_search_tool(known)]
            tools += [_build_resource_reader(server) for server in self.all if server.listing.has_resources]
            self._offered = (listings, list(filter(None, tools)))
        return self._offered[1]

    def tool(self, name: str) -> type[Tool] | None:
        """Return the tool with this name, or None. One that no server lists goes to the server in its prefix."""
        for server in self.all:
            if name in server.listing.tools:
                return _build_remote_tool(name, server)
        for server in self.all:
            if name.startswith(f"mcp__{sanitize_name(server.name)}__"):
                return _build_remote_tool(name, server)
        return None

    def unwrap_call(self, call: Call) -> Call:
        """Turn a call through the search tool into a call of the tool that it names, so rules and hooks see that."""
        if call.name != FINDER:
            return call
        given = call.parsed() or {}
        if not str(given.get("name")).startswith("mcp__"):
            return call
        arguments = given.get("arguments") or {}
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return call.model_copy(update={"name": given["name"], "arguments": text})

    def describe(self) -> str:
        rows = (f"{server.name}: {server.state}, {plural(len(server.listing.tools), 'tool')}" for server in self.all)
        return "\n".join(rows) or "No MCP servers. Add some under mcp_servers in the settings."

    def _build_search_tool(self, known: dict[str, Definition]) -> type[Tool]:
        servers = one_line(", ".join(f"{server.name} ({len(server.listing.tools)})" for server in self.all), 1000)

        class Finder(Tool):
            __doc__ = f"Find tools of these MCP servers by query, then call one by name with arguments: {servers}."
            tool_name = FINDER
            harmless = True

            query: str = ""
            name: str = ""
            arguments: dict[str, Any] = Field(default_factory=dict)

            async def run(self, env: Env) -> Output:
                texts = {name: tool["description"] for name, tool in known.items()}
                found = [
                    _build_definition(name, known[name])
                    for name in ranking.rank_texts(texts, self.query or self.name, 5)
                ]
                text = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in found)
                return Output(text=text or "No such tool. Try other words.", summary=plural(len(found), "tool"))

        return Finder


def _build_remote_tool(name: str, server: McpClient) -> type[Tool]:
    listed_as = server.listing.tools.get(name, {})

    class Remote(Tool):
        model_config = ConfigDict(extra="allow")
        tool_name = name
        needs_approval = True

        async def run(self, env: Env) -> Output:
            return await server.call(name, self.model_extra or {})

        @classmethod
        def definition(cls) -> Definition:
            return _build_definition(name, listed_as)

    return Remote


def _build_resource_reader(server: McpClient) -> type[Tool]:
    class ReadResource(Tool):
        """Read one of this server's resources. With no uri, list them."""

        tool_name = f"mcp__{sanitize_name(server.name)[:40]}__resources"
        about = "uri"
        needs_approval = True

        uri: str = ""

        async def run(self, env: Env) -> Output:
            if not self.uri:
                return Output(text="\n".join(await server.request(list_resources)) or "There are none.")
            return build_output((await server.request(lambda client: client.read_resource(self.uri))).contents)

    return ReadResource


def _build_definition(name: str, tool: Definition) -> Definition:
    return {"name": name, "description": tool["description"], "parameters": tool["parameters"]}
