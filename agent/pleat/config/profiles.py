"""How models differ, as data. A profile is recorded in the transcript, so an old request is rebuilt as it was sent."""

import functools
import re
from typing import Any

from pleat.config.providers import PROVIDERS, Protocol
from pleat_tools.support.values import Value


class Profile(Value):
    protocol: Protocol = "chat"
    bound_reasoning: bool = False  # Its reasoning is void once anything before it has changed.
    cache_marks: bool = False  # It caches only where a request marks it.
    choice_voids_cache: bool = False  # A change of tool_choice loses its cached messages.
    hidden_reasoning: bool = False  # It reasons unasked, but shows a summary of that only when asked.
    signed_details: bool = False  # Its reasoning_details hold signatures, which must outlast a fold.
    should_cache: bool = False
    cache_seconds: int = 3600


# Every row whose pattern is in a model's name counts, and a later row wins.
_MODELS: dict[str, dict[str, Any]] = {
    r"claude": {
        "bound_reasoning": True,
        "cache_marks": True,
        "choice_voids_cache": True,
        "should_cache": True,
        "cache_seconds": 300,
    },
    r"claude-[a-z]+-([5-9]|\d\d)(?!\d)": {"hidden_reasoning": True},
    r"(^|/)(gpt-([5-9]|\d\d)(?!-turbo)|o[1-9])": {"hidden_reasoning": True},
    r"gemini": {"signed_details": True},
}


def profile_of(provider: str, model: str, address: str = "") -> Profile:
    known = PROVIDERS[provider]
    fields: dict[str, Any] = {
        "protocol": known.protocol,
        "should_cache": known.caches,
        "cache_seconds": known.cache_seconds,
    }
    for pattern, row in _MODELS.items():
        if re.search(pattern, model, re.I):
            fields |= row
    if known.protocol == "messages" and not known.local:
        fields["bound_reasoning"] = True
    if "/deployments/" in address:
        fields["protocol"] = "chat"  # Azure's older addresses have no Responses.
    if known.local:
        fields["should_cache"] = False
    return Profile(**fields)


@functools.lru_cache(16)
def of_format_1(provider: str, model: str) -> Profile:
    """Format 1 recorded no profile. Its requests were made without these three."""
    unknown_then = dict.fromkeys(("choice_voids_cache", "hidden_reasoning", "signed_details"), False)
    return profile_of(provider, model).model_copy(update=unknown_then)
