import asyncio
import contextlib
import re
import socket
from typing import Any

from pleat_tools.sandbox.network.proxy import Proxy
from pleat_tools.support.text import clean, plural
from pleat_tools.support.values import Output, Refused, ToolError
from pleat_tools.tool import Env, Tool

PAGE_LIMIT = 5 << 20  # bytes
SECONDS = 30
MOST_REDIRECTS = 10
_NOT_CONTENT = ["script", "style", "noscript", "svg", "nav", "footer", "form", "iframe", "template"]


class WebFetch(Tool):
    """Get a web page as Markdown."""

    tool_name = "web_fetch"
    about = "url"
    parallel = checks_access = True

    url: str

    async def run(self, env: Env) -> Output:
        import httpx2

        if not re.match(r"https?://[^/\s]", self.url, re.I):
            raise ToolError("Give an address that starts with http:// or https://.")
        # Through the sandbox's proxy, every redirect meets the same rules as a command does.
        with contextlib.closing(Proxy(socket.socket(), env.allow, env.shell.environment)) as proxy:
            fetching = asyncio.ensure_future(self._fetch(proxy))
            try:
                await _wait_for(fetching, proxy)
                address, status, kind, text = fetching.result()
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                failure = ToolError(f"Cannot fetch {self.url}: {str(error) or type(error).__name__}")
                raise _take_refusal(proxy) or failure from error
            finally:
                fetching.cancel()
            if refusal := _take_refusal(proxy):
                raise refusal
        if "html" in kind:
            text = await asyncio.to_thread(_convert_to_markdown, text)
        # The page is outside text, so it must not be able to close its quotation.
        quoted = re.sub(r"<(?=/?\s*quoted)", "&lt;", clean(text.encode()), flags=re.I).strip()
        return Output(
            text=f'<quoted url="{address}" status="{status}">\n{quoted}\n</quoted>',
            summary=f"{status} · {plural(len(quoted.splitlines()), 'line')}",
            ok=status < 400,
        )

    async def _fetch(self, proxy: Proxy) -> tuple[str, int, str, str]:
        """Fetch the page, and return its final address, its status, its content type and its text."""
        import httpx2

        client = httpx2.AsyncClient(proxy=proxy.url, follow_redirects=True, max_redirects=MOST_REDIRECTS, timeout=None)
        accept = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.5", "User-Agent": "Pleat"}
        async with client, client.stream("GET", self.url, headers=accept) as response:
            kind = response.headers.get("content-type", "text/plain").lower()
            if not re.search(r"^text/|json|xml|javascript|yaml|toml", kind):
                raise ToolError(f"{self.url} is {kind}, which is no text. Download it with a command.")
            text = ""
            async for piece in response.aiter_text():
                text += piece
                if len(text) > PAGE_LIMIT:
                    text = f"{text[:PAGE_LIMIT]}\n[The rest is past the limit of {PAGE_LIMIT >> 20} MB.]"
                    break
            return str(response.url), response.status_code, kind, text


async def _wait_for(fetching: asyncio.Future[Any], proxy: Proxy) -> None:
    """Wait for a fetch, or raise ToolError after SECONDS. The time that the user takes to answer does not count."""
    left = float(SECONDS)
    while not (await asyncio.wait([fetching], timeout=0.1))[0]:
        if not proxy.is_asking:
            left -= 0.1
        if left <= 0:
            raise ToolError(f"The page did not come within {SECONDS} s.")


def _take_refusal(proxy: Proxy) -> Refused | None:
    """Return an error for the hosts that the proxy has refused since the last call, or None."""
    refusals = proxy.take_refusals()
    return Refused(" ".join(refusals)) if refusals else None


def _convert_to_markdown(html: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser")
    for element in page.find_all(_NOT_CONTENT):
        element.decompose()
    converter = MarkdownConverter(heading_style="ATX", strip=["img"], escape_underscores=False, escape_asterisks=False)
    return re.sub(r"\n{3,}", "\n\n", converter.convert_soup(page))
