"""What a recording says that each request was billed for."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

from pleat.transcript.events import Usage


@dataclass(frozen=True)
class Charge:
    key: str  # A resumed or forked session repeats the requests before it. They have the same key there.
    usage: Usage
    model: str = ""
    written_for_an_hour: int = 0  # of the written tokens; these cost more


def list_charges(entries: list[dict[str, Any]]) -> list[Charge]:
    """Return one charge for each request in some entries, abandoned branches included."""
    found, model = {}, ""
    for entry in entries:
        with contextlib.suppress(LookupError, TypeError, AttributeError, ValueError, OverflowError):
            model = parse_model(entry) or model
            if charge := parse_charge(entry):
                found[charge.key] = replace(charge, model=charge.model or model)
    return list(found.values())


def parse_charge(entry: dict[str, Any]) -> Charge | None:
    """Return the charge that an entry reports, if any. Raise ValueError if its usage is impossible."""
    match entry:
        case {"isSidechain": True}:
            return None
        # Claude Code
        case {"message": {"usage": {"input_tokens": fresh, "output_tokens": output} as counts} as message}:
            cached, written = (counts.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
            usage = Usage(input=fresh + cached + written, cached=cached, written=written, output=output)
            for_an_hour = int((counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)
            found = Charge(str(message.get("id") or entry.get("uuid")), usage, str(message.get("model")), for_an_hour)
        # pi
        case {"message": {"usage": {"input": fresh, "output": output} as counts} as message}:
            cached, written = counts.get("cacheRead") or 0, counts.get("cacheWrite") or 0
            usage = Usage(input=fresh + cached + written, cached=cached, written=written, output=output)
            found = Charge(f"{message.get('timestamp')} {usage.input}", usage, str(message.get("model")))
        # Codex
        case {"payload": {"info": {"last_token_usage": last, "total_token_usage": total}}}:
            cached, written = last.get("cached_input_tokens") or 0, last.get("cache_write_input_tokens") or 0
            usage = Usage(input=last["input_tokens"], cached=cached, written=written, output=last["output_tokens"])
            found = Charge(" ".join(map(str, total.values())), usage)
        case _:
            return None
    sizes = (found.usage.input, found.usage.cached, found.usage.written, found.usage.output, found.written_for_an_hour)
    if not all(0 <= size < 10**8 for size in sizes):
        raise ValueError("no request has such a usage")
    return found if found.usage.input else None


def parse_model(entry: dict[str, Any]) -> str:
    """Return the model that an entry names for its turn, as Codex does, or an empty text."""
    match entry:
        case {"type": "turn_context", "payload": {"model": str(model)}}:
            return model
    return ""
