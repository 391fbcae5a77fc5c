"""MCP servers. Each runs in the background, and none can hold the agent up."""

import asyncio
import base64
import contextlib
import importlib
import json
import re
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from pleat.config import paths
from pleat.config.schema import McpServer
from pleat.context import tokens
from pleat.recall import ranking
from pleat_tools.support import files
from pleat_tools.support.text import OUTPUT_CAP, one_line, plural
from pleat_tools.support.values import Access, Image, Output, ToolError
from pleat_tools.tool import Env, Tool

DIRECT_BUDGET = 2500  # tokens of schemas that are offered as tools; past it, all are found by search
FIRST_WAIT = 5  # seconds that a first request waits for a server that has never been seen
MOST_TOOLS = 2000
Definition = dict[str, Any]


class McpClient:
    def __init__(self, name: str, settings: McpServer, root: Path) -> None:
        self.name, self.state, self._settings, self._root = name, "starting", settings, root
        self.settled = asyncio.Event()
        self._client: Any = None
        # Last time's tools are offered from the first request, so that a slow start costs no wait and no cache.
        self._store, self._key = paths.cache() / "mcp.json", files.digest(f"{name} {settings!r}".encode())
        known = paths.read_store(self._store).get(self._key)
        self.is_new = known is None
        self.tools: dict[str, Definition] = known or {}

    async def serve(self, report: Callable[[str], None]) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with asyncio.timeout(self._settings.timeout_seconds):
                    self._client = await stack.enter_async_context(self._connection())
                    self.tools, self.state = await self._list(), "ready"
                paths.update_store(self._store, self._key, self.tools)
                self.settled.set()
                await asyncio.Future()
        except Exception as error:
            self.tools, self.state = {}, f"failed: {_cause(error)}"
            report(f"The MCP server {self.name} {self.state}")
        finally:
            self._client = None
            self.settled.set()
            if not self.tools:
                paths.update_store(self._store, self._key, {})

    async def call(self, name: str, arguments: dict[str, Any]) -> Output:
        await self.settled.wait()
        if not self._client or name not in self.tools:
            raise ToolError(f"{name} is not available. The server {self.name}: {self.state}.")
        try:
            async with asyncio.timeout(self._settings.timeout_seconds):
                result = await self._client.call_tool(self.tools[name]["remote"], arguments)
        except Exception as error:
            if "closed" in (cause := _cause(error)).lower():
                self.state = f"failed: {cause}"
            raise ToolError(f"The MCP server {self.name} failed: {cause}") from error
        sent = [part.data for part in result.content if part.type == "image" and len(part.data) < 5e6][:4]
        kinds = (files.image_type(base64.b64decode(data[:16].ljust(16, "A"))) for data in sent)
        images = tuple(Image(media_type=kind, data=data) for kind, data in zip(kinds, sent, strict=True) if kind)
        texts = (getattr(getattr(p, "resource", p), "text", None) or f"[{p.type}]" for p in result.content)
        text = "\n".join(texts) or json.dumps(result.structured_content, ensure_ascii=False)
        text = text if len(text) <= OUTPUT_CAP else f"{text[:OUTPUT_CAP]}\n[The rest is not kept.]"
        return Output(text=text, ok=not result.is_error, images=images)

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        settings = self._settings
        async with contextlib.AsyncExitStack() as stack:
            if settings.url:
                http = httpx2.AsyncClient(headers=settings.headers, timeout=settings.timeout_seconds)
                transport = streamable_http_client(settings.url, http_client=await stack.enter_async_context(http))
            else:
                paths.cache().mkdir(mode=0o700, parents=True, exist_ok=True)
                log = stack.enter_context((paths.cache() / f"mcp-{_safe(self.name)}.log").open("w"))
                how = StdioServerParameters(
                    command=settings.command, args=list(settings.args), env=settings.env, cwd=self._root
                )
                transport = stdio_client(how, errlog=log)
            yield await stack.enter_async_context(Client(transport))

    async def _list(self) -> dict[str, Definition]:
        tools: dict[str, Definition] = {}
        cursor = None
        for _ in range(100):
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools[: MOST_TOOLS - len(tools)]:
                name = f"mcp__{_safe(self.name)}__{_safe(tool.name)}"
                if len(name) > 64 or name in tools:
                    name = f"{name[:57]}_{files.digest(tool.name.encode())[:6]}"
                parameters = {"properties": {}, **tool.input_schema, "type": "object"}
                tools[name] = {
                    "remote": tool.name,
                    "description": (tool.description or "")[:2000],
                    "parameters": parameters,
                }
            if not (cursor := page.next_cursor):
                break
        return tools


class McpClients:
    def __init__(self, settings: dict[str, McpServer], root: Path) -> None:
        self.all = [McpClient(name, server, root) for name, server in sorted(settings.items())]
        self._running: asyncio.Task[None] | None = None
        self._imported = asyncio.Event()
        self._offered: tuple[list[dict[str, Definition]], list[type[Tool]]] = ([], [])

    def start(self, report: Callable[[str], None]) -> None:
        async def serve() -> None:
            try:
                await asyncio.to_thread(importlib.import_module, "mcp")
            finally:
                self._imported.set()
            await asyncio.gather(*(server.serve(report) for server in self.all), return_exceptions=True)

        if self.all and not self._running:
            self._running = asyncio.create_task(serve())

    async def meet_new_ones(self) -> None:
        await self.settle([server for server in self.all if server.is_new])
        for server in self.all:
            server.is_new = False

    async def settle(self, servers: list[McpClient]) -> None:
        if new := [server for server in servers if self._running and not server.settled.is_set()]:
            await self._imported.wait()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(server.settled.wait() for server in new)), FIRST_WAIT)

    def offered(self) -> list[type[Tool]]:
        lists = [server.tools for server in self.all]
        if lists != self._offered[0]:
            direct = tokens.rough(json.dumps(lists)) <= DIRECT_BUDGET
            tools = [self.tool(name) for server in self.all for name in server.tools] if direct else [self._finder()]
            self._offered = (lists, list(filter(None, tools)))
        return self._offered[1]

    def tool(self, name: str) -> type[Tool] | None:
        server = self._owner(name)
        return self._remote(name, server) if server else None

    def _remote(self, name: str, server: McpClient) -> type[Tool]:
        class Remote(Tool):
            model_config = ConfigDict(extra="allow")
            tool_name = name

            async def run(self, env: Env) -> Output:
                return await server.call(name, self.model_extra or {})

            @classmethod
            def definition(cls) -> Definition:
                return _definition(name, server.tools[name])

        return Remote

    def describe(self) -> str:
        rows = (f"{server.name}: {server.state}, {plural(len(server.tools), 'tool')}" for server in self.all)
        return "\n".join(rows) or "No MCP servers. Add some under mcp_servers in the settings."

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.gather(self._running, return_exceptions=True)

    def _owner(self, name: str) -> McpClient | None:
        likely = (server for server in self.all if name.startswith(f"mcp__{_safe(server.name)}__"))
        return next((server for server in self.all if name in server.tools), None) or next(likely, None)

    def _finder(self) -> type[Tool]:
        owner, known = self._owner, {name: tool for server in self.all for name, tool in server.tools.items()}
        listed = one_line(", ".join(f"{server.name} ({len(server.tools)})" for server in self.all), 1000)

        class Finder(Tool):
            __doc__ = f"Find tools of these MCP servers by query, then call one by name with arguments: {listed}."
            tool_name = "mcp"
            checks_access = True

            query: str = ""
            name: str = ""
            arguments: dict[str, Any] = Field(default_factory=dict)

            async def run(self, env: Env) -> Output:
                if server := owner(self.name):
                    await env.allow(Access("use", self.name, json.dumps(self.arguments, ensure_ascii=False)))
                    return await server.call(self.name, self.arguments)
                texts = {name: tool["description"] for name, tool in known.items()}
                found = [_definition(name, known[name]) for name in ranking.best(texts, self.query or self.name, 5)]
                text = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in found)
                return Output(text=text or "No such tool. Try other words.", summary=plural(len(found), "tool"))

        return Finder


def _definition(name: str, tool: Definition) -> Definition:
    return {"name": name, "description": tool["description"], "parameters": tool["parameters"]}


def _safe(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return "it did not answer in time" if isinstance(error, TimeoutError) else one_line(str(error) or repr(error), 200)
