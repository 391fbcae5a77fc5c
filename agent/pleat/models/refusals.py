"""What to leave out of the requests, or to change, once a server has refused one."""

import re
from dataclasses import dataclass
from typing import Any

from pleat.config.schema import EFFORTS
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
    "cache_blocks": "The server refuses cache breakpoints, so nothing is cached, and each step costs the full price.",
}


@dataclass(frozen=True)
class Remedy:
    changes: dict[str, Any]  # fields of the setup
    notice: str = ""


def find_remedy(quirk: Quirk, context: Context) -> Remedy | None:
    """Return what to change after a refusal, or None if all that could be tried has been."""
    setup = context.setup
    if quirk.name == "some_images":
        return _leave_out_images(context)
    if quirk.name == "effort" and (remedy := _use_nearest_effort(quirk, setup)):
        return remedy
    names = _list_schemas_to_loosen(quirk, setup) if quirk.name == "schema" else [quirk.name]
    if quirk.name == "cache_control" and (quirk.name in setup.quirks or setup.protocol != "chat"):
        names.append("cache_blocks")  # Marks on blocks are the second thing to try, and the last.
    if not (new := [name for name in names if name not in setup.quirks]):
        return None
    notice = _TOLD.get(new[-1], "")
    if quirk.name == "schema":
        notice = f"The server refused the {listed(new)}. Pleat now describes that in words."
    return Remedy({"quirks": (*setup.quirks, *new)}, notice)


def find_lower_cap(quirk: Quirk, refused: int, usual: int) -> int | None:
    """Return the output cap to try after a higher one was refused: the largest figure named, or else the usual cap."""
    figures = (int(figure.replace(",", "")) for figure in re.findall(r"\b\d[\d,]{2,}\d\b", str(quirk)))
    lower = [figure for figure in figures if 1024 <= figure < refused]
    return max(lower, default=usual if usual < refused else None)


def _use_nearest_effort(quirk: Quirk, setup: Setup) -> Remedy | None:
    """Return the remedy that sends the nearest level that a model takes. If it names none, "low" stands for less."""
    asked = setup.effort
    if asked not in EFFORTS or any(name.startswith(f"effort {asked} as ") for name in setup.quirks):
        return None
    offered = re.findall(r"\w+", quirk.body.lower().partition("supported values")[2].partition(".")[0])
    taken = [level for level in EFFORTS if level in offered and level != asked]
    if not taken and asked in ("none", "minimal") and "reasoning.effort" in quirk.body:
        taken = ["low"]
    if not taken:
        return None
    nearest = min(taken, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(asked)))
    notice = f"This model has no effort {asked}, so {nearest} is used."
    return Remedy({"quirks": (*setup.quirks, f"effort {asked} as {nearest}")}, notice)


def _leave_out_images(context: Context) -> Remedy | None:
    """Return the remedy that leaves out all images but the latest, or else that one. Later ones are still sent."""
    sent = [item.id for item in context.items.values() if item.message.images and item.id >= context.setup.images_from]
    if not sent:
        return None
    if len(sent) > 1:
        return Remedy({"images_from": sent[-1]}, "The server refused the images, so all but the latest are left out.")
    return Remedy({"images_from": sent[-1] + 1}, "The server refused an image, so it is left out.")


def _list_schemas_to_loosen(quirk: Quirk, setup: Setup) -> list[str]:
    """Return a quirk for the tool that a refusal names or numbers. If it does neither, one for each MCP tool."""
    names = [tool["name"] for tool in setup.tools]
    number = re.search(r"function_declarations\[(\d+)", quirk.body) or re.search(r"tools[.\[](\d+)", quirk.body)
    named = [name for name in names if re.search(rf"""['"`]{re.escape(name)}\\?['"`]""", quirk.body)]
    numbered = names[int(number[1]) :][:1] if number else []
    return [f"schema of {name}" for name in named or numbered or (name for name in names if name.startswith("mcp"))]
