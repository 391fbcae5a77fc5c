"""One MCP server. It runs in the background, is connected again when it drops, and never holds the agent up."""

import asyncio
import contextlib
import json
import logging
import re
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pleat.config import paths
from pleat.config.proxies import build_http_options
from pleat.config.schema import McpServer
from pleat.extensions.mcp import schemas
from pleat.extensions.mcp.content import build_output
from pleat.models.sign_in import browser
from pleat_tools.shell.jobs import Enclosure
from pleat_tools.support import files, programs
from pleat_tools.support.text import one_line
from pleat_tools.support.values import Output, ToolError

MOST_TOOLS = 2000
MOST_PAGES = 100
HELPER_SECONDS = 10
SHORTEST_TOKEN = 12  # characters
T = TypeVar("T")
Definition = dict[str, Any]
# Given a server and a way to warn of it, this yields what confines its programs.
Enclose = Callable[[McpServer, Callable[[str], None]], contextlib.AbstractContextManager[Enclosure]]


@dataclass
class Offers:
    """What a server offers."""

    tools: dict[str, Definition] = field(default_factory=dict)
    prompts: list[Definition] = field(default_factory=list)
    has_resources: bool = False
    instructions: str = ""


class McpClient:
    def __init__(
        self,
        name: str,
        settings: McpServer,
        root: Path,
        environment: dict[str, str],
        on_secret: Callable[[str], None],
        enclose: Enclose,
    ) -> None:
        self.name = name
        self.state = "starting"
        self.settled = asyncio.Event()  # It is ready, or it has failed.
        self.report: Callable[[str], None] = lambda text: None
        self._settings = settings
        self._root = root
        self._environment = environment
        self._on_secret = on_secret
        self._enclose = enclose
        self._client: Any = None
        self._task: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._connecting = asyncio.Lock()

        # Last time's listing is offered from the first request, so that a slow start costs no wait and no cache.
        self._store = paths.get_cache_folder() / "mcp.json"
        self._key = files.digest(f"listing {name} {root} {settings!r}".encode())
        known = paths.read_store(self._store).get(self._key)
        self.is_new = known is None
        self.listing = Offers(**known or {})

    def start(self, tell: Callable[[str], None] | None = None) -> None:
        """Connect in the background. With a way to `tell` the user, a browser may be opened to sign in."""
        self.state = "starting"
        self.settled.clear()
        self._task = asyncio.create_task(self._serve(tell))

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def reconnect(self, tell: Callable[[str], None] | None = None) -> None:
        await self.stop()
        self.start(tell)
        await self.settled.wait()

    async def call(self, name: str, arguments: dict[str, Any]) -> Output:
        """Call one of the server's tools, by the name under which the model knows it."""

        async def ask(client: Any) -> Output:
            if name not in self.listing.tools:
                raise ToolError(f"The server {self.name} has no tool {name} now.")
            result = await client.call_tool(self.listing.tools[name]["remote"], arguments)
            return build_output(result.content, result.structured_content, ok=not result.is_error)

        return await self.request(ask)

    async def request(self, ask: Callable[[Any], Awaitable[T]]) -> T:
        """Return what `ask` gets from a connected SDK client. Raise ToolError for any failure.

        A request is never sent twice. Only a ping tells a server's own error from a lost connection.
        """
        client = await self._ensure_connected()
        try:
            async with asyncio.timeout(self._settings.timeout_seconds):
                return await ask(client)
        except ToolError:
            raise
        except Exception as error:
            failure = _describe_error(error)
            if not self._client or await self._is_dead():
                self._client, self.state = None, f"failed: {failure}"
                failure += ". It may or may not have run. The next call connects again"
            raise ToolError(f"The MCP server {self.name} failed: {failure}") from error

    async def _ensure_connected(self) -> Any:
        """Return the SDK client, after connecting again if need be. A ping finds a connection that died in silence."""
        await self.settled.wait()
        async with self._connecting:
            if not self._client or await self._is_dead():
                await self.reconnect()
        if not self._client:
            raise ToolError(f"The MCP server {self.name} is not available. It {self.state}.")
        return self._client

    async def _is_dead(self) -> bool:
        """Return whether a ping shows that the connection is lost."""
        try:
            async with asyncio.timeout(2):
                await self._client.session.send_ping()
        except TimeoutError:
            return False  # It may only be busy.
        except Exception as error:
            return bool(re.search(r"closed|session|connect", _describe_error(error), re.I))
        return False

    async def _serve(self, tell: Callable[[str], None] | None) -> None:
        """Connect, and keep `listing` up to date until this is cancelled or the connection fails."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with asyncio.timeout(self._settings.timeout_seconds + (browser.SECONDS if tell else 0)):
                    client = await stack.enter_async_context(self._connect(tell))
                    await self._refresh_listing(client)
                self._client, self.state = client, "ready"
                self.settled.set()
                listening = asyncio.create_task(self._listen(client))
                stack.callback(listening.cancel)
                while await self._changed.wait():
                    self._changed.clear()
                    await self._refresh_listing(client)
        except Exception as error:
            logging.getLogger(__name__).exception("The MCP server %s failed.", self.name)
            if self.state == "starting":
                self.report(f"The MCP server {self.name} failed: {_describe_error(error)}")
            self.state = f"failed: {_describe_error(error)}"
        finally:
            self._client = None
            self.settled.set()
            if self.listing == Offers():
                paths.update_store(self._store, self._key, {})

    async def _listen(self, client: Any) -> None:
        """Subscribe to changes of the tools and prompts, as the newest protocol needs.

        Older protocols tell `_on_message` unasked.
        """
        with contextlib.suppress(Exception):
            async with client.listen(tools_list_changed=True, prompts_list_changed=True) as changes:
                async for _ in changes:
                    self._changed.set()

    async def _on_message(self, message: Any) -> None:
        if str(getattr(message, "method", "")).endswith("list_changed"):
            self._changed.set()

    @contextlib.asynccontextmanager
    async def _connect(self, tell: Callable[[str], None] | None) -> AsyncIterator[Any]:
        """Yield an SDK client that is connected over SSE, HTTP or a program's pipes, as the settings say."""
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        from pleat.extensions.mcp import sign_in

        settings = self._settings
        headers = settings.headers | await self._run_headers_helper()
        has_own_key = any(name.lower() == "authorization" for name in headers)
        auth = None
        if settings.url and not has_own_key:
            auth = sign_in.build_provider(self.name, settings, tell, self._on_secret)
        async with contextlib.AsyncExitStack() as stack:
            transport: Any
            if settings.type == "sse":
                transport = sse_client(settings.url, headers=headers, auth=auth)
            elif settings.url:
                timeout = httpx2.Timeout(settings.timeout_seconds, read=None)
                http = httpx2.AsyncClient(
                    headers=headers, auth=auth, timeout=timeout, **build_http_options(settings.url)
                )
                transport = streamable_http_client(settings.url, http_client=await stack.enter_async_context(http))
            else:
                paths.get_cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
                log = stack.enter_context((paths.get_cache_folder() / f"mcp-{sanitize_name(self.name)}.log").open("w"))
                enclosure = stack.enter_context(self._enclose(settings, self._warn))
                words = [*enclosure.prefix, settings.command, *settings.args]
                how = StdioServerParameters(
                    command=words[0],
                    args=words[1:],
                    env={**self._environment, **settings.env, **enclosure.variables},
                    cwd=self._root / settings.cwd,
                )
                transport = stdio_client(how, errlog=log)
            yield await stack.enter_async_context(Client(transport, message_handler=self._on_message, cache=None))

    def _warn(self, text: str) -> None:
        self.report(f"The MCP server {self.name} {text}")

    async def _run_headers_helper(self) -> dict[str, str]:
        """Return the HTTP headers that the configured helper prints, and mark their tokens as secrets."""
        if not (command := self._settings.headers_helper):
            return {}
        told = {"CLAUDE_CODE_MCP_SERVER_NAME": self.name, "CLAUDE_CODE_MCP_SERVER_URL": self._settings.url}
        try:
            with self._enclose(self._settings, self._warn) as enclosure:
                printed = await asyncio.to_thread(
                    subprocess.check_output,
                    [*enclosure.prefix, programs.locate("sh"), "-c", command],
                    cwd=self._root / self._settings.cwd,
                    env={**self._environment, **self._settings.env, **told, **enclosure.variables},
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=HELPER_SECONDS,
                )
            headers = {str(name): str(value) for name, value in dict(json.loads(printed)).items()}
        except (subprocess.SubprocessError, ValueError, TypeError) as error:
            raise ToolError("its helper for headers did not print a JSON object") from error
        for token in (value.rpartition(" ")[2] for value in headers.values()):
            if len(token) >= SHORTEST_TOKEN:
                self._on_secret(token)
        return headers

    async def _refresh_listing(self, client: Any) -> None:
        """Ask the server what it offers, and keep that in `listing` and in the cache."""
        offers = client.server_capabilities
        listing = Offers(has_resources=bool(offers.resources), instructions=(client.instructions or "")[:2000])
        tools = await fetch_all_pages(client.list_tools, "tools") if offers.tools else []
        for tool in tools[:MOST_TOOLS]:
            name = f"mcp__{sanitize_name(self.name)}__{sanitize_name(tool.name)}"
            if len(name) > 64 or name in listing.tools:
                name = f"{name[:57]}_{files.digest(tool.name.encode())[:6]}"
            description = (tool.description or "")[:2000]
            listing.tools[name] = {
                "remote": tool.name,
                "description": description,
                "parameters": schemas.make_portable(tool.input_schema),
            }
        prompts = []
        with contextlib.suppress(Exception):  # Its tools are of use without them.
            prompts = await fetch_all_pages(client.list_prompts, "prompts") if offers.prompts else []
        for prompt in prompts:
            arguments = {each.name: bool(each.required) for each in prompt.arguments or ()}
            listing.prompts.append(
                {"remote": prompt.name, "description": prompt.description or "", "arguments": arguments}
            )
        if listing.has_resources:
            # Many servers say that they have resources, and then have none.
            with contextlib.suppress(Exception):
                listing.has_resources = bool(await list_resources(client))
        self.listing = listing
        paths.update_store(self._store, self._key, asdict(listing))


async def fetch_all_pages(list_page: Callable[..., Awaitable[Any]], name: str) -> list[Any]:
    """Return the items of a paged listing without repeats. `name` is the attribute of a page that has them."""
    found: dict[str, Any] = {}
    cursors = [None]
    for _ in range(MOST_PAGES):
        page = await list_page(cursor=cursors[-1])
        found |= {repr(each): each for each in getattr(page, name)}
        if not page.next_cursor or page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    return list(found.values())


async def list_resources(client: Any) -> list[str]:
    """Return a line for each of a server's resources, and for each template of resources."""
    found = await fetch_all_pages(client.list_resources, "resources")
    with contextlib.suppress(Exception):  # Templates are optional, and a server without them answers with an error.
        found += await fetch_all_pages(client.list_resource_templates, "resource_templates")
    return [f"{getattr(each, 'uri', None) or each.uri_template} {each.description or each.name}" for each in found]


def sanitize_name(name: str) -> str:
    """Return a name with "_" for each character that a tool's name cannot have."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)


def _describe_error(error: BaseException) -> str:
    """Return an error's message in one line. Of a group of errors, the first is taken."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return "it did not answer in time" if isinstance(error, TimeoutError) else one_line(str(error) or repr(error), 200)
