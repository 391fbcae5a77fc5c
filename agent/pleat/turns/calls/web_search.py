"""A search by the provider's own tool. It is a request apart, so nothing of its workings enters the conversation."""

import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from pleat.context.messages import Message
from pleat.context.quoting import tagged
from pleat.models.errors import ModelError
from pleat.safety.permissions import network_rules
from pleat.transcript.events import Reply
from pleat_tools.support.text import clean, one_line, plural
from pleat_tools.support.values import Output, Refused, ToolError

MOST_HITS = 10
MOST_REQUESTS = 4  # A long search pauses, and goes on when its reply is sent back.
SYSTEM = "Search the web for the query. For each of the best results, cite it and quote what bears on the query."

AskWithSearch = Callable[[str, list[Message]], Awaitable[Reply]]


async def run(query: str, ask: AskWithSearch, deny: tuple[str, ...]) -> Output:
    if network_rules.names_host(deny, "any.invalid:443"):
        raise Refused("Refused: a deny rule in the user's permissions forbids every host.")
    messages, replies = [Message("user", query)], list[Reply]()
    try:
        while not replies or (replies[-1].native.get("is_paused") and len(replies) < MOST_REQUESTS):
            replies.append(reply := await ask(SYSTEM, messages))
            messages = [*messages, Message("assistant", reply.text, native=reply.native)]
    except ModelError as error:
        raise ToolError(f"The search failed: {error}") from error
    found = {hit["url"]: hit for reply in replies for hit in reply.native.get("web", {}).get("hits", ())}
    hits = [hit for hit in found.values() if not _is_denied(hit["url"], deny)]
    if not hits:  # Whatever the model said then came from its memory.
        return Output(text="Nothing found.", summary="0 results")
    digest = "".join(reply.text for reply in replies) if len(hits) == len(found) else ""  # It may quote any of them.
    text = "\n\n".join(filter(None, [*map(_shown, hits[:MOST_HITS]), digest]))
    summary = plural(min(len(hits), MOST_HITS), "result")
    return Output(text=tagged("quoted", clean(text.encode(errors="replace"))), summary=summary)


def _is_denied(url: str, deny: tuple[str, ...]) -> bool:
    try:
        address = urlsplit(url)
        return not re.match(r"https?:", url) or network_rules.names_host(
            deny, f"{address.hostname}:{address.port or 443}"
        )
    except ValueError:
        return True


def _shown(hit: dict[str, Any]) -> str:
    return "\n".join(filter(None, [one_line(hit["title"], 200), hit["url"], one_line(hit["excerpt"], 600)]))
