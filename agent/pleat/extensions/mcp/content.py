"""Turning what an MCP server returns into a tool's output."""

import base64
import json
from collections.abc import Iterable
from typing import Any

from pleat_tools.reading.images import fit_image
from pleat_tools.support.text import OUTPUT_CAP
from pleat_tools.support.values import Image, Output, ToolError

MOST_IMAGES = 8


def build_output(parts: Iterable[Any], structured: Any = None, ok: bool = True) -> Output:
    """Return a tool's output for MCP content blocks, or for the contents of a resource."""
    texts: list[str] = []
    images: list[Image] = []
    for part in (getattr(each, "resource", each) for each in parts):
        data = getattr(part, "data", None) or getattr(part, "blob", None)
        source = f"[{part.uri}]\n" if hasattr(part, "uri") else ""
        if getattr(part, "text", None) is not None:
            texts.append(source + part.text)
        elif not data:
            about = " ".join(filter(None, [getattr(part, "name", ""), getattr(part, "description", "")]))
            texts.append(f"[A resource, to read by its uri: {getattr(part, 'uri', '')} {about}]")
        elif len(images) < MOST_IMAGES and (image := _decode_image(data)):
            images.append(image)
            texts.append(f"{source}[image]")
        else:
            texts.append(f"{source}[{part.mime_type or 'Data'} of {len(data) * 3 // 4:,} bytes, which cannot be shown]")
    if structured is not None and not _is_repeated(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    text = "\n".join(texts) or "[no output]"
    if len(text) > OUTPUT_CAP:
        text = f"{text[:OUTPUT_CAP]}\n[The rest is not kept.]"
    return Output(text=text, ok=ok, images=tuple(images))


def _decode_image(data: str) -> Image | None:
    """Return the image in base64 data, scaled to fit, or None if it cannot be shown."""
    try:
        return fit_image(base64.b64decode(data))
    except (ValueError, ToolError):
        return None


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """Return whether the texts already hold the structured result.

    Servers are told to send it as text too, and some wrap a plain value as "result".
    """

    def parse(text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    values = list(map(parse, texts))
    return structured in values or any(structured == {"result": each} for each in (values, texts, *values, *texts))
