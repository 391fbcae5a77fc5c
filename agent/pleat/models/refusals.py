"""What to leave out of the requests, or to change, once a server has refused one."""

import re
from dataclasses import dataclass
from typing import Any

from pleat.context.context import Context
from pleat.models.errors import Quirk
from pleat.transcript.events import Setup
from pleat_tools.support.text import listed

_TOLD = {
    "images": "This model takes no images, so they are left out.",
    "reasoning": "The server refused the model's earlier reasoning, so that is left out from now on.",
    "effort": "This model takes no reasoning effort, so that is left out.",
    "thinking_between_tools": "This model's thinking cannot be turned off.",
    "responses": "The server asks for the Responses protocol for this model, so that is used.",
    "cache_blocks": "The server refuses cache marks, so nothing is cached, and each step costs the full price.",
}


@dataclass(frozen=True)
class Remedy:
    changes: dict[str, Any]  # fields of the setup
    notice: str = ""


def remedy_for(quirk: Quirk, context: Context) -> Remedy | None:
    """None if all that could be tried has been."""
    setup = context.setup
    if quirk.name == "some_images":
        return _fewer_images(context)
    names = _schemas_to_loosen(quirk, setup) if quirk.name == "schema" else [quirk.name]
    if quirk.name == "cache_control" and (quirk.name in setup.quirks or setup.protocol != "chat"):
        names.append("cache_blocks")  # Marks on blocks are the second thing to try, and the last.
    if not (new := [name for name in names if name not in setup.quirks]):
        return None
    notice = _TOLD.get(new[-1], "")
    if quirk.name == "schema":
        notice = f"The server refused the {listed(new)}. That is now given in words."
    return Remedy({"quirks": (*setup.quirks, *new)}, notice)


def _fewer_images(context: Context) -> Remedy | None:
    """All but the latest go first, and then that one too. Later images are still sent."""
    sent = [item.id for item in context.items.values() if item.message.images and item.id >= context.setup.images_from]
    if not sent:
        return None
    if len(sent) > 1:
        return Remedy({"images_from": sent[-1]}, "The server refused the images, so all but the latest are left out.")
    return Remedy({"images_from": sent[-1] + 1}, "The server refused an image, so it is left out.")


def _schemas_to_loosen(quirk: Quirk, setup: Setup) -> list[str]:
    """The tool that a refusal names, or numbers. If it does neither, every tool of an MCP server is suspect."""
    names = [tool["name"] for tool in setup.tools]
    number = re.search(r"function_declarations\[(\d+)", quirk.body) or re.search(r"tools[.\[](\d+)", quirk.body)
    named = [name for name in names if re.search(rf"""['"`]{re.escape(name)}\\?['"`]""", quirk.body)]
    numbered = names[int(number[1]) :][:1] if number else []
    return [f"schema of {name}" for name in named or numbered or (name for name in names if name.startswith("mcp"))]
