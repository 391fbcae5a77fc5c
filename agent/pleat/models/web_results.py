"""What a provider's own web search has found. Providers nest it differently, but each hit is an object with a url."""

from collections.abc import Iterator
from typing import Any

from pleat.models.protocols.wire import Json

_EXCERPTS = ("cited_text", "content", "snippet")


class WebResults:
    def __init__(self) -> None:
        self._hits: dict[str, Json] = {}  # by address
        self._searches: set[str] = set()  # their ids

    def feed(self, chunk: Json) -> None:
        """Note the searches and the hits in one chunk of a stream."""
        for found in _objects_in(chunk):
            if found.get("type") in ("web_search_call", "server_tool_use"):
                self._searches.add(str(found.get("id")))
            if isinstance(url := found.get("url"), str):
                hit = self._hits.setdefault(url, {"url": url, "title": "", "excerpt": ""})
                hit["title"] = hit["title"] or str(found.get("title") or "")
                excerpts = (found[key] for key in _EXCERPTS if isinstance(found.get(key), str))
                hit["excerpt"] = hit["excerpt"] or next(excerpts, "")

    def as_json(self) -> Json:
        """Return the hits, those that say most first, and the number of searches."""
        hits = sorted(self._hits.values(), key=lambda hit: (not hit["excerpt"], not hit["title"]))
        return {"hits": hits, "searches": len(self._searches)}


def _objects_in(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _objects_in(inner)
